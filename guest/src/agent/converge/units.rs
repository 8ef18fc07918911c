//! The services of systemd: which have been started, and restarting one.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::time::{SystemTime, UNIX_EPOCH};

use super::quiet;
use super::quote::quote;
use super::readers::{Reader, Service, paths_in};
use super::systemd::{systemctl, until_booted};
use crate::failure::{Failure, Result};
use crate::install;
use crate::line::Caller;
use crate::process::{command, run};
use crate::wire::{Entry, Plan};

const PROPERTIES: &str =
    "Id,Names,Type,SubState,Job,FragmentPath,SourcePath,DropInPaths,EnvironmentFiles,ExecStart";
/// The folders of unit files end so.
const FOLDER: &str = "systemd/system";

fn is_a_units_file(path: &Path) -> bool {
    path.ancestors().any(|it| it.ends_with(FOLDER))
}

/// Has systemd read its files again, if one of `paths` is among them.
pub(super) fn read_again(paths: &BTreeSet<PathBuf>) -> Result {
    if paths.iter().any(|path| is_a_units_file(path)) {
        systemctl(["daemon-reload"])?;
    }
    Ok(())
}

/// The daemons that run, are about to, or have failed. One that was stopped stays so.
pub(super) fn readers(plan: &Plan, paths: &[&Path]) -> Result<Vec<Reader>> {
    let shown = systemctl(["show", "--all", "-p", PROPERTIES, "*.service"])?;
    let unit_files: Vec<_> = paths.iter().copied().filter(|path| is_a_units_file(path)).collect();
    Ok(shown.split("\n\n").filter_map(|unit| reader(unit, plan, &unit_files)).collect())
}

fn reader(shown: &str, plan: &Plan, unit_files: &[&Path]) -> Option<Reader> {
    let words = |key: &'static str| {
        let values = shown.lines().filter_map(move |it| it.strip_prefix(key)?.strip_prefix('='));
        values.flat_map(str::split_whitespace)
    };
    let id = words("Id").next()?;
    let is_at_rest = matches!(words("SubState").next()?, "dead" | "exited");
    let has_a_job = words("Job").any(|job| job != "0");
    let is_to_stop = |entry: &Entry| {
        let Entry::Unit(unit) = entry else { return false };
        let is_it =
            words("Names").any(|it| it == unit.name || it == unit.name.clone() + ".service");
        is_it && unit.active.as_deref().is_some_and(|state| state != "active")
    };
    if is_at_rest && !has_a_job
        || words("Type").any(|it| it == "oneshot")
        || id == install::SERVICE
        || plan.entries.iter().any(is_to_stop)
    {
        return None;
    }
    let parts: BTreeSet<_> = paths_in(words("FragmentPath").chain(words("SourcePath"))).collect();
    let named = words("DropInPaths").chain(words("EnvironmentFiles")).chain(words("ExecStart"));
    let mut named: BTreeSet<_> = paths_in(named).chain(parts.clone()).collect();
    // systemd no longer lists a file of the unit's that has been taken away.
    let own = [format!("{FOLDER}/{id}"), format!("{FOLDER}/{id}.d")];
    let is_own = |path: &Path| path.ancestors().any(|it| own.iter().any(|own| it.ends_with(own)));
    named.extend(unit_files.iter().filter(|path| is_own(path)).map(|path| path.to_path_buf()));
    let names = words("Names").map(str::to_owned).collect();
    Some(Reader { service: Service::Unit(id.to_owned()), names, parts, named })
}

/// Restarts them together, so that systemd orders them. A failure quotes the log of one that does not run.
pub(super) fn restart(units: &[&str], caller: &Caller) -> Result {
    until_booted()?;
    let began = SystemTime::now().duration_since(UNIX_EPOCH)?;
    let on_all = |verb| systemctl([verb, "--"].into_iter().chain(units.iter().copied()));
    // systemd refuses to start one that has been started too often.
    let _ = on_all("reset-failed");
    let restarted = on_all("restart");
    if restarted.is_ok() {
        // It takes many a service for started before that has read its files.
        quiet::until_started(caller)?;
    }
    for unit in units {
        let state = systemctl(["show", "-p", "SubState", "--value", "--", unit])?;
        if matches!(state.trim(), "failed" | "auto-restart") {
            let _ = run(command("journalctl").arg("--sync"));
            let since = format!("--since=@{}.{:06}", began.as_secs(), began.subsec_micros());
            let words = ["-q", "--no-pager", "-o", "cat", "-n", "100", &since, "-u", unit];
            let log = run(command("journalctl").args(words));
            quote(log.unwrap_or_else(|failure| failure.0).as_bytes(), caller)?;
            return Err(Failure(format!("{unit} does not start with the files that were placed")));
        }
    }
    restarted.map(drop)
}
