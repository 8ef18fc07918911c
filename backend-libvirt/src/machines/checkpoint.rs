//! One machine's part in a checkpoint or a reset. Everything here blocks.

use std::fs::{self, File};

use plumbline_node::{Checkpoint, Context, Error, Result, effect, files};
use plumbline_projection::Instance;
use plumbline_runtime::causes;

use super::Session;
use crate::domain::{self, DomainFacts, DomainSpec, MappedRam, Qemu, SocketFolder, domain_name};
use crate::memory::{self, SealedMemory};
use crate::range::checkpoints::{Form, Saved, devices_file, ram_file};
use crate::range::{Mark, RootDisk};

impl Session {
    pub(super) fn qemu(&self, instance: &Instance) -> Result<Qemu> {
        self.connection.hypervisor.qemu(&domain_name(&self.range.id, &instance.name))
    }

    /// Saves a paused machine.
    pub(super) fn save_domain(
        &self,
        instance: &Instance,
        domain: &DomainFacts,
        to: &Checkpoint,
    ) -> Result<Saved> {
        let disk = self.own_disk(instance)?;
        let form = effect("save a domain", || {
            if self.saves_snapshots() {
                self.save_snapshot(instance, to, &disk).map(|()| Form::Snapshot)
            } else {
                self.save_memory(instance, domain, to)
            }
        })?;
        let saved = Saved { disk, form };
        saved.save_disk(to, &self.range, &instance.name, self.connection.embedded.as_ref())?;
        Ok(saved)
    }

    pub(super) fn save_stopped_domain(
        &self,
        instance: &Instance,
        to: &Checkpoint,
    ) -> Result<Saved> {
        if self.saves_snapshots() {
            let problem = "a system libvirt saves only machines that run";
            return Err(Error::refused(problem, "restart this one first"));
        }
        let saved = Saved { disk: self.own_disk(instance)?, form: Form::Stopped };
        saved.save_disk(to, &self.range, &instance.name, self.connection.embedded.as_ref())?;
        Ok(saved)
    }

    pub(super) fn own_disk(&self, instance: &Instance) -> Result<RootDisk> {
        let machine = self.range.machine(&instance.name);
        let disk = machine.record()?.and_then(|record| machine.usable_disk(&record, instance));
        disk.ok_or_else(|| Error::refused("it has no disk", "apply its scenario"))
    }

    fn save_memory(
        &self,
        instance: &Instance,
        domain: &DomainFacts,
        to: &Checkpoint,
    ) -> Result<Form> {
        let block = memory::block_name(&files::random_name()?);
        let path = ram_file(to, &instance.name);
        let ram = File::create_new(&path).at("create", &path)?;
        let split = |stream| memory::split(stream, &ram, domain.memory_kib << 10, &block);
        let state = self.qemu(instance)?.send_state(&self.socket_folder(instance)?, split)?;
        let devices = devices_file(to, &instance.name);
        fs::write(&devices, state).at("write", &devices)?;
        files::set_mode(&devices, 0o444)?;
        files::set_mode(&path, 0o444)?;
        Ok(Form::Running { block, kvm: domain.kvm })
    }

    /// Leaves the machine paused in a new QEMU as it was saved, and marked as having to boot.
    pub(super) fn load_domain(
        &self,
        instance: &Instance,
        from: &Checkpoint,
        saved: &Saved,
    ) -> Result<()> {
        let unusable = |error| self.unusable(instance, &error);
        let Form::Running { block, kvm } = &saved.form else {
            self.load_disk(instance, from, saved)?;
            self.create_from(&self.spec(instance, &saved.disk, self.kvm()?)?)?;
            let load = || self.load_snapshot(instance, from, &saved.disk);
            return effect("load a domain", load).map_err(unusable);
        };
        let devices = devices_file(from, &instance.name);
        let state = fs::read(&devices).at("read", &devices)?;
        let file = ram_file(from, &instance.name);
        // This comes first, since the QEMU that is about to end may be the last to have the copy.
        let mut sealed = None;
        if let Some(daemon) = &self.connection.embedded
            && !self.connection.hypervisor.maps_read_only_files()?
        {
            sealed = Some(SealedMemory::obtain(&file, block, daemon)?);
        }
        self.load_disk(instance, from, saved)?;
        // That QEMU could have tampered with the offer.
        let sealed = sealed.map(|it| it.offer(self.range.uid())).transpose()?;

        let link = self.range.machine(&instance.name).ram_link();
        let path = if let Some(sealed) = &sealed {
            sealed.path.clone()
        } else {
            files::unlink(&link)?;
            fs::hard_link(&file, &link).at("link", &file)?;
            self.connection.view(&link)
        };
        let ram = Some(MappedRam { block: block.clone(), path, read_only: sealed.is_none() });
        self.create_from(&DomainSpec { ram, ..self.spec(instance, &saved.disk, *kvm)? })?;
        files::unlink(&link)?;
        let folder = self.socket_folder(instance)?;
        effect("load a domain", || self.qemu(instance)?.receive_state(&folder, &state))
            .map_err(unusable)
    }

    fn socket_folder(&self, instance: &Instance) -> Result<SocketFolder> {
        let path = self.range.machine(&instance.name).migration_folder();
        let seen = self.connection.view(&path);
        SocketFolder::create(path, &seen, self.range.uid())
    }

    /// A QEMU that cannot load a machine exits, and only its log says why.
    fn unusable(&self, instance: &Instance, error: &Error) -> Error {
        let mut problem = causes(error);
        if let Some(log) = self.connection.qemu_log(&domain_name(&self.range.id, &instance.name)) {
            problem = format!("{problem} (QEMU's log ends: {})", files::tail(&log, 4));
        }
        Error::checkpoint_unusable(problem)
    }

    /// Leaves the machine off, with the disk that was saved.
    pub(super) fn load_disk(
        &self,
        instance: &Instance,
        from: &Checkpoint,
        saved: &Saved,
    ) -> Result<()> {
        let machine = self.range.machine(&instance.name);
        machine.end_episode()?;
        machine.mark(Some(Mark::MustBoot))?;
        self.discard_domain(instance)?;
        saved.restore_disk(from, &self.range, &instance.name)?;
        self.clear_console(instance)
    }

    /// Lets a loaded machine run. Its guest has yet to be woken.
    pub(super) fn run_loaded(&self, instance: &Instance) -> Result<()> {
        self.range.machine(&instance.name).mark(Some(Mark::Asleep))?;
        self.qemu(instance)?.resume()
    }

    /// Stops the machine and gives it a new disk. The old one goes at once, unless a checkpoint holds it.
    pub(super) fn wipe_domain(&self, instance: &Instance) -> Result<()> {
        let machine = self.range.machine(&instance.name);
        machine.end_episode()?;
        self.discard_domain(instance)?;
        self.own_or_new_disk(instance, Some(&instance.node.boot), true)?;
        machine.update(&instance.name, |record| record.set_aside = None)?;
        machine.sweep()?;
        self.clear_console(instance)
    }

    /// Ends a machine whose disk is not wanted any more.
    fn discard_domain(&self, instance: &Instance) -> Result<()> {
        let name = domain_name(&self.range.id, &instance.name);
        // If this fails, libvirt ends it in its own time.
        let _sockets = self.connection.embedded.as_ref().map(|daemon| domain::kill(daemon, &name));
        self.connection.hypervisor.destroy(&name)
    }

    /// The log is cut and not removed, because virtlogd may have it open.
    fn clear_console(&self, instance: &Instance) -> Result<()> {
        let machine = self.range.machine(&instance.name);
        let log = machine.console_log();
        let cut = File::options().write(true).truncate(true).open(&log);
        files::optional(cut).at("clear", &log)?;
        files::unlink(&machine.older_console_log())
    }
}
