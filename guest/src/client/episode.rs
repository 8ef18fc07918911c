//! The calls on either side of saving and loading a guest's memory.

use std::io;
use std::time::{Duration, SystemTime};

use plumbline_projection::Mount;

use super::Agent;
use super::call::done;
use super::transport::Length;
use crate::Error;
use crate::wire::{Episode, Request};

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
