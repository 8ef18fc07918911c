//! Switches, subnets and rules.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use ipnet::IpNet;
use plumbline_contracts::extension::DomainPattern;
use plumbline_contracts::net::{Direction, Protocol, RuleAction};
use plumbline_contracts::{Address, Concern};

use super::Builder;
use super::addresses::{CIDR, why_unusable};
use crate::spec::{Acl, Properties, SubnetSpec, SwitchPayload};
use crate::{Network, NoteKind, Rule, Subnet};

const GATEWAY: &str = "/spec/infrastructure/properties/gateway";
const NO_WAY_OUT: &str = "no way out of the range, because egress is off";
/// Each is a rule that every packet for the outside may meet.
const MOST_DOMAINS: usize = 256;

impl Builder<'_> {
    pub(super) fn networks(&mut self) {
        let reading = self.reading;
        for (address, payload) in &reading.networks {
            let network = self.network(address, payload);
            self.blueprint.networks.insert(address.clone(), network);
        }
        for (address, payload) in &reading.networks {
            for (i, name) in payload.spec.infrastructure.links.iter().enumerate() {
                self.link(address, name, &format!("/spec/infrastructure/links/{i}"));
            }
        }
        self.refuse_overlaps();
    }

    fn network(&mut self, address: &Address, payload: &SwitchPayload) -> Network {
        let (subnet, internal) = match &payload.spec.infrastructure.properties {
            Some(Properties::Subnet(spec)) => (self.subnet(address, spec), spec.internal),
            Some(Properties::Addresses(addresses)) if !addresses.is_empty() => {
                let message = "a switch has no address of its own";
                let hint = "give it a `cidr` and a `gateway`";
                (self.refuse(address, "/spec/infrastructure/properties", message, hint), true)
            }
            _ => (None, true),
        };
        let gateway_node = self.gateway_node(address, payload, subnet);
        let mut domains = None;
        if gateway_node.is_none() {
            domains = self.way_out(address, internal, payload.extension.domains.as_deref());
        } else if !internal && self.settings.egress {
            let text = "no way out of the range of its own, because its gateway is a node";
            self.note(NoteKind::Substituted, address, text);
        }
        Network {
            address: address.clone(),
            name: payload.name.clone(),
            subnet,
            egress: !internal && self.settings.egress && gateway_node.is_none(),
            domains,
            links: BTreeSet::new(),
            rules: self.rules(address, &payload.spec.infrastructure.acls),
            resolver: subnet.map(|subnet| subnet.gateway),
            gateway_node,
            routers: BTreeMap::new(),
        }
    }

    /// Says where a switch's way out leads, and returns its domains in order.
    fn way_out(
        &mut self,
        address: &Address,
        internal: bool,
        domains: Option<&[DomainPattern]>,
    ) -> Option<Vec<DomainPattern>> {
        let domains = domains.map(BTreeSet::from_iter);
        let names: Vec<_> = domains.iter().flatten().map(|domain| domain.as_str()).collect();
        if names.len() > MOST_DOMAINS {
            let message = format_args!("a switch has at most {MOST_DOMAINS} domains");
            let hint = "use wildcards, as in `*.example.org`";
            return self.refuse(address, "/x-plumbline/domains", message, hint);
        }
        let listed = names.join(", ");
        let egress = self.settings.egress;
        let mut note = |kind, text: &str| self.note(kind, address, text);
        match (internal, egress, names.is_empty()) {
            (true, _, true) => {}
            (true, _, false) => {
                note(NoteKind::Warning, "it is `internal`, so it reaches none of its domains");
            }
            (false, false, true) => note(NoteKind::Substituted, NO_WAY_OUT),
            (false, false, false) => {
                note(NoteKind::Substituted, &format!("{NO_WAY_OUT}, not even to {listed}"));
            }
            (false, true, true) if domains.is_none() => {}
            (false, true, true) => note(NoteKind::Egress, "to nothing, since no domain is listed"),
            (false, true, false) => note(NoteKind::Egress, &format!("only to {listed}")),
        }
        Some(domains?.into_iter().cloned().collect())
    }

    fn subnet(&mut self, address: &Address, spec: &SubnetSpec) -> Option<Subnet> {
        let SubnetSpec { cidr, gateway, .. } = spec;
        let Ok(net) = cidr.parse::<IpNet>().map(|net| net.trunc()) else {
            let message = format_args!("`{cidr}` is not a subnet");
            return self.refuse(address, CIDR, message, "write it like 10.0.1.0/24");
        };
        let reserved =
            ["0.0.0.0/8", "127.0.0.0/8", "224.0.0.0/3", "::/64", "fe80::/10", "ff00::/8"];
        if let Some(reserved) =
            reserved.iter().filter_map(|net| net.parse().ok()).find(|&other| overlap(net, other))
        {
            let message = format_args!("{net} overlaps {reserved}, which no machine may use");
            let hint = "choose a private subnet, such as 10.0.1.0/24";
            return self.refuse(address, CIDR, message, hint);
        }
        let Ok(gateway) = gateway.parse::<IpAddr>() else {
            let message = format_args!("`{gateway}` is not an address");
            return self.refuse(address, GATEWAY, message, "write it like 10.0.1.1");
        };
        if let Some(why) = why_unusable(net, gateway) {
            let message = format_args!("the gateway {gateway} {why}");
            return self.refuse(address, GATEWAY, message, "choose a host address");
        }
        Some(Subnet { net, gateway })
    }

    fn link(&mut self, address: &Address, name: &str, pointer: &str) -> Option<()> {
        let other = self.switch(name, address, pointer)?;
        let mut ends = [address, &other].into_iter();
        if let Some(why) = ends.find_map(|end| self.blueprint.networks[end].why_unrouted()) {
            self.note(NoteKind::Warning, address, &format!("a link carries no traffic: {why}"));
            return None;
        }
        let family = |end: &Address| {
            self.blueprint.networks[end].subnet.map(|subnet| subnet.gateway.is_ipv4())
        };
        if family(address).is_none() || family(address) != family(&other) {
            let text =
                "this link carries no traffic: both switches need a subnet of the same IP version";
            self.note(NoteKind::Warning, address, text);
        }
        self.blueprint.networks.get_mut(address)?.links.insert(other.clone());
        self.blueprint.networks.get_mut(&other)?.links.insert(address.clone());
        Some(())
    }

    /// Subnets nest or are apart, so once they are sorted each can only overlap the widest one before it.
    fn refuse_overlaps(&mut self) {
        let networks = self.blueprint.networks.values();
        let mut subnets: Vec<_> = networks
            .filter_map(|n| Some((n.subnet?.net, n.name.clone(), n.address.clone())))
            .collect();
        subnets.sort();
        let mut widest: Option<(IpNet, String)> = None;
        for (net, name, address) in subnets {
            match &widest {
                Some((wide, owner)) if overlap(*wide, net) => {
                    let message = format_args!("{net} of `{name}` overlaps {wide} of `{owner}`");
                    let hint = "give each switch a subnet of its own";
                    self.refuse::<()>(&address, CIDR, message, hint);
                }
                _ => widest = Some((net, name)),
            }
        }
    }

    pub(super) fn rules(&mut self, address: &Address, acls: &[Acl]) -> Vec<Rule> {
        if acls.is_empty() || !self.realizes(Concern::Acl, address, "its rules") {
            return Vec::new();
        }
        let rule = |(i, acl)| self.rule(address, acl, &format!("/spec/infrastructure/acls/{i}"));
        acls.iter().enumerate().filter_map(rule).collect()
    }

    fn rule(&mut self, address: &Address, acl: &Acl, at: &str) -> Option<Rule> {
        let direction = match acl.direction.to_ascii_lowercase().as_str() {
            "" => Some(Direction::InOut),
            word => self.word(address, at, "direction", word, "`in`, `out` or `inout`"),
        };
        let protocol = match acl.protocol.to_ascii_lowercase().as_str() {
            "" | "all" => Some(Protocol::Any),
            word => self.word(address, at, "protocol", word, "`tcp`, `udp`, `icmp` or `any`"),
        };
        let action = match acl.action.as_str() {
            "" => Some(RuleAction::Allow),
            word => self.word(address, at, "action", word, "`allow` or `deny`"),
        };
        let mut end = |name: &str, field: &str| match name {
            "" => Some(None),
            _ => self.switch(name, address, &format!("{at}/{field}")).map(Some),
        };
        let from = end(&acl.from_net, "from_net");
        let to = end(&acl.to_net, "to_net");
        if !acl.ports.is_empty() && matches!(protocol, Some(Protocol::Any | Protocol::Icmp)) {
            let hint = "add `protocol: tcp` or `protocol: udp`, or remove the ports";
            let message = "a rule with ports needs a protocol that has ports";
            return self.refuse(address, &format!("{at}/ports"), message, hint);
        }
        if acl.ports.contains(&0) {
            let pointer = format!("{at}/ports");
            return self.refuse(address, &pointer, "there is no port 0", "use 1 to 65535");
        }
        let ports = acl.ports.iter().copied().collect();
        Some(Rule {
            name: acl.name.clone(),
            direction: direction?,
            from: from?,
            to: to?,
            protocol: protocol?,
            ports,
            action: action?,
        })
    }

    fn word<T: std::str::FromStr>(
        &mut self,
        address: &Address,
        at: &str,
        field: &str,
        word: &str,
        choices: &str,
    ) -> Option<T> {
        word.parse().ok().or_else(|| {
            let message = format_args!("unknown {field} `{word}`");
            self.refuse(address, &format!("{at}/{field}"), message, format_args!("use {choices}"))
        })
    }
}

fn overlap(a: IpNet, b: IpNet) -> bool {
    a.contains(&b) || b.contains(&a)
}
