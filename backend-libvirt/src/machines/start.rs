//! From an instance to its disk and its running domain. Everything here blocks.

use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use plumbline_projection::{Boot, Instance};
use plumbline_runtime::Progress;

use super::Shared;
use crate::appliance::{Appliance, COMMAND_LINE};
use crate::domain::{self, Disk, DomainSpec, Interface};
use crate::error::{Result, effect};
use crate::files;
use crate::firmware::Uefi;
use crate::images::Firmware;
use crate::range::{Node, RootDisk};

impl Shared {
    /// The disk that `instance` should boot. A new one is made if it has none, or if `renew` says so.
    pub(crate) fn choose_disk(
        &self,
        instance: &Instance,
        accepted: Option<&Boot>,
        renew: bool,
    ) -> Result<RootDisk> {
        let node = self.range.node(&instance.name);
        node.update(&instance.name, |record| {
            record.resume_from(accepted);
            if let Some(disk) = node.usable_disk(record, instance).filter(|_| !renew) {
                return Ok(disk);
            }
            let disk = effect("make a disk", || self.new_disk(&node, &instance.node.boot))?;
            record.replace(Some(disk.clone()));
            Ok(disk)
        })
    }

    fn new_disk(&self, node: &Node, boot: &Boot) -> Result<RootDisk> {
        match boot {
            Boot::Appliance => {
                RootDisk::blank(node, &self.appliance()?.blank_disk, self.range.uid())
            }
            Boot::Image { name, digest } => {
                let (image, base) = self.range.find_image(&self.host.images, name, digest)?;
                RootDisk::overlay(node, &image, &base, self.range.uid())
            }
        }
    }

    /// Starts the domain paused, moves its taps into the range's network, and lets it run.
    pub(crate) fn start(&self, instance: &Instance, disk: &RootDisk) -> Result<()> {
        self.range.node(&instance.name).mark(None)?;
        self.create(instance, disk)?;
        effect("plug a domain in", || self.plug_in(instance))?;
        self.resume(instance)
    }

    pub(super) fn create(&self, instance: &Instance, disk: &RootDisk) -> Result<()> {
        let spec = self.spec(instance, disk)?;
        effect("create a domain", || self.link.hypervisor.create_paused(&spec))
    }

    pub(crate) fn plug_in(&self, instance: &Instance) -> Result<()> {
        let fabric = self.range.fabric();
        for nic in &instance.nics {
            fabric.attach(&self.link.network_namespace, &self.range.tap_name(nic.mac), nic)?;
        }
        Ok(())
    }

    fn spec(&self, instance: &Instance, disk: &RootDisk) -> Result<DomainSpec> {
        let (node, uid) = (self.range.node(&instance.name), self.range.uid());
        let view = |path: &Path| self.link.view(path);
        let mut disks = disk.devices(&node)?;
        disks.extend(node.borrow(&self.range.volumes, instance.node.mounts(), uid)?);
        let as_seen = |disk: Disk| Disk {
            path: view(&disk.path),
            backing: disk.backing.map(|(path, format)| (view(&path), format)),
            ..disk
        };
        let interfaces = instance
            .nics
            .iter()
            .map(|nic| Interface { mac: nic.mac.to_string(), tap: self.range.tap_name(nic.mac) });
        let ports = plumbline_guest::ports(&view(&node.folder));
        Ok(DomainSpec {
            name: self.range.domain_name(&instance.name),
            owner: self.range.owner(instance),
            kvm: self.kvm()?,
            nested_virtualization: self.host.config.nested_virtualization,
            libvirt: self.link.hypervisor.libvirt_version()?,
            uid,
            gid: self.host.group(&self.range),
            memory_mib: instance.node.memory_mib,
            cpus: instance.node.cpus,
            boot: self.how_to_boot(&node, disk)?,
            disks: disks.into_iter().map(as_seen).collect(),
            interfaces: interfaces.collect(),
            channels: ports.into_iter().map(|port| (port.name, port.socket)).collect(),
            console_socket: view(&node.console_socket()),
            console_log: view(&node.console_log()),
        })
    }

    fn how_to_boot(&self, node: &Node, disk: &RootDisk) -> Result<domain::Boot> {
        Ok(match disk.image.as_ref().map(|image| image.firmware) {
            Some(Firmware::Bios) => domain::Boot::Bios,
            Some(Firmware::Uefi) => {
                let Uefi { code, needs_q35, .. } = Uefi::find()?;
                domain::Boot::Uefi {
                    code: self.link.view(&disk.uefi_code(node, code)?),
                    variables: self.link.view(&disk.uefi_variables(node)),
                    needs_q35,
                }
            }
            None => {
                let appliance = self.appliance()?;
                domain::Boot::Kernel {
                    kernel: self.link.view(&appliance.kernel),
                    initramfs: self.link.view(&appliance.initramfs),
                    command_line: COMMAND_LINE.to_owned(),
                }
            }
        })
    }

    pub(super) fn kvm(&self) -> Result<bool> {
        once(&self.kvm, || {
            let emulation = self.host.emulation()?;
            self.monitor.report(Progress::Message(match &emulation {
                Some(reason) => format!("guests are emulated, which is slow: {reason}"),
                None => "guests use KVM".to_owned(),
            }));
            Ok(emulation.is_none())
        })
    }

    /// The appliance, linked into the range's folder: QEMU cannot see the cache.
    pub(super) fn appliance(&self) -> Result<Appliance> {
        once(&self.appliance, || {
            let cached = self.host.appliance()?;
            let folder = self.range.folder.join("appliance");
            files::create_dir(&folder)?;
            let link = |source: &Path| -> Result<PathBuf> {
                let target = folder.join(source.file_name().unwrap_or_default());
                files::link_or_copy(source, &target).map(|()| target)
            };
            let (kernel, initramfs) = (link(&cached.kernel)?, link(&cached.initramfs)?);
            // A running QEMU has read its own already.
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
