//! What no container can be, and what this host lacks. Neither has any effect.

use std::os::unix::net::UnixStream;
use std::path::Path;

use plumbline_admission::AdmittedPlan;
use plumbline_node::doctor::{self, Finding, Health, finding};
use plumbline_node::envelope::beyond_the_appliance;
use plumbline_node::error::{Error, Result};
use plumbline_node::programs::read_busybox;
use plumbline_projection::{Blueprint, Boot, Instance, Placement};
use plumbline_runtime::BackendError;

use super::container::OURS;
use super::engine::unreachable;
use super::range::Record;
use super::runtimes;
use super::service::{CONTROL_GROUPS, PODMAN};
use super::{Host, Range, require_root};

/// What a new container's layer is expected to grow to at first.
const LAYER_MIB: u64 = 8;

pub(super) fn validate(blueprint: &Blueprint) -> Result<(), BackendError> {
    for instance in blueprint.instances.values() {
        if let Some(fault) = beyond_the_appliance(instance).or_else(|| misplaced(instance)) {
            let message = format!("{} {fault}", instance.name);
            return Err(BackendError::new(message).at(&instance.node.address));
        }
    }
    Ok(())
}

fn misplaced(instance: &Instance) -> Option<String> {
    instance.node.placements.iter().find_map(|placement| {
        let (path, is_mount) = match placement {
            Placement::Mount(mount) => (mount.path.to_string(), true),
            Placement::File(file) => (file.path.to_string(), false),
            _ => return None,
        };
        let taken = [OURS, "/proc", "/sys"].into_iter().find(|it| Path::new(&path).starts_with(it));
        match taken {
            Some(folder) => Some(format!("cannot have {path}: a container's {folder} is not its own; choose another path")),
            None => (is_mount && path.contains(':')).then(|| {
                format!("cannot mount a volume at {path}: an engine takes no `:` there; choose another path")
            }),
        }
    })
}

pub(super) fn preflight(host: &Host, range: &Range, plan: &AdmittedPlan) -> Result<()> {
    let (wanted, config) = (plan.blueprint(), &host.config);
    if let Some(record) = Record::of(&range.folder)?.filter(|it| it.socket != config.socket) {
        let home =
            record.socket.map_or("the embedded podman".to_owned(), |it| it.display().to_string());
        let problem = format!("range {} runs on {home}, and cannot move", range.name);
        return Err(Error::refused(problem, "keep that setting, or destroy the range first"));
    }
    doctor::require_network(wanted)?;
    if wanted.instances.is_empty() {
        return Ok(());
    }
    match &config.socket {
        Some(socket) => reach(host, socket).map(drop)?,
        None => PODMAN.find().and_then(|_| runtimes::preferred()).map(drop)?,
    }
    if wanted.instances.values().any(|instance| instance.node.boot == Boot::Appliance) {
        read_busybox(config.busybox.as_deref())?;
    }
    if config.overcommit {
        return Ok(());
    }
    let (mut memory, mut disk) = (0_u64, 0);
    for instance in wanted.instances.values() {
        let has = plan.previous().instances.get(&instance.name).map(|old| old.node.memory_mib);
        memory = memory.saturating_add(instance.node.memory_mib.saturating_sub(has.unwrap_or(0)));
        disk += has.map_or(LAYER_MIB, |_| 0);
    }
    doctor::require_room(&host.state, memory, disk)
}

fn reach(host: &Host, socket: &Path) -> Result<String> {
    if host.state.to_string_lossy().contains(':') {
        let problem = "an engine cannot mount anything from a state folder with `:` in its path";
        return Err(Error::refused(problem, "use another folder, or leave --socket out"));
    }
    UnixStream::connect(socket).map_err(|error| unreachable(socket, &error))?;
    Ok(socket.display().to_string())
}

pub(super) fn examine(host: &Host) -> Vec<Finding> {
    let needed = |subject, found| finding(subject, Health::Missing, found);
    let mut findings = vec![needed("privilege", require_root().map(|()| "root".to_owned()))];
    match &host.config.socket {
        Some(socket) => findings.push(needed("container engine", reach(host, socket))),
        None => findings.extend([doctor::installed(PODMAN, "4.3"), runtimes::examine()]),
    }
    let busybox = read_busybox(host.config.busybox.as_deref()).map(|_| "static".to_owned());
    findings.extend([needed("control groups", control_groups()), needed("busybox", busybox)]);
    findings.extend(doctor::network(host.config.egress));
    findings.extend(doctor::room(&host.state));
    findings
}

fn control_groups() -> Result<String> {
    let root = Path::new(CONTROL_GROUPS);
    let unified = std::fs::read_to_string(root.join("cgroup.controllers")).ok();
    let has = |name: &&str| match &unified {
        Some(controllers) => controllers.split_whitespace().any(|it| it == *name),
        None => root.join(name).join("tasks").exists(),
    };
    match ["memory", "cpu", "pids"].iter().find(|name| !has(name)) {
        None => Ok(format!("version {}", if unified.is_some() { 2 } else { 1 })),
        Some(name) => Err(Error::refused(
            format!("the `{name}` controller is missing, so containers cannot be limited"),
            "mount it under /sys/fs/cgroup",
        )),
    }
}
