//! A domain as we ask libvirt for it. Paths are as the daemon sees them.
//!
//! The templates escape every value, so no text from a scenario becomes markup.

use std::path::PathBuf;

use maud::{Markup, html};
use serde_json::json;

use super::{OWNER_NAMESPACE, Owner};
use crate::images::Format;

const QEMU_NAMESPACE: &str = "http://libvirt.org/schemas/domain/qemu/1.0";
const FIVE_LEVEL_PAGING: &str = "la57";

#[derive(Clone, Debug)]
pub(crate) struct DomainSpec {
    pub(crate) name: String,
    pub(crate) owner: Owner,
    pub(crate) kvm: bool,
    pub(crate) nested_virtualization: bool,
    /// The release of the libvirt that is asked, as it numbers them.
    pub(crate) libvirt: u32,
    /// The user and group that QEMU runs as.
    pub(crate) uid: u32,
    pub(crate) gid: u32,
    pub(crate) memory_mib: u64,
    pub(crate) cpus: u32,
    pub(crate) boot: Boot,
    /// Whether it runs no image, of either kind.
    pub(crate) is_appliance: bool,
    /// With this, QEMU does not boot, but waits for the rest of a saved machine.
    pub(crate) ram: Option<MappedRam>,
    pub(crate) disks: Vec<Disk>,
    pub(crate) interfaces: Vec<Interface>,
    /// The agent's ports: name and socket.
    pub(crate) channels: Vec<(String, PathBuf)>,
    pub(crate) console_socket: PathBuf,
    pub(crate) console_log: PathBuf,
}

#[derive(Clone, Debug)]
pub(crate) enum Boot {
    Kernel { kernel: PathBuf, initramfs: PathBuf, command_line: String },
    Bios,
    Uefi { code: PathBuf, variables: PathBuf, needs_q35: bool },
}

/// Saved RAM. What the guest writes stays in its own QEMU.
#[derive(Clone, Debug)]
pub(crate) struct MappedRam {
    pub(crate) block: String,
    pub(crate) path: PathBuf,
    /// Whether QEMU opens it only for reading.
    pub(crate) read_only: bool,
}

#[derive(Clone, Debug)]
pub(crate) struct Disk {
    pub(crate) path: PathBuf,
    pub(crate) format: Format,
    /// The files below it, from the top down.
    pub(crate) backing: Vec<(PathBuf, Format)>,
    pub(crate) serial: String,
    pub(crate) read_only: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Interface {
    pub(crate) mac: String,
    pub(crate) tap: String,
}

impl DomainSpec {
    pub(crate) fn xml(&self) -> String {
        let Owner { state, range, address, instance } = &self.owner;
        let domain = html! {
            domain type=(if self.kvm { "kvm" } else { "qemu" }) {
                name { (self.name) }
                metadata {
                    plumbline:owner xmlns:plumbline=(OWNER_NAMESPACE)
                        state=(state) range=(range) address=(address) instance=(instance) {}
                }
                memory unit="MiB" { (self.memory_mib) }
                vcpu { (self.cpus) }
                (self.os())
                (self.features())
                (self.cpu())
                on_reboot { "restart" }
                (self.devices())
                // libvirt must not hand our files to this user: base images are shared between ranges.
                seclabel type="static" model="dac" relabel="no" {
                    label { "+" (self.uid) ":+" (self.gid) }
                }
                (self.quick_start())
                @if let Some(ram) = &self.ram { (ram.xml(self.memory_mib)) }
            }
        };
        domain.into_string()
    }

    /// libvirt reads a new guest's processor back with one query for each of some 400 features, which takes
    /// three times as long as the rest of the start. Without this capability it asks for them all at once.
    /// Capabilities are libvirt's own business, so this is done only where it has been tried.
    fn quick_start(&self) -> Markup {
        html! {
            @if !self.kvm && self.libvirt / 1_000_000 == 9 {
                qemu:capabilities xmlns:qemu=(QEMU_NAMESPACE) {
                    qemu:del capability="cpu-unavailable-features" {}
                }
            }
        }
    }

    fn has_boot_loader(&self) -> bool {
        !matches!(self.boot, Boot::Kernel { .. })
    }

    /// On `pc` a kernel runs a firmware loop for each device, which takes an emulator over 0.1 s.
    fn has_q35(&self) -> bool {
        matches!(self.boot, Boot::Kernel { .. } | Boot::Uefi { needs_q35: true, .. })
    }

    fn os(&self) -> Markup {
        let chipset = if self.has_q35() { "q35" } else { "pc" };
        html! {
            os {
                type arch="x86_64" machine=(chipset) { "hvm" }
                @match &self.boot {
                    Boot::Kernel { kernel, initramfs, command_line } => {
                        kernel { (kernel.display()) }
                        initrd { (initramfs.display()) }
                        cmdline { (command_line) }
                    }
                    // The firmware then says on the console why a disk did not boot.
                    Boot::Bios => { bios useserial="yes" {} }
                    Boot::Uefi { code, variables, .. } => {
                        loader readonly="yes" type="pflash" { (code.display()) }
                        nvram { (variables.display()) }
                    }
                }
            }
        }
    }

    fn features(&self) -> Markup {
        // Left alone, the emulator keeps up to 1 GiB of translated code for each guest.
        let cache_mib = if self.is_appliance { 64 } else { 256 };
        html! {
            features {
                acpi {}
                @if !self.kvm { tcg { tb-cache unit="MiB" { (cache_mib) } } }
            }
        }
    }

    fn cpu(&self) -> Markup {
        let without = |name: &str| html! { feature policy="disable" name=(name) {} };
        html! {
            @if self.kvm {
                cpu mode="host-passthrough" {
                    // With these, a guest reaches much more of the host's kernel.
                    @if !self.nested_virtualization { (without("vmx")) (without("svm")) }
                }
            } @else if !self.is_appliance {
                // Some distributions refuse QEMU's default processor, which is the quickest to emulate.
                cpu mode="maximum" { (without(FIVE_LEVEL_PAGING)) }
            }
        }
    }

    fn devices(&self) -> Markup {
        // On `q35` libvirt would give each a bridge of its own, which the guest would have to find too.
        let on_bus = |slot: usize| {
            html! { @if self.has_q35() { address type="pci" bus="0" slot=(slot) {} } }
        };
        let first_disk = 4;
        let first_interface = first_disk + self.disks.len();
        html! {
            devices {
                controller type="usb" model="none" {}
                memballoon model="none" {}
                // Some images' boot loaders stop when there is no display adapter.
                @if self.has_boot_loader() { video { model type="vga" {} } }
                // A guest sets up queues for every port that there could be. Port 0 is a console's, and one is spare.
                controller type="virtio-serial" ports=(self.channels.len() + 2) { (on_bus(2)) }
                rng model="virtio" {
                    backend model="random" { "/dev/urandom" }
                    (on_bus(3))
                }
                @for (index, disk) in self.disks.iter().enumerate() {
                    (disk.xml(index, on_bus(first_disk + index)))
                }
                @for (index, interface) in self.interfaces.iter().enumerate() {
                    (interface.xml(on_bus(first_interface + index)))
                }
                serial type="unix" {
                    source mode="bind" path=(self.console_socket.display()) {}
                    log file=(self.console_log.display()) append="on" {}
                }
                @for (name, socket) in &self.channels {
                    channel type="unix" {
                        source mode="bind" path=(socket.display()) {}
                        target type="virtio" name=(name) {}
                    }
                }
            }
        }
    }
}

impl MappedRam {
    /// libvirt chooses the file of any memory that it knows of. Its own stays, and is never touched.
    fn xml(&self, memory_mib: u64) -> Markup {
        let mut object = json!({
            "qom-type": "memory-backend-file",
            "id": self.block,
            "size": memory_mib << 20,
            "mem-path": self.path,
            "share": false,
        });
        if self.read_only {
            object["readonly"] = true.into();
            object["rom"] = "off".into();
        }
        let options = [
            ("-object", object.to_string()),
            ("-machine", format!("memory-backend={}", self.block)),
            ("-incoming", "defer".to_owned()),
            // The guest need not keep saying where it is. With no round at all, QEMU crashes when it reboots.
            ("-global", "migration.announce-rounds=1".to_owned()),
        ];
        html! {
            qemu:commandline xmlns:qemu=(QEMU_NAMESPACE) {
                @for (option, value) in options {
                    qemu:arg value=(option) {}
                    qemu:arg value=(value) {}
                }
            }
        }
    }
}

impl Disk {
    /// A file with its whole backing chain spelt out: nothing is probed, and AppArmor sees it all.
    fn xml(&self, index: usize, address: Markup) -> Markup {
        // The only such disk is a copy that is to become an image, whose freed blocks must be erased.
        let discard =
            if self.format == Format::Raw && !self.read_only { Some("unmap") } else { None };
        html! {
            disk type="file" device="disk" {
                driver name="qemu" type=(self.format) discard=[discard] {}
                source file=(self.path.display()) {}
                (backing_chain(&self.backing))
                target dev=(device_name(index)) bus="virtio" {}
                serial { (self.serial) }
                @if self.read_only { readonly {} }
                (address)
            }
        }
    }
}

fn backing_chain(files: &[(PathBuf, Format)]) -> Markup {
    html! {
        @if let [(path, format), below @ ..] = files {
            backingStore type="file" {
                format type=(format) {}
                source file=(path.display()) {}
                (backing_chain(below))
            }
        } @else {
            backingStore {}
        }
    }
}

/// `vda` to `vdz`, then `vdaa`.
fn device_name(index: usize) -> String {
    let letter = |index: usize| ('a'..='z').cycle().nth(index);
    let first = (index / 26).checked_sub(1).and_then(letter);
    "vd".chars().chain(first).chain(letter(index)).collect()
}

impl Interface {
    fn xml(&self, address: Markup) -> Markup {
        html! {
            interface type="ethernet" {
                mac address=(self.mac) {}
                target dev=(self.tap) {}
                model type="virtio" {}
                // A system libvirt would choose vhost-net under KVM. This way every range has the same NIC.
                driver name="qemu" {}
                rom enabled="no" {}
                (address)
            }
        }
    }
}
