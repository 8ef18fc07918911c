//! A range's network. Everything here blocks.

use std::collections::BTreeSet;

use plumbline_contracts::net::Mac;
use plumbline_fabric::{Fabric, Options, Traffic};
use plumbline_projection::{Blueprint, Instance};

use crate::error::{Result, effect};
use crate::settings::Settings;

/// The NICs that were plugged in before any machine was touched.
pub(super) struct Ports(BTreeSet<Mac>);

impl Ports {
    /// Whether each NIC of `instance` had a port on its switch.
    pub(super) fn has(&self, instance: &Instance) -> bool {
        instance.nics.iter().all(|nic| self.0.contains(&nic.mac))
    }
}

pub(super) fn needs_egress(wanted: &Blueprint) -> bool {
    wanted.networks.values().any(|network| network.egress)
}

/// Makes the network that `wanted` has, if it has one.
pub(super) fn build(fabric: &Fabric, wanted: &Blueprint, settings: &Settings) -> Result<Ports> {
    if wanted.networks.is_empty() {
        return Ok(Ports(BTreeSet::new()));
    }
    build_for(fabric, wanted, settings, &Traffic::default())?;
    Ok(Ports(fabric.attached()?))
}

/// The same, in such a way that the connections of `traffic` can go on in it.
pub(super) fn build_for(
    fabric: &Fabric,
    wanted: &Blueprint,
    settings: &Settings,
    traffic: &Traffic,
) -> Result<()> {
    if wanted.networks.is_empty() {
        return Ok(());
    }
    let mut options = Options::default().continuing(traffic);
    if needs_egress(wanted) {
        options = options.with_egress(settings.egress_policy.clone());
    }
    effect("build the network", || {
        fabric.converge(wanted, &options)?;
        fabric.publish(wanted, plumbline_guest::AGENT)
    })
}

pub(super) fn remove_if_unwanted(fabric: &Fabric, wanted: &Blueprint) -> Result<()> {
    if wanted.networks.is_empty() {
        effect("remove the network", || fabric.destroy())?;
    }
    Ok(())
}

/// Has the network forget the connections of one machine.
pub(super) fn forget(fabric: &Fabric, instance: &Instance) -> Result<()> {
    effect("reset the network", || fabric.forget_connections(instance))
}

/// Has the network know the connections of `traffic`, and no others.
pub(super) fn reset(fabric: &Fabric, traffic: &Traffic) -> Result<()> {
    effect("reset the network", || fabric.reset_traffic(traffic))
}
