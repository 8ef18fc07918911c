//! An appliance that has just booted, saved for others of its kind to start from.

use std::path::PathBuf;

use plumbline_node::{Context, Result, files};
use plumbline_projection::{Boot, Instance};
use tempfile::TempDir;

use crate::range::Range;

/// What the machines that share a template have in common.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Kind {
    memory_mib: u64,
    cpus: u32,
    nics: usize,
}

impl Kind {
    /// `None` if `instance` must boot. A guest learns of its volumes' disks as it does.
    pub(super) fn of(instance: &Instance) -> Option<Self> {
        let node = &instance.node;
        if node.boot != Boot::Appliance || node.mounts().next().is_some() {
            return None;
        }
        Some(Self { memory_mib: node.memory_mib, cpus: node.cpus, nics: instance.nics.len() })
    }
}

/// The memory and the disk of an appliance that has just booted. They go when this is dropped.
pub(super) struct Template(TempDir);

impl Template {
    pub(super) fn create(range: &Range) -> Result<Self> {
        let all = templates_of(range);
        files::create_dir(&all)?;
        files::set_mode(&all, 0o700)?;
        tempfile::tempdir_in(&all).map(Self).at("write in", &all)
    }

    pub(super) fn memory(&self) -> PathBuf {
        self.0.path().join("memory.qcow2")
    }

    pub(super) fn disk(&self) -> PathBuf {
        self.0.path().join("root.qcow2")
    }
}

fn templates_of(range: &Range) -> PathBuf {
    range.folder.join("templates")
}

/// Removes what an operation that was killed has left of its templates.
pub(crate) fn remove_templates(range: &Range) -> Result<()> {
    files::list(&templates_of(range))?.iter().try_for_each(|template| files::remove(template))
}
