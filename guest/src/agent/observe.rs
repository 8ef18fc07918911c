//! Reads the guest as it is. The agent's state only says which things to look at.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::Path;

use crate::disk::{self, Access};
use crate::failure::{Context, Result};
use crate::health::Check;
use crate::line::Caller;
use crate::netlink::{MAIN_TABLE, Netlink};
use crate::state::State;
use crate::users::Users;
use crate::wire::{
    Login, Observation, PathKind, Prefix, SeenHooks, SeenPath, Survey, Transport, Volume,
};
use crate::{container, identity, inventory, names, network, packages, routes, volumes, workload};

pub(crate) fn answer(survey: Survey, caller: &Caller) -> Result<Observation> {
    let workload = match &survey.workload {
        Some(folders) => workload::observe(&survey.challenge, folders, caller)?,
        None => None,
    };
    let health = survey.health.as_ref().map(|script| Check::of_script(script).now(caller));
    let state = State::load()?;
    let system = nix::sys::utsname::uname()?;
    let users = Users::read()?;
    let netlink = Netlink::open()?;
    let package = |name: &String| Ok((name.clone(), packages::installed_version(name)?));
    let mut defaults = netlink.routes()?;
    defaults.retain(|route| route.table == MAIN_TABLE && route.to.length == 0);
    // A disk that an earlier release set up, as in its checkpoints, was never given such names and routes.
    let is_current = !state.wanted.hosts.is_empty();
    let local_names = if is_current { survey.local_names.clone() } else { BTreeSet::new() };
    let lookups = names::look_up(&survey.names | &local_names)?;
    let answers = |names: &BTreeSet<String>| {
        names.iter().filter_map(|name| Some((name.clone(), lookups.get(name)?.clone()))).collect()
    };
    let links = netlink.links()?.into_iter();
    let in_container = container::is_inside();
    Ok(Observation {
        challenge: survey.challenge.clone(),
        hostname: system.nodename().to_string_lossy().into(),
        kernel: system.sysname().to_string_lossy().into(),
        architecture: system.machine().to_string_lossy().into(),
        release: release(),
        memory_bytes: if in_container { container::memory_bytes() } else { memory_bytes() },
        cpus: if in_container { container::cpus() } else { cpus() },
        interfaces: interfaces(&netlink)?,
        default_routes: defaults.iter().filter_map(|route| route.via).collect(),
        listeners: listeners()?,
        lookups: answers(&survey.names),
        paths: paths(&survey, &state, &users)?,
        accounts: accounts(&survey, &state, &users),
        packages: survey.packages.iter().map(package).collect::<Result<_>>()?,
        volumes: mounts(&survey)?,
        local_lookups: answers(&local_names),
        resolver: Some(network::resolver_in_force()),
        routes: if is_current { Some(routes::see(&netlink, &survey.destinations)?) } else { None },
        // A bridge or a VLAN shares the address of the NIC, which is the older link and so comes last.
        mtus: links.rev().filter_map(|link| Some((link.mac?, link.mtu?))).collect(),
        has_loopback: Some(network::lack_of_loopback(&netlink)?.is_none()),
        forwards: crate::forwarding::observe(),
        binds: crate::binds::see(&state.wanted)?,
        identities: identity::see(&survey.accounts, &state, &users),
        inventory: survey.inventory.as_ref().map(|it| inventory::see(it, &users)).transpose()?,
        workload,
        hooks: Some(SeenHooks { setup: state.setup, health, given: state.given }),
    })
}

fn paths(
    survey: &Survey,
    state: &State,
    users: &Users,
) -> Result<BTreeMap<String, Option<SeenPath>>> {
    let held: BTreeSet<_> = survey.paths.iter().chain(state.paths.keys()).collect();
    let mut paths = BTreeMap::new();
    for path in held.union(&survey.former_paths.iter().collect()) {
        let seen = see_path(path, state, users)?;
        if held.contains(path) || seen.is_none() || seen.as_ref() != state.returned_paths.get(*path)
        {
            paths.insert((*path).clone(), seen);
        }
    }
    Ok(paths)
}

fn accounts(survey: &Survey, state: &State, users: &Users) -> BTreeMap<String, Option<Login>> {
    let see = |name: &String| (name.clone(), users.login(name));
    let former = survey.former_accounts.iter().map(see);
    let former = former.filter(|(name, seen)| {
        seen.is_none() || seen.as_ref() != state.returned_accounts.get(name)
    });
    survey.accounts.iter().chain(state.accounts.keys()).map(see).chain(former).collect()
}

/// A mount point that was asked about keeps the name that it was asked by, links and all.
fn mounts(survey: &Survey) -> Result<Vec<Volume>> {
    let mut mounted = volumes::mounted()?;
    for volume in &mut mounted {
        let is_it = |asked: &&String| fs::canonicalize(asked).is_ok_and(|it| it == volume.path);
        if let Some(asked) = survey.mount_points.iter().find(is_it) {
            volume.path.clone_from(asked);
        }
    }
    Ok(mounted)
}

pub(crate) fn see_path(path: &str, state: &State, users: &Users) -> Result<Option<SeenPath>> {
    let limit = state.read_limit(path);
    let is_kept = state.paths.get(path).is_some_and(|claim| claim.is_kept);
    let path = Path::new(path);
    Ok(disk::inspect(path)?.map(|found| {
        let kind = if found.is_dir() {
            PathKind::Folder
        } else {
            let digest = if found.is_file() { disk::digest(path, limit) } else { None };
            digest.map_or(PathKind::Other, PathKind::File)
        };
        let Access { uid, mode, .. } = Access::of(&found);
        let was_there = is_kept && found.is_dir();
        SeenPath { kind, mode, owner: users.passwd.name_of(uid), was_there }
    }))
}

fn release() -> Option<(String, String)> {
    let read = |path| disk::read(path).ok().flatten();
    let text = read("/etc/os-release").or_else(|| read("/usr/lib/os-release"))?;
    let text = String::from_utf8_lossy(&text);
    let value = |key: &str| {
        let value = text.lines().rev().find_map(|line| line.strip_prefix(key))?;
        Some(value.trim().trim_matches(['"', '\'']).to_owned())
    };
    Some((value("ID=")?, value("VERSION_ID=").unwrap_or_default()))
}

/// From the firmware's map, because `MemTotal` leaves out all that the kernel keeps for itself.
fn memory_bytes() -> Option<u64> {
    let mut total = 0;
    for region in fs::read_dir("/sys/firmware/memmap").ok()?.flatten() {
        let read = |name| fs::read_to_string(region.path().join(name)).ok();
        let number = |name| u64::from_str_radix(read(name)?.trim().strip_prefix("0x")?, 16).ok();
        if read("type")?.trim() == "System RAM" {
            total += number("end")?.checked_sub(number("start")?)? + 1;
        }
    }
    Some(total)
}

fn cpus() -> Option<u32> {
    let online = fs::read_to_string("/sys/devices/system/cpu/online").ok()?;
    let count = |span: &str| {
        let (first, last) = span.split_once('-').unwrap_or((span, span));
        Some(last.parse::<u32>().ok()?.checked_sub(first.parse().ok()?)? + 1)
    };
    online.trim().split(',').map(count).sum()
}

fn interfaces(netlink: &Netlink) -> Result<Vec<([u8; 6], Vec<Prefix>)>> {
    let addresses = netlink.addresses()?;
    let links = netlink.links()?.into_iter().filter(|link| link.up && !link.loopback);
    let interfaces = links.filter_map(|link| {
        let own = addresses.iter().filter(|address| address.link == link.index);
        Some((link.mac?, own.map(|address| address.prefix).collect()))
    });
    Ok(interfaces.collect())
}

/// The ports that are open to the network, not to the guest alone.
pub(crate) fn listeners() -> Result<BTreeSet<(Transport, u16)>> {
    let mut found = BTreeSet::new();
    for transport in [Transport::Tcp, Transport::Udp] {
        let open = sockets(transport)?.into_iter();
        let open = open.filter(|socket| !socket.ip().to_canonical().is_loopback());
        found.extend(open.map(|socket| (transport, socket.port())));
    }
    Ok(found)
}

/// The local address of each socket that waits for anybody.
pub(crate) fn sockets(transport: Transport) -> Result<Vec<SocketAddr>> {
    // The kernel's TCP_LISTEN and TCP_CLOSE; a UDP socket with no peer is in the second.
    let waiting = if transport == Transport::Tcp { "0A" } else { "07" };
    let table = format!("/proc/net/{}", transport.as_str());
    let v4 = fs::read_to_string(&table).context(&table)?;
    // A kernel without IPv6 has no second table.
    let v6 = fs::read_to_string(table + "6").unwrap_or_default();
    let sockets = v4.lines().chain(v6.lines()).filter_map(|line| {
        let mut fields = line.split_whitespace();
        let local = fields.nth(1)?;
        let state = fields.nth(1)?;
        if state == waiting { socket_address(local) } else { None }
    });
    Ok(sockets.collect())
}

/// The address is in hexadecimal, as 32-bit words in the machine's byte order.
fn socket_address(text: &str) -> Option<SocketAddr> {
    let (address, port) = text.split_once(':')?;
    let mut bytes = Vec::new();
    for word in address.as_bytes().chunks(8) {
        bytes.extend(u32::from_str_radix(str::from_utf8(word).ok()?, 16).ok()?.to_ne_bytes());
    }
    let address = match <[u8; 4]>::try_from(&bytes[..]) {
        Ok(v4) => IpAddr::from(Ipv4Addr::from(v4)),
        Err(_) => Ipv6Addr::from(<[u8; 16]>::try_from(bytes).ok()?).into(),
    };
    Some(SocketAddr::new(address, u16::from_str_radix(port, 16).ok()?))
}
