//! Settings, from the weakest to the strongest: what a range remembers, `plumbline.toml`, variables, flags.

mod file;

use std::env;
use std::path::{Path, PathBuf};

use serde_json::Value;

use self::file::{absolute, anchor};
use crate::args::{BackendFlags, Global};
use crate::choice::{Choice, Files, Keys};
use crate::failure::{Failure, Result};

/// What the user gave for this command.
#[derive(Clone)]
pub(crate) struct Settings {
    pub(crate) state: PathBuf,
    pub(crate) database: Option<String>,
    pub(crate) secrets: Option<PathBuf>,
    pub(crate) json: bool,
    pub(crate) server: Option<String>,
    pub(crate) server_ca: Option<PathBuf>,
    backend: Keys,
    files: Files,
    /// Whether a settings file that was not named chose the state folder, which may then have come with it.
    is_state_unnamed: bool,
}

impl Settings {
    pub(crate) fn gather(global: Global, flags: &BackendFlags) -> Result<Self> {
        let mut keys = file::read(global.config.as_deref())?;
        let path = file::path(global.config.as_deref());
        let mut files: Files = keys.keys().map(|key| (key.clone(), path.to_owned())).collect();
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
        files.retain(|key, _| !given.contains_key(key));
        keys.extend(given);
        if let Some(Value::Array(concerns)) = keys.get_mut("describe-only") {
            concerns.retain(|concern| concern != "none");
        }
        let mut take = |key: &str| keys.remove(key).unwrap_or_default();
        let [state, secrets, json, server, server_ca] =
            ["state", "secrets", "json", "server", "server-ca"].map(&mut take);
        let server = global.server.or(server.as_str().map(str::to_owned));
        let database = global.database.or(take("database").as_str().map(str::to_owned));
        let path = |value: Value| value.as_str().map(PathBuf::from);
        let is_state_unnamed =
            global.config.is_none() && global.state.is_none() && !state.is_null();
        let state = global.state.or(path(state)).map_or_else(default_state, Ok)?;
        Ok(Self {
            state: absolute(&state)?,
            database: database.filter(|url| !url.is_empty()),
            secrets: global.secrets.or(path(secrets)).as_deref().map(absolute).transpose()?,
            json: global.json || json == true,
            server: server.filter(|url| !url.is_empty()),
            server_ca: global.server_ca.or(path(server_ca)),
            backend: keys,
            files,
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

    /// These settings, unless they name a server. `command` cannot work through one.
    pub(crate) fn on_the_host(&self, command: &str) -> Result<&Self> {
        match self.server {
            None => Ok(self),
            Some(_) => Err(Failure::usage(format!(
                "`{command}` does not work through a server; run it on the server's host, with `--server ''` \
                 if a setting there names a server"
            ))),
        }
    }

    #[cfg(feature = "fleet")]
    pub(crate) fn postgres(&self) -> Result<&str> {
        self.database
            .as_deref()
            .ok_or_else(|| Failure::usage("this needs PostgreSQL; pass `--database URL`"))
    }

    /// The settings given here that only the host of a range can act on.
    pub(crate) fn for_the_host(&self) -> impl Iterator<Item = &str> {
        self.backend.keys().map(String::as_str).chain(self.secrets.as_ref().map(|_| "secrets"))
    }

    /// The settings given here that hold even for a command which goes by what its range remembers.
    pub(crate) fn passing(&self) -> Keys {
        let mut keys = self.backend.clone();
        keys.retain(|key, _| key == "overcommit");
        keys
    }

    /// The backend for a range that remembers `recorded`, or for a new one.
    pub(crate) fn choose(&self, recorded: Option<&Value>) -> Choice {
        let mut keys = recorded.and_then(Value::as_object).cloned().unwrap_or_default();
        if self.backend.get("backend").is_some_and(|given| Some(given) != keys.get("backend")) {
            keys.clear();
        }
        if self.is_state_unnamed {
            keys.retain(|key, _| !file::ONLY_IF_NAMED.contains(&key.as_str()));
        }
        keys.extend(self.backend.clone());
        Choice::new(keys, self.files.clone())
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
