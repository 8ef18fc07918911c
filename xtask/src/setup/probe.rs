//! Tells whether a machine has a prerequisite.

use std::env;
use std::path::Path;
use std::process::Command;

use super::nix::{self, Shell};
use super::table::{DEFAULT_PATH, Nix, Prerequisite, Probe, Source};
use super::{apt, kernel};
use crate::shell::{Run, find_program};

pub(super) fn is_present(prerequisite: &Prerequisite) -> bool {
    if nix::is_in_use() && matches!(prerequisite.nix, Nix::Unusable(_)) {
        return false;
    }
    if let Some(variables) = prerequisite.probe.variables()
        && let Some(file) = [variables.setting, variables.default].into_iter().find_map(env::var_os)
    {
        return Path::new(&file).is_file();
    }
    let packaged = || matches!(prerequisite.source, Source::Apt(name) if apt::is_installed(name));
    match prerequisite.probe {
        Probe::Program(name) => find_program(name).is_some() || is_in_default_path(name),
        Probe::Path(path) => Path::new(path).exists(),
        Probe::Command(words) => Command::new(words[0]).args(&words[1..]).succeeds(),
        Probe::Package if nix::is_in_use() => {
            Shell::entered().is_some_and(|shell| shell.holds(prerequisite.nix)) || packaged()
        }
        // Where there is no dpkg to ask, the step that uses the package is its test.
        Probe::Package => find_program("dpkg-query").is_none() || packaged(),
        Probe::Busybox => packaged(),
        Probe::Kernel => kernel::is_unpacked(),
    }
}

fn is_in_default_path(program: &str) -> bool {
    let Some(folders) = env::var_os(DEFAULT_PATH) else { return false };
    env::split_paths(&folders).any(|folder| folder.join(program).is_file())
}
