//! From an instance to its disk and its running domain. Everything here blocks.

use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use plumbline_guest::BOOT_AN_IMAGE;
use plumbline_node::{MachineFolder, Result, effect, files};
use plumbline_projection::{Boot, Instance, Nic};
use plumbline_runtime::Progress;

use super::Session;
use crate::appliance::{Appliance, COMMAND_LINE};
use crate::domain::{self, Disk, DomainSpec, Interface, Owner, domain_name};
use crate::firmware::Uefi;
use crate::flatten;
use crate::images::Firmware;
use crate::installation::Source;
use crate::range::{DomainFolder, RootDisk, tap_name};

impl Session {
    /// The disk that `instance` should boot. A new one is made if it has none, or if `renew` says so.
    pub(super) fn own_or_new_disk(
        &self,
        instance: &Instance,
        accepted: Option<&Boot>,
        renew: bool,
    ) -> Result<RootDisk> {
        let machine = self.range.machine(&instance.name);
        let mut record = machine.record_or_new(&instance.name)?;
        record.resume_from(accepted);
        let disk = match machine.usable_disk(&record, instance) {
            Some(own) if !renew => own,
            _ => {
                let new = effect("make a disk", || self.new_disk(&machine, &instance.node.boot))?;
                record.replace(Some(new.clone()));
                new
            }
        };
        machine.update(&instance.name, |stored| *stored = record)?;
        Ok(disk)
    }

    fn new_disk(&self, machine: &DomainFolder, boot: &Boot) -> Result<RootDisk> {
        let uid = self.range.uid();
        let Boot::Image { name, digest } = boot else {
            return RootDisk::blank(machine, &self.appliance()?.blank_disk, uid);
        };
        let base = match self.installation.find_image(&self.range, name, digest)? {
            Source::Disk(image, base) => return RootDisk::overlay(machine, &image, &base, uid),
            Source::Archive(archive, format) => {
                let folder = self.installation.container_images.derived(digest.hex());
                let message = Progress::Message(format!("making a disk of the image {name}"));
                std::thread::scope(|scope| {
                    // A first use builds this too. If that fails, so does the machine's start.
                    scope.spawn(|| self.modules_disk());
                    flatten::disk(&archive, format, &folder, || self.monitor.report(message))
                })?
            }
            Source::Flattened(base) => base,
        };
        RootDisk::of_container_image(machine, digest.hex(), &base, uid)
    }

    /// Starts the domain paused, moves its taps into the range's network, and lets it run.
    pub(super) fn start_domain(&self, instance: &Instance, disk: &RootDisk) -> Result<()> {
        self.range.machine(&instance.name).mark(None)?;
        self.create(instance, disk)?;
        self.plug_domain_in(instance)?;
        self.qemu(instance)?.resume()
    }

    /// Starts a paused domain that would boot `disk` with today's kernel and agent.
    pub(super) fn create(&self, instance: &Instance, disk: &RootDisk) -> Result<()> {
        let machine = self.range.machine(&instance.name);
        if disk.is_of_a_container_image() {
            disk.link_modules(&machine, &self.modules_disk()?)?;
        }
        if disk.image.is_none() {
            disk.link_kernel(&machine, &self.appliance()?)?;
        }
        disk.prepare_to_boot(&machine)?;
        self.create_from(&self.spec(instance, disk, self.kvm()?)?)
    }

    pub(super) fn create_from(&self, spec: &DomainSpec) -> Result<()> {
        effect("create a domain", || self.connection.hypervisor.create_paused(spec))
    }

    pub(super) fn plug_domain_in(&self, instance: &Instance) -> Result<()> {
        effect("plug a domain in", || self.attach_taps(instance))
    }

    pub(super) fn attach_taps(&self, instance: &Instance) -> Result<()> {
        let fabric = self.range.fabric();
        for nic in &instance.nics {
            let tap = tap_name(&self.range, nic.mac);
            fabric.attach(&self.connection.network_namespace, &tap, nic)?;
        }
        Ok(())
    }

    pub(super) fn spec(
        &self,
        instance: &Instance,
        disk: &RootDisk,
        kvm: bool,
    ) -> Result<DomainSpec> {
        let machine = self.range.machine(&instance.name);
        let uid = self.range.uid();
        let view = |path: &Path| self.connection.view(path);
        let mut disks = disk.devices(&machine);
        disks.extend(machine.link_volumes(&self.range.volumes, instance.node.mounts(), uid)?);
        let as_seen = |disk: Disk| Disk {
            path: view(&disk.path),
            backing: disk.backing.iter().map(|(path, format)| (view(path), *format)).collect(),
            ..disk
        };
        let interface =
            |nic: &Nic| Interface { mac: nic.mac.to_string(), tap: tap_name(&self.range, nic.mac) };
        let ports = plumbline_guest::ports(&view(machine.path()));
        Ok(DomainSpec {
            name: domain_name(&self.range.id, &instance.name),
            owner: Owner {
                state: self.range.state.to_string(),
                range: self.range.name.to_string(),
                address: instance.node.address.to_string(),
                instance: instance.name.to_string(),
            },
            kvm,
            nested_virtualization: self.installation.config.nested_virtualization,
            libvirt: self.connection.hypervisor.libvirt_version()?,
            uid,
            gid: self.installation.group(&self.range),
            memory_mib: instance.node.memory_mib,
            cpus: instance.node.cpus,
            boot: self.how_to_boot(&machine, disk)?,
            is_appliance: disk.digest().is_none(),
            ram: None,
            disks: disks.into_iter().map(as_seen).collect(),
            interfaces: instance.nics.iter().map(interface).collect(),
            channels: ports.into_iter().map(|port| (port.name, port.socket)).collect(),
            console_socket: view(&machine.console_socket()),
            console_log: view(&machine.console_log()),
        })
    }

    fn how_to_boot(&self, machine: &DomainFolder, disk: &RootDisk) -> Result<domain::Boot> {
        Ok(match disk.image.as_ref().map(|image| image.firmware) {
            Some(Firmware::Bios) => domain::Boot::Bios,
            Some(Firmware::Uefi) => {
                let Uefi { code, needs_q35, .. } = Uefi::find()?;
                domain::Boot::Uefi {
                    code: self.connection.view(&disk.uefi_code(machine, code)?),
                    variables: self.connection.view(&disk.uefi_variables(machine)),
                    needs_q35,
                }
            }
            None => {
                // Release 0.1 kept no kernel with a disk.
                if !disk.kernel(machine).exists() {
                    disk.link_kernel(machine, &self.appliance()?)?;
                }
                let mut command_line = COMMAND_LINE.to_owned();
                if disk.is_of_a_container_image() {
                    command_line = format!("{command_line} {BOOT_AN_IMAGE}");
                }
                domain::Boot::Kernel {
                    kernel: self.connection.view(&disk.kernel(machine)),
                    initramfs: self.connection.view(&disk.initramfs(machine)),
                    command_line,
                }
            }
        })
    }

    pub(super) fn kvm(&self) -> Result<bool> {
        once(&self.kvm, || {
            let emulation = self.installation.emulation()?;
            self.monitor.report(Progress::Message(match &emulation {
                Some(reason) => format!("guests are emulated, which is slow: {reason}"),
                None => "guests use KVM".to_owned(),
            }));
            Ok(emulation.is_none())
        })
    }

    fn modules_disk(&self) -> Result<PathBuf> {
        self.appliance()?.modules_disk(&self.installation.cache, &self.installation.kernel()?)
    }

    /// The appliance, linked into the range's folder: the cache may be on another file system than its disks.
    pub(super) fn appliance(&self) -> Result<Appliance> {
        once(&self.appliance, || {
            let cached = self.installation.appliance()?;
            let folder = self.range.folder.join("appliance");
            files::create_dir(&folder)?;
            let link = |source: &Path| -> Result<PathBuf> {
                let target = folder.join(source.file_name().unwrap_or_default());
                files::link_or_copy(source, &target).map(|()| target)
            };
            let kernel = link(&cached.kernel)?;
            let initramfs = link(&cached.initramfs)?;
            // Each disk has links of its own.
            let outdated = |path: &&PathBuf| **path != kernel && **path != initramfs;
            files::list(&folder)?.iter().filter(outdated).try_for_each(|old| files::remove(old))?;
            Ok(Appliance { kernel, initramfs, ..cached })
        })
    }
}

fn once<T: Clone>(slot: &Mutex<Option<T>>, make: impl FnOnce() -> Result<T>) -> Result<T> {
    let mut slot = slot.lock().unwrap_or_else(PoisonError::into_inner);
    let value = slot.take().map_or_else(make, Ok)?;
    Ok(slot.insert(value).clone())
}
