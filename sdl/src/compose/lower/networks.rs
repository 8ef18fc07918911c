//! Networks as switches, and each service's addresses, names and published ports.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashMap, HashSet};
use std::net::{IpAddr, Ipv4Addr};

use ipnet::{IpNet, Ipv4Net};
use plumbline_contracts::Digest;
use plumbline_contracts::extension::{KEY, Names, PublishedPort};
use plumbline_contracts::net::Protocol;
use serde_json::json;

use super::{Lowering, Machine, address, key_for};
use crate::compose::grammar::INSPECT;
use crate::compose::{model, short_forms};
use crate::schema::{forms, section};
use crate::tree::{Entry, Node, Span};

/// Docker's own network, which `network_mode: bridge` joins. No declared network can have this name.
const BRIDGE: &str = "(bridge)";
/// A switch takes 1,022 NICs.
const PREFIX: u8 = 22;
/// Subnets that are given out first: those of 172.18.0.0 to 172.31.255.255.
const USUAL_SUBNETS: u32 = 896;

pub(super) struct Switch {
    key: String,
    gateway: IpAddr,
    is_internal: bool,
}

fn is_on_the_bridge(service: &Node) -> bool {
    matches!(service.text_of("network_mode"), Some("bridge" | "default"))
}

fn written_address(attachment: &Node) -> Option<&Entry> {
    attachment.filled("ipv4_address").or(attachment.filled("ipv6_address"))
}

/// By each service's name, those that link to it under another, and that name.
pub(super) type Links<'a> = HashMap<&'a str, Vec<(&'a Node, &'a str)>>;

pub(super) fn links<'a>(services: &[&'a Entry]) -> Links<'a> {
    let mut links = Links::new();
    for Entry { node: linker, .. } in services {
        for (name, alias) in linker.texts_of("links").filter_map(|link| link.split_once(':')) {
            links.entry(name).or_default().push((linker, alias));
        }
    }
    links
}

/// A subnet that follows from the name, so that a new network seldom renumbers another.
fn free_subnet(name: &str, taken: &[IpNet]) -> Option<IpNet> {
    let digest = Digest::of(name);
    let hash = u32::from_str_radix(&digest.hex()[..4], 16).ok()?;
    let first = if name == "default" { 0 } else { hash % USUAL_SUBNETS };
    let nth = |start: Ipv4Addr, index: u32| {
        Ipv4Net::new((start.to_bits() + (index << (32 - PREFIX))).into(), PREFIX).ok()
    };
    let usual = (0..USUAL_SUBNETS)
        .map(|step| nth(Ipv4Addr::new(172, 18, 0, 0), (first + step) % USUAL_SUBNETS));
    let more = (0..8192).map(|index| nth(Ipv4Addr::new(10, 128, 0, 0), index));
    let mut candidates = usual.chain(more).flatten().map(IpNet::V4);
    candidates.find(|net| !taken.iter().any(|other| other.contains(net) || net.contains(other)))
}

impl<'a> Lowering<'a, '_> {
    pub(super) fn switches(&mut self, services: &[&'a Entry]) {
        let attachments = services.iter().flat_map(|service| service.node.entries_of("networks"));
        let used: HashSet<_> = attachments.map(|attachment| &attachment.key).collect();
        let is_used = |network: &&Entry| used.contains(&network.key);
        let declared: Vec<_> = self.root.entries_of("networks").iter().filter(is_used).collect();
        let written: Vec<_> =
            declared.iter().map(|network| self.written_subnet(&network.node)).collect();
        let mut taken: Vec<IpNet> = written.iter().flatten().copied().collect();
        for (network, written) in declared.into_iter().zip(written) {
            self.switch(&network.key, network.key_span, &network.node, written, &mut taken);
        }
        if let Some(service) = services.iter().find(|service| is_on_the_bridge(&service.node)) {
            let span = service.node.span_of("network_mode");
            self.switch(BRIDGE, span, &Node::empty_map(span), None, &mut taken);
        }
    }

    fn written_subnet(&mut self, network: &Node) -> Option<IpNet> {
        const ONE: &str = "a network has one subnet, of IPv4 or of IPv6";
        let pools = network.items_at(["ipam", "config"]);
        if let Some(second) = pools.get(1) {
            self.refuse(second.span, "a second subnet", ONE);
        }
        let has_ipv4 = network.flag("enable_ipv4") != Some(false);
        if has_ipv4 && network.is_on("enable_ipv6") {
            self.refuse(network.span_of("enable_ipv6"), "`enable_ipv6` beside IPv4", ONE);
        }
        let Some(written) = pools.first().and_then(|pool| pool.filled("subnet")) else {
            if !has_ipv4 {
                self.refuse(
                    network.span_of("enable_ipv4"),
                    "`enable_ipv4: false` with no subnet",
                    ONE,
                );
            }
            return None;
        };
        let subnet = written.node.text().and_then(forms::subnet).map(|net| net.trunc());
        subnet.or_else(|| self.invalid("subnet", &written.node, "write it like `10.0.1.0/24`"))
    }

    fn switch(
        &mut self,
        name: &'a str,
        span: Span,
        network: &Node,
        written: Option<IpNet>,
        taken: &mut Vec<IpNet>,
    ) {
        let Some(subnet) = written.or_else(|| free_subnet(name, taken)) else {
            return self.refuse(
                span,
                "a network with no `ipam`",
                "no private subnet is left for it",
            );
        };
        taken.push(subnet);
        let is_taken = |key: &str| {
            self.nodes.values().any(|it| it == key)
                || self.switches.values().any(|it| it.key == key)
        };
        let plain = name.trim_matches(['(', ')']);
        let is_a_service = is_taken(&plain.to_lowercase());
        let key = key_for(
            &if is_a_service { format!("{plain}-network") } else { plain.into() },
            is_taken,
        );
        let own = address("network", &key);
        self.places.add(&own, &[], span);
        let pool = network.items_at(["ipam", "config"]).first();
        for (field, key) in [("cidr", "subnet"), ("gateway", "gateway")] {
            if let Some(pool) = pool {
                self.places.add(
                    &own,
                    &["spec", "infrastructure", "properties", field],
                    pool.span_of(key),
                );
            }
        }
        let gateway = pool.and_then(|pool| pool.filled("gateway"));
        let mut gateway = gateway.and_then(|it| self.ip("gateway", &it.node));
        if let Some((service, entry)) = self.gateway_service(name) {
            self.gateways.push((key.clone(), self.nodes[service].clone()));
            self.places.add_block_entry(&own, entry);
            let attachment = self.root.at(["services", service, "networks", name]);
            gateway = gateway.or_else(|| written_address(attachment?)?.node.parsed());
        }
        let gateway = gateway.unwrap_or_else(|| self.free_gateway(name, subnet));
        let is_internal = self.check_driver(name, network) || network.is_on("internal");
        let properties = json!({"cidr": subnet, "gateway": gateway, "internal": is_internal});
        self.declare(section::NODES, &key, span, json!({"type": "switch"}));
        self.declare(section::INFRASTRUCTURE, &key, span, json!({"properties": properties}));
        self.switches.insert(name, Switch { key, gateway, is_internal });
    }

    fn ip(&mut self, key: &str, node: &Node) -> Option<IpAddr> {
        node.parsed().or_else(|| self.invalid(key, node, "write an address like `10.0.1.10`"))
    }

    /// The subnet's first address, or its last free one if a service has that.
    fn free_gateway(&mut self, name: &str, subnet: IpNet) -> IpAddr {
        let services = self.root.entries_of("services").iter();
        let attachments = services.filter_map(|service| service.node.at(["networks", name]));
        let used: HashSet<IpAddr> =
            attachments.filter_map(|it| written_address(it)?.node.parsed()).collect();
        let first =
            subnet.hosts().find(|address| *address != subnet.network()).unwrap_or(subnet.network());
        if !used.contains(&first) {
            return first;
        }
        let last = subnet.hosts().rfind(|address| !used.contains(address)).unwrap_or(first);
        self.remark(
            &format!("network {name}"),
            format!("a service has {first}, so the gateway is {last}"),
        );
        last
    }

    /// Returns whether its options take away the way out.
    fn check_driver(&mut self, name: &str, network: &Node) -> bool {
        if let Some(driver) = network.filled("driver")
            && !matches!(driver.node.text(), Some("bridge" | "overlay" | "default"))
        {
            self.refuse_value(
                "driver",
                &driver.node,
                "a range's networks are bridges that do not touch the host's",
            );
        }
        if let Some(driver) = network.at(["ipam", "driver"])
            && !matches!(driver.text(), Some("" | "default"))
        {
            self.refuse_value("ipam.driver", driver, "plumbline gives out the addresses");
        }
        let mut is_closed = false;
        for option in network.entries_of("driver_opts") {
            let is_off = matches!(option.node.text(), Some("false" | "False" | "0"));
            match option.key.trim_start_matches("com.docker.network.bridge.") {
                "enable_icc" if is_off => self.refuse(
                    option.key_span,
                    "`enable_icc: false`",
                    "services on one network reach each other",
                ),
                "enable_ip_masquerade" if is_off => is_closed = true,
                _ => self.remark(
                    &format!("network {name}"),
                    format!("the driver's option `{}` has no effect", option.key),
                ),
            }
        }
        is_closed
    }

    /// Gives a machine its NICs, its names and its published ports.
    pub(super) fn attach(&mut self, machine: &mut Machine<'_>) {
        let service = machine.service;
        let mut names = Names::default();
        names.hostname = service.stated("hostname").map(str::to_owned);
        names.dns =
            service.items_of("dns").iter().filter_map(|server| self.ip("dns", server)).collect();
        names.dns_search = service
            .texts_of("dns_search")
            .filter(|it| !matches!(*it, "" | "."))
            .map(str::to_owned)
            .collect();
        let mut attachments: Vec<_> = service.entries_of("networks").iter().collect();
        attachments.sort_by_key(|it| {
            let rank = |key| Reverse(it.node.get(key).and_then(Node::integer).unwrap_or(0));
            // The first link carries the default route.
            let is_internal = self.switches.get(&*it.key).is_some_and(|switch| switch.is_internal);
            (is_internal, rank("gw_priority"), rank("priority"), &it.key)
        });
        let mut links = Vec::new();
        let mut addresses = Vec::new();
        let mut gateway = None;
        for attachment in attachments {
            let Some(switch) = self.switches.get(&*attachment.key) else { continue };
            let key = switch.key.clone();
            gateway.get_or_insert(switch.gateway);
            self.places.add(
                &machine.address,
                &["spec", "infrastructure", "links", &links.len().to_string()],
                attachment.key_span,
            );
            self.places.add(
                &machine.address,
                &[KEY, "names", "aliases", &key],
                attachment.key_span,
            );
            if attachment.node.filled("ipv4_address").is_some()
                && let Some(second) = attachment.node.filled("ipv6_address")
            {
                self.refuse(
                    second.key_span,
                    "`ipv6_address` beside `ipv4_address`",
                    "an interface has one address",
                );
            }
            if let Some(written) = written_address(&attachment.node) {
                self.places.add(
                    &machine.address,
                    &["spec", "infrastructure", "properties", &addresses.len().to_string()],
                    written.span(),
                );
                addresses.push(json!({&key: self.ip(&written.key, &written.node)}));
            }
            names.aliases.insert(key.clone(), self.aliases(machine, attachment));
            links.push(key);
        }
        if is_on_the_bridge(service)
            && let Some(bridge) = self.switches.get(BRIDGE)
        {
            links.push(bridge.key.clone());
            gateway = Some(bridge.gateway);
        } else {
            self.network_mode(machine);
        }
        self.extra_hosts(machine, gateway, &mut names);
        machine.extension.names = Some(names);
        machine.infrastructure["links"] = links.into();
        if !addresses.is_empty() {
            machine.infrastructure["properties"] = addresses.into();
        }
        let mut seen = BTreeSet::new();
        for port in service.items_of("ports") {
            let position = machine.extension.ports.len().to_string();
            self.places.add(&machine.address, &[KEY, "ports", &position], port.span);
            // One port on two of the host's addresses is one port on loopback.
            let port = self.port(machine.name, port).filter(|port| seen.insert(*port));
            machine.extension.ports.extend(port);
        }
    }

    fn aliases(&self, machine: &Machine<'_>, attachment: &Entry) -> BTreeSet<String> {
        let own = ["container_name", "hostname"]
            .into_iter()
            .filter_map(|key| machine.service.stated(key));
        let links = self.links.get(machine.name).into_iter().flatten();
        let shared = links.filter(|(linker, _)| linker.at(["networks", &attachment.key]).is_some());
        let linked = shared.map(|(_, alias)| *alias);
        let all =
            own.chain([machine.name]).chain(attachment.node.texts_of("aliases")).chain(linked);
        all.map(str::to_owned).collect()
    }

    fn network_mode(&mut self, machine: &mut Machine<'_>) {
        let Some(Entry { node: mode, .. }) = machine.service.filled("network_mode") else { return };
        let owners =
            std::iter::successors(model::shared_with(machine.service, "network_mode"), |owner| {
                model::shared_with(self.root.at(["services", owner])?, "network_mode")
            });
        let reason = match (owners.last(), mode.text()) {
            (Some(owner), _) => match self.nodes.get(owner) {
                Some(key) => {
                    machine.extension.network_of = Some(address("node", key));
                    return;
                }
                None => "that service does not run",
            },
            (None, Some("none")) => return,
            (None, Some("host")) => {
                "a service never shares the host's network; publish its `ports` instead"
            }
            _ => "a range uses no container or network that was made outside it",
        };
        self.refuse_value("network_mode", mode, reason);
    }

    fn extra_hosts(&mut self, machine: &Machine<'_>, gateway: Option<IpAddr>, names: &mut Names) {
        for host in machine.service.items_of("extra_hosts") {
            let Some((name, written)) = host.text().and_then(|text| text.split_once('=')) else {
                continue;
            };
            let address = if written == "host-gateway" {
                self.remark(
                    machine.name,
                    "`host-gateway` does not lead to the host, which no service can reach",
                );
                gateway
            } else {
                self.ip("extra_hosts", &host.like(written))
            };
            if let Some(address) = address {
                names.extra_hosts.entry(name.into()).or_default().push(address);
            }
        }
    }

    fn port(&mut self, service: &str, port: &Node) -> Option<PublishedPort> {
        const HINT: &str = "a port is a number from 1 to 65535";
        let written = port.get("target")?;
        let target = written
            .parsed()
            .filter(|target| *target > 0)
            .or_else(|| self.invalid("ports", written, HINT))?;
        let protocol = match port.text_of("protocol")?.to_lowercase().as_str() {
            "tcp" => Protocol::Tcp,
            "udp" => Protocol::Udp,
            _ => {
                self.refuse_value(
                    "protocol",
                    port.get("protocol")?,
                    "only TCP and UDP ports are published",
                );
                return None;
            }
        };
        if port.stated("host_ip").is_some_and(|address| address != "127.0.0.1") {
            self.remark(service, "ports are published on 127.0.0.1, whatever address they name");
        }
        let mut published = None;
        if let Some(Entry { node: written, .. }) = port.filled("published") {
            let range = written
                .text()
                .and_then(short_forms::port_range)
                .or_else(|| self.invalid("ports", written, HINT))?;
            if range.len() > 1 {
                self.remark(
                    service,
                    format!(
                        "port {target} is published on a free port, which may lie outside its range"
                    ),
                );
            } else if *range.start() > 0 {
                published = Some(*range.start());
            }
        }
        Some(PublishedPort { published, target, protocol })
    }

    /// The only domains that the way out leads to, if the files list any.
    pub(super) fn domains(&mut self) -> Option<Vec<&'a str>> {
        let root = self.root;
        for service in root.entries_of("services") {
            if let Some(list) = service.node.at([INSPECT, "allow_domains"]) {
                self.refuse(
                    list.span,
                    "a service's own `allow_domains`",
                    "the list is for the whole range, at the top of the file",
                );
            }
        }
        for other in root.entries_of(INSPECT).iter().filter(|it| &*it.key != "allow_domains") {
            self.remark(INSPECT, format!("`{}` has no effect", other.key));
        }
        let own = root.at([KEY, "egress", "domains"]);
        let inspects = root.at([INSPECT, "allow_domains"]);
        if own.is_some() && inspects.is_some() {
            self.remark(
                INSPECT,
                "`allow_domains` has no effect, since `x-plumbline` lists the domains",
            );
        }
        let list = own.or(inspects)?;
        if !list.is_empty() && list.items().is_empty() {
            return self.invalid("allow_domains", list, "write a list, like `[files.example.org]`");
        }
        if own.is_none() && list.texts().any(|domain| domain == "*") {
            self.remark(INSPECT, "`allow_domains` has `*`, so no domain is refused");
            return None;
        }
        for switch in self.switches.values() {
            self.places.add(&address("network", &switch.key), &[KEY], list.span);
        }
        let domains = list.items().iter().filter_map(|item| {
            let domain = item.text().filter(|text| (forms::DOMAIN.accepts)(text));
            domain.or_else(|| self.invalid("domains", item, forms::DOMAIN.hint))
        });
        Some(domains.collect())
    }
}
