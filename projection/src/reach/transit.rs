//! A Compose service on several networks does not join them, unless it is allowed to forward packets.

use std::collections::{BTreeMap, BTreeSet};

use plumbline_contracts::Address;
use plumbline_contracts::net::Protocol;

use super::End;
use crate::{Blueprint, Expectation, Instance, Nic, Probe};

/// The name of the counter that moves when a packet is handed to a service for another of its networks.
pub const TRANSIT_COUNTER: &str = "transit";

impl Instance {
    /// Whether it gets no packet on one of its switches that is meant for a machine on another.
    pub fn refuses_transit(&self) -> bool {
        let may_forward = self.manages_its_network || self.is_router;
        self.node.workload.is_some() && self.nics.len() > 1 && !may_forward
    }
}

/// For each NIC of each such node, one packet that is sent by way of it between two machines with no switch in common.
pub(super) fn probes(
    blueprint: &Blueprint,
    ends: &BTreeMap<&Address, Vec<End<'_>>>,
    port: u16,
) -> Vec<Probe> {
    let in_ipv4 = |nic: &&Nic| nic.address.is_some_and(|it| it.addr().is_ipv4());
    let ends_by = |nic: &Nic| ends.get(&nic.network).into_iter().flatten();
    let mut nodes = BTreeSet::new();
    let mut found = Vec::new();
    for middle in blueprint.instances.values().filter(|it| it.refuses_transit()) {
        if !nodes.insert(&middle.node.address) {
            continue;
        }
        let nics = || middle.nics.iter().filter(in_ipv4);
        for near in nics() {
            let far = || nics().filter(|nic| *nic != near).flat_map(ends_by);
            let mut pairs = ends_by(near).flat_map(|from| far().map(move |to| (from, to)));
            let strangers = pairs.find(|(from, to)| !share_a_switch(from.instance, to.instance));
            found.extend(strangers.and_then(|(from, to)| probe(from, middle, near, to, port)));
        }
    }
    found
}

fn share_a_switch(one: &Instance, other: &Instance) -> bool {
    one.nics.iter().any(|nic| other.nics.iter().any(|it| it.network == nic.network))
}

fn probe(from: &End, middle: &Instance, near: &Nic, to: &End, port: u16) -> Option<Probe> {
    let target = to.nic.address?.addr();
    let from = from.instance.name.clone();
    let to = to.instance.name.clone();
    Some(Probe {
        id: format!("{from} to {to} ({target}) by way of {}", middle.name),
        address: middle.node.address.clone(),
        from,
        to,
        target,
        protocol: Protocol::Udp,
        port,
        via: Some(near.address?.addr()),
        expect: Expectation::Denied(TRANSIT_COUNTER.to_owned()),
        needs_routes: false,
        needs_learnt_routes: false,
        routers: Vec::new(),
    })
}
