//! The programs with which podman starts a container.

use std::path::{Path, PathBuf};

use plumbline_node::doctor::{self, Finding, Health, finding};
use plumbline_node::error::{Error, Result};
use plumbline_node::programs::Program;

use super::service::CONTROL_GROUPS;

const RUNC: Program = Program::new("runc", "runc");
const CRUN: Program = Program::new("crun", "crun");

/// The name and the path of each that the host has.
pub(super) fn installed() -> impl Iterator<Item = (&'static str, PathBuf)> {
    [RUNC, CRUN].into_iter().filter_map(|runtime| Some((runtime.name, runtime.find().ok()?)))
}

/// The one for new containers.
pub(super) fn preferred() -> Result<Program> {
    if RUNC.find().is_ok() {
        return Ok(RUNC);
    }
    if CRUN.find().is_err() {
        return Err(Error::refused("neither runc nor crun is installed", "install one of them"));
    }
    if Path::new(CONTROL_GROUPS).join("unified/cgroup.controllers").exists() {
        let problem = "crun refuses a host that mixes control groups of versions 1 and 2";
        return Err(Error::refused(problem, "install runc"));
    }
    Ok(CRUN)
}

pub(super) fn examine() -> Finding {
    match preferred() {
        Ok(runtime) if runtime.name == RUNC.name => doctor::installed(runtime, "1.1"),
        Ok(runtime) => doctor::installed(runtime, "1.21"),
        Err(error) => finding("container runtime", Health::Missing, Err(error)),
    }
}
