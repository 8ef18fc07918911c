//! `verify`, `restart`, `replace` and `destroy`: they need only the range's name.

use plumbline_contracts::RangeName;
use plumbline_control_plane::view::Outcome;
use plumbline_projection::Impact;
use plumbline_runtime::{Binding, Error, Range};

use crate::args::{Detail, Machine};
use crate::failure::{DONE, Result};
use crate::progress::Watcher;
use crate::settings::Settings;
use crate::{app, show, terminal};

pub(super) async fn open(
    settings: &Settings,
    name: &RangeName,
) -> Result<(Range, Binding, Watcher)> {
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

pub(super) async fn verify(settings: &Settings, name: &RangeName, detail: Detail) -> Result<u8> {
    let (mut range, binding, _watcher) = open(settings, name).await?;
    let report = range.verify(&binding).await?;
    show::report::verified(settings, &Outcome::verified(&range, &report)?, detail)
}

pub(super) async fn renew(
    settings: &Settings,
    machine: &Machine,
    impact: Impact,
    yes: bool,
) -> Result<u8> {
    let (mut range, binding, watcher) = open(settings, &machine.range).await?;
    confirm_replace(machine, yes)?;
    watcher.catch_signals();
    let applied = range.renew(&binding, &machine.instance, impact).await?;
    watcher.clear();
    show::report::applied(
        settings,
        &Outcome::applied(&range, &binding, &applied)?,
        Detail::default(),
    )?;
    Ok(DONE)
}

pub(super) async fn destroy(settings: &Settings, name: &RangeName, yes: bool) -> Result<u8> {
    let opened = match open(settings, name).await {
        // Asked only now, since it may have gone while this waited for its lock.
        Err(_) if is_already_gone(settings, name).await? => None,
        opened => Some(opened?),
    };
    let is_there = opened.is_some();
    if let Some((mut range, binding, watcher)) = opened {
        confirm_destroy(name, yes)?;
        watcher.catch_signals();
        range.destroy(&binding).await?;
    }
    show::report::destroyed(settings, name, is_there).map(|()| DONE)
}

pub(super) fn confirm_replace(machine: &Machine, yes: bool) -> Result<()> {
    terminal::confirm(&format!("replace {}, which loses its disk", machine.instance), yes)
}

pub(super) fn confirm_destroy(name: &RangeName, yes: bool) -> Result<()> {
    terminal::confirm(&format!("destroy the range `{name}`"), yes)
}

/// A name that the journal knows is no typing error, so destroying it twice succeeds.
async fn is_already_gone(settings: &Settings, name: &RangeName) -> Result<bool> {
    let Some(runtime) = app::existing_runtime(settings).await? else { return Ok(false) };
    let store = runtime.store();
    Ok(store.record(name).await.map_err(Error::from)?.is_none()
        && !store.journal(name, 1).await.map_err(Error::from)?.is_empty())
}
