//! An appliance's first boot, by way of a template. The first machine of its kind boots and is saved, and
//! the others load what it saved. Whatever goes wrong with that, a plain boot follows.

use std::fs;
use std::path::PathBuf;
use std::sync::{Arc, PoisonError};
use std::time::Duration;

use plumbline_node::converge::Turn;
use plumbline_node::error::chain;
use plumbline_projection::{Boot, Instance};
use plumbline_runtime::Progress;

use super::{Machines, Shared};
use crate::appliance::{COMMAND_LINE, Template};
use crate::daemon::boot_id;
use crate::error::{Context, Error, Result, effect};
use crate::files;
use crate::programs::{self, QEMU_IMG};
use crate::range::{Mark, RootDisk, hand_over};

/// Raised whenever a domain's devices change, so that no older template is tried.
const RECIPE: &str = "3";
/// A clone has no boot to wait for.
const TO_WAKE: Duration = Duration::from_secs(60);

/// A failure that may be the template's fault, as against one that a plain boot would meet too.
type Fit = Result<()>;

impl Machines {
    /// Starts the machine, and waits until its agent answers. With `may_save`, it may become a template.
    pub(crate) async fn boot(
        &self,
        instance: &Instance,
        disk: RootDisk,
        may_save: bool,
        turn: &Turn<'_>,
    ) -> Result<()> {
        let chosen = disk.clone();
        if let Some(template) =
            self.with(instance, move |it, new| it.template(new, &chosen)).await?
        {
            let lock = {
                let mut locks = self.templates.lock().unwrap_or_else(PoisonError::into_inner);
                Arc::clone(locks.entry(template.clone()).or_default())
            };
            let making = turn.unless_stopped(lock.lock()).await?;
            if template.claim() {
                drop(making);
                let Err(misfit) = self.start_clone(instance, &disk, &template, turn).await? else {
                    return Ok(());
                };
                self.say(instance, "boots plainly, since its template does not fit", &misfit);
                let disk = disk.clone();
                self.with(instance, move |it, new| it.undo_clone(new, &disk, &template)).await?;
            } else if may_save {
                let mark = self.start_and_mark(instance, disk.clone(), Some(Mark::Torn)).await?;
                let agent = self.range.node(&instance.name).agent();
                let deadline = self.host.boot_deadline(false);
                turn.unless_stopped(self.until(instance, mark, agent.anonymize(deadline)))
                    .await??;
                self.with(instance, move |it, first| it.save_template(first, &disk, &template))
                    .await?;
                drop(making);
                return turn.unless_stopped(self.wake_clone(instance, mark, deadline)).await?;
            }
        }
        let mark = self.start_and_mark(instance, disk.clone(), None).await?;
        turn.unless_stopped(self.until_booted(instance, &disk, mark)).await?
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

    async fn start_clone(
        &self,
        instance: &Instance,
        disk: &RootDisk,
        template: &Template,
        turn: &Turn<'_>,
    ) -> Result<Fit> {
        let (mark, disk, template) =
            (self.console_mark(&instance.name), disk.clone(), template.clone());
        let loaded =
            self.with(instance, move |it, new| it.load_template(new, &disk, &template)).await?;
        if loaded.is_err() {
            return Ok(loaded);
        }
        let within = TO_WAKE.min(self.host.boot_deadline(false));
        turn.unless_stopped(self.wake_clone(instance, mark, within)).await
    }

    async fn wake_clone(&self, instance: &Instance, mark: u64, within: Duration) -> Result<()> {
        let node = self.range.node(&instance.name);
        self.until(instance, mark, node.agent().wake_clone(within)).await?;
        node.mark(None)
    }
}

impl Shared {
    /// The template that `instance` could start from. A guest learns of its volumes' disks as it boots.
    fn template(&self, instance: &Instance, disk: &RootDisk) -> Result<Option<Template>> {
        let node = &instance.node;
        // A system libvirt's AppArmor or SELinux lets QEMU open only the files that its domain names.
        if self.host.system.is_some()
            || self.host.config.plain_boots
            || node.boot != Boot::Appliance
            || node.mounts().next().is_some()
            || !disk.is_unused(&self.range.node(&instance.name))
        {
            return Ok(None);
        }
        let appliance = self.appliance()?;
        let files = [&appliance.kernel, &appliance.initramfs, &appliance.blank_disk];
        let mut traits = vec![RECIPE.to_owned(), COMMAND_LINE.to_owned()];
        traits.extend(
            files.map(|it| it.file_name().unwrap_or_default().to_string_lossy().into_owned()),
        );
        traits.extend(self.link.hypervisor.versions()?.map(|version| version.to_string()));
        traits.push(format!(
            "{} MiB, {} CPUs, {} NICs",
            node.memory_mib,
            node.cpus,
            instance.nics.len()
        ));
        // Under KVM a guest sees the host's own processor, which a restart of the host may change.
        if self.kvm()? {
            traits.push(boot_id().unwrap_or_default());
            traits.push(self.host.config.nested_virtualization.to_string());
        }
        Ok(Some(Template::new(&self.host.cache, &traits)))
    }

    /// Fails only if the machine cannot go on: a template that cannot be made is merely missed.
    fn save_template(
        &self,
        instance: &Instance,
        disk: &RootDisk,
        template: &Template,
    ) -> Result<()> {
        let (qemu, memory) = (self.qemu(instance)?, self.memory_file(instance));
        effect("pause a domain", || qemu.pause())?;
        let saved = effect("save a template", || {
            programs::run(
                QEMU_IMG.command()?.args(["create", "-q", "-f", "qcow2"]).arg(&memory).arg("1M"),
            )?;
            hand_over(&memory, self.range.uid())?;
            qemu.with_file(&self.link.view(&memory), |node| qemu.save(Template::TAG, &[node]))?;
            template.publish(&memory, &disk.file(&self.range.node(&instance.name)))
        });
        if let Err(error) = saved {
            self.say(instance, "could not be saved as a template", &error);
        }
        files::remove(&memory)?;
        effect("resume a domain", || qemu.resume())
    }

    fn load_template(
        &self,
        instance: &Instance,
        disk: &RootDisk,
        template: &Template,
    ) -> Result<Fit> {
        let (node, uid) = (self.range.node(&instance.name), self.range.uid());
        let memory = self.memory_file(instance);
        node.mark(Some(Mark::Torn))?;
        // QEMU loads only from a file that it can write to, and it must not be able to write to the cache.
        let copied = fs::copy(template.memory(), &memory).at("copy", template.memory());
        if let Err(misfit) = copied.and_then(|_| disk.copy_from(&node, &template.disk(), uid)) {
            return Ok(Err(misfit));
        }
        hand_over(&memory, uid)?;
        // QEMU does not start on a damaged disk.
        match self.create(instance, disk) {
            Err(misfit @ Error::Daemon { .. }) => return Ok(Err(misfit)),
            created => created?,
        }
        let qemu = self.qemu(instance)?;
        let load = |node: &str| qemu.load(Template::TAG, &[node]);
        if let Err(misfit) =
            effect("load a domain", || qemu.with_file(&self.link.view(&memory), load))
        {
            return Ok(Err(misfit));
        }
        files::remove(&memory)?;
        effect("plug a domain in", || self.plug_in(instance))?;
        effect("resume a domain", || qemu.resume()).map(Ok)
    }

    fn undo_clone(&self, instance: &Instance, disk: &RootDisk, template: &Template) -> Result<()> {
        self.pull_the_plug(instance)?;
        files::remove(&self.memory_file(instance))?;
        // The next first apply makes another. One that cannot be removed is tried in vain until then.
        if let Err(error) = template.discard() {
            self.say(instance, "leaves that template in the cache", &error);
        }
        disk.copy_from(
            &self.range.node(&instance.name),
            &self.appliance()?.blank_disk,
            self.range.uid(),
        )
    }

    fn memory_file(&self, instance: &Instance) -> PathBuf {
        self.range.node(&instance.name).memory_file()
    }

    pub(super) fn say(&self, instance: &Instance, what: &str, why: &Error) {
        self.monitor.report(Progress::Message(format!("{} {what}: {}", instance.name, chain(why))));
    }
}
