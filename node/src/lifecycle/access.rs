//! The ways into a machine.

use std::path::{Path, PathBuf};
use std::time::Duration;

use plumbline_contracts::{Fix, InstanceName};
use plumbline_guest::tree::Format;
use plumbline_guest::{Agent, Copied, Size};
use plumbline_runtime::{
    Access, BackendError, Command, Context, Streamed, Streams, TerminalSize, async_trait,
};
use tokio::io::{AsyncRead, AsyncWrite};

use super::call::Call;
use crate::driver::Driver;
use crate::error::{Error, Result};
use crate::host::Host;
use crate::range::{Contents, MachineFolder, fabric_folder};

const BEYOND_A_TIMEOUT: Duration = Duration::from_secs(10);
const MOST_PATIENCE: Duration = Duration::from_secs(60);

#[async_trait]
impl<D: Driver> Access for Host<D> {
    async fn exec(
        &self,
        context: &Context,
        instance: &InstanceName,
        command: &Command,
        streams: Streams<'_>,
    ) -> Result<u8, BackendError> {
        let (agent, request) = prepare(&self.call(context)?, instance, command).await?;
        let ended = agent.exec(&request, streams.stdin, streams.stdout, streams.stderr).await;
        Ok(ended.map_err(Error::from)?.status())
    }

    async fn terminal(
        &self,
        context: &Context,
        instance: &InstanceName,
        command: &Command,
        TerminalSize { rows, columns }: TerminalSize,
        Streams { stdin, stdout, stderr }: Streams<'_>,
    ) -> Result<u8, BackendError> {
        let (agent, request) = prepare(&self.call(context)?, instance, command).await?;
        match agent.terminal(&request, Size { rows, columns }, stdin, stdout, stderr).await {
            Err(error @ plumbline_guest::Error::NoTerminals) => {
                let remedy = format!("restart {instance}, which keeps its disk");
                let range = context.range.to_string();
                let fix = Fix::Restart { range, instance: instance.to_string() };
                Err(Error::refused(error.to_string(), remedy).fixed_by(fix).into())
            }
            ended => Ok(ended.map_err(Error::from)?.status()),
        }
    }

    async fn copy_in(
        &self,
        context: &Context,
        instance: &InstanceName,
        from: &Path,
        to: &str,
    ) -> Result<(), BackendError> {
        let call = self.call(context)?;
        report_skipped(&call, agent(&call, instance).await?.copy_in(from, to).await)
    }

    async fn copy_out(
        &self,
        context: &Context,
        instance: &InstanceName,
        from: &str,
        to: &Path,
    ) -> Result<(), BackendError> {
        let call = self.call(context)?;
        report_skipped(&call, agent(&call, instance).await?.copy_out(from, to).await)
    }

    async fn stream_in(
        &self,
        context: &Context,
        instance: &InstanceName,
        tree: &mut (dyn AsyncRead + Send + Unpin),
        name: &str,
        to: &str,
    ) -> Result<Streamed, BackendError> {
        let call = self.call(context)?;
        match agent(&call, instance).await?.stream_in(tree, name, to).await.transpose() {
            Some(copied) => report_skipped(&call, copied).map(|()| Streamed::Done),
            None => Ok(Streamed::Unsupported),
        }
    }

    async fn stream_out(
        &self,
        context: &Context,
        instance: &InstanceName,
        from: &str,
        in_pieces: bool,
        tree: &mut (dyn AsyncWrite + Send + Unpin),
    ) -> Result<Streamed, BackendError> {
        let format = if in_pieces { Format::Pieces } else { Format::Whole };
        let agent = agent(&self.call(context)?, instance).await?;
        agent.stream_out(from, format, tree).await.map_err(Error::from)?;
        Ok(Streamed::Done)
    }

    async fn logs(
        &self,
        context: &Context,
        instance: &InstanceName,
    ) -> Result<Vec<u8>, BackendError> {
        let call = self.call(context)?;
        require_machine(&call, instance)?;
        Ok(self.driver.logs(&call.range, instance).await?)
    }

    async fn console(
        &self,
        context: &Context,
        instance: &InstanceName,
        streams: Streams<'_>,
    ) -> Result<(), BackendError> {
        let call = self.call(context)?;
        require_machine(&call, instance)?;
        require_running(&call, instance).await?;
        Ok(self.driver.console(&call.range, instance, streams).await?)
    }

    fn fabric_folder(&self, context: &Context) -> Result<PathBuf, BackendError> {
        Ok(fabric_folder(&self.call(context)?.range.folder))
    }
}

/// The agent that is to run `command`, and the command in its terms.
async fn prepare<D: Driver>(
    call: &Call<'_, D>,
    instance: &InstanceName,
    command: &Command,
) -> Result<(Agent, plumbline_guest::Command)> {
    let mut request = plumbline_guest::Command::new(&command.argv);
    request.user = command.user.clone();
    request.cwd = command.cwd.clone();
    request.env = command.env.iter().cloned().collect();
    request.timeout = command.timeout;
    request.withholds_secrets = command.withholds_secrets;
    let agent = match command.timeout {
        Some(timeout) => hasty_agent(call, instance, timeout).await?,
        None => agent(call, instance).await?,
    };
    Ok((agent, request))
}

fn report_skipped<D: Driver>(
    call: &Call<'_, D>,
    copied: Result<Copied, plumbline_guest::Error>,
) -> Result<(), BackendError> {
    copied.map_err(Error::from)?.skipped.into_iter().for_each(|entry| call.say(entry));
    Ok(())
}

async fn agent<D: Driver>(call: &Call<'_, D>, instance: &InstanceName) -> Result<Agent> {
    let contents = require_machine(call, instance)?;
    answering(call, instance, call.driver.settings().boot_deadline(contents.boots_slowly)).await
}

/// The agent for a command with this `timeout`, which must not be outlasted by much if the agent is silent.
async fn hasty_agent<D: Driver>(
    call: &Call<'_, D>,
    instance: &InstanceName,
    timeout: Duration,
) -> Result<Agent> {
    let contents = require_machine(call, instance)?;
    let patience = timeout.saturating_add(BEYOND_A_TIMEOUT);
    let to_boot = call.driver.settings().boot_deadline(contents.boots_slowly);
    Ok(answering(call, instance, patience.min(to_boot))
        .await?
        .with_patience(patience.min(MOST_PATIENCE)))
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
        greeted = agent.greet(patience) => greeted.map_err(|error| Error::unanswered(error, &call.range.name, instance)),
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
