//! What this host has and lacks for running ranges. Looking needs no root.

use std::path::Path;

use plumbline_projection::Blueprint;

use crate::error::{Context, Error, Result, chain};
use crate::programs::{self, Program};

/// With the oldest version of each that has been tested.
const NETWORK_TOOLS: [(Program, &str); 2] =
    [(Program::new("nft", "nftables"), "1.0.6"), (Program::new("dnsmasq", "dnsmasq-base"), "2.90")];
const EGRESS_TOOL: (Program, &str) = (Program::new("slirp4netns", "slirp4netns"), "1.2");

/// One thing that the backend needs or can use.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct Finding {
    /// What was looked at.
    pub subject: String,
    /// How it stands.
    pub health: Health,
    /// What was found.
    pub detail: String,
    /// What to do, unless all is well or the detail says so.
    pub remedy: Option<String>,
}

impl Finding {
    /// One whose detail says all that there is to say.
    pub fn new(subject: &str, health: Health, detail: impl Into<String>) -> Self {
        Self { subject: subject.to_owned(), health, detail: detail.into(), remedy: None }
    }
}

/// How one thing stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Health {
    /// It is there.
    Good,
    /// Ranges run without it, but more slowly or with a feature less.
    Limited,
    /// Ranges do not run without it.
    Missing,
}

/// What was found, or else why not, which then stands as `otherwise`.
pub fn finding(subject: &str, otherwise: Health, found: Result<String>) -> Finding {
    let (health, detail, remedy) = match found {
        Ok(detail) => (Health::Good, detail, None),
        Err(Error::Refused { problem, remedy }) => (otherwise, problem, Some(remedy)),
        Err(error) => (otherwise, chain(&error), None),
    };
    Finding { subject: subject.to_owned(), health, detail, remedy }
}

/// Where a program is and which version, beside the `oldest` that is known to work.
pub fn installed(program: Program, oldest: &str) -> Finding {
    let ask = || {
        let path = program.find()?;
        let said = programs::run(program.command()?.arg("--version"))?;
        Ok((path, String::from_utf8_lossy(&said).into_owned()))
    };
    let (path, said) = match ask() {
        Ok(found) => found,
        Err(error) => return finding(program.name, Health::Missing, Err(error)),
    };
    let (version, path) = (version_in(&said).unwrap_or("an unknown version"), path.display());
    let found = if numbers(version) >= numbers(oldest) {
        Ok(format!("{version} at {path}; the oldest that is known to work is {oldest}"))
    } else {
        let problem = format!("{version} at {path} is untested");
        Err(Error::refused(problem, format!("the oldest that is known to work is {oldest}")))
    };
    finding(program.name, Health::Limited, found)
}

fn version_in(said: &str) -> Option<&str> {
    let mut words = said.split_whitespace().map(|word| word.trim_start_matches('v'));
    words.find(|word| numbers(word).len() > 1)
}

/// The numbers that a version starts with.
fn numbers(version: &str) -> Vec<u32> {
    version.split(|c: char| !c.is_ascii_digit()).map_while(|part| part.parse().ok()).collect()
}

/// What a range's network needs.
pub fn network(egress: bool) -> impl Iterator<Item = Finding> {
    let mut missing = plumbline_fabric::missing_prerequisites(egress);
    missing.retain(|fault| !matches!(fault, plumbline_fabric::Error::NotRoot));
    let complete = missing.is_empty().then(|| Ok("tools and kernel features".to_owned()));
    let found = missing.into_iter().map(|fault| Err(fault.into())).chain(complete);
    let tools = NETWORK_TOOLS.into_iter().chain(egress.then_some(EGRESS_TOOL));
    // One that is not installed is among the faults above.
    let tools = tools.filter(|(program, _)| program.find().is_ok());
    let versions = tools.map(|(program, oldest)| installed(program, oldest));
    found.map(|found| finding("network", Health::Missing, found)).chain(versions)
}

/// Refuses a blueprint whose network this host cannot build.
pub fn require_network(wanted: &Blueprint) -> Result<()> {
    let egress = wanted.networks.values().any(|network| network.egress);
    let missing = plumbline_fabric::missing_prerequisites(egress).into_iter().next();
    missing.filter(|_| !wanted.networks.is_empty()).map_or(Ok(()), |missing| Err(missing.into()))
}

/// The host's free RAM, and the free disk under a state folder.
pub fn room(state: &Path) -> [Finding; 2] {
    [("free RAM", free_memory_mib()), ("free disk", free_disk_mib(state))]
        .map(|(what, free)| finding(what, Health::Limited, free.map(|mib| format!("{mib} MiB"))))
}

/// Refuses to take more RAM or disk than the host has left.
pub fn require_room(state: &Path, memory_mib: u64, disk_mib: u64) -> Result<()> {
    let needs =
        [("RAM", memory_mib, free_memory_mib()?), ("disk", disk_mib, free_disk_mib(state)?)];
    match needs.into_iter().find(|(_, needed, free)| needed > free) {
        Some((what, needed, free)) => Err(Error::refused(
            format!("the range needs {needed} MiB more {what}, and the host has {free} MiB free"),
            "make room or ask for less, or pass --overcommit to try anyway",
        )),
        None => Ok(()),
    }
}

fn free_memory_mib() -> Result<u64> {
    const PATH: &str = "/proc/meminfo";
    let table = std::fs::read_to_string(PATH).at("read", PATH)?;
    let field = table.lines().find_map(|line| line.strip_prefix("MemAvailable:"));
    let kib = field.and_then(|field| field.split_whitespace().next()?.parse::<u64>().ok());
    kib.map(|kib| kib / 1024).ok_or(std::io::ErrorKind::InvalidData).at("understand", PATH)
}

fn free_disk_mib(state: &Path) -> Result<u64> {
    let folder = state.ancestors().find(|folder| folder.exists()).unwrap_or(state);
    let space = nix::sys::statvfs::statvfs(folder).at("measure", folder)?;
    Ok(space.blocks_available().saturating_mul(space.fragment_size()) >> 20)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_versions_as_programs_print_them_and_compares_them_by_number() {
        for (said, version) in [
            ("/usr/sbin/libvirtd (libvirt) 11.3.0", "11.3.0"),
            ("QEMU emulator version 7.2.19 (Debian 1:7.2+dfsg-7)", "7.2.19"),
            ("nftables v1.0.6 (Lester Gooch #5)", "1.0.6"),
            ("runc version 1.1.5+ds1\ncommit: 1.1.5+ds1-1", "1.1.5+ds1"),
        ] {
            assert_eq!(version_in(said), Some(version));
        }
        assert!(numbers("11.3.0") > numbers("9.0") && numbers("1.0.2") < numbers("1.0.6"));
    }
}
