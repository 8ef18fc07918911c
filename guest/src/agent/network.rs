//! The guest's name, addresses, routes and resolver.

use std::net::{IpAddr, Ipv4Addr};
use std::path::Path;
use std::time::{Duration, Instant};

use nix::unistd::{gethostname, sethostname};

use crate::disk::{self, Access};
use crate::failure::{Context, Result};
use crate::netlink::{Address, Link, Netlink};
use crate::routes::Routing;
use crate::wire::{Nic, Plan, Prefix};
use crate::{hosts, names};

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

/// Whether somebody has edited the file without harm: it names the planned servers, and all names resolve as planned.
pub(crate) fn resolver_serves(plan: &Plan, earlier: &Plan) -> bool {
    let ours = resolver(plan);
    let found = disk::text(RESOLVER_FILE).unwrap_or_default();
    let mut servers = ours.lines().filter(|line| line.starts_with("nameserver"));
    let has_servers = servers.all(|server| found.lines().any(|line| line == server));
    if found == ours || ours != resolver(earlier) || !has_servers {
        return false;
    }
    // Bare names then resolve without the search domains, so no lookup would show their loss.
    let (servers, search) = resolver_in_force();
    let is_intact = servers.starts_with(&plan.nameservers) && Some(search.join(" ")) == plan.search;
    if plan.searches_last && !is_intact {
        return false;
    }
    names::look_up(plan.peers.keys().cloned().collect()).is_ok_and(|answers| {
        answers.iter().all(|(name, found)| {
            let planned = &plan.peers[name];
            found.is_empty() == planned.is_empty() && found.iter().all(|it| planned.contains(it))
        })
    })
}

/// The servers that the C library asks, and the domains that it searches.
pub(crate) fn resolver_in_force() -> (Vec<IpAddr>, Vec<String>) {
    let mut servers = Vec::new();
    let mut search = Vec::new();
    for line in disk::text(RESOLVER_FILE).unwrap_or_default().lines() {
        let mut words = line.split_whitespace();
        match words.next() {
            Some("nameserver") => {
                servers.extend(words.next().and_then(|it| it.parse::<IpAddr>().ok()))
            }
            Some("search" | "domain") => search = words.map(str::to_owned).collect(),
            _ => {}
        }
    }
    (servers, search)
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

/// With `repair`, it also removes what others have written there against the plan.
pub(crate) fn set_hosts(
    plan: &Plan,
    earlier: &Plan,
    repair: bool,
    changes: &mut Vec<String>,
) -> Result {
    let found = disk::text(hosts::FILE).unwrap_or_default();
    write_setting(hosts::FILE, &hosts::merged(&found, plan, earlier, repair), changes)
}

fn resolver(plan: &Plan) -> String {
    let servers = plan.nameservers.iter().map(|server| format!("nameserver {server}\n"));
    let search = plan.search.iter().map(|domain| format!("search {domain}\n"));
    let options = if plan.searches_last { "options ndots:0\n" } else { "" };
    servers.chain(search).collect::<String>() + options
}

fn write_setting(path: &str, text: &str, changes: &mut Vec<String>) -> Result {
    // An empty folder in its place would fail the write.
    let _ = std::fs::remove_dir(path);
    if disk::ensure(Path::new(path), text.as_bytes(), Access::root(0o644))? {
        changes.push(format!("wrote {path}"));
    }
    Ok(())
}

/// Gives each NIC its planned addresses and routes, and takes away those of the `earlier` plan.
///
/// Of what somebody else has added, only that goes which a verification would fault: an address beside a
/// planned one, and a route beside a planned one to the same place.
pub(crate) fn configure(
    nics: &[Nic],
    earlier: &[Nic],
    wait: Duration,
    changes: &mut Vec<String>,
) -> Result {
    let netlink = Netlink::open().context("open a netlink socket")?;
    if let Some(address) = lack_of_loopback(&netlink)? {
        netlink.bring_up(address.link, None).context("bring up the loopback link")?;
        // A link that was down has got the address with that.
        if lack_of_loopback(&netlink)?.is_some() {
            netlink.add_address(address).context("give the loopback link its address")?;
        }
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
    let routing = Routing::of(nics, &links);
    Routing::of(earlier, &links).without(&routing).remove(&netlink, changes)?;
    routing.rivals(&netlink)?.remove(&netlink, changes)?;
    for (nic, link) in &links {
        let earlier = earlier.iter().find(|it| it.mac == nic.mac);
        clear(&netlink, nic, earlier, link, changes).context(&link.name)?;
    }
    for (nic, link) in &links {
        fill(&netlink, nic, link, changes).context(&link.name)?;
    }
    routing.install(&netlink, changes)?;
    routing.forget_gateways(&netlink)?;
    missing
}

/// The address of `localhost`, if the loopback link lacks it or is down.
pub(crate) fn lack_of_loopback(netlink: &Netlink) -> Result<Option<Address>> {
    let link = netlink.links()?.into_iter().find(|link| link.loopback);
    let link = link.context("there is no loopback link")?;
    let prefix = Prefix { address: Ipv4Addr::LOCALHOST.into(), length: 8 };
    let address = Address { link: link.index, prefix };
    Ok(if link.up && netlink.addresses()?.contains(&address) { None } else { Some(address) })
}

/// Changes only the routes that have changed since the `earlier` plan, as they do when switches are linked.
pub(crate) fn reroute(nics: &[Nic], earlier: &[Nic], changes: &mut Vec<String>) -> Result {
    let addresses = |nic: &Nic| (nic.mac, nic.addresses.clone());
    if nics == earlier || !nics.iter().map(addresses).eq(earlier.iter().map(addresses)) {
        return Ok(());
    }
    let netlink = Netlink::open().context("open a netlink socket")?;
    let link = |nic: &Nic| find(&netlink, nic.mac, Duration::ZERO).ok();
    let links: Vec<_> = nics.iter().filter_map(|nic| Some((nic, link(nic)?))).collect();
    let routing = Routing::of(nics, &links);
    let former = Routing::of(earlier, &links);
    former.without(&routing).remove(&netlink, changes)?;
    routing.without(&former).install(&netlink, changes)
}

pub(crate) fn set_mtu(mac: [u8; 6], mtu: u32, changes: &mut Vec<String>) -> Result {
    let netlink = Netlink::open().context("open a netlink socket")?;
    let link = find(&netlink, mac, Duration::ZERO)?;
    if link.mtu != Some(mtu) {
        netlink.set_mtu(link.index, mtu).context(format_args!("set the MTU of {}", link.name))?;
        changes.push(format!("set the MTU of {} to {mtu}", link.name));
    }
    Ok(())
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

fn clear(
    netlink: &Netlink,
    nic: &Nic,
    earlier: Option<&Nic>,
    link: &Link,
    changes: &mut Vec<String>,
) -> Result {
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
    Ok(())
}
