//! Builds a small range as `apply` would, and destroys it again.
//!
//! It runs on the state folder's own daemon and cache. Its records are kept apart, so that no journal shows it.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::path::Path;
use std::sync::Arc;

use plumbline_contracts::RangeName;
use plumbline_runtime::{Binding, Error, Materials, Monitor, Options, Runtime};
use plumbline_store::SqlStore;

use crate::app;
use crate::failure::{Failure, Result};
use crate::progress::Watcher;

const SCENARIO: &str = include_str!("trial.sdl.yaml");

/// Passes if the range was built, verified and removed.
pub(super) async fn run(state: &Path, binding: &Binding) -> Result<()> {
    let folder = state.join("doctor");
    let unusable = |error| Failure::failed(format!("cannot use {}: {error}", folder.display()));
    let _turn = take_turn(state).map_err(unusable)?;
    let store = SqlStore::open(&folder).await.map_err(Error::from)?;
    let runtime = Runtime::new(Arc::new(store), folder.join("inputs"), &crate::user::actor());
    let scenario = plumbline_sdl::Reader::new().read_str("trial.sdl.yaml", SCENARIO);
    let (resources, _) = scenario.expect("a valid scenario").into_parts();
    let name = RangeName::new(&resources.name).expect("a valid name");

    // A doctor that was killed may have left one.
    destroy(&runtime, &name, state).await?;
    let watcher = Watcher::new();
    watcher.catch_signals();
    let built = async {
        let mut range = runtime.open(&name, &watcher.monitor).await?;
        let draft = range.draft(binding, resources, &Materials::default()).await?;
        let admitted = range.admit(binding, draft, Options::default()).await?;
        range.apply(admitted).await.map(drop)
    };
    let built = built.await.map_err(Failure::from);
    watcher.clear();

    let removed = destroy(&runtime, &name, state).await;
    drop(runtime);
    built.and(removed.and_then(|()| fs::remove_dir_all(&folder).map_err(unusable)))
}

/// Waits until no trial runs in this state folder, and keeps any from starting while the result is held.
pub(in crate::commands) fn hold_off(state: &Path) -> std::io::Result<Option<File>> {
    let folder = match File::open(state) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        opened => opened?,
    };
    tokio::task::block_in_place(|| folder.lock_shared())?;
    Ok(Some(folder))
}

/// Waits for any other doctor of this state folder.
fn take_turn(state: &Path) -> std::io::Result<File> {
    app::make_state_folder(state)?;
    let folder = File::open(state)?;
    tokio::task::block_in_place(|| folder.lock())?;
    Ok(folder)
}

async fn destroy(runtime: &Runtime, name: &RangeName, state: &Path) -> Result<()> {
    let mut range = runtime.open(name, &Monitor::default()).await?;
    let Some(record) = range.record() else { return Ok(()) };
    let binding = crate::choice::Choice::recorded(&record.setup.settings).bind(state)?;
    range.destroy(&binding).await?;
    Ok(())
}
