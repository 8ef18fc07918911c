//! `doctor`: what this host has and lacks.

use plumbline_backend_libvirt::Health;

use crate::failure::{DONE, FAILED, Result};
use crate::settings::Settings;
use crate::show::table;
use crate::terminal;

pub(super) fn doctor(settings: &Settings) -> Result<u8> {
    let choice = settings.choose(None);
    choice.bind(&settings.state)?;
    let findings = if choice.is_simulation() {
        Vec::new()
    } else if choice.is_containers() {
        choice.containers(&settings.state)?.doctor()
    } else {
        choice.libvirt(&settings.state)?.doctor()
    };
    if settings.json {
        terminal::json(&findings)?;
    } else if choice.is_simulation() {
        terminal::print("the simulation needs nothing of this host")?;
    } else {
        let rows = findings.iter().map(|finding| {
            let health = match finding.health {
                Health::Good => "ok",
                Health::Limited => "limited",
                Health::Missing => "MISSING",
            };
            let remedy =
                finding.remedy.as_ref().map(|remedy| format!("; {remedy}")).unwrap_or_default();
            [finding.subject.clone(), health.to_owned(), format!("{}{remedy}", finding.detail)]
        });
        terminal::print(&table(["WHAT", "STATE", "DETAIL"], rows))?;
    }
    Ok(if findings.iter().any(|finding| finding.health == Health::Missing) { FAILED } else { DONE })
}
