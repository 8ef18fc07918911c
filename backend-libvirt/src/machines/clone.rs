//! An appliance's first boot, by way of a template. The first machine of its kind boots and is saved, and
//! the others load what it saved.
//!
//! Clones have their template's kernel layout, so a template serves one operation of one range.

use std::fs;
use std::path::PathBuf;
use std::sync::{Arc, PoisonError};

use plumbline_node::converge::Turn;
use plumbline_node::error::chain;
use plumbline_projection::{Boot, Instance};
use plumbline_runtime::Progress;
use tempfile::TempDir;

use super::{Machines, Shared};
use crate::error::{Context, Error, Result, effect};
use crate::files;
use crate::programs::{self, QEMU_IMG};
use crate::range::{Mark, Range, RootDisk, hand_over};

/// The name of the snapshot in a template's file of memory.
const TAG: &str = "template";

/// What the machines that share a template have in common.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Kind {
    memory_mib: u64,
    cpus: u32,
    nics: usize,
}

impl Kind {
    /// `None` if `instance` must boot. A guest learns of its volumes' disks as it does.
    pub(crate) fn of(instance: &Instance) -> Option<Self> {
        let node = &instance.node;
        let kind = Self { memory_mib: node.memory_mib, cpus: node.cpus, nics: instance.nics.len() };
        (node.boot == Boot::Appliance && node.mounts().next().is_none()).then_some(kind)
    }
}

/// The memory and the disk of an appliance that has just booted. They go when this is dropped.
pub(super) struct Template(TempDir);

impl Template {
    fn memory(&self) -> PathBuf {
        self.0.path().join("memory.qcow2")
    }

    fn disk(&self) -> PathBuf {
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

impl Machines {
    /// Starts the machine, and waits until its agent answers. If it `has_twin`, one of them may be the other's template.
    pub(crate) async fn boot(
        &self,
        instance: &Instance,
        disk: RootDisk,
        has_twin: bool,
        turn: &Turn<'_>,
    ) -> Result<()> {
        // A system libvirt's AppArmor or SELinux lets QEMU open only the files that its domain names.
        let may_clone = has_twin
            && self.host.system.is_none()
            && !self.host.config.plain_boots
            && disk.is_unused(&self.range.node(&instance.name));
        let Some(kind) = Kind::of(instance).filter(|_| may_clone) else {
            let mark = self.start_and_mark(instance, disk.clone(), None).await?;
            return turn.unless_stopped(self.until_booted(instance, &disk, mark)).await?;
        };
        let slot = {
            let mut slots = self.templates.lock().unwrap_or_else(PoisonError::into_inner);
            Arc::clone(slots.entry(kind).or_default())
        };
        let mut slot = turn.unless_stopped(slot.lock()).await?;
        let (node, deadline) = (self.range.node(&instance.name), self.host.boot_deadline(false));
        let mark = if let Some(template) = slot.clone() {
            drop(slot);
            let mark = self.console_mark(&instance.name);
            self.with(instance, move |it, new| it.load_template(new, &disk, &template)).await?;
            mark
        } else {
            let mark = self.start_and_mark(instance, disk.clone(), Some(Mark::Torn)).await?;
            let agent = node.agent();
            turn.unless_stopped(self.until(instance, mark, agent.anonymize(deadline))).await??;
            *slot = self.with(instance, move |it, first| it.save_template(first, &disk)).await?;
            drop(slot);
            mark
        };
        let agent = node.agent();
        turn.unless_stopped(self.until(instance, mark, agent.wake_clone(deadline))).await??;
        node.mark(None)
    }

    /// Returns where its console's log ended before.
    async fn start_and_mark(
        &self,
        instance: &Instance,
        disk: RootDisk,
        as_what: Option<Mark>,
    ) -> Result<u64> {
        let mark = self.console_mark(&instance.name);
        let start = move |it: &Shared, instance: &Instance| {
            it.start(instance, &disk)?;
            it.range.node(&instance.name).mark(as_what)
        };
        self.with(instance, start).await.map(|()| mark)
    }
}

impl Shared {
    /// Fails only if the machine cannot go on: a template that cannot be made is merely missed.
    fn save_template(&self, instance: &Instance, disk: &RootDisk) -> Result<Option<Arc<Template>>> {
        let (qemu, node) = (self.qemu(instance)?, self.range.node(&instance.name));
        let (memory, all) = (node.memory_file(), templates_of(&self.range));
        effect("pause a domain", || qemu.pause())?;
        let saved = effect("save a template", || {
            programs::run(
                QEMU_IMG.command()?.args(["create", "-q", "-f", "qcow2"]).arg(&memory).arg("1M"),
            )?;
            hand_over(&memory, self.range.uid())?;
            qemu.with_file(&self.link.view(&memory), |node| qemu.save(TAG, &[node]))?;
            files::create_dir(&all)?;
            files::set_mode(&all, 0o700)?;
            let template = Template(tempfile::tempdir_in(&all).at("write in", &all)?);
            for (source, copy) in
                [(&memory, template.memory()), (&disk.file(&node), template.disk())]
            {
                fs::copy(source, copy).at("copy", source)?;
            }
            Ok::<_, Error>(Arc::new(template))
        });
        if let Err(error) = &saved {
            self.say(instance, "could not be saved as a template", error);
        }
        files::remove(&memory)?;
        effect("resume a domain", || qemu.resume())?;
        Ok(saved.ok())
    }

    fn load_template(
        &self,
        instance: &Instance,
        disk: &RootDisk,
        template: &Template,
    ) -> Result<()> {
        let (node, uid) = (self.range.node(&instance.name), self.range.uid());
        let memory = node.memory_file();
        node.mark(Some(Mark::Torn))?;
        // QEMU loads only from a file that it can write to, and it must not be able to write to the template.
        fs::copy(template.memory(), &memory).at("copy", template.memory())?;
        hand_over(&memory, uid)?;
        disk.copy_from(&node, &template.disk(), uid)?;
        self.create(instance, disk)?;
        let qemu = self.qemu(instance)?;
        let load = |node: &str| qemu.load(TAG, &[node]);
        effect("load a domain", || qemu.with_file(&self.link.view(&memory), load))?;
        files::remove(&memory)?;
        effect("plug a domain in", || self.plug_in(instance))?;
        effect("resume a domain", || qemu.resume())
    }

    pub(super) fn say(&self, instance: &Instance, what: &str, why: &Error) {
        self.monitor.report(Progress::Message(format!("{} {what}: {}", instance.name, chain(why))));
    }
}
