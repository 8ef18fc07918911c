//! The programs with which podman starts a container.

use std::path::{Path, PathBuf};

use plumbline_fabric::subprocess::Program;
use plumbline_node::doctor::{self, Finding, Health, finding};
use plumbline_node::{Error, Result};

pub(super) const CONTROL_GROUPS: &str = "/sys/fs/cgroup";

pub(super) struct Runtime {
    pub(super) program: Program,
    /// The oldest version that is known to work.
    oldest: &'static str,
}

const RUNC: Runtime = Runtime { program: Program::new("runc", "runc"), oldest: "1.1" };
const CRUN: Runtime = Runtime { program: Program::new("crun", "crun"), oldest: "1.21" };

/// The name and the path of each that the host has.
pub(super) fn installed() -> impl Iterator<Item = (&'static str, PathBuf)> {
    [RUNC.program, CRUN.program]
        .into_iter()
        .filter_map(|runtime| Some((runtime.name, runtime.real_path().ok()?)))
}

/// The one for new containers.
pub(super) fn preferred() -> Result<Runtime> {
    if RUNC.program.path().is_ok() {
        return Ok(RUNC);
    }
    if CRUN.program.path().is_err() {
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
        Ok(Runtime { program, oldest }) => doctor::installed(program, oldest),
        Err(error) => finding("container runtime", Health::Missing, Err(error)),
    }
}
