//! The ways into a machine.

use std::path::Path;
use std::time::Duration;

use plumbline_contracts::InstanceName;
use plumbline_guest::{Agent, Copied};
use plumbline_runtime::{Command, Streams};

use super::call::Call;
use crate::driver::Driver;
use crate::error::{Error, Result};
use crate::range::{Contents, MachineFolder};

/// Runs `command`, and returns its exit status.
pub(crate) async fn exec<D: Driver>(
    call: &Call<'_, D>,
    instance: &InstanceName,
    command: &Command,
    streams: Streams<'_>,
) -> Result<u8> {
    let mut request = plumbline_guest::Command::new(&command.argv);
    request.user = command.user.clone();
    request.cwd = command.cwd.clone();
    request.env = command.env.iter().cloned().collect();
    request.timeout = command.timeout;
    let agent = agent(call, instance).await?;
    Ok(agent.exec(&request, streams.stdin, streams.stdout, streams.stderr).await?.status())
}

pub(crate) async fn copy_in<D: Driver>(
    call: &Call<'_, D>,
    instance: &InstanceName,
    from: &Path,
    to: &str,
) -> Result<()> {
    report_skipped(call, agent(call, instance).await?.copy_in(from, to).await?);
    Ok(())
}

pub(crate) async fn copy_out<D: Driver>(
    call: &Call<'_, D>,
    instance: &InstanceName,
    from: &str,
    to: &Path,
) -> Result<()> {
    report_skipped(call, agent(call, instance).await?.copy_out(from, to).await?);
    Ok(())
}

pub(crate) async fn logs<D: Driver>(
    call: &Call<'_, D>,
    instance: &InstanceName,
) -> Result<Vec<u8>> {
    require_machine(call, instance)?;
    call.driver.logs(&call.range, instance).await
}

pub(crate) async fn console<D: Driver>(
    call: &Call<'_, D>,
    instance: &InstanceName,
    streams: Streams<'_>,
) -> Result<()> {
    require_machine(call, instance)?;
    require_running(call, instance).await?;
    call.driver.console(&call.range, instance, streams).await
}

fn report_skipped<D: Driver>(call: &Call<'_, D>, copied: Copied) {
    for entry in copied.skipped {
        call.say(entry);
    }
}

async fn agent<D: Driver>(call: &Call<'_, D>, instance: &InstanceName) -> Result<Agent> {
    let contents = require_machine(call, instance)?;
    answering(call, instance, call.driver.settings().boot_deadline(contents.boots_slowly)).await
}

/// The instance's agent, once it answers: a request sent during a reboot would be lost. The wait ends early
/// if the machine does not run.
pub(super) async fn answering<D: Driver>(
    call: &Call<'_, D>,
    instance: &InstanceName,
    patience: Duration,
) -> Result<Agent> {
    let stopped = async {
        // An agent that is there answers before the daemon need be asked.
        tokio::time::sleep(Duration::from_millis(100)).await;
        loop {
            if let Err(error) = require_running(call, instance).await {
                return error;
            }
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    };
    let agent = call.range.machine(instance).agent();
    tokio::select! {
        greeted = agent.greet(patience) => Ok(greeted?),
        error = stopped => Err(error),
    }
}

fn require_machine<D: Driver>(call: &Call<'_, D>, instance: &InstanceName) -> Result<Contents> {
    let contents = call.range.machine(instance).contents()?;
    contents.ok_or_else(|| Error::no_machine(&call.range.name, instance))
}

async fn require_running<D: Driver>(call: &Call<'_, D>, instance: &InstanceName) -> Result<()> {
    let ask = |endpoint| async move {
        let connection = call.driver.connect(&endpoint).await?;
        call.driver.is_running(&connection, &call.range, instance).await
    };
    match call.driver.daemon().ask(call.address(), ask).await? {
        Some(true) => Ok(()),
        Some(false) | None => Err(Error::not_running(&call.range.name, instance)),
    }
}
