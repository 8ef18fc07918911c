//! `prune`: lists what the state folder holds for no range, and removes it.

use std::collections::BTreeSet;

use plumbline_contracts::RangeName;
use plumbline_runtime::{Error, Holding, Leftover, causes};
use plumbline_service::Local;
use serde_json::json;

use crate::args::Prune;
use crate::backends::{CommandBackends, finders};
use crate::failure::{DONE, FAILED, Failure, Result};
use crate::settings::Settings;
use crate::{app, show, terminal};

impl Prune {
    /// `running` are the ranges that are spared, with all that they hold.
    fn wants(&self, holding: &Holding, running: &BTreeSet<&RangeName>) -> bool {
        let is_spared = holding.range.as_ref().is_some_and(|range| running.contains(range));
        !is_spared
            && volume(holding).is_none_or(|name| self.all_volumes || self.named.contains(&name))
    }
}

/// A retained volume's name, as `--volume` takes it.
fn volume(holding: &Holding) -> Option<String> {
    Some(format!("{}:{}", holding.range.as_ref()?, holding.retained.as_ref()?))
}

pub(super) async fn prune(settings: &Settings, prune: &Prune) -> Result<u8> {
    // The store does not know the range of a `doctor` that is running.
    let _no_trial = super::doctor::trial::hold_off(&settings.state).map_err(|error| {
        Failure::failed(format!("cannot lock {}: {error}", settings.state.display()))
    })?;
    let leftovers = find(settings).await?;
    let holdings = || leftovers.iter().map(Leftover::holding);
    if let Some(unknown) =
        prune.named.iter().find(|name| !holdings().any(|it| volume(it).as_ref() == Some(name)))
    {
        return Err(Failure::failed(format!(
            "no retained volume `{unknown}` is left over; `plumbline prune --dry-run` lists those that are"
        )));
    }
    if let Some(unknown) =
        prune.ranges.iter().find(|name| !holdings().any(|it| it.range.as_ref() == Some(name)))
    {
        return Err(Failure::failed(format!(
            "nothing of `{unknown}` is left over; `plumbline destroy` removes a range that `list` shows"
        )));
    }
    let running = holdings().filter(|it| it.running).filter_map(|it| it.range.as_ref());
    let running: BTreeSet<_> = running.filter(|range| !prune.ranges.contains(range)).collect();
    for range in &running {
        terminal::tell(&format!(
            "`{range}` is running, and is spared; `--range {range}` removes it"
        ));
    }
    let wants = |holding: &Holding| prune.wants(holding, &running);
    if !settings.json && !leftovers.is_empty() {
        let rows = holdings().map(|holding| row(holding, wants(holding)));
        terminal::print(&show::table(["RANGE", "TO BE", "LEFTOVER"], rows))?;
    }
    let wanted = holdings().filter(|holding| wants(holding)).count();
    // With nobody to ask, listing is all that was asked for.
    let removes =
        wanted > 0 && !prune.dry_run && (prune.yes || terminal::can_ask() && !settings.json);
    if removes {
        terminal::confirm(&format!("remove {}", show::count(wanted, "leftover")), prune.yes)?;
    }
    let mut listed = Vec::new();
    let mut failures = 0;
    for leftover in &leftovers {
        let mut entry = json!(leftover.holding());
        entry["removed"] = false.into();
        if removes && wants(leftover.holding()) {
            match leftover.remove().await {
                Ok(()) => entry["removed"] = true.into(),
                // One that cannot go must not keep the others.
                Err(error) => {
                    terminal::tell(&format!("error: {}", causes(&error)));
                    entry["error"] = causes(&error).into();
                    failures += 1;
                }
            }
        }
        listed.push(entry);
    }
    if settings.json {
        terminal::json(&json!({"ok": failures == 0, "leftovers": listed}))?;
    }
    terminal::tell(&match (leftovers.len(), wanted) {
        (0, _) => format!("nothing is left over in {}", settings.state.display()),
        (_, 0) if !running.is_empty() => "nothing was removed".to_owned(),
        (_, 0) => {
            "nothing was removed; a retained volume needs `--volume` or `--all-volumes`".to_owned()
        }
        _ if removes => format!("removed {}", show::count(wanted - failures, "leftover")),
        _ => "nothing was removed; pass `--yes` to do so".to_owned(),
    });
    Ok(if failures == 0 { DONE } else { FAILED })
}

async fn find(settings: &Settings) -> Result<Vec<Leftover>> {
    let state = &settings.state;
    // The locks need a store, but a folder that never had one is not given one.
    let was_used =
        ["inputs", "libvirt", "oci", "simulation"].iter().any(|it| state.join(it).exists());
    if !app::has_store(settings) && !was_used {
        return Ok(Vec::new());
    }
    let runtime = app::runtime(settings).await?;
    let mut finders = finders(state)?;
    finders
        .insert(0, Local::new(runtime.clone(), CommandBackends::new(settings)).unfinished_forks());
    let leftovers = runtime.leftovers(&finders).await?;
    let mut unknown = Vec::new();
    for name in BTreeSet::from_iter(leftovers.iter().filter_map(|it| it.holding().range.as_ref())) {
        if runtime.store().journal(name, 1).await.map_err(Error::from)?.is_empty() {
            unknown.push(name.to_string());
        }
    }
    if !unknown.is_empty() {
        terminal::warn(&format!(
            "the database has no record of {}: if it was lost or restored, that may still be wanted",
            show::some(&unknown)
        ));
    }
    Ok(leftovers)
}

fn row(holding: &Holding, wanted: bool) -> [String; 3] {
    let parts = show::some(&holding.parts);
    [
        holding.range.as_ref().map_or_else(|| "-".to_owned(), ToString::to_string),
        if wanted { "removed" } else { "kept" }.to_owned(),
        volume(holding).map_or(parts.clone(), |name| format!("retained {parts} {name}")),
    ]
}
