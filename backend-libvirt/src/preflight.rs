//! What no libvirt host can build, and what this host lacks. Neither changes a range.

use std::collections::BTreeMap;

use plumbline_contracts::Fix;
use plumbline_fabric::subprocess::Program;
use plumbline_node::doctor::{Finding, Health, finding, installed};
use plumbline_node::{Error, Result, Room};
use plumbline_projection::{Blueprint, Boot, Instance};

use crate::acceleration;
use crate::config::Acceleration;
use crate::domain::{DomainFacts, Hypervisor};
use crate::firmware::Uefi;
use crate::images::{Firmware, Image};
use crate::installation::{Installation, Source};
use crate::programs::{DEBUGFS, LIBVIRTD, MKE2FS, MMDEBSTRAP, QEMU, QEMU_IMG, VIRTLOGD};
use crate::range::Range;

const OLDEST_LIBVIRT: &str = "9.0";
const OLDEST_QEMU: &str = "7.2";
/// The machine has 30 free PCI slots, and five go to devices that every guest needs.
const MOST_DEVICES: usize = 25;
/// What QEMU takes beside the guest's RAM, and what a new disk is expected to grow to at first.
const QEMU_MIB: u64 = 128;
const APPLIANCE_DISK_MIB: u64 = 32;
const IMAGE_DISK_MIB: u64 = 256;

pub(crate) fn too_many_devices(instance: &Instance) -> Option<String> {
    let devices = instance.nics.len() + instance.node.mounts().count();
    if devices <= MOST_DEVICES {
        return None;
    }
    Some(format!("has {devices} links and volumes, and a machine takes {MOST_DEVICES}"))
}

pub(crate) fn require_tools(
    installation: &Installation,
    range: &Range,
    wanted: &Blueprint,
) -> Result<()> {
    if let Some(system) = &installation.system {
        system.check_folders(range)?;
    } else {
        LIBVIRTD.path()?;
        VIRTLOGD.path()?;
    }
    for program in [QEMU, QEMU_IMG, MKE2FS, DEBUGFS] {
        program.path()?;
    }
    installation.allow_emulation(acceleration::obstacle())?;
    let mut by_image = BTreeMap::<_, Vec<_>>::new();
    for instance in wanted.instances.values() {
        by_image.entry(instance.node.boot.digest()).or_default().push(instance);
    }
    for instances in by_image.values() {
        let Boot::Image { name, digest } = &instances[0].node.boot else {
            check_appliance(installation, instances)?;
            continue;
        };
        match installation.find_image(range, name, digest)? {
            Source::Disk(image, _) => check_disk_image(&image, instances)?,
            _ => check_appliance(installation, instances)?,
        }
    }
    Ok(())
}

fn check_disk_image(image: &Image, instances: &[&Instance]) -> Result<()> {
    if let Some(service) = instances.iter().find(|it| it.node.workload.is_some()) {
        let problem = format!(
            "{} runs a container image, and `{}` is a disk image",
            service.name, image.name
        );
        let remedy = "name a container image, or give the disk image another name";
        return Err(Error::refused(problem, remedy).fixed_by(Fix::ListImages));
    }
    if image.firmware == Firmware::Uefi {
        Uefi::find()?;
    }
    Ok(())
}

/// The `instances` boot the appliance's kernel.
fn check_appliance(installation: &Installation, instances: &[&Instance]) -> Result<()> {
    let kernel = installation.kernel()?;
    installation.busybox()?;
    match instances.iter().find(|instance| instance.node.memory_mib < kernel.least_mib) {
        None => Ok(()),
        Some(Instance { name, node, .. }) => Err(Error::refused(
            format!(
                "{name} has {} MiB of RAM, and the appliance's kernel {} needs {} MiB",
                node.memory_mib, kernel.version, kernel.least_mib
            ),
            "give it more, or name a smaller kernel",
        )
        .fixed_by(Fix::SetKernel)),
    }
}

/// What `wanted` adds to the `domains` that already run.
pub(crate) fn room_needed(
    range: &Range,
    wanted: &[Instance],
    domains: &[DomainFacts],
) -> Result<Room> {
    let mut room = Room::default();
    for instance in wanted {
        let asked_mib = instance.node.memory_mib;
        let more_mib = match domains.iter().find(|it| it.instance.as_ref() == Some(&instance.name))
        {
            Some(domain) => asked_mib.saturating_sub(domain.memory_kib / 1024),
            None => asked_mib.saturating_add(QEMU_MIB),
        };
        room.memory_mib = room.memory_mib.saturating_add(more_mib);
        let folder = range.machine(&instance.name);
        if folder.record()?.and_then(|record| folder.usable_disk(&record, instance)).is_none() {
            let is_image = instance.node.boot != Boot::Appliance;
            room.disk_mib += if is_image { IMAGE_DISK_MIB } else { APPLIANCE_DISK_MIB };
        }
    }
    Ok(room)
}

pub(crate) fn examine(installation: &Installation) -> Vec<Finding> {
    let needed = |subject: &str, found| finding(subject, Health::Missing, found);
    let useful = |subject: &str, found| finding(subject, Health::Limited, found);
    let path = |program: Program| Ok(program.real_path()?.display().to_string());
    let mut findings = Vec::new();
    match &installation.system {
        Some(system) => {
            let answers = Hypervisor::open(&system.uri).map(|_| system.uri.clone());
            findings.push(needed("system libvirt", answers));
        }
        None => findings.extend([LIBVIRTD, VIRTLOGD].map(|it| installed(it, OLDEST_LIBVIRT))),
    }
    findings.extend([QEMU, QEMU_IMG].map(|it| installed(it, OLDEST_QEMU)));
    findings.extend([
        needed(MKE2FS.name, path(MKE2FS)),
        needed("kernel", installation.kernel().and_then(|kernel| kernel.describe())),
        needed("busybox", installation.busybox().map(|_| "static".to_owned())),
        kvm(installation),
        useful("UEFI images", Uefi::find().map(|uefi| uefi.code.path.display().to_string())),
        useful("image build", path(MMDEBSTRAP)),
    ]);
    findings
}

fn kvm(installation: &Installation) -> Finding {
    let remedy = "turn on virtualization in the firmware, or nested virtualization if this host \
                  is itself a virtual machine";
    let setting = installation.config.acceleration;
    let found = match setting {
        Acceleration::Emulation => Ok("off by the settings".to_owned()),
        _ => installation.emulation().and_then(|reason| match reason {
            Some(reason) => Err(Error::refused(format!("guests are emulated: {reason}"), remedy)),
            None => Ok("guests use it".to_owned()),
        }),
    };
    let otherwise = if setting == Acceleration::Kvm { Health::Missing } else { Health::Limited };
    finding("KVM", otherwise, found)
}
