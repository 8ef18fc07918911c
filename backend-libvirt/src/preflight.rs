//! Refusals that come before any effect: what no libvirt host can build, and what this one cannot now.

use std::collections::BTreeMap;

use plumbline_contracts::Address;
use plumbline_node::doctor::{require_network, require_room};
use plumbline_node::envelope::beyond_the_appliance;
use plumbline_projection::{Blueprint, Boot, Instance};
use plumbline_runtime::BackendError;

use crate::acceleration;
use crate::domain::DomainFacts;
use crate::error::{Error, Result};
use crate::firmware::Uefi;
use crate::host::Host;
use crate::images::Firmware;
use crate::programs::{self, LIBVIRTD, MKE2FS, QEMU, QEMU_IMG, VIRTLOGD};
use crate::range::Range;

/// The machine has 30 free PCI slots, and five go to devices that every guest needs.
const MOST_DEVICES: usize = 25;
/// What QEMU takes beside the guest's RAM, and what a new disk is expected to grow to at first.
const QEMU_MIB: u64 = 128;
const APPLIANCE_DISK_MIB: u64 = 32;
const IMAGE_DISK_MIB: u64 = 256;

pub(crate) fn validate(blueprint: &Blueprint) -> Result<(), BackendError> {
    let mut mounted = BTreeMap::<&Address, (usize, bool)>::new();
    for instance in blueprint.instances.values() {
        if let Some(fault) = fault_of(instance) {
            let message = format!("{} {fault}", instance.name);
            return Err(BackendError::new(message).at(&instance.node.address));
        }
        for mount in instance.node.mounts() {
            let (times, written) = mounted.entry(&mount.volume).or_default();
            (*times, *written) = (*times + 1, *written || !mount.read_only);
        }
    }
    match mounted.into_iter().find(|(_, (times, written))| *times > 1 && *written) {
        Some((volume, (times, _))) => Err(BackendError::new(format!(
            "the volume is mounted {times} times and written to, but it is a disk, which a writer \
             cannot share; give it one consumer with a count of 1, or make every consumer read-only"
        ))
        .at(volume)),
        None => Ok(()),
    }
}

fn fault_of(instance: &Instance) -> Option<String> {
    let devices = instance.nics.len() + instance.node.mounts().count();
    if devices > MOST_DEVICES {
        return Some(format!(
            "has {devices} links and volumes, and a machine takes {MOST_DEVICES}"
        ));
    }
    beyond_the_appliance(instance)
}

pub(crate) fn preflight(host: &Host, range: &Range, wanted: &Blueprint) -> Result<()> {
    programs::require_root("the libvirt backend")?;
    if let Some(record) = range.record()?.filter(|record| record.connect != host.config.connect) {
        let home = record.connect.as_deref().unwrap_or("the embedded libvirt");
        let problem = format!("range {} runs on {home}, and cannot move", range.name);
        return Err(Error::refused(problem, "keep that setting, or destroy the range first"));
    }
    require_network(wanted)?;
    if wanted.instances.is_empty() {
        return Ok(());
    }
    check_tools(host, range, wanted)?;
    let domains = host.domains_of(range)?;
    if host.config.overcommit { Ok(()) } else { check_capacity(host, range, wanted, &domains) }
}

fn check_tools(host: &Host, range: &Range, wanted: &Blueprint) -> Result<()> {
    match &host.system {
        Some(system) => system.check_folders(range)?,
        None => drop((LIBVIRTD.find()?, VIRTLOGD.find()?)),
    }
    [QEMU, QEMU_IMG, MKE2FS].into_iter().try_for_each(|program| program.find().map(drop))?;
    host.allow_emulation(acceleration::obstacle())?;
    let boots = wanted.instances.values().map(|instance| &instance.node.boot);
    for boot in boots.map(|boot| (boot.digest(), boot)).collect::<BTreeMap<_, _>>().into_values() {
        match boot {
            Boot::Appliance => check_appliance(host, wanted)?,
            Boot::Image { name, digest } => {
                if range.find_image(&host.images, name, digest)?.0.firmware == Firmware::Uefi {
                    Uefi::find()?;
                }
            }
        }
    }
    Ok(())
}

fn check_appliance(host: &Host, wanted: &Blueprint) -> Result<()> {
    let kernel = host.kernel()?;
    host.busybox()?;
    let mut appliances = wanted.instances.values().filter(|it| it.node.boot == Boot::Appliance);
    match appliances.find(|instance| instance.node.memory_mib < kernel.least_mib) {
        None => Ok(()),
        Some(Instance { name, node, .. }) => Err(Error::refused(
            format!(
                "{name} has {} MiB of RAM, and the appliance's kernel {} needs {} MiB",
                node.memory_mib, kernel.version, kernel.least_mib
            ),
            "give it more, or name a smaller kernel with --kernel",
        )),
    }
}

/// Holds what the plan adds to what already runs against what the host has left.
fn check_capacity(
    host: &Host,
    range: &Range,
    wanted: &Blueprint,
    domains: &[DomainFacts],
) -> Result<()> {
    let named = |domain: &DomainFacts| Some((range.instance_of(domain)?, domain.memory_kib / 1024));
    let running: BTreeMap<_, _> = domains.iter().filter_map(named).collect();
    let (mut memory, mut disk) = (0_u64, 0);
    for instance in wanted.instances.values() {
        let (node, asked) = (range.node(&instance.name), instance.node.memory_mib);
        memory = memory.saturating_add(match running.get(&instance.name) {
            Some(has) => asked.saturating_sub(*has),
            None => asked.saturating_add(QEMU_MIB),
        });
        if node.record()?.and_then(|record| node.usable_disk(&record, instance)).is_none() {
            let is_image = instance.node.boot != Boot::Appliance;
            disk += if is_image { IMAGE_DISK_MIB } else { APPLIANCE_DISK_MIB };
        }
    }
    require_room(&host.state, memory, disk)
}
