//! The ways into a running node that go through its agent.

use std::path::Path;
use std::time::Duration;

use plumbline_contracts::{InstanceName, RangeName};
use plumbline_guest::{Agent, Copied};
use plumbline_runtime::{BackendError, Command, Context, Progress, Streams};

use crate::error::{Context as _, Error, Result};
use crate::files;

/// `agent`, once it answers: an order sent during a reboot would be lost. The wait ends early when
/// `running` fails.
pub async fn answering<F: Future<Output = Result<()>>>(
    agent: Agent,
    patience: Duration,
    running: impl Fn() -> F,
) -> Result<Agent> {
    let stopped = async {
        // An agent that is there answers before its machine need be asked about.
        tokio::time::sleep(Duration::from_millis(100)).await;
        loop {
            if let Err(error) = running().await {
                return error;
            }
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    };
    tokio::select! {
        greeted = agent.greet(patience) => Ok(greeted?),
        error = stopped => Err(error),
    }
}

/// Turns away whoever has been waiting until now for an agent that [`Agent::for_episode`] has tied to `file`.
pub fn end_episode(file: &Path) -> Result<()> {
    let mut name = [0; 16];
    getrandom::fill(&mut name).map_err(std::io::Error::other).doing("name the episode")?;
    file.parent().into_iter().try_for_each(files::create_dir)?;
    std::fs::write(file, name).at("write", file)
}

/// Runs `command`, and returns its exit status.
pub async fn exec(agent: &Agent, command: &Command, streams: Streams<'_>) -> Result<u8> {
    let mut order = plumbline_guest::Command::new(&command.argv);
    (order.user, order.cwd) = (command.user.clone(), command.cwd.clone());
    (order.env, order.timeout) = (command.env.iter().cloned().collect(), command.timeout);
    Ok(agent.exec(&order, streams.stdin, streams.stdout, streams.stderr).await?.status())
}

/// Ends a copy, and tells the caller of each entry that it left out.
pub fn copied(
    context: &Context,
    copied: Result<Copied, plumbline_guest::Error>,
) -> Result<(), BackendError> {
    let skipped = copied.map_err(Error::from)?.skipped;
    skipped.into_iter().for_each(|entry| context.monitor.report(Progress::Message(entry)));
    Ok(())
}

/// The refusal for an instance that is stopped.
pub fn not_running(range: &RangeName, instance: &InstanceName) -> Error {
    let remedy = format!("start it with `plumbline restart {range} {instance}`");
    Error::refused(format!("{instance} is not running"), remedy)
}

/// The refusal for an instance that the host does not have.
pub fn no_machine(range: &RangeName, instance: &InstanceName) -> Error {
    let problem = format!("range {range} has no machine {instance} on this host");
    Error::refused(problem, "`plumbline status` shows those that it has")
}
