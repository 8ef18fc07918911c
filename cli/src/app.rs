//! Wires the store, the runtime and a range's backend together.

use std::fs::DirBuilder;
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;
use std::sync::Arc;

use plumbline_contracts::RangeName;
use plumbline_runtime::{Binding, Error, Record, Runtime};
use plumbline_store::SqlStore;

use crate::failure::{Failure, Result};
use crate::settings::{Choice, Settings};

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

/// Who runs this command, in the journal and the audit log.
pub(crate) fn actor() -> String {
    format!("uid:{}", nix::unistd::getuid())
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

/// The user that this command runs for: the one who ran sudo, or else its own.
fn caller() -> u32 {
    let own = nix::unistd::geteuid();
    let through_sudo = std::env::var("SUDO_UID").ok().and_then(|uid| uid.parse().ok());
    through_sudo.filter(|_| own.is_root()).unwrap_or(own.as_raw())
}

/// Whether `uid` is the caller or root.
pub(crate) fn trusts(uid: u32) -> bool {
    uid == 0 || uid == caller()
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

/// The runtime that holds the range `name`, and its record.
pub(crate) async fn find(settings: &Settings, name: &RangeName) -> Result<(Runtime, Record)> {
    let runtime = existing_runtime(settings).await?.ok_or_else(|| no_such_range(settings, name))?;
    let record = runtime.store().record(name).await.map_err(Error::from)?;
    Ok((runtime, record.ok_or_else(|| no_such_range(settings, name))?))
}

pub(crate) fn no_such_range(settings: &Settings, name: &RangeName) -> Failure {
    Failure::failed(format!(
        "there is no range `{name}` {}; `plumbline list` shows those there are",
        settings.place()
    ))
}

/// The backend that a range was built with, whatever flags are given now.
pub(crate) fn recorded_backend(settings: &Settings, record: &Record) -> Result<Binding> {
    Choice::recorded(&record.setup.settings).bind(&settings.state)
}
