//! The processes that use a folder. Once a volume hides it, they would go on writing to the root disk.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use nix::unistd::Pid;

use crate::converge::systemd;
use crate::failure::{Failure, Result};
use crate::install;
use crate::process::{self, AGENT_NAME, command, run};

/// Does `work` while the systemd services that use `folder` are stopped. It fails if anything else uses it.
pub(crate) fn without(folder: &Path, work: impl FnOnce() -> Result) -> Result {
    let Ok(folder) = fs::canonicalize(folder) else { return work() };
    let has_systemd = systemd::is_in_use();
    if has_systemd && fs::read_dir(&folder)?.next().is_some() {
        // A service may be about to open it.
        systemd::until_booted()?;
    }
    let mut services = BTreeSet::new();
    for pid in process::all().filter(|pid| holds(*pid, &folder)) {
        match service_of(pid).filter(|_| has_systemd) {
            Some(service) => _ = services.insert(service),
            None if holds(pid, &folder) => return Err(in_use(pid, &folder)),
            None => {}
        }
    }
    if services.is_empty() {
        return work();
    }
    let active = active_units()?;
    let worked = systemctl("stop", &services).and_then(|()| work());
    // Not `start`, since its socket may have started one meanwhile.
    let restarted = systemctl("restart", &services);
    // Those that require them were stopped with them.
    let others = active_units().and_then(|now| systemctl("start", &(&active - &now)));
    worked.and(restarted).and(others)
}

fn holds(pid: Pid, folder: &Path) -> bool {
    let own = PathBuf::from(format!("/proc/{pid}"));
    let descriptors = fs::read_dir(own.join("fd")).into_iter().flatten().flatten();
    let links = descriptors.map(|it| it.path()).chain([own.join("cwd")]);
    let is_open = links.flat_map(fs::read_link).any(|it| it.starts_with(folder));
    let maps = fs::read(own.join("maps")).unwrap_or_default();
    let maps = String::from_utf8_lossy(&maps);
    let mut mapped = maps.lines().filter_map(|line| Some(Path::new(&line[line.find('/')?..])));
    (is_open || mapped.any(|it| it.starts_with(folder)))
        && process::arguments(pid).first().is_some_and(|name| !name.ends_with(AGENT_NAME))
}

/// What a command has left running is in the agent's own service, which does not count.
fn service_of(pid: Pid) -> Option<String> {
    let groups = fs::read_to_string(format!("/proc/{pid}/cgroup")).ok()?;
    let groups = groups.lines().filter_map(|line| Some(line.split_once(":/system.slice/")?.1));
    let service = groups.flat_map(|it| it.split('/')).find(|it| it.ends_with(".service"))?;
    if service == install::SERVICE { None } else { Some(service.to_owned()) }
}

fn in_use(pid: Pid, folder: &Path) -> Failure {
    let name = process::arguments(pid).into_iter().next().unwrap_or_default();
    Failure(format!(
        "process {pid} ({name}) uses {}, which a volume would hide from it; end it and apply again",
        folder.display()
    ))
}

fn active_units() -> Result<BTreeSet<String>> {
    let mut list = command("systemctl");
    list.args(["list-units", "--type=service,socket", "--state=active"]);
    let listed = run(list.args(["--plain", "--full", "--no-legend"]))?;
    Ok(listed.lines().filter_map(|line| Some(line.split_whitespace().next()?.into())).collect())
}

fn systemctl(verb: &str, units: &BTreeSet<String>) -> Result {
    if units.is_empty() {
        return Ok(());
    }
    run(command("systemctl").args([verb, "--"]).args(units)).map(drop)
}
