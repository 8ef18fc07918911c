//! The systemd units of an inventory.

use crate::failure::{Context, Failure, Result};
use crate::process::{command, run};
use crate::wire::{Entry, SeenUnit, Unit};

fn systemctl(arguments: &[&str], unit: &str) -> Result<String> {
    run(command("systemctl").args(arguments).args(["--", unit]))
}

pub(super) fn see(name: &str) -> Result<SeenUnit> {
    let shown = systemctl(&["show", "-p", "Id,LoadState,UnitFileState,ActiveState,Job"], name)?;
    let value = |key: &str| {
        let value = shown.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix('='));
        value.unwrap_or_default().to_owned()
    };
    let active = value("ActiveState");
    Ok(SeenUnit {
        id: value("Id"),
        load: value("LoadState"),
        enabled: value("UnitFileState"),
        is_busy: !matches!(value("Job").as_str(), "" | "0") || active.ends_with("ing"),
        active,
    })
}

pub(crate) fn set_units(entries: &[&Entry], changes: &mut Vec<String>) -> Result {
    for entry in entries {
        if let Entry::Unit(unit) = entry {
            ensure(unit, changes).context(format_args!("unit {}", unit.name))?;
        }
    }
    Ok(())
}

fn ensure(unit: &Unit, changes: &mut Vec<String>) -> Result {
    // Its file may have been placed, or edited, since systemd last looked.
    if systemctl(&["show", "-p", "NeedDaemonReload", "--value"], &unit.name)?.trim() == "yes" {
        run(command("systemctl").arg("daemon-reload"))?;
    }
    let mut found = see(&unit.name)?;
    let enabled = unit.enabled.as_deref();
    let active = unit.active.as_deref();
    if found.load == "not-found" && enabled != Some("masked") {
        return match (enabled, active) {
            (Some("enabled"), _) | (_, Some("active")) => {
                Err(Failure("the machine has no such unit; add the package that has it".into()))
            }
            _ => Ok(()),
        };
    }
    let mut act = |verb: &str, id: &str| {
        changes.push(format!("ran `systemctl {verb} {id}`"));
        // The host waits for it, with a deadline.
        systemctl(&["--no-block", verb], id).map(drop)
    };
    if found.enabled == "masked" && matches!(enabled, Some("enabled" | "disabled")) {
        act("unmask", &found.id)?;
        found = see(&unit.name)?;
    }
    match enabled.filter(|wanted| *wanted != found.enabled) {
        Some("enabled") => act("enable", &found.id)?,
        Some("disabled") => act("disable", &found.id)?,
        Some("masked") => act("mask", &found.id)?,
        _ => {}
    }
    match (active, found.active.as_str()) {
        (Some("active"), "active") | (Some("inactive"), "inactive") => Ok(()),
        (Some("active"), _) => act("start", &found.id),
        (Some("inactive"), "failed") => act("reset-failed", &found.id),
        (Some("inactive"), _) => act("stop", &found.id),
        _ => Ok(()),
    }
}
