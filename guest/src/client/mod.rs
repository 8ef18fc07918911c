//! The host's handle on one guest's agent.

mod binds;
mod call;
mod converge;
mod copy;
mod episode;
mod exec;
mod facts;
mod hooks;
mod inventory;
mod materials;
mod names;
mod network;
mod privileges;
mod probe;
mod transport;
mod workload;

use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use tokio::time::{sleep, timeout};

use self::call::{Call, Limit, done};
pub use self::converge::Spared;
pub use self::exec::Output;
pub use self::materials::Materials;
pub use self::probe::{probe, probe_briefly};
use self::transport::{Length, Line, Transport};
pub use self::transport::{Port, ports};
pub use self::workload::{image_variables, signal_number, workload_refusal};
use crate::Error;
use crate::error::tame;
use crate::wire::{EntryPoint, Reply, Request};

/// A request sent while the guest reboots is lost, so one that is waiting for it asks again.
const ASK_AGAIN_AFTER: Duration = Duration::from_secs(3);
const RETRY_PAUSE: Duration = Duration::from_millis(25);

/// One guest's agent. Each call has a connection of its own, and dropping a call's future ends the call
/// in the guest too.
#[derive(Clone, Debug)]
pub struct Agent {
    transport: Transport,
    patience: Duration,
    /// The file that names the guest's episode, and what it held when this handle was made.
    episode: Option<(PathBuf, Option<Vec<u8>>)>,
    /// The line on which the agent was greeted, until a call takes it.
    greeted: Arc<Mutex<Option<Line>>>,
}

impl Agent {
    /// The agent of a virtual machine that was given the [`ports`] of `folder`.
    pub fn over_ports(folder: impl Into<PathBuf>) -> Self {
        Self::over(Transport::Ports(folder.into()))
    }

    /// An agent that listens on a unix socket, as `plumbline-agent serve SOCKET` does.
    pub fn over_socket(socket: impl Into<PathBuf>) -> Self {
        Self::over(Transport::Socket(socket.into()))
    }

    fn over(transport: Transport) -> Self {
        Self {
            transport,
            patience: Duration::from_secs(60),
            episode: None,
            greeted: Arc::default(),
        }
    }

    /// Has every call fail once `file` has changed, as it must before the guest is reset. A request that was
    /// waiting for a port or for a broken agent then cannot reach the next episode.
    #[must_use]
    pub fn for_episode(self, file: PathBuf) -> Self {
        let now = std::fs::read(&file).ok();
        Self { episode: Some((file, now)), ..self }
    }

    /// Sets how long to wait for a free port, and for the agent's next frame: a minute by default.
    /// An agent that is working sends one every second.
    #[must_use]
    pub fn with_patience(self, patience: Duration) -> Self {
        Self { patience, ..self }
    }

    /// Waits until the agent answers, and returns the id of the guest's current boot.
    pub async fn wait_ready(&self, within: Duration) -> Result<String, Error> {
        match self.insist(Length::Short, || Ok(Request::Hello), within).await? {
            (Reply::Hello { boot_id, .. }, _) => Ok(tame(&boot_id)),
            _ => Err(call::OUT_OF_TURN),
        }
    }

    /// Waits until the agent answers, and keeps that connection for the next call, which then starts sooner.
    pub async fn greet(self, within: Duration) -> Result<Self, Error> {
        match self.insist(Length::Greeting, || Ok(Request::Hello), within).await? {
            (Reply::Hello { .. }, line) => {
                Ok(Self { greeted: Arc::new(Some(line).into()), ..self })
            }
            _ => Err(call::OUT_OF_TURN),
        }
    }

    /// Asks until the agent answers. The request is made anew each time, and must be safe to repeat.
    async fn insist(
        &self,
        length: Length,
        request: impl Fn() -> Result<Request, Error>,
        within: Duration,
    ) -> Result<(Reply, Line), Error> {
        let ask_until_answered = async {
            let mut wait = ASK_AGAIN_AFTER;
            loop {
                let hasty = self.clone().with_patience(wait);
                let request = request()?;
                let asked = async {
                    let mut call = hasty.call(&request, length, Limit::Total(within)).await?;
                    Ok((call.reply().await?, call.into_line()))
                };
                match asked.await {
                    Ok(answered) => return Ok(answered),
                    Err(Error::Silent(_)) => wait += Duration::from_secs(1),
                    Err(Error::Unreachable { .. } | Error::Interrupted | Error::Busy) => {}
                    Err(error) => return Err(error),
                }
                sleep(RETRY_PAUSE).await;
            }
        };
        timeout(within, ask_until_answered).await.unwrap_or(Err(Error::Silent(within)))
    }

    /// How a container's entry point fares, once it has had `head_start` in which to fail. An agent of an earlier
    /// release does not say.
    pub async fn entry_point(&self, head_start: Duration) -> Result<Option<EntryPoint>, Error> {
        match self.ask(&Request::EntryPoint { head_start }, self.patience).await {
            Ok(Reply::EntryPoint(state)) => Ok(state.map(|state| match state {
                EntryPoint::NotStarted(cause) => EntryPoint::NotStarted(tame(&cause)),
                EntryPoint::Failed(how) => EntryPoint::Failed(tame(&how)),
                plain => plain,
            })),
            Ok(_) => Err(call::OUT_OF_TURN),
            Err(Error::Guest(_)) => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// Asks the guest to power off cleanly. It returns once the guest has agreed to: watch the
    /// machine to know when it is off.
    pub async fn shutdown(&self) -> Result<(), Error> {
        done(self.ask(&Request::PowerOff, self.patience).await?)
    }

    /// Asks the guest to reboot cleanly. It is back when [`Self::wait_ready`] gives a new id.
    pub async fn reboot(&self) -> Result<(), Error> {
        done(self.ask(&Request::Reboot, self.patience).await?)
    }

    /// A call with no streams.
    async fn ask(&self, request: &Request, within: Duration) -> Result<Reply, Error> {
        self.call(request, Length::Short, Limit::Total(within)).await?.reply().await
    }

    async fn call(&self, request: &Request, length: Length, limit: Limit) -> Result<Call, Error> {
        Call::start(self.line(length).await?, request, self.patience, limit).await
    }

    async fn line(&self, length: Length) -> Result<Line, Error> {
        let greeted = self.greeted.lock().unwrap_or_else(PoisonError::into_inner).take();
        let line = match greeted.filter(|line| line.suits(length)) {
            Some(line) => line,
            None => self.transport.open(length, self.patience).await?,
        };
        self.require_same_episode()?;
        Ok(line)
    }

    fn require_same_episode(&self) -> Result<(), Error> {
        if self.episode.as_ref().is_some_and(|(file, then)| std::fs::read(file).ok() != *then) {
            return Err(Error::Reset);
        }
        Ok(())
    }
}
