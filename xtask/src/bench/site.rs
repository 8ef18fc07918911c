//! A state folder with ranges of virtual machines.

use std::fmt::Write;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::{fs, thread};

use anyhow::{Context, Result};
use serde_json::Value;

use super::context::{Bench, libvirt_uri};
use super::measure::timed;
use crate::repo;
use crate::shell::Run;

pub(super) const MEMORY_MIB: u32 = 128;

/// Its ranges are destroyed when this is dropped.
pub(super) struct Site<'a> {
    pub(super) bench: &'a Bench<'a>,
    pub(super) state: PathBuf,
    /// How many guests boot at once, here and under bare QEMU: the product's own default.
    pub(super) parallel: usize,
}

/// Machines with one CPU, one NIC and one file each.
pub(super) struct Node {
    pub(super) name: &'static str,
    pub(super) count: usize,
    pub(super) memory_mib: u32,
    pub(super) source: Option<&'static str>,
}

pub(super) fn appliances(name: &'static str, count: usize, memory_mib: u32) -> Node {
    Node { name, count, memory_mib, source: None }
}

impl<'a> Site<'a> {
    pub(super) fn new(bench: &'a Bench<'a>, name: &str) -> Result<Self> {
        let parallel = thread::available_parallelism()?.get() + 1;
        Ok(Self { bench, state: bench.folder.join(name), parallel })
    }

    pub(super) fn plumbline(&self, words: &str) -> Command {
        let mut command = self.bench.command(&self.state, words);
        command.current_dir(self.bench.folder).stdin(Stdio::null());
        command
    }

    /// In seconds. Each of these commands fails unless the range is verified.
    pub(super) fn time(&self, words: &str) -> Result<f64> {
        timed(|| self.plumbline(words).read())
    }

    pub(super) fn apply(&self, range: &str, nodes: &[Node], flags: &str) -> Result<f64> {
        let mut machines = String::new();
        let mut links = String::new();
        let mut files = String::new();
        for Node { name, count, memory_mib, source } in nodes {
            let source = source.map(|it| format!("source: {it}, ")).unwrap_or_default();
            let resources = format!("resources: {{ram: {memory_mib} MiB, cpu: 1}}");
            writeln!(machines, "  {name}: {{type: compute, {source}{resources}}}")?;
            writeln!(links, "  {name}: {{count: {count}, links: [lan]}}")?;
            let file = format!("type: file, target: {name}, path: /srv/note.txt, text: note");
            writeln!(files, "  {name}-note: {{{file}}}")?;
        }
        let scenario = format!(
            "name: {range}\nnodes:\n  lan: {{type: switch}}\n{machines}infrastructure:\n  \
             lan: {{properties: {{cidr: 10.0.0.0/24, gateway: 10.0.0.1, internal: true}}}}\n\
             {links}content:\n{files}"
        );
        repo::write(&self.bench.folder.join("timed.sdl.yaml"), &scenario)?;
        let parallel = self.parallel;
        self.time(&format!(
            "apply timed.sdl.yaml --backend libvirt --parallel-boots {parallel}{flags}"
        ))
    }

    pub(super) fn destroy(&self, range: &str) -> Result<()> {
        self.plumbline(&format!("destroy {range} --yes")).read().map(drop)
    }

    pub(super) fn destroy_all(&self) -> Result<()> {
        self.ranges()?.iter().try_for_each(|(name, _)| self.destroy(name))
    }

    /// The driver's folder for `range`.
    pub(super) fn folder(&self, range: &str) -> Result<PathBuf> {
        let found = self.ranges()?.into_iter().find(|(name, _)| name == range);
        Ok(found.with_context(|| format!("there is no range {range}"))?.1)
    }

    fn ranges(&self) -> Result<Vec<(String, PathBuf)>> {
        let mut ranges = Vec::new();
        for entry in fs::read_dir(self.state.join("libvirt/ranges")).into_iter().flatten() {
            let folder = entry?.path();
            let record: Value = serde_json::from_str(&repo::read(&folder.join("range.json"))?)?;
            ranges.push((
                record["record"]["name"].as_str().context("it has no name")?.to_owned(),
                folder,
            ));
        }
        Ok(ranges)
    }

    /// Runs one line of commands on the embedded libvirt.
    pub(super) fn virsh(&self, line: &str) -> Result<String> {
        let uri = libvirt_uri(&self.state)?;
        Command::new("virsh").args(["--quiet", "--connect", &uri, line]).read()
    }

    /// What names the range's folder and domains.
    pub(super) fn id(&self, range: &str) -> Result<String> {
        Ok(self.folder(range)?.file_name().unwrap_or_default().display().to_string())
    }

    /// The range's running domains.
    pub(super) fn domains(&self, range: &str) -> Result<Vec<String>> {
        let id = self.id(range)?;
        let names = self.virsh("list --name --state-running")?;
        Ok(names.split_whitespace().filter(|it| it.contains(&id)).map(str::to_owned).collect())
    }
}

impl Drop for Site<'_> {
    fn drop(&mut self) {
        if let Err(error) = self.destroy_all() {
            eprintln!("{error:#}");
        }
    }
}
