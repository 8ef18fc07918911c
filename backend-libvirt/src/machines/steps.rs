//! Each step of a range's life cycle, for one domain.

use std::time::Duration;

use plumbline_contracts::observed::{BootFacts, MachineFacts, Observed};
use plumbline_contracts::{Address, Fix, Strength};
use plumbline_guest::EntryPoint;
use plumbline_node::{
    Checkpoint, Error, ImageDraft, Machine, MachineFolder, Machines, Memory, Result, Startup,
    blocking,
};
use plumbline_projection::Instance;
use plumbline_runtime::{NewImage, async_trait, fault};

use super::image_draft::Draft;
use super::{Domains, Session};
use crate::domain::DomainFacts;
use crate::envelope::SUBSTRATE;
use crate::range::checkpoints::{self, Form, Saved};
use crate::range::{Mark, RootDisk, SAVED_LAYER, image_digest};

#[async_trait]
impl Machines for Domains {
    type Machine = DomainFacts;
    type Disk = RootDisk;
    type Saved = Saved;

    async fn facts(&self, domain: &DomainFacts) -> Result<MachineFacts> {
        let boot = match domain.disks.first().and_then(|disk| disk.base.as_deref()) {
            Some(base) if !base.ends_with(SAVED_LAYER) => image_digest(base).map(BootFacts::Image),
            _ => domain.kernel.as_ref().map(|_| BootFacts::Appliance),
        };
        let macs = domain.interfaces.iter().filter_map(|interface| interface.mac.parse().ok());
        let substrate = if domain.os_type == "hvm" { Some(SUBSTRATE.to_owned()) } else { None };
        let mut facts = MachineFacts::default();
        facts.power = Observed::by_daemon(domain.power());
        facts.substrate = Observed::found(substrate, Strength::Daemon);
        facts.architecture = Observed::by_daemon(domain.architecture.clone());
        facts.memory_mib = Observed::by_daemon(domain.memory_kib / 1024);
        facts.cpus = Observed::by_daemon(domain.cpus);
        facts.boot = Observed::found(boot, Strength::Daemon);
        facts.macs = Observed::by_daemon(macs.collect());
        Ok(facts)
    }

    async fn choose_disk(&self, startup: &Startup<'_, Self>) -> Result<RootDisk> {
        let Startup { instance, plan, .. } = startup;
        let accepted = plan.previous().instances.get(&instance.name).map(|it| it.node.boot.clone());
        let renew = plan.replaces(&instance.name);
        self.with(instance, move |it, new| it.own_or_new_disk(new, accepted.as_ref(), renew)).await
    }

    async fn keep(
        &self,
        startup: &Startup<'_, Self>,
        domain: &DomainFacts,
        disk: &RootDisk,
    ) -> Result<bool> {
        if disk.is_of_a_container_image() && startup.has_lost_a_service() {
            return Ok(false);
        }
        self.can_keep(domain, startup.instance, disk, startup.is_plugged).await
    }

    async fn until_ready(&self, instance: &Instance, _: &DomainFacts) -> Result<()> {
        let agent = self.range.machine(&instance.name).agent();
        let mark = self.console_mark(&instance.name);
        let answered = self.until(instance, mark, agent.wait_ready(self.deadline(instance))).await;
        // It has been running, so its agent is more likely stopped than slow.
        let range = self.range.name.to_string();
        let restart = Fix::Restart { range, instance: instance.name.to_string() };
        answered.map_err(|error| error.fixed_by(restart))
    }

    async fn entry_point(
        &self,
        instance: &Instance,
        head_start: Duration,
    ) -> Result<Option<EntryPoint>> {
        let folder = self.range.machine(&instance.name);
        if !folder.boots_a_container_image()? {
            return Ok(None);
        }
        Ok(folder.agent().entry_point(head_start).await?)
    }

    async fn start(&self, startup: &Startup<'_, Self>, disk: RootDisk) -> Result<()> {
        self.boot(startup, disk).await
    }

    async fn set_aside(&self, domain: &DomainFacts, cleanly: bool) -> Result<()> {
        if let Some(name) = domain.instance.clone() {
            let folder = self.range.machine(&name);
            blocking(move || folder.update(&name, |record| record.was_stopped = true)).await?;
        }
        self.stop(domain, cleanly).await
    }

    /// Nothing waits for its boot.
    async fn bring_back(
        &self,
        instance: &Instance,
        domain: Option<&DomainFacts>,
        is_plugged: bool,
    ) -> Result<()> {
        let folder = self.range.machine(&instance.name);
        let Some(record) = folder.record()? else { return Ok(()) };
        let Some(disk) = folder.usable_disk(&record, instance) else { return Ok(()) };
        match domain {
            None if !record.was_stopped => return Ok(()),
            None => {}
            Some(domain) if self.can_keep(domain, instance, &disk, is_plugged).await? => {
                return Ok(());
            }
            Some(domain) => self.stop(domain, true).await?,
        }
        self.with(instance, move |it, instance| it.start_domain(instance, &disk)).await
    }

    async fn remove(&self, domain: &DomainFacts) -> Result<()> {
        self.stop(domain, false).await
    }

    async fn wipe(&self, instance: &Instance, _: Option<&DomainFacts>) -> Result<()> {
        self.with(instance, Session::wipe_domain).await
    }

    async fn pause(&self, instance: &Instance, _: &DomainFacts) -> Result<()> {
        self.with(instance, |it, instance| it.qemu(instance)?.pause()).await
    }

    async fn resume(&self, instance: &Instance, _: &DomainFacts) -> Result<()> {
        self.with(instance, |it, instance| it.qemu(instance)?.resume()).await
    }

    async fn save(
        &self,
        instance: &Instance,
        domain: &DomainFacts,
        to: &Checkpoint,
    ) -> Result<Saved> {
        let domain = domain.clone();
        let to = to.clone();
        self.with(instance, move |it, instance| it.save_domain(instance, &domain, &to)).await
    }

    async fn save_stopped(
        &self,
        instance: &Instance,
        _: Option<&DomainFacts>,
        to: &Checkpoint,
    ) -> Result<Saved> {
        let to = to.clone();
        self.with(instance, move |it, instance| it.save_stopped_domain(instance, &to)).await
    }

    async fn require_saved(
        &self,
        instance: &Instance,
        from: &Checkpoint,
        saved: &Saved,
    ) -> Result<()> {
        saved.require(from, &self.range, &instance.name)
    }

    async fn require_forkable(
        &self,
        instance: &Instance,
        from: &Checkpoint,
        saved: &Saved,
    ) -> Result<()> {
        if saved.form == Form::Snapshot {
            return Err(Error::refused(
                "an earlier release took this checkpoint, inside the range's own disks",
                "reset the range to it and take it again, or fork the range as it is now",
            ));
        }
        saved.require(from, &self.range, &instance.name)
    }

    async fn save_volumes(&self, to: &Checkpoint) -> Result<()> {
        let to = to.clone();
        self.blocking(move |it| {
            checkpoints::save_volumes(&to, &it.range, it.connection.embedded.as_ref())
        })
        .await
    }

    async fn restore_volumes(&self, from: &Checkpoint, volumes: &[Address]) -> Result<()> {
        let from = from.clone();
        let volumes = volumes.to_vec();
        self.blocking(move |it| checkpoints::restore_volumes(&from, &it.range, &volumes)).await
    }

    async fn draft_image<'a>(
        &'a self,
        instance: &'a Instance,
        _: Option<&'a DomainFacts>,
        image: &'a NewImage,
    ) -> Result<Box<dyn ImageDraft + 'a>> {
        Ok(Box::new(Draft::new(self, instance, image).await?))
    }

    fn memory(&self) -> Option<&dyn Memory<DomainFacts, Saved>> {
        Some(self)
    }
}

#[async_trait]
impl Memory<DomainFacts, Saved> for Domains {
    fn mark_asleep(&self, instance: &Instance) -> Result<()> {
        self.range.machine(&instance.name).mark(Some(Mark::Asleep))
    }

    async fn load(
        &self,
        instance: &Instance,
        _: Option<&DomainFacts>,
        from: &Checkpoint,
        saved: &Saved,
    ) -> Result<()> {
        let from = from.clone();
        let saved = saved.clone();
        self.with(instance, move |it, instance| it.load_domain(instance, &from, &saved)).await
    }

    async fn load_stopped(
        &self,
        instance: &Instance,
        _: Option<&DomainFacts>,
        from: &Checkpoint,
        saved: &Saved,
    ) -> Result<()> {
        let from = from.clone();
        let saved = saved.clone();
        self.with(instance, move |it, instance| it.load_disk(instance, &from, &saved)).await
    }

    async fn plug_in(&self, instance: &Instance) -> Result<()> {
        self.with(instance, Session::plug_domain_in).await
    }

    async fn run(&self, instance: &Instance) -> Result<()> {
        self.with(instance, Session::run_loaded).await
    }

    async fn wake(&self, instance: &Instance) -> Result<()> {
        let folder = self.range.machine(&instance.name);
        let mark = self.console_mark(&instance.name);
        fault::point("before", "wake a guest")?;
        self.until(instance, mark, folder.agent().wake(self.deadline(instance))).await?;
        folder.mark(None)
    }

    async fn delete_checkpoints(&self, domain: &DomainFacts, kept: &[String]) -> Result<()> {
        let name = domain.name.clone();
        let kept = kept.to_vec();
        self.blocking(move |it| it.delete_qcow2_snapshots(&name, &kept)).await
    }
}

impl Domains {
    /// Whether `domain` can go on as `instance`, after its NICs are plugged in and it is resumed and woken.
    async fn can_keep(
        &self,
        domain: &DomainFacts,
        instance: &Instance,
        disk: &RootDisk,
        is_plugged: bool,
    ) -> Result<bool> {
        let folder = self.range.machine(&instance.name);
        if folder.is_marked(Mark::MustBoot) || !self.fits(domain, instance, disk) {
            return Ok(false);
        }
        let name = domain.name.clone();
        let running = domain.running;
        let kept = self.with(instance, move |session, instance| {
            // A tap that was deleted cannot be given back to a running QEMU.
            if !is_plugged && session.attach_taps(instance).is_err() {
                return Ok(false);
            }
            Ok(running || session.connection.hypervisor.resume(&name).is_ok())
        });
        let kept = kept.await?;
        if kept && folder.is_marked(Mark::Asleep) {
            // Tried once: the next apply then deals with the guest as it is.
            let woken = self.wake(instance).await;
            folder.mark(None).and(woken)?;
        }
        Ok(kept)
    }
}
