//! The guest's name, addresses, routes and resolver.

use std::path::Path;
use std::time::{Duration, Instant};

use nix::unistd::{gethostname, sethostname};

use crate::disk::{self, Access};
use crate::failure::{Context, Result};
use crate::netlink::{Address, Link, Netlink, Route};
use crate::wire::{Nic, Plan};

pub(crate) const HOSTNAME_FILE: &str = "/etc/hostname";
pub(crate) const RESOLVER_FILE: &str = "/etc/resolv.conf";

pub(crate) fn set_hostname(name: &str, changes: &mut Vec<String>) -> Result {
    if gethostname()? != name {
        sethostname(name).context(format_args!("set the host name to {name}"))?;
        changes.push(format!("set the host name to {name}"));
    }
    Ok(())
}

pub(crate) fn record_hostname(name: &str, changes: &mut Vec<String>) -> Result {
    write_setting(HOSTNAME_FILE, &format!("{name}\n"), changes)
}

/// A change of NICs keeps the lines that somebody has added to those of the `earlier` one. A repair keeps none.
pub(crate) fn set_resolver(plan: &Plan, earlier: &Plan, changes: &mut Vec<String>) -> Result {
    let mut text = resolver(plan);
    let former = resolver(earlier);
    if plan.nics != earlier.nics && !former.is_empty() {
        let found = disk::text(RESOLVER_FILE).unwrap_or_default();
        let added = found.lines().filter(|line| !former.lines().any(|ours| ours == *line));
        text.extend(added.flat_map(|line| [line, "\n"]));
    }
    write_setting(RESOLVER_FILE, &text, changes)
}

fn resolver(plan: &Plan) -> String {
    let servers = plan.nameservers.iter().map(|server| format!("nameserver {server}\n"));
    let search = plan.search.iter().map(|domain| format!("search {domain}\n"));
    servers.chain(search).collect()
}

fn write_setting(path: &str, text: &str, changes: &mut Vec<String>) -> Result {
    if disk::ensure(Path::new(path), text.as_bytes(), Access::root(0o644))? {
        changes.push(format!("wrote {path}"));
    }
    Ok(())
}

/// Gives each NIC its planned addresses and routes, and takes away those of the `earlier` plan.
///
/// Of what somebody else has added, only that goes which a verification would fault: an address beside a
/// planned one, and a default route beside a planned one.
pub(crate) fn configure(
    nics: &[Nic],
    earlier: &[Nic],
    wait: Duration,
    changes: &mut Vec<String>,
) -> Result {
    let netlink = Netlink::open().context("open a netlink socket")?;
    for link in netlink.links()?.iter().filter(|link| link.loopback && !link.up) {
        netlink.bring_up(link.index, None).context("bring up the loopback link")?;
    }
    let mut links = Vec::new();
    let mut missing = Ok(());
    for nic in nics {
        match find(&netlink, nic.mac, wait) {
            Ok(link) => links.push((nic, link)),
            Err(failure) => missing = Err(failure),
        }
    }
    // An address or a route may move from one NIC to another, so all of the old ones go first.
    let has_default = nics.iter().any(|nic| !nic.routes.is_empty());
    for (nic, link) in &links {
        let earlier = earlier.iter().find(|it| it.mac == nic.mac);
        clear(&netlink, (nic, earlier), link, has_default, changes).context(&link.name)?;
    }
    for (nic, link) in &links {
        fill(&netlink, nic, link, changes).context(&link.name)?;
    }
    missing
}

fn find(netlink: &Netlink, mac: [u8; 6], wait: Duration) -> Result<Link> {
    let deadline = Instant::now() + wait;
    loop {
        // A bridge or a VLAN shares the address of the NIC, which is the older link.
        let links = netlink.links()?.into_iter();
        let found = links.filter(|link| link.permanent_mac.or(link.mac) == Some(mac));
        let found = found.min_by_key(|link| link.index);
        if found.is_some() || Instant::now() >= deadline {
            let mac = mac.map(|byte| format!("{byte:02x}")).join(":");
            return found.context(format_args!("no NIC has the address {mac}"));
        }
        std::thread::sleep(Duration::from_millis(50));
    }
}

fn routes(nic: &Nic, link: &Link) -> Vec<Route> {
    nic.routes.iter().map(|&(to, via)| Route { link: link.index, to, via }).collect()
}

fn clear(
    netlink: &Netlink,
    (nic, earlier): (&Nic, Option<&Nic>),
    link: &Link,
    has_default: bool,
    changes: &mut Vec<String>,
) -> Result {
    let planned = routes(nic, link);
    let former = earlier.map(|it| routes(it, link)).unwrap_or_default();
    for route in netlink.routes()? {
        let is_ours = former.contains(&route) || has_default && route.to.length == 0;
        if route.link == link.index && is_ours && !planned.contains(&route) {
            netlink
                .remove_route(route)
                .context(format_args!("remove the route to {}", route.to))?;
            changes.push(format!("removed the route to {} via {}", route.to, route.via));
        }
    }
    // Last first, because an IPv4 address takes the later ones of its subnet with it.
    for address in netlink.addresses()?.into_iter().rev() {
        let was_planned = earlier.is_some_and(|it| it.addresses.contains(&address.prefix));
        let is_ours = was_planned || !nic.addresses.is_empty();
        if address.link == link.index && is_ours && !nic.addresses.contains(&address.prefix) {
            netlink.remove_address(address).context(format_args!("remove {}", address.prefix))?;
            changes.push(format!("removed {} from {}", address.prefix, link.name));
        }
    }
    Ok(())
}

fn fill(netlink: &Netlink, nic: &Nic, link: &Link, changes: &mut Vec<String>) -> Result {
    let mac = if link.mac == Some(nic.mac) { None } else { Some(nic.mac) };
    if !link.up || mac.is_some() {
        // Until its link-local address has been checked, a NIC cannot find its IPv6 neighbours.
        let _ = std::fs::write(format!("/proc/sys/net/ipv6/conf/{}/accept_dad", link.name), "0");
        netlink.bring_up(link.index, mac).context("bring it up")?;
        changes.push(format!("brought up {}", link.name));
    }
    let present = netlink.addresses()?;
    for address in nic.addresses.iter().map(|&prefix| Address { link: link.index, prefix }) {
        if !present.contains(&address) {
            netlink.add_address(address).context(format_args!("add {}", address.prefix))?;
            changes.push(format!("added {} to {}", address.prefix, link.name));
        }
    }
    let present = netlink.routes()?;
    for route in routes(nic, link).into_iter().filter(|route| !present.contains(route)) {
        netlink.add_route(route).context(format_args!("add the route to {}", route.to))?;
        changes.push(format!("added the route to {} via {}", route.to, route.via));
    }
    Ok(())
}
