//! A domain as we ask libvirt for it. Paths are as the daemon sees them.

use std::path::{Path, PathBuf};

use super::element::{Element, element};
use super::{OWNER_NAMESPACE, Owner};
use crate::images::Format;

const QEMU_NAMESPACE: &str = "http://libvirt.org/schemas/domain/qemu/1.0";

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

#[derive(Clone, Debug)]
pub(crate) struct Disk {
    pub(crate) path: PathBuf,
    pub(crate) format: Format,
    pub(crate) backing: Option<(PathBuf, Format)>,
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
        let owner = element("plumbline:owner")
            .set("xmlns:plumbline", OWNER_NAMESPACE)
            .set("state", &self.owner.state)
            .set("range", &self.owner.range)
            .set("address", &self.owner.address)
            .set("instance", &self.owner.instance);
        // libvirt must not hand our files to this user: base images are shared between ranges.
        let user = element("seclabel")
            .set("type", "static")
            .set("model", "dac")
            .set("relabel", "no")
            .with(element("label").text(format!("+{}:+{}", self.uid, self.gid)));
        element("domain")
            .set("type", if self.kvm { "kvm" } else { "qemu" })
            .with(element("name").text(&self.name))
            .with(element("metadata").with(owner))
            .with(element("memory").set("unit", "MiB").text(self.memory_mib))
            .with(element("vcpu").text(self.cpus))
            .with(self.os())
            .with(self.features())
            .with_all(self.cpu())
            .with(element("on_reboot").text("restart"))
            .with(self.devices())
            .with(user)
            .with_all(self.quick_start())
            .render()
    }

    /// libvirt reads a new guest's processor back with one query for each of some 400 features, which takes
    /// three times as long as the rest of the start. Without this capability it asks for them all at once.
    /// Capabilities are libvirt's own business, so this is done only where it has been tried.
    fn quick_start(&self) -> Option<Element> {
        let without = element("qemu:del").set("capability", "cpu-unavailable-features");
        let all = element("qemu:capabilities").set("xmlns:qemu", QEMU_NAMESPACE).with(without);
        if !self.kvm && self.libvirt / 1_000_000 == 9 { Some(all) } else { None }
    }

    fn is_appliance(&self) -> bool {
        matches!(self.boot, Boot::Kernel { .. })
    }

    /// On `pc` a kernel runs a firmware loop for each device, which takes an emulator over 0.1 s.
    fn has_q35(&self) -> bool {
        matches!(self.boot, Boot::Kernel { .. } | Boot::Uefi { needs_q35: true, .. })
    }

    fn os(&self) -> Element {
        let chipset = if self.has_q35() { "q35" } else { "pc" };
        let machine = element("type").set("arch", "x86_64").set("machine", chipset).text("hvm");
        let os = element("os").with(machine);
        match &self.boot {
            Boot::Kernel { kernel, initramfs, command_line } => os
                .with(element("kernel").text(kernel.display()))
                .with(element("initrd").text(initramfs.display()))
                .with(element("cmdline").text(command_line)),
            // The firmware then says on the console why a disk did not boot.
            Boot::Bios => os.with(element("bios").set("useserial", "yes")),
            Boot::Uefi { code, variables, .. } => {
                let loader = element("loader").set("readonly", "yes").set("type", "pflash");
                os.with(loader.text(code.display()))
                    .with(element("nvram").text(variables.display()))
            }
        }
    }

    fn features(&self) -> Element {
        // Left alone, the emulator keeps up to 1 GiB of translated code for each guest.
        let cache_mib = if self.is_appliance() { 64 } else { 256 };
        let cache = element("tcg").with(element("tb-cache").set("unit", "MiB").text(cache_mib));
        element("features").with(element("acpi")).with_if(!self.kvm, cache)
    }

    fn cpu(&self) -> Option<Element> {
        let without = |name| element("feature").set("policy", "disable").set("name", name);
        if self.kvm {
            // With these, a guest reaches much more of the host's kernel.
            let hidden = if self.nested_virtualization { &[][..] } else { &["vmx", "svm"] };
            let cpu = element("cpu").set("mode", "host-passthrough");
            return Some(cpu.with_all(hidden.iter().copied().map(without)));
        }
        // Some distributions refuse QEMU's default processor, which is the quickest to emulate.
        let five_level_paging = without("la57");
        let cpu = element("cpu").set("mode", "maximum").with(five_level_paging);
        if self.is_appliance() { None } else { Some(cpu) }
    }

    fn devices(&self) -> Element {
        let socket =
            |path: &Path| element("source").set("mode", "bind").set("path", path.display());
        let console = element("serial")
            .set("type", "unix")
            .with(socket(&self.console_socket))
            .with(element("log").set("file", self.console_log.display()).set("append", "on"));
        let channels = self.channels.iter().map(|(name, path)| {
            let target = element("target").set("type", "virtio").set("name", name);
            element("channel").set("type", "unix").with(socket(path)).with(target)
        });
        let entropy = element("backend").set("model", "random").text("/dev/urandom");
        // Some images' boot loaders stop when there is no display adapter.
        let video = element("video").with(element("model").set("type", "vga"));
        // A guest sets up queues for every port that there could be. Port 0 is a console's, and one is spare.
        let ports = element("controller")
            .set("type", "virtio-serial")
            .set("ports", self.channels.len() + 2);
        let on_bus = [ports, element("rng").set("model", "virtio").with(entropy)]
            .into_iter()
            .chain(self.disks.iter().enumerate().map(|(index, disk)| disk.xml(index)))
            .chain(self.interfaces.iter().map(Interface::xml));
        // On `q35` libvirt would give each a bridge of its own, which the guest would have to find too.
        let address =
            |slot: u8| element("address").set("type", "pci").set("bus", 0).set("slot", slot);
        let place = |(device, slot): (Element, u8)| device.with_if(self.has_q35(), address(slot));
        element("devices")
            .with(element("controller").set("type", "usb").set("model", "none"))
            .with(element("memballoon").set("model", "none"))
            .with_if(!self.is_appliance(), video)
            .with_all(on_bus.zip(2..).map(place))
            .with(console)
            .with_all(channels)
    }
}

impl Disk {
    /// A file with its whole backing chain spelt out: nothing is probed, and AppArmor sees it all.
    fn xml(&self, index: usize) -> Element {
        let source = |path: &Path| element("source").set("file", path.display());
        let chain = self.backing.as_ref().map_or(element("backingStore"), |(path, format)| {
            element("backingStore")
                .set("type", "file")
                .with(element("format").set("type", format.as_str()))
                .with(source(path))
                .with(element("backingStore"))
        });
        element("disk")
            .set("type", "file")
            .set("device", "disk")
            .with(element("driver").set("name", "qemu").set("type", self.format.as_str()))
            .with(source(&self.path))
            .with(chain)
            .with(element("target").set("dev", device_name(index)).set("bus", "virtio"))
            .with(element("serial").text(&self.serial))
            .with_if(self.read_only, element("readonly"))
    }
}

/// `vda` to `vdz`, then `vdaa`.
fn device_name(index: usize) -> String {
    let letter = |index: usize| ('a'..='z').cycle().nth(index);
    let first = (index / 26).checked_sub(1).and_then(letter);
    "vd".chars().chain(first).chain(letter(index)).collect()
}

impl Interface {
    fn xml(&self) -> Element {
        element("interface")
            .set("type", "ethernet")
            .with(element("mac").set("address", &self.mac))
            .with(element("target").set("dev", &self.tap))
            .with(element("model").set("type", "virtio"))
            // A system libvirt would choose vhost-net under KVM. This way every range has the same NIC.
            .with(element("driver").set("name", "qemu"))
            .with(element("rom").set("enabled", "no"))
    }
}
