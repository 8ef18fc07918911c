//! The addresses that have been given out. They are kept beside the snapshot, so that adding or
//! removing a node renumbers no other.

use std::collections::BTreeMap;
use std::net::IpAddr;

use plumbline_contracts::net::Mac;
use plumbline_contracts::{Address, InstanceName};
use serde::{Deserialize, Serialize};

use crate::Blueprint;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Allocation {
    pub(crate) mac: Mac,
    pub(crate) ip: Option<IpAddr>,
}

/// The MAC and the address of each instance on each switch.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Allocations(BTreeMap<Address, BTreeMap<InstanceName, Allocation>>);

impl Allocations {
    /// Those that `blueprint` uses.
    pub fn of(blueprint: &Blueprint) -> Self {
        let mut allocations = Self::default();
        for nic in blueprint.instances.values().flat_map(|instance| &instance.nics) {
            let ip = nic.address.map(|address| address.addr());
            let on_switch = allocations.0.entry(nic.network.clone()).or_default();
            on_switch.insert(nic.instance.clone(), Allocation { mac: nic.mac, ip });
        }
        allocations
    }

    pub(crate) fn get(&self, network: &Address, instance: &InstanceName) -> Option<Allocation> {
        self.0.get(network)?.get(instance).copied()
    }

    pub(crate) fn on(&self, network: &Address) -> impl Iterator<Item = &Allocation> {
        self.0.get(network).into_iter().flat_map(BTreeMap::values)
    }

    pub(crate) fn macs(&self) -> impl Iterator<Item = Mac> {
        self.0.values().flat_map(BTreeMap::values).map(|allocation| allocation.mac)
    }
}
