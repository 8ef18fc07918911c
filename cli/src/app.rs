//! Opens the store, and the service that a command calls.

use std::fs::DirBuilder;
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;
use std::sync::Arc;

use plumbline_control_plane::client::Client;
use plumbline_runtime::{Error, Runtime};
use plumbline_service::{Local, Service};
use plumbline_store::SqlStore;

use crate::backends::CommandBackends;
use crate::failure::{Failure, Result, TOKEN};
use crate::input::read_bytes;
use crate::settings::Settings;
use crate::user::actor;

/// Opens the store, and makes it if there is none.
pub(crate) async fn runtime(settings: &Settings) -> Result<Runtime> {
    let store = match &settings.database {
        None => SqlStore::open(&settings.state).await,
        #[cfg(feature = "fleet")]
        Some(url) => SqlStore::connect(url, &settings.state).await,
        #[cfg(not(feature = "fleet"))]
        Some(_) => return Err(no_fleet()),
    };
    Ok(runtime_on(settings, store.map_err(Error::from)?))
}

pub(crate) fn runtime_on(settings: &Settings, store: SqlStore) -> Runtime {
    Runtime::new(Arc::new(store), settings.state.join("inputs"), &actor())
}

#[cfg(not(feature = "fleet"))]
pub(crate) fn no_fleet() -> Failure {
    Failure::usage(
        "this plumbline was built for one machine; for PostgreSQL and fleets, build it with `--features fleet`",
    )
}

/// Makes the state folder as private as a first `apply` would.
pub(crate) fn make_state_folder(state: &Path) -> std::io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(state)
}

/// Whether a store was named, or has been made.
pub(crate) fn has_store(settings: &Settings) -> bool {
    let lacks = |file| matches!(settings.state.join(file).try_exists(), Ok(false));
    settings.database.is_some() || !lacks(SqlStore::FILE) || !lacks(SqlStore::HOST_FILE)
}

/// Opens the store, if there is one. A command that only reads leaves no SQLite store behind.
pub(crate) async fn existing_runtime(settings: &Settings) -> Result<Option<Runtime>> {
    if has_store(settings) { runtime(settings).await.map(Some) } else { Ok(None) }
}

/// The service on the server that is named, or else on this host. No store is made.
pub(crate) async fn service(settings: &Settings) -> Result<Box<dyn Service>> {
    match server(settings)? {
        Some(server) => Ok(Box::new(server)),
        None => Ok(Box::new(local(settings).await?)),
    }
}

/// The same, but this host's store is made if there is none.
pub(crate) async fn service_with_store(
    settings: &Settings,
    backends: CommandBackends,
) -> Result<Box<dyn Service>> {
    match server(settings)? {
        Some(server) => Ok(Box::new(server)),
        None => Ok(Box::new(Local::new(runtime(settings).await?, backends))),
    }
}

/// The server, if one is named.
pub(crate) fn server(settings: &Settings) -> Result<Option<Client>> {
    settings.server.as_deref().map(|url| client(settings, url)).transpose()
}

/// The service on this host. No store is made.
pub(crate) async fn local(settings: &Settings) -> Result<Local> {
    match existing_runtime(settings).await? {
        Some(runtime) => Ok(Local::new(runtime, CommandBackends::new(settings))),
        None => empty(settings).await,
    }
}

/// A service on an empty store, which goes when the service does.
async fn empty(settings: &Settings) -> Result<Local> {
    let folder = tempfile::tempdir()
        .map_err(|error| Failure::failed(format!("cannot make a temporary folder: {error}")))?;
    let store = SqlStore::open(folder.path()).await.map_err(Error::from)?;
    let runtime = Runtime::new(Arc::new(store), folder.path(), &actor());
    Ok(Local::new(runtime, CommandBackends::new(settings).keeping(folder)))
}

fn client(settings: &Settings, url: &str) -> Result<Client> {
    let ignored: Vec<_> = settings.for_the_host().map(|key| format!("`--{key}`")).collect();
    if !ignored.is_empty() {
        return Err(Failure::usage(format!(
            "the server would ignore {} (from a flag, a variable or the settings file); \
             that is for `plumbline serve` to be given",
            ignored.join(" and ")
        )));
    }
    let token = crate::secrets::variable(TOKEN).unwrap_or_default();
    if token.trim().is_empty() {
        return Err(Failure::failed(format!(
            "a server needs a token; set {TOKEN} to one that `plumbline token create` printed there"
        )));
    }
    let authorities = settings.server_ca.as_deref().map(read_bytes).transpose()?;
    Ok(Client::new(url, token.trim(), authorities.as_deref())?)
}
