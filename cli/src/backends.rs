//! Which backend and which secrets the service gets, in a command and in a server.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use plumbline_backend_libvirt::{Config, Libvirt};
use plumbline_backend_reference::{ContainerImages, InProcess, Oci, OciConfig};
use plumbline_builder::Builder;
use plumbline_contracts::RangeName;
use plumbline_runtime::{BackendError, Binding, LeftoverFinder, OperatorSecrets};
use plumbline_service::{Backends, ImageStore};
use serde_json::Value;
use tempfile::TempDir;

use crate::choice::{Choice, Kind};
use crate::failure::{Failure, Result};
use crate::secrets;
use crate::settings::Settings;

/// A plan is made for what the range remembers, with the command's flags over that. All else goes by the range alone.
pub(crate) struct CommandBackends {
    settings: Settings,
    for_a_pool: bool,
    _empty_store: Option<TempDir>,
}

impl CommandBackends {
    pub(crate) fn new(settings: &Settings) -> Self {
        Self { settings: settings.clone(), for_a_pool: false, _empty_store: None }
    }

    pub(crate) fn for_a_pool(settings: &Settings) -> Self {
        Self { for_a_pool: true, ..Self::new(settings) }
    }

    /// Has `folder` last as long as the service does.
    pub(crate) fn keeping(self, folder: TempDir) -> Self {
        Self { _empty_store: Some(folder), ..self }
    }
}

impl Backends for CommandBackends {
    fn bind(&self, recorded: Option<&Value>) -> std::result::Result<Binding, BackendError> {
        let choice = recorded.map_or_else(|| self.settings.choose(None), Choice::recorded);
        Ok(choice.bind_with(&self.settings.state, self.settings.passing())?)
    }

    fn bind_for_plan(&self, recorded: Option<&Value>) -> plumbline_service::Result<Binding> {
        let mut choice = self.settings.choose(recorded);
        // The settings of a pool that exists cannot change, so it remembers only its first folder of secrets.
        if let Some(folder) = &self.settings.secrets
            && !(self.for_a_pool && recorded.is_some())
        {
            choice.remember_secrets(folder);
        }
        Ok(choice.bind(&self.settings.state)?)
    }

    fn operator_secrets(&self, _: &RangeName, recorded: Option<&Value>) -> Option<OperatorSecrets> {
        let choice = self.settings.choose(recorded);
        let folder = self.settings.secrets.clone().or(choice.secrets());
        Some(secrets::finder(folder, choice.is(Kind::InProcess)))
    }

    fn image_store(&self) -> Option<Arc<dyn ImageStore>> {
        Some(Arc::new(builder(&self.settings.state)))
    }
}

/// New ranges get the backend that `serve` was given, and the others the one that they remember.
#[derive(Clone)]
pub(crate) struct ServerBackends {
    state: PathBuf,
    secrets: Option<PathBuf>,
    new: Value,
    /// The backend of new ranges, if it is a simulation. A real one is made for each call, as a command makes it.
    pub(crate) simulation: Option<Binding>,
}

impl ServerBackends {
    pub(crate) fn new(settings: &Settings) -> Result<Self> {
        let choice = settings.choose(None);
        // A setting that is not understood is refused now, and not at the first request.
        let binding = choice.bind(&settings.state)?;
        Ok(Self {
            state: settings.state.clone(),
            secrets: settings.secrets.clone(),
            simulation: if choice.is(Kind::InProcess) { Some(binding) } else { None },
            new: choice.into(),
        })
    }

    fn choice(&self, recorded: Option<&Value>) -> Choice {
        Choice::recorded(recorded.unwrap_or(&self.new))
    }
}

impl Backends for ServerBackends {
    fn bind(&self, recorded: Option<&Value>) -> std::result::Result<Binding, BackendError> {
        match &self.simulation {
            Some(binding) if recorded.is_none_or(|it| *it == self.new) => Ok(binding.clone()),
            _ => Ok(self.choice(recorded).bind(&self.state)?),
        }
    }

    fn operator_secrets(
        &self,
        range: &RangeName,
        recorded: Option<&Value>,
    ) -> Option<OperatorSecrets> {
        let folder = self.secrets.as_ref().map(|folder| folder.join(range.as_str()));
        Some(secrets::served(folder, self.choice(recorded).is(Kind::InProcess)))
    }

    fn image_store(&self) -> Option<Arc<dyn ImageStore>> {
        Some(Arc::new(builder(&self.state)))
    }
}

/// What pulls and builds container images into `state`.
pub(crate) fn builder(state: &Path) -> Builder {
    let containers = ContainerImages::new(state);
    let machines = plumbline_backend_libvirt::ImageStore::new(state);
    Builder::new(state, move |sha256| {
        Ok([containers.ranges_using(sha256)?, machines.ranges_using(sha256)?].concat())
    })
}

/// All that may keep something of a range in `state`.
pub(crate) fn finders(state: &Path) -> Result<Vec<Arc<dyn LeftoverFinder>>> {
    let libvirt = Libvirt::new(state, Config::default()).map_err(|error| Failure::of(&error))?;
    let oci = Oci::new(state, OciConfig::default()).map_err(|error| Failure::of(&error))?;
    let simulation = InProcess::new(state.join("simulation"));
    Ok(vec![Arc::new(libvirt), Arc::new(oci), Arc::new(simulation), Arc::new(builder(state))])
}
