//! Nodes that are gateways or forward, the routes that are written for them, and what cannot work of that.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use plumbline_contracts::extension::StaticRoute;
use plumbline_contracts::{Address, InstanceName};

use super::Builder;
use super::addresses::{GATEWAY, why_unusable};
use crate::spec::SwitchPayload;
use crate::{Blueprint, Instance, Network, NoteKind, Subnet};

const ROUTING: &str = "/x-plumbline/routing";

/// What is wrong, and what to do about it.
type Objection = (String, String);

impl Builder<'_> {
    /// The node that the switch at `address` names as its gateway, if that can be one.
    pub(super) fn gateway_node(
        &mut self,
        address: &Address,
        switch: &SwitchPayload,
        subnet: Option<Subnet>,
    ) -> Option<Address> {
        let wanted = switch.extension.gateway.as_ref()?;
        let Some((node, _)) = self.reading.nodes.get(wanted) else {
            let message = format_args!("there is no node {wanted}");
            return self.refuse(address, GATEWAY, message, "name a compute node");
        };
        let name = &node.name;
        let Some(subnet) = subnet else {
            let message = format_args!("`{}` has no gateway's address for `{name}`", switch.name);
            let hint = "give the switch a `cidr` and a `gateway`";
            return self.refuse(address, GATEWAY, message, hint);
        };
        if !node.spec.infrastructure.links.contains(&switch.name) {
            let message = format_args!("`{name}` is not on `{}`", switch.name);
            return self.refuse(address, GATEWAY, message, "connect the node to that switch");
        }
        if node.count.is_some_and(|count| count != 1) {
            let message = format_args!("several machines cannot share {}", subnet.gateway);
            return self.refuse(address, GATEWAY, message, "name a node that has one instance");
        }
        let text = format!("its gateway, {}, is `{name}`", subnet.gateway);
        self.note(NoteKind::Extension, address, &text);
        Some(wanted.clone())
    }

    /// Tells each switch its routers, once every NIC has its address.
    pub(super) fn find_routers(&mut self) {
        let Blueprint { networks, instances, .. } = &mut self.blueprint;
        let gateways: BTreeSet<_> =
            networks.values().filter_map(|network| network.gateway_node.clone()).collect();
        for instance in instances.values_mut() {
            let node = &instance.node;
            instance.is_router = node.routing.forwarding || gateways.contains(&node.address);
            if !instance.is_router {
                continue;
            }
            for nic in &instance.nics {
                if let (Some(network), Some(net)) = (networks.get_mut(&nic.network), nic.address) {
                    network.routers.insert(net.addr(), instance.name.clone());
                }
            }
        }
    }

    /// The address from which the platform serves a switch whose gateway is a node: the last that is free.
    pub(super) fn serving_address(
        &mut self,
        switch: &Address,
        subnet: Subnet,
        given: impl Iterator<Item = IpAddr>,
    ) -> Option<IpAddr> {
        let nodes = self.reading.nodes.values();
        let routes = nodes.flat_map(|(node, _)| &node.extension.routing.routes);
        let taken: BTreeSet<_> = given.chain(routes.map(|route| route.via)).collect();
        let is_free = |it: &IpAddr| !taken.contains(it) && why_unusable(subnet.net, *it).is_none();
        let address = subnet.net.hosts().rfind(is_free);
        let text = match address {
            Some(address) => format!("DHCP and DNS answer at {address}"),
            None => "no DHCP or DNS, since all of its addresses are in use".to_owned(),
        };
        self.note(NoteKind::Extension, switch, &text);
        address
    }

    pub(super) fn check_routing(&mut self) {
        let mut by_node = BTreeMap::<Address, Vec<InstanceName>>::new();
        for instance in self.blueprint.instances.values().filter(|it| self.takes_part(it)) {
            by_node.entry(instance.node.address.clone()).or_default().push(instance.name.clone());
        }
        for names in by_node.into_values() {
            let instance = self.blueprint.instances[&names[0]].clone();
            self.check_forwarding(&instance);
            for (place, route) in instance.node.routing.routes.iter().enumerate() {
                self.check_route(&instance, place, *route);
            }
            if !instance.switches().is_empty() && instance.resolvers().next().is_none() {
                let text = "it resolves no names, since none of its switches has room for DNS";
                self.note(NoteKind::Warning, &instance.node.address, text);
            }
        }
    }

    fn takes_part(&self, instance: &Instance) -> bool {
        let mut networks = instance.nics.iter().map(|nic| &self.blueprint.networks[&nic.network]);
        instance.is_router
            || !instance.node.routing.routes.is_empty()
            || networks.any(|network| network.gateway_node.is_some())
    }

    fn check_forwarding(&mut self, instance: &Instance) {
        let node = &instance.node;
        let address = &node.address;
        if !node.routing.forwarding {
            if instance.is_router {
                let text = "it is a gateway without `forwarding`, so it passes nothing on until a user turns that on";
                self.note(NoteKind::Warning, address, text);
            }
            return;
        }
        let pointer = format!("{ROUTING}/forwarding");
        let mut sysctls = node.privileges.sysctls.iter();
        let against = sysctls.find(|(name, value)| is_forwarding(name) && *value == "0");
        if node.network_of.is_some() {
            let message = "forwarding comes with the network that it shares";
            self.refuse::<()>(address, &pointer, message, "give it to the owner of that network");
        } else if let Some((name, _)) = against {
            let message = format_args!("it is to forward, and `sysctls` sets {name} to 0");
            self.refuse::<()>(address, &pointer, message, "remove one of the two");
        } else {
            self.note(NoteKind::Extension, address, "it forwards packets");
        }
    }

    fn check_route(&mut self, instance: &Instance, place: usize, route: StaticRoute) {
        let StaticRoute { to, via } = route;
        let node = &instance.node.address;
        let objection = match self.objection_to_destination(instance, place, route) {
            Some(objection) => Some(("to", objection)),
            None => self.objection_to_neighbour(instance, route).map(|it| ("via", it)),
        };
        if let Some((field, (message, hint))) = objection {
            self.refuse::<()>(node, &format!("{ROUTING}/routes/{place}/{field}"), message, hint);
            return;
        }
        self.note(NoteKind::Extension, node, &format!("a route to {to} via {via}"));
        let Some(nic) = instance.nic_towards(via) else { return };
        let network = &self.blueprint.networks[&nic.network];
        if !network.routers.contains_key(&via) && network.platform_gateway() != Some(via) {
            let text = format!("its route to {to} leads to {via}, where no node has `forwarding`");
            self.note(NoteKind::Warning, node, &text);
        }
    }

    fn objection_to_destination(
        &self,
        instance: &Instance,
        place: usize,
        StaticRoute { to, .. }: StaticRoute,
    ) -> Option<Objection> {
        if to != to.trunc() {
            return Some((format!("{to} is no subnet"), format!("write {}", to.trunc())));
        }
        if instance.node.routing.routes[..place].iter().any(|earlier| earlier.to == to) {
            return Some((format!("two routes lead to {to}"), "keep one of them".to_owned()));
        }
        let nic = instance.nics.iter().find(|it| it.address.is_some_and(|it| it.contains(&to)))?;
        let switch = &self.blueprint.networks[&nic.network].name;
        let message = format!("{to} is on `{switch}`, which the node reaches directly");
        Some((message, "remove the route".to_owned()))
    }

    fn objection_to_neighbour(
        &self,
        instance: &Instance,
        StaticRoute { to, via }: StaticRoute,
    ) -> Option<Objection> {
        let subnets = instance.nics.iter().filter_map(|nic| nic.address);
        let subnets: Vec<_> = subnets.map(|net| net.trunc().to_string()).collect();
        let hint = match subnets.as_slice() {
            [] => "connect the node to a switch that has a subnet".to_owned(),
            all => format!("name a neighbour's address in {}", all.join(" or ")),
        };
        let Some(own) = instance.nic_towards(via).and_then(|nic| nic.address) else {
            return Some((format!("{via} is on none of the node's switches"), hint));
        };
        let mut same_node =
            self.blueprint.instances.values().filter(|it| it.node.address == instance.node.address);
        let why = if to.addr().is_ipv4() != via.is_ipv4() {
            format!("is of another IP version than {to}")
        } else if same_node.any(|it| it.nic_with(via).is_some()) {
            "is the node's own address".to_owned()
        } else {
            why_unusable(own.trunc(), via)?
        };
        Some((format!("{via} {why}"), hint))
    }
}

impl Network {
    /// Why no link or rule lets the platform route from or to it, if a node is its gateway.
    pub(super) fn why_unrouted(&self) -> Option<String> {
        self.gateway_node.as_ref()?;
        Some(format!("the gateway of `{}` is a node, so only routers lead there", self.name))
    }
}

pub(super) fn is_forwarding(sysctl: &str) -> bool {
    sysctl == "net.ipv4.ip_forward" || sysctl.ends_with(".forwarding")
}
