//! Holds the kernel's links, addresses and routes against the wiring.
//!
//! One comparison serves both callers: `observe` reports each difference, and
//! `converge` runs its remedy.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use ipnet::IpNet;
use plumbline_projection::MTU;

use crate::error::Result;
use crate::kernel::{Kernel, Link, Route, is_link_local};
use crate::ports::teach;
use crate::programs::IP;
use crate::wiring::{Port, Switch, UPLINK, Wiring, is_port_name};

/// Bridge options that are kept off: the first holds a new port back for
/// seconds, and the others would decide for themselves which frames pass.
const BRIDGE_OPTIONS_OFF: [&str; 3] = ["stp_state", "mcast_snooping", "vlan_filtering"];

/// A tunnel module puts one of these in every namespace, and it cannot be deleted.
const KERNEL_FALLBACKS: [&str; 9] =
    ["tunl0", "sit0", "gre0", "gretap0", "erspan0", "ip6tnl0", "ip6gre0", "ip_vti0", "ip6_vti0"];

/// One remedy can undo or settle another, so the kernel is read again after each round.
const ROUNDS: usize = 4;

pub(crate) struct Difference {
    pub(crate) fault: String,
    /// Lines for `ip -batch`.
    remedy: String,
}

/// Makes the calling thread's namespace match the wiring, and returns what it then holds.
pub(crate) fn converge(wiring: &Wiring) -> Result<Kernel> {
    let mut round = 0;
    let mut last_error = None;
    loop {
        let kernel = Kernel::read()?;
        let differences = differences(wiring, &kernel);
        let Some(first) = differences.first() else {
            if round > 0 {
                teach(wiring.ports.iter().filter(|port| kernel.link(&port.link).is_some()))?;
            }
            return Ok(kernel);
        };
        let action = format!("wire the network ({})", first.fault);
        if round == ROUNDS {
            return Err(last_error
                .unwrap_or_else(|| IP.failed(&action, "the change was undone each time".into())));
        }
        let script: String = differences.iter().map(|found| found.remedy.clone() + "\n").collect();
        last_error = IP.run(&action, &["-force", "-batch", "-"], &script).err();
        round += 1;
    }
}

fn plug(port: &str, bridge: &str, mtu: u32) -> String {
    format!("link set dev {port} mtu {mtu} master {bridge} up")
}

pub(crate) fn differences(wiring: &Wiring, kernel: &Kernel) -> Vec<Difference> {
    let unclaimed = kernel.links.iter().map(|link| (link.name.as_str(), link)).collect();
    let port_mtu = wiring.port_mtu;
    let mut survey = Survey { port_mtu, unclaimed, routes: BTreeSet::new(), found: Vec::new() };
    survey.loopback();
    for switch in &wiring.switches {
        survey.bridge(switch);
        if let Some(address) = switch.gateway {
            survey.gateway(switch, address);
        }
    }
    for port in &wiring.ports {
        survey.port(port, wiring.switch_of(port));
    }
    if let Some(uplink) = &wiring.uplink {
        survey.uplink(&uplink.addresses(), uplink.routers());
    }
    // Strangers go first: one may hold an address or a route that a remedy needs.
    let own = std::mem::take(&mut survey.found);
    survey.foreign_links();
    survey.found.extend(own);
    survey.routes(&kernel.routes);
    survey.found
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Way {
    destination: IpNet,
    via: Option<IpAddr>,
    link: Option<String>,
}

impl std::fmt::Display for Way {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(out, "{}", self.destination)?;
        self.via.iter().try_for_each(|via| write!(out, " via {via}"))?;
        self.link.iter().try_for_each(|link| write!(out, " dev {link}"))
    }
}

struct Survey<'a> {
    port_mtu: u32,
    /// The kernel's links that no part of the wiring has accounted for yet.
    unclaimed: BTreeMap<&'a str, &'a Link>,
    /// The routes that the parts seen so far need.
    routes: BTreeSet<Way>,
    found: Vec<Difference>,
}

impl Survey<'_> {
    fn note(&mut self, fault: String, remedy: String) {
        self.found.push(Difference { fault, remedy });
    }

    fn loopback(&mut self) {
        if self.unclaimed.remove("lo").is_some_and(|link| !link.is_up()) {
            self.note("the loopback link is down".into(), "link set dev lo up".into());
        }
    }

    fn bridge(&mut self, switch: &Switch) {
        let name = switch.bridge();
        let what = format!("the bridge of {}", switch.name);
        let link = self.unclaimed.remove(name.as_str());
        let Some(link) = link.filter(|link| link.kind() == "bridge") else {
            let create =
                format!("link add name {name} up type bridge stp_state 0 mcast_snooping 0");
            return self.note(format!("{what} is missing"), deleting(link) + &create);
        };
        for option in BRIDGE_OPTIONS_OFF.into_iter().filter(|option| link.has_option(option)) {
            let remedy = format!("link set dev {name} type bridge {option} 0");
            self.note(format!("{what} has {option} on"), remedy);
        }
        self.up(link, &what);
        self.addresses(&name, Some(link), &[], &what);
    }

    fn gateway(&mut self, switch: &Switch, address: IpNet) {
        let name = switch.gateway_link();
        let port = switch.gateway_port();
        let mac = switch.gateway_mac();
        let what = format!("the gateway of {}", switch.name);
        let ends = (self.unclaimed.remove(name.as_str()), self.unclaimed.remove(port.as_str()));
        let link = match ends {
            (Some(link), Some(end)) if link.peer.as_ref() == Some(&port) => {
                if link.mac.as_ref() != Some(&mac) {
                    let remedy = format!("link set dev {name} address {mac}");
                    self.note(format!("{what} has another hardware address"), remedy);
                }
                self.routing_link(link, &what);
                self.plugged(end, switch, &format!("the port of {what}"));
                Some(link)
            }
            (link, end) => {
                let create = format!(
                    "{}{}link add name {name} address {mac} type veth peer name {port}\n\
                     {}\nlink set dev {name} up",
                    deleting(link),
                    deleting(end),
                    plug(&port, &switch.bridge(), self.port_mtu),
                );
                self.note(format!("{what} is missing"), create);
                None
            }
        };
        self.addresses(&name, link, &switch.gateway_addresses(), &what);
        self.routes.insert(Way { destination: address.trunc(), via: None, link: Some(name) });
    }

    /// A port that is absent is no fault of the fabric: its node is not running.
    fn port(&mut self, port: &Port, switch: &Switch) {
        if let Some(link) = self.unclaimed.remove(port.link.as_str()) {
            let what = format!("the port of {} on {}", port.instance, switch.name);
            self.plugged(link, switch, &what);
        }
    }

    fn uplink(&mut self, addresses: &[IpNet], routers: [IpAddr; 2]) {
        let what = "the link to the outside";
        let found = self.unclaimed.remove(UPLINK);
        // The relay has no power over any network, so it can open the tap only as its owner.
        let is_usable = |link: &&Link| link.has_owner() || link.has_flag("LOWER_UP");
        let link = found.filter(|link| link.kind() == "tun").filter(is_usable);
        if let Some(link) = link {
            self.routing_link(link, what);
        } else {
            let create =
                format!("tuntap add name {UPLINK} mode tap user 0\nlink set dev {UPLINK} up");
            self.note(format!("{what} is missing"), deleting(found) + &create);
        }
        self.addresses(UPLINK, link, addresses, what);
        let way = |destination, via| Way { destination, via, link: Some(UPLINK.to_owned()) };
        let nearby = addresses.iter().filter(|address| !is_link_local(address));
        self.routes.extend(nearby.map(|address| way(address.trunc(), None)));
        self.routes.extend(routers.map(|via| way(IpNet::new_assert(via, 0).trunc(), Some(via))));
    }

    fn up(&mut self, link: &Link, what: &str) {
        if !link.is_up() {
            self.note(format!("{what} is down"), format!("link set dev {} up", link.name));
        }
    }

    fn routing_link(&mut self, link: &Link, what: &str) {
        if link.master.is_some() || link.mtu != MTU || link.has_flag("NOARP") {
            let remedy = format!("link set dev {} nomaster mtu {MTU} arp on", link.name);
            self.note(format!("{what} has other settings"), remedy);
        }
        self.up(link, what);
    }

    fn plugged(&mut self, link: &Link, switch: &Switch, what: &str) {
        let name = &link.name;
        let bridge = switch.bridge();
        let plug = plug(name, &bridge, self.port_mtu);
        if link.master.as_ref() != Some(&bridge) {
            self.note(format!("{what} is not plugged into its bridge"), plug);
        } else if link.is_restricted() {
            let remedy = format!("link set dev {name} nomaster\n{plug}");
            self.note(format!("{what} has other settings"), remedy);
        } else if link.mtu != self.port_mtu {
            self.note(format!("{what} has other settings"), plug);
        } else {
            self.up(link, what);
        }
        self.addresses(name, Some(link), &[], what);
    }

    fn addresses(&mut self, name: &str, link: Option<&Link>, wanted: &[IpNet], what: &str) {
        let held: Vec<IpNet> = link.into_iter().flat_map(Link::addresses).collect();
        for address in held.iter().filter(|address| !wanted.contains(address)) {
            let remedy = format!("address delete {address} dev {name}");
            self.note(format!("{what} has the foreign address {address}"), remedy);
        }
        for address in wanted.iter().filter(|address| !held.contains(address)) {
            let at_once = if address.addr().is_ipv6() { " nodad" } else { "" };
            let remedy = format!("address add {address} dev {name}{at_once}");
            self.note(format!("{what} lacks its address {address}"), remedy);
        }
    }

    fn foreign_links(&mut self) {
        for (name, link) in std::mem::take(&mut self.unclaimed) {
            let idle = !link.is_up() && link.master.is_none();
            if idle && (is_port_name(name) || KERNEL_FALLBACKS.contains(&name)) {
                continue;
            }
            // The port of a node that has left the plan is only unplugged. It goes
            // when its node does, and until then an older plan can plug it in again.
            let remedy = if is_port_name(name) || KERNEL_FALLBACKS.contains(&name) {
                format!("link set dev {name} nomaster down")
            } else {
                format!("link delete dev {name}")
            };
            self.note(format!("the link {name} is not part of the range"), remedy);
        }
    }

    fn routes(&mut self, routes: &[Route]) {
        // Routes come and go with links and addresses, so they are judged once those are right.
        if !self.found.is_empty() {
            return;
        }
        let mut missing = std::mem::take(&mut self.routes);
        for route in routes {
            let Some(destination) = route.destination() else { continue };
            if route.protocol == "kernel" && (route.table == "local" || is_link_local(&destination))
            {
                continue;
            }
            let way = Way { destination, via: route.gateway, link: route.dev.clone() };
            if !(route.kind == "unicast" && route.table == "main" && missing.remove(&way)) {
                let remedy = format!("route delete {} {way} table {}", route.kind, route.table);
                self.note(format!("the {} route to {way} is foreign", route.kind), remedy);
            }
        }
        for way in missing {
            let remedy = format!("route replace {way}");
            self.note(format!("the route to {} is missing", way.destination), remedy);
        }
    }
}

fn deleting(link: Option<&Link>) -> String {
    link.map(|link| format!("link delete dev {}\n", link.name)).unwrap_or_default()
}
