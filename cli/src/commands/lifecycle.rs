//! `verify`, `restart`, `replace` and `destroy`: they need only the range's name.

use plumbline_contracts::RangeName;
use plumbline_projection::Impact;
use plumbline_runtime::{Binding, Error, Range};
use serde_json::json;

use crate::args::Machine;
use crate::failure::{DONE, FAILED, Result};
use crate::progress::Watcher;
use crate::settings::Settings;
use crate::{app, show, terminal};

async fn open(settings: &Settings, name: &RangeName) -> Result<(Range, Binding, Watcher)> {
    let (runtime, _) = app::find(settings, name).await?;
    let watcher = Watcher::new();
    let range = runtime.open(name, &watcher.monitor).await?;
    // Read again under the lock: the command that held it may have changed the range, or destroyed it.
    let binding = app::recorded_backend(
        settings,
        range.record().ok_or_else(|| app::no_such_range(settings, name))?,
    )?;
    Ok((range, binding, watcher))
}

pub(super) async fn verify(settings: &Settings, name: &RangeName, all: bool) -> Result<u8> {
    let (mut range, binding, _watcher) = open(settings, name).await?;
    let report = range.verify(&binding).await?;
    show::report::verified(settings, &range, &report, all)?;
    Ok(if report.passed() { DONE } else { FAILED })
}

pub(super) async fn renew(
    settings: &Settings,
    machine: &Machine,
    impact: Impact,
    yes: bool,
) -> Result<u8> {
    let (mut range, binding, watcher) = open(settings, &machine.range).await?;
    terminal::confirm(&format!("replace {}, which loses its disk", machine.instance), yes)?;
    watcher.catch_signals();
    let applied = range.renew(&binding, &machine.instance, impact).await?;
    watcher.clear();
    show::report::applied(settings, &range, &binding, &applied)?;
    Ok(DONE)
}

pub(super) async fn destroy(settings: &Settings, name: &RangeName, yes: bool) -> Result<u8> {
    let outcome = if is_already_gone(settings, name).await? {
        "is already gone"
    } else {
        let (mut range, binding, watcher) = open(settings, name).await?;
        terminal::confirm(&format!("destroy the range `{name}`"), yes)?;
        watcher.catch_signals();
        range.destroy(&binding).await?;
        "is destroyed"
    };
    if settings.json {
        terminal::json(&json!({"ok": true, "range": name}))?;
    } else {
        terminal::print(&format!("`{name}` {outcome}"))?;
    }
    Ok(DONE)
}

/// A name that the journal knows is no typing error, so destroying it twice succeeds.
async fn is_already_gone(settings: &Settings, name: &RangeName) -> Result<bool> {
    let Some(runtime) = app::existing_runtime(settings).await? else { return Ok(false) };
    let store = runtime.store();
    Ok(store.record(name).await.map_err(Error::from)?.is_none()
        && !store.journal(name, 1).await.map_err(Error::from)?.is_empty())
}
