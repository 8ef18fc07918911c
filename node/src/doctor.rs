//! What this host has and lacks for running ranges. Looking needs no root and starts nothing.

use std::path::Path;

use plumbline_projection::Blueprint;

use crate::error::{Context, Error, Result, chain};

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

/// What a range's network needs.
pub fn network(egress: bool) -> impl Iterator<Item = Finding> {
    let mut missing = plumbline_fabric::missing_prerequisites(egress);
    missing.retain(|fault| !matches!(fault, plumbline_fabric::Error::NotRoot));
    let complete = missing.is_empty().then(|| Ok("tools and kernel features".to_owned()));
    let found = missing.into_iter().map(|fault| Err(fault.into())).chain(complete);
    found.map(|found| finding("network", Health::Missing, found))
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
