//! The calls on either side of saving and loading a guest's memory, and those that make an image of its disk.

use std::io;
use std::path::Path;
use std::time::{Duration, SystemTime};

use plumbline_projection::Mount;

use super::Agent;
use super::call::done;
use super::transport::Length;
use crate::wire::{Episode, Request};
use crate::{Command, Error, Exit};

impl Agent {
    /// Has the guest write out and unmount these volumes, so that its memory holds nothing of them.
    /// It fails if one is in use. [`Self::wake`] mounts them again.
    pub async fn release<'a>(
        &self,
        mounts: impl IntoIterator<Item = &'a Mount>,
    ) -> Result<(), Error> {
        let serials = mounts.into_iter().map(Mount::serial).collect();
        done(self.ask(&Request::Episode(Episode::Release(serials)), self.patience).await?)
    }

    /// For a guest that has been paused or loaded: waits until it answers, sets its clock, renews its
    /// kernel's random state, and mounts its volumes.
    pub async fn wake(&self, within: Duration) -> Result<(), Error> {
        self.wake_as(false, within).await
    }

    /// Waits until a new appliance answers, and has it give up its machine id, so that it
    /// can be cloned. Nothing else must have been asked of it.
    pub async fn anonymize(&self, within: Duration) -> Result<(), Error> {
        let request = || Ok(Request::Episode(Episode::Anonymize));
        done(self.insist(Length::Short, request, within).await?.0)
    }

    /// [`Self::wake`], for a guest that was saved after [`Self::anonymize`]. It takes up its own NICs,
    /// and draws a machine id.
    pub async fn wake_clone(&self, within: Duration) -> Result<(), Error> {
        self.wake_as(true, within).await
    }

    /// Has the guest write all that it holds in memory to its disks.
    pub async fn sync(&self) -> Result<(), Error> {
        self.run_to_its_end(&Command::new(["sync"])).await
    }

    /// Has an appliance take the identity, the agent and the files at `secrets` out of the copy of another machine's
    /// disk, which it has under the number `serial`. It then discards the free blocks.
    pub async fn generalize_disk(&self, serial: &str, secrets: &[String]) -> Result<(), Error> {
        let words = ["/proc/1/exe", "generalize", "disk", serial].map(str::to_owned);
        self.run_to_its_end(&Command::new(words.iter().chain(secrets))).await
    }

    /// The command with which the agent's program at `agent` does the same to the files in the host's folder `root`.
    pub fn generalize_folder(
        agent: &Path,
        root: &Path,
        secrets: &[String],
    ) -> std::process::Command {
        let mut command = std::process::Command::new(agent);
        command.args(["generalize", "folder"]).arg(root).args(secrets).env_clear();
        command
    }

    async fn run_to_its_end(&self, command: &Command) -> Result<(), Error> {
        let timeout = Some(Duration::from_secs(1800));
        let output = self.output(&Command { timeout, ..command.clone() }, &[]).await?;
        let said = String::from_utf8_lossy(&output.stderr);
        match (output.exit, said.trim().trim_start_matches("plumbline-agent: ")) {
            (Exit::Code(0), _) => Ok(()),
            (exit, "") => Err(Error::guest(&format!("it ended with status {}", exit.status()))),
            (_, said) => Err(Error::guest(said)),
        }
    }

    async fn wake_as(&self, is_clone: bool, within: Duration) -> Result<(), Error> {
        let request = || {
            let mut seed = [0; 32];
            getrandom::fill(&mut seed).map_err(|error| io::Error::other(error.to_string()))?;
            let now = SystemTime::UNIX_EPOCH.elapsed().map_err(io::Error::other)?;
            Ok(Request::Episode(Episode::Wake { now, seed, is_clone }))
        };
        done(self.insist(Length::Short, request, within).await?.0)
    }
}
