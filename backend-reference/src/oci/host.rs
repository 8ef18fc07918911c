//! This host under one configuration: its container engine and its images.

use std::num::NonZero;
use std::path::{Path, PathBuf};
use std::time::Duration;

use plumbline_node::blocking;
use plumbline_node::error::{Context, Result};
use plumbline_node::files;

use super::engine::Engine;
use super::range::{Range, is_embedded};
use super::service::Service;
use super::{ContainerImages, OciConfig, images};

#[derive(Debug)]
pub(super) struct Host {
    pub(super) state: PathBuf,
    pub(super) config: OciConfig,
    pub(super) images: ContainerImages,
    pub(super) service: Service,
}

impl Host {
    pub(super) fn new(state: &Path, config: OciConfig) -> Result<Self> {
        let state = std::path::absolute(state).at("find", state)?;
        Ok(Self {
            images: ContainerImages::new(&state),
            service: Service::new(&state),
            state,
            config,
        })
    }

    /// The engine, started if need be. The range must have its folder already.
    pub(super) async fn engine(&self) -> Result<Engine> {
        let service = self.service.clone();
        match &self.config.socket {
            Some(socket) => Engine::external(&self.state, socket).await,
            None => Engine::embedded(
                &self.state,
                &self.service,
                &blocking(move || service.ensure()).await?,
            ),
        }
    }

    /// The engine, if it runs. Where the embedded one does not, neither does any of its containers.
    pub(super) async fn running_engine(&self) -> Result<Option<Engine>> {
        if self.config.socket.is_some() {
            return self.engine().await.map(Some);
        }
        let service = self.service.clone();
        let running = blocking(move || service.running()).await?;
        running.map(|process| Engine::embedded(&self.state, &self.service, &process)).transpose()
    }

    /// The engine, if it may hold containers of `range`, running or not. A node's folder is made
    /// before its container and removed after it.
    pub(super) async fn engine_holding(&self, range: &Range) -> Result<Option<Engine>> {
        match (range.folder.exists(), range.nodes()?.is_empty()) {
            (false, _) => Ok(None),
            (true, true) if self.config.socket.is_none() => Ok(None),
            (true, _) => self.engine().await.map(Some),
        }
    }

    /// Ends the embedded podman if no range needs it, and drops the images that no name is left for.
    pub(super) async fn stop_service_if_unused(&self) -> Result<()> {
        if files::list(&self.service.ranges())?.iter().any(|range| is_embedded(range)) {
            return Ok(());
        }
        let service = self.service.clone();
        let tidy = match blocking(move || service.running()).await? {
            Some(process) => match Engine::embedded(&self.state, &self.service, &process) {
                Ok(engine) => images::is_tidy(&engine, &self.images).await.unwrap_or(false),
                Err(_) => false,
            },
            None => !self.service.is_recorded(),
        };
        // With no range the storage is only a cache, so whatever is wrong in it goes with all of it.
        let (service, storage) = (self.service.clone(), self.service.storage());
        let drop_cache = move || if tidy { Ok(()) } else { files::remove(&storage) };
        blocking(move || service.stop_unless(is_embedded, drop_cache)).await
    }

    pub(super) fn boot_deadline(&self) -> Duration {
        // Capped at a year, so that adding it to the time of day cannot overflow.
        let seconds = self.config.boot_deadline_seconds.map_or(60, NonZero::get);
        Duration::from_secs(seconds.min(365 * 24 * 3600))
    }

    pub(super) fn parallel_boots(&self) -> usize {
        let default = || 2 * std::thread::available_parallelism().map_or(1, NonZero::get);
        self.config.parallel_boots.map_or_else(default, NonZero::get).min(1024)
    }
}
