//! An appliance's first boot, by way of a template. The first machine of its kind boots and is saved, and
//! the others load what it saved.
//!
//! Clones have their template's kernel layout, so a template serves one operation of one range.

use std::fs;
use std::sync::{Arc, PoisonError};

use plumbline_node::{Context, Error, MachineFolder, Result, Startup, effect, files, programs};
use plumbline_projection::Instance;
use plumbline_runtime::{Progress, causes};

use super::template::{Kind, Template};
use super::{Domains, Session};
use crate::programs::QEMU_IMG;
use crate::range::{Mark, RootDisk, give_to_qemu};

/// The name of the snapshot in a template's file of memory.
const TAG: &str = "template";

impl Domains {
    /// The kind of template that the instance can make or use, if this operation starts another of that kind.
    fn template_kind(&self, startup: &Startup<'_, Self>, disk: &RootDisk) -> Option<Kind> {
        let instance = startup.instance;
        // A system libvirt's AppArmor or SELinux lets QEMU open only the files that its domain names.
        if self.installation.system.is_some()
            || self.installation.config.plain_boots
            || !disk.is_unused(&self.range.machine(&instance.name))
        {
            return None;
        }
        let kind = Kind::of(instance)?;
        let has_twin = startup.plan.blueprint().instances.values().any(|other| {
            other.name != instance.name
                && Kind::of(other) == Some(kind)
                && startup.machine_of(&other.name).is_none()
                && !startup.plan.passes_over(&other.name)
        });
        if has_twin { Some(kind) } else { None }
    }

    /// Starts the machine, and waits until its agent answers.
    pub(super) async fn boot(&self, startup: &Startup<'_, Self>, disk: RootDisk) -> Result<()> {
        let instance = startup.instance;
        let Some(kind) = self.template_kind(startup, &disk) else {
            let mark = self.start_and_mark(instance, disk.clone(), None).await?;
            return startup.unless_stopped(self.until_booted(instance, &disk, mark)).await?;
        };
        let slot = {
            let mut slots = self.templates.lock().unwrap_or_else(PoisonError::into_inner);
            Arc::clone(slots.entry(kind).or_default())
        };
        let mut slot = startup.unless_stopped(slot.lock()).await?;
        let machine = self.range.machine(&instance.name);
        let deadline = self.deadline(instance);
        let mark = if let Some(template) = slot.clone() {
            drop(slot);
            let mark = self.console_mark(&instance.name);
            self.with(instance, move |it, new| it.load_template(new, &disk, &template)).await?;
            mark
        } else {
            let mark = self.start_and_mark(instance, disk.clone(), Some(Mark::MustBoot)).await?;
            let agent = machine.agent();
            startup.unless_stopped(self.until(instance, mark, agent.anonymize(deadline))).await??;
            *slot = self.with(instance, move |it, first| it.save_template(first, &disk)).await?;
            drop(slot);
            mark
        };
        let agent = machine.agent();
        startup.unless_stopped(self.until(instance, mark, agent.wake_clone(deadline))).await??;
        machine.mark(None)
    }

    /// Returns where its console's log ended before.
    async fn start_and_mark(
        &self,
        instance: &Instance,
        disk: RootDisk,
        as_what: Option<Mark>,
    ) -> Result<u64> {
        let mark = self.console_mark(&instance.name);
        let start = move |it: &Session, instance: &Instance| {
            it.start_domain(instance, &disk)?;
            it.range.machine(&instance.name).mark(as_what)
        };
        self.with(instance, start).await.map(|()| mark)
    }
}

impl Session {
    /// Fails only if the machine cannot go on: a template that cannot be made is done without.
    fn save_template(&self, instance: &Instance, disk: &RootDisk) -> Result<Option<Arc<Template>>> {
        let qemu = self.qemu(instance)?;
        let machine = self.range.machine(&instance.name);
        let memory = machine.memory_file();
        qemu.pause()?;
        let saved = effect("save a template", || {
            programs::run(
                QEMU_IMG.command()?.args(["create", "-q", "-f", "qcow2"]).arg(&memory).arg("1M"),
            )?;
            give_to_qemu(&memory, self.range.uid())?;
            qemu.with_file(&self.connection.view(&memory), |node| qemu.save(TAG, &[node]))?;
            let template = Template::create(&self.range)?;
            let root = disk.file(&machine);
            fs::copy(&memory, template.memory()).at("copy", &memory)?;
            fs::copy(&root, template.disk()).at("copy", &root)?;
            Ok::<_, Error>(Arc::new(template))
        });
        if let Err(error) = &saved {
            self.say(instance, "could not be saved as a template", error);
        }
        files::remove(&memory)?;
        qemu.resume()?;
        Ok(saved.ok())
    }

    fn load_template(
        &self,
        instance: &Instance,
        disk: &RootDisk,
        template: &Template,
    ) -> Result<()> {
        let machine = self.range.machine(&instance.name);
        let uid = self.range.uid();
        let memory = machine.memory_file();
        machine.mark(Some(Mark::MustBoot))?;
        // QEMU loads only from a file that it can write to, and it must not be able to write to the template.
        fs::copy(template.memory(), &memory).at("copy", template.memory())?;
        give_to_qemu(&memory, uid)?;
        disk.copy_from(&machine, &template.disk(), uid)?;
        self.create(instance, disk)?;
        let qemu = self.qemu(instance)?;
        let load = |node: &str| qemu.load(TAG, &[node]);
        effect("load a domain", || qemu.with_file(&self.connection.view(&memory), load))?;
        files::remove(&memory)?;
        self.plug_domain_in(instance)?;
        qemu.resume()
    }

    pub(super) fn say(&self, instance: &Instance, what: &str, why: &Error) {
        let message = format!("{} {what}: {}", instance.name, causes(why));
        self.monitor.report(Progress::Message(message));
    }
}
