//! The backends that the binary knows, and how each is made from its settings.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use plumbline_admission::unknown_setting;
use plumbline_backend_libvirt::{Config, Libvirt};
use plumbline_backend_reference::{InProcess, Oci, OciConfig};
use plumbline_node::Host;
use plumbline_runtime::{Backend, Binding};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::failure::{Failure, Result};

const SECRETS: &str = "secrets";
/// Each backend passes over the tuning of the other, so that one settings file serves both.
const FOR_MACHINES: [&str; 5] =
    ["acceleration", "nested-virtualization", "kernel", "cache", "plain-boots"];
const FOR_CONTAINERS: [&str; 2] = ["process-limit", "disk-limit-mib"];

pub(crate) type Keys = Map<String, Value>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Kind {
    Libvirt,
    Oci,
    InProcess,
}

/// A backend with all of its settings. This is what a range remembers.
pub(crate) struct Choice(Keys, Files);

/// The file that each setting came from, if it came from one.
pub(crate) type Files = BTreeMap<String, PathBuf>;

impl Choice {
    pub(crate) fn new(mut keys: Keys, files: Files) -> Self {
        keys.entry("backend").or_insert(json!(Kind::Libvirt));
        Self(keys, files)
    }

    pub(crate) fn recorded(settings: &Value) -> Self {
        Self(settings.as_object().cloned().unwrap_or_default(), Files::new())
    }

    pub(crate) fn kind(&self) -> Result<Kind> {
        let name = self.0.get("backend").unwrap_or(&Value::Null);
        Kind::deserialize(name).map_err(|_| {
            let name = name.as_str().unwrap_or_default();
            let cause =
                format!("there is no backend `{name}`; use `libvirt`, `oci` or `in-process`");
            unknown_setting("libvirt-backend", self.with_file("backend", &cause)).into()
        })
    }

    /// `cause`, after the file that set `key`.
    fn with_file(&self, key: &str, cause: &str) -> String {
        match self.1.get(key) {
            Some(file) => format!("cannot use {}: {cause}", file.display()),
            None => cause.to_owned(),
        }
    }

    pub(crate) fn is(&self, kind: Kind) -> bool {
        self.kind().is_ok_and(|own| own == kind)
    }

    /// The folder of secrets that it remembers.
    pub(crate) fn secrets(&self) -> Option<PathBuf> {
        self.0.get(SECRETS).and_then(Value::as_str).map(PathBuf::from)
    }

    pub(crate) fn remember_secrets(&mut self, folder: &Path) {
        self.0.insert(SECRETS.to_owned(), folder.to_string_lossy().into());
    }

    /// The simulation takes the keys of the others, so that one settings file serves a dry run and the real one.
    fn config<T: DeserializeOwned>(&self) -> Result<T> {
        let kind = self.kind()?;
        let backend = if kind == Kind::Libvirt { "libvirt-backend" } else { "reference-backend" };
        let unknown = |cause: &str| Failure::from(unknown_setting(backend, cause));
        let mut keys = self.0.clone();
        keys.remove("backend");
        keys.remove(SECRETS);
        let passed_over = if kind == Kind::Oci { &FOR_MACHINES[..] } else { &FOR_CONTAINERS };
        keys.retain(|key, _| !passed_over.contains(&key.as_str()));
        // These two have one mode each, which goes by the backend's name.
        if kind != Kind::Libvirt && keys.remove("mode").is_some_and(|mode| mode != json!(kind)) {
            let cause = "this backend has no other mode; leave `mode` out";
            return Err(unknown(&self.with_file("mode", cause)));
        }
        match kind {
            Kind::Libvirt if keys.contains_key("socket") => {
                return Err(unknown("`--socket` is for containers; add `--backend oci`"));
            }
            Kind::Oci if keys.contains_key("connect") => {
                return Err(unknown("`--connect` is for libvirt; name an engine with `--socket`"));
            }
            Kind::InProcess if keys.get("egress").is_some_and(|egress| egress == true) => {
                return Err(unknown("the simulation has no way out; leave `--egress` out"));
            }
            Kind::InProcess => drop(keys.remove("socket")),
            Kind::Libvirt | Kind::Oci => {}
        }
        serde_path_to_error::deserialize(Value::Object(keys)).map_err(|error| {
            let key = error.path().iter().next().map(ToString::to_string).unwrap_or_default();
            let cause =
                format!("the setting `{}` is not understood: {}", error.path(), error.inner());
            unknown(&self.with_file(&key, &cause))
        })
    }

    pub(crate) fn containers(&self, state: &Path) -> Result<Host<Oci>> {
        Oci::new(state, self.config::<OciConfig>()?)
            .map_err(|error| Failure::usage(plumbline_runtime::causes(&error)))
    }

    pub(crate) fn libvirt(&self, state: &Path) -> Result<Host<Libvirt>> {
        Libvirt::new(state, self.config()?)
            .map_err(|error| Failure::usage(plumbline_runtime::causes(&error)))
    }

    pub(crate) fn bind(&self, state: &Path) -> Result<Binding> {
        self.bind_with(state, Keys::new())
    }

    /// The same with `passing` over its settings. A range does not remember those.
    pub(crate) fn bind_with(&self, state: &Path, passing: Keys) -> Result<Binding> {
        let mut now = Self(self.0.clone(), self.1.clone());
        now.0.extend(passing);
        Ok(Binding::new(now.backend(state)?, Value::Object(self.0.clone()))?)
    }

    fn backend(&self, state: &Path) -> Result<Arc<dyn Backend>> {
        Ok(match self.kind()? {
            Kind::Libvirt => Arc::new(self.libvirt(state)?),
            Kind::Oci => Arc::new(self.containers(state)?),
            Kind::InProcess => {
                let simulation = InProcess::new(state.join("simulation"))
                    .describing_only(self.config::<Config>()?.describe_only);
                Arc::new(simulation.map_err(|error| Failure::usage(error.to_string()))?)
            }
        })
    }
}

impl From<Choice> for Value {
    fn from(choice: Choice) -> Self {
        Self::Object(choice.0)
    }
}
