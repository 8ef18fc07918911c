//! Chooses the ports that are published, and refuses those that cannot be.

use std::collections::{BTreeMap, BTreeSet};

use plumbline_contracts::Address;
use plumbline_contracts::extension::PublishedPort;
use plumbline_contracts::net::Protocol;

use super::Builder;
use crate::{Instance, NoteKind};

/// Each takes a process on the host.
const MOST_PORTS: usize = 256;

impl Builder<'_> {
    /// What the node at `address` publishes, given the ports that it `asks` for.
    pub(super) fn ports(
        &mut self,
        address: &Address,
        asks: &[PublishedPort],
    ) -> Vec<PublishedPort> {
        if !self.inputs.free_ports {
            return asks.to_vec();
        }
        let mut ports = Vec::new();
        for &port in asks {
            if let Some(fixed) = port.published {
                let text = format!("a fork gets a free port of the host in place of {fixed}");
                self.note(NoteKind::Substituted, address, &text);
            }
            let free = PublishedPort { published: None, ..port };
            if !ports.contains(&free) {
                ports.push(free);
            }
        }
        ports
    }

    pub(super) fn published_ports(&mut self) {
        let mut seen = Seen::default();
        let mut instances = self.blueprint.instances.values();
        let fault = instances.find_map(|it| Some((it.node.address.clone(), seen.add(it).err()?)));
        if let Some((node, (message, hint))) = fault {
            self.refuse::<()>(&node, "/x-plumbline/ports", message, hint);
        }
    }
}

#[derive(Default)]
struct Seen<'a> {
    count: usize,
    holders: BTreeMap<(u16, Protocol), &'a Instance>,
}

impl<'a> Seen<'a> {
    /// The error is a message and a hint.
    fn add(&mut self, instance: &'a Instance) -> Result<(), (String, &'static str)> {
        let name = &instance.name;
        let mut own = BTreeSet::new();
        for port in &instance.node.ports {
            let &PublishedPort { published, target, protocol } = port;
            self.count += 1;
            if self.count > MOST_PORTS {
                let message =
                    format!("the range publishes more than the limit of {MOST_PORTS} ports");
                return Err((message, "publish fewer; services reach each other without"));
            }
            if instance.networked().nics.iter().all(|nic| nic.address.is_none()) {
                let message =
                    format!("`{name}` has no address, so port {target} cannot be published");
                return Err((message, "put it on a network, or remove its ports"));
            }
            if instance.networked().resolvers().next().is_none() {
                let message = format!("no subnet of `{name}` has an address left to publish from");
                return Err((message, "use a larger subnet, or remove its ports"));
            }
            if !matches!(protocol, Protocol::Tcp | Protocol::Udp)
                || target == 0
                || published == Some(0)
            {
                let message = format!("{target}/{protocol} cannot be published");
                return Err((message, "use TCP or UDP, and ports from 1 to 65535"));
            }
            if !own.insert(port) {
                return Err((format!("{target}/{protocol} is published twice"), "keep one"));
            }
            if let Some(host) = published
                && let Some(other) = self.holders.insert((host, protocol), instance)
            {
                let other = &other.name;
                let message = format!(
                    "the host's port {host}/{protocol} cannot lead to both `{other}` and `{name}`"
                );
                return Err((
                    message,
                    "choose another, or leave the host's port out to get a free one",
                ));
            }
        }
        Ok(())
    }
}
