//! Wires the store, the runtime and a range's backend together.

use std::sync::Arc;

use plumbline_contracts::RangeName;
use plumbline_runtime::{Binding, Error, Record, Runtime};
use plumbline_store::SqliteStore;

use crate::failure::{Failure, Result};
use crate::settings::{Choice, Settings};

/// Opens the store, and makes it if there is none.
pub(crate) async fn runtime(settings: &Settings) -> Result<Runtime> {
    let store = SqliteStore::open(&settings.state).await.map_err(Error::from)?;
    let actor = format!("uid:{}", nix::unistd::getuid());
    Ok(Runtime::new(Arc::new(store), settings.state.join("inputs"), &actor))
}

/// Opens the store, if there is one. A command that only reads leaves no state folder behind.
pub(crate) async fn existing_runtime(settings: &Settings) -> Result<Option<Runtime>> {
    match settings.state.join(SqliteStore::FILE).try_exists() {
        Ok(false) => Ok(None),
        _ => runtime(settings).await.map(Some),
    }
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
