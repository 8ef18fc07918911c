//! Settings, from the weakest to the strongest: what a range remembers, `plumbline.toml`, variables, flags.

mod file;

use std::env;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use plumbline_admission::unknown_setting;
use plumbline_backend_libvirt::{Config, Libvirt};
use plumbline_backend_reference::{InProcess, Oci, OciConfig};
use plumbline_node::Host;
use plumbline_runtime::{Backend, Binding};
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use self::file::{absolute, anchor};
use crate::args::{BackendFlags, Global};
use crate::failure::{Failure, Result};

const LIBVIRT: &str = "libvirt";
const CONTAINERS: &str = "oci";
const SIMULATION: &str = "in-process";
const SECRETS: &str = "secrets";
/// Each backend passes over the tuning of the other, so that one settings file serves both.
const FOR_MACHINES: [&str; 5] =
    ["acceleration", "nested-virtualization", "kernel", "cache", "plain-boots"];
const FOR_CONTAINERS: [&str; 1] = ["process-limit"];

type Keys = Map<String, Value>;

/// What the user gave for this command.
pub(crate) struct Settings {
    pub(crate) state: PathBuf,
    pub(crate) database: Option<String>,
    pub(crate) secrets: Option<PathBuf>,
    pub(crate) json: bool,
    pub(crate) server: Option<String>,
    pub(crate) server_ca: Option<PathBuf>,
    backend: Keys,
    /// Whether a settings file that was not named chose the state folder, which may then have come with it.
    is_state_unnamed: bool,
}

/// A backend with all of its settings. This is what a range remembers.
pub(crate) struct Choice(Keys);

impl Settings {
    pub(crate) fn gather(global: Global, flags: &BackendFlags) -> Result<Self> {
        let mut keys = file::read(global.config.as_deref())?;
        let given = serde_json::to_value(flags)
            .map_err(|error| Failure::usage(format!("a path cannot be used: {error}")))?;
        let mut given: Keys = given
            .as_object()
            .into_iter()
            .flatten()
            .filter(|(_, v)| !v.is_null())
            .map(|(k, v)| (k.clone(), v.clone()))
            .collect();
        anchor(&mut given, Path::new("."))?;
        keys.extend(given);
        if let Some(Value::Array(concerns)) = keys.get_mut("describe-only") {
            concerns.retain(|concern| concern != "none");
        }
        let mut take = |key: &str| keys.remove(key).unwrap_or_default();
        let (state, secrets, json) = (take("state"), take("secrets"), take("json"));
        let (server, server_ca) = (take("server"), take("server-ca"));
        let server = global.server.or(server.as_str().map(str::to_owned));
        let database = global.database.or(take("database").as_str().map(str::to_owned));
        let path = |value: Value| value.as_str().map(PathBuf::from);
        let is_state_unnamed =
            global.config.is_none() && global.state.is_none() && !state.is_null();
        let state = global.state.or(path(state)).map_or_else(default_state, Ok)?;
        Ok(Self {
            state: absolute(&state)?,
            database: database.filter(|url| !url.is_empty()),
            secrets: global.secrets.or(path(secrets)),
            json: global.json || json == true,
            server: server.filter(|url| !url.is_empty()),
            server_ca: global.server_ca.or(path(server_ca)),
            backend: keys,
            is_state_unnamed,
        })
    }

    /// Where the ranges are, such as `in /var/lib/plumbline`.
    pub(crate) fn place(&self) -> String {
        match &self.server {
            Some(url) => format!("at {url}"),
            None => format!("in {}", self.state.display()),
        }
    }

    /// The settings given here that only the host of a range can act on.
    pub(crate) fn for_the_host(&self) -> impl Iterator<Item = &str> {
        self.backend.keys().map(String::as_str).chain(self.secrets.as_ref().map(|_| "secrets"))
    }

    /// The backend for a range that remembers `recorded`, or for a new one.
    pub(crate) fn choose(&self, recorded: Option<&Value>) -> Choice {
        let same_backend = |recorded: &Choice| {
            self.backend.get("backend").is_none_or(|given| given == recorded.name())
        };
        let mut keys = recorded
            .map(Choice::recorded)
            .filter(same_backend)
            .map(|choice| choice.0)
            .unwrap_or_default();
        if self.is_state_unnamed {
            keys.retain(|key, _| !file::ONLY_IF_NAMED.contains(&key.as_str()));
        }
        keys.extend(self.backend.clone());
        keys.entry("backend").or_insert(LIBVIRT.into());
        Choice(keys)
    }
}

impl Choice {
    pub(crate) fn recorded(settings: &Value) -> Self {
        Self(settings.as_object().cloned().unwrap_or_default())
    }

    pub(crate) fn name(&self) -> &str {
        self.0.get("backend").and_then(Value::as_str).unwrap_or_default()
    }

    /// Has it remember the folder of secrets that is `given`, and returns that or the one that it has.
    pub(crate) fn secrets(&mut self, given: Option<&Path>) -> Result<Option<PathBuf>> {
        if let Some(folder) = given {
            self.0.insert(SECRETS.to_owned(), absolute(folder)?.to_string_lossy().into());
        }
        Ok(self.0.get(SECRETS).and_then(Value::as_str).map(PathBuf::from))
    }

    pub(crate) fn is_simulation(&self) -> bool {
        self.name() == SIMULATION
    }

    pub(crate) fn is_containers(&self) -> bool {
        self.name() == CONTAINERS
    }

    /// The simulation takes the keys of the others, so that one settings file serves a dry run and the real one.
    fn config<T: DeserializeOwned>(&self) -> Result<T> {
        let mut keys = self.0.clone();
        keys.remove("backend");
        keys.remove(SECRETS);
        let is_reference = self.is_simulation() || self.is_containers();
        let backend = if is_reference { "reference-backend" } else { "libvirt-backend" };
        let unknown =
            |cause: &dyn std::fmt::Display| Failure::from(unknown_setting(backend, cause));
        let passed_over = if self.is_containers() { &FOR_MACHINES[..] } else { &FOR_CONTAINERS };
        keys.retain(|key, _| !passed_over.contains(&key.as_str()));
        match self.name() {
            LIBVIRT if keys.contains_key("socket") => {
                return Err(unknown(&"`--socket` is for containers; add `--backend oci`"));
            }
            CONTAINERS if keys.remove("mode").is_some_and(|mode| mode != CONTAINERS) => {
                return Err(unknown(&"containers have no other mode; leave `--mode` out"));
            }
            CONTAINERS if keys.contains_key("connect") => {
                return Err(unknown(&"`--connect` is for libvirt; name an engine with `--socket`"));
            }
            LIBVIRT | CONTAINERS => {}
            SIMULATION if keys.remove("mode").is_some_and(|mode| mode != SIMULATION) => {
                return Err(unknown(&"the simulation has no other mode; leave `--mode` out"));
            }
            SIMULATION if keys.get("egress").is_some_and(|egress| egress == true) => {
                return Err(unknown(&"the simulation has no way out; leave `--egress` out"));
            }
            SIMULATION => drop(keys.remove("socket")),
            other => {
                return Err(unknown(&format_args!(
                    "there is no backend `{other}`; use `{LIBVIRT}`, `{CONTAINERS}` or `{SIMULATION}`"
                )));
            }
        }
        T::deserialize(Value::Object(keys))
            .map_err(|error| unknown(&format_args!("a setting is not understood: {error}")))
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
        let backend: Arc<dyn Backend> = if self.is_simulation() {
            let simulation = InProcess::new(state.join("simulation"))
                .describing_only(self.config::<Config>()?.describe_only);
            Arc::new(simulation.map_err(|error| Failure::usage(error.to_string()))?)
        } else if self.is_containers() {
            Arc::new(self.containers(state)?)
        } else {
            Arc::new(self.libvirt(state)?)
        };
        Ok(Binding::new(backend, Value::Object(self.0.clone()))?)
    }
}

impl From<Choice> for Value {
    fn from(choice: Choice) -> Self {
        Self::Object(choice.0)
    }
}

fn default_state() -> Result<PathBuf> {
    if nix::unistd::geteuid().is_root() {
        return Ok("/var/lib/plumbline".into());
    }
    let xdg =
        env::var_os("XDG_STATE_HOME").map(PathBuf::from).filter(|folder| folder.is_absolute());
    let folder = xdg.or_else(|| Some(env::home_dir()?.join(".local/state")));
    folder
        .map(|folder| folder.join("plumbline"))
        .ok_or_else(|| Failure::usage("you have no home folder; pass `--state DIR`"))
}
