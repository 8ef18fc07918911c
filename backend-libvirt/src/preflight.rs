//! Refusals that come before any effect: what no libvirt host can build, and what this one cannot now.

use std::collections::BTreeMap;

use plumbline_contracts::Fix;
use plumbline_node::Room;
use plumbline_node::error::{Error, Result};
use plumbline_projection::{Blueprint, Boot, Instance};

use crate::acceleration;
use crate::domain::DomainFacts;
use crate::firmware::Uefi;
use crate::images::Firmware;
use crate::installation::Installation;
use crate::programs::{LIBVIRTD, MKE2FS, QEMU, QEMU_IMG, VIRTLOGD};
use crate::range::Range;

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
    for program in [QEMU, QEMU_IMG, MKE2FS] {
        program.path()?;
    }
    installation.allow_emulation(acceleration::obstacle())?;
    let boots = wanted.instances.values().map(|instance| &instance.node.boot);
    for boot in boots.map(|boot| (boot.digest(), boot)).collect::<BTreeMap<_, _>>().into_values() {
        match boot {
            Boot::Appliance => check_appliance(installation, wanted)?,
            Boot::Image { name, digest } => {
                if installation.find_image(range, name, digest)?.0.firmware == Firmware::Uefi {
                    Uefi::find()?;
                }
            }
        }
    }
    Ok(())
}

fn check_appliance(installation: &Installation, wanted: &Blueprint) -> Result<()> {
    let kernel = installation.kernel()?;
    installation.busybox()?;
    let mut appliances = wanted.instances.values().filter(|it| it.node.boot == Boot::Appliance);
    match appliances.find(|instance| instance.node.memory_mib < kernel.least_mib) {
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
    wanted: &Blueprint,
    domains: &[DomainFacts],
) -> Result<Room> {
    let mut room = Room::default();
    for instance in wanted.instances.values() {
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
