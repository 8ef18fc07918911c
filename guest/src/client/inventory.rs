//! A node's inventory in the agent's terms, and what the agent saw of it in the contracts'.

use std::collections::BTreeSet;

use plumbline_contracts::Digest;
use plumbline_contracts::net::Protocol;
use plumbline_contracts::observed::{GroupFacts, InventoryFacts, PathFacts, UnitFacts, UserFacts};
use plumbline_projection::{Item, Listener, LocalUser, Node, Owner};

use crate::error::tame;
use crate::wire::{self, InventorySurvey, SeenEntry, SeenInventory, SeenUnit, SeenUser, Transport};

fn text(value: Option<&impl ToString>) -> Option<String> {
    value.map(ToString::to_string)
}

fn texts(values: &BTreeSet<impl ToString>) -> BTreeSet<String> {
    values.iter().map(ToString::to_string).collect()
}

fn owner(owner: &Owner) -> wire::Owner {
    wire::Owner { name: text(owner.name.as_ref()), id: owner.id }
}

pub(super) fn plan(item: &Item) -> wire::Entry {
    match item {
        Item::Path(it) => wire::Entry::Path(wire::PathEntry {
            path: it.path.to_string(),
            is_made: it.is_present && it.kind.as_deref() == Some("directory"),
            owner: owner(&it.owner),
            group: owner(&it.group),
            mode: it.mode,
        }),
        Item::User(it) => wire::Entry::User(wire::LocalUser {
            name: it.name.to_string(),
            uid: it.uid,
            group: owner(&it.group),
            groups: texts(&it.groups),
            gecos: it.gecos.clone(),
            home: text(it.home.as_ref()),
            shells: match &it.shell {
                None if it.has_no_login => LocalUser::NO_LOGIN.map(String::from).into(),
                shell => Vec::from_iter(text(shell.as_ref())),
            },
            is_locked: it.is_locked,
            is_disabled: it.is_disabled,
            is_of_a_package: it.is_of_a_package,
        }),
        Item::Group(it) => wire::Entry::Group(wire::LocalGroup {
            name: it.name.to_string(),
            gid: it.gid,
            members: texts(&it.members),
            is_of_a_package: it.is_of_a_package,
        }),
        Item::Unit(it) => wire::Entry::Unit(wire::Unit {
            name: it.name.clone(),
            enabled: it.enabled.clone(),
            active: it.active.clone(),
        }),
    }
}

pub(super) fn survey(node: &Node) -> Option<InventorySurvey> {
    if !node.has_inventory() {
        return None;
    }
    let mut survey = InventorySurvey::default();
    for entry in node.entries() {
        match &entry.item {
            Item::Path(it) => {
                survey.digests.extend(it.digest.as_ref().map(|_| it.path.to_string()));
                survey.paths.insert(it.path.to_string())
            }
            Item::User(it) => survey.users.insert(it.name.to_string()),
            Item::Group(it) => survey.groups.insert(it.name.to_string()),
            Item::Unit(it) => survey.units.insert(it.name.clone()),
        };
    }
    for listener in &node.listeners {
        match listener {
            Listener::Unix(path) => survey.unix_sockets.insert(path.to_string()),
            Listener::Port { protocol: Protocol::Udp, port, .. } => {
                survey.ports.insert((Transport::Udp, *port))
            }
            Listener::Port { port, .. } => survey.ports.insert((Transport::Tcp, *port)),
        };
    }
    survey.routes = node.http_routes.iter().map(|route| (route.port, route.path.clone())).collect();
    Some(survey)
}

/// Keys are only looked up, and never shown.
pub(super) fn facts(seen: SeenInventory) -> InventoryFacts {
    let tamed = |cause: String| tame(&cause);
    let mut facts = InventoryFacts::default();
    facts.package_manager = seen.package_manager.map(tamed);
    facts.paths = seen.paths.into_iter().map(|(key, it)| (key, it.map(path))).collect();
    facts.users = seen.users.into_iter().map(|(key, it)| (key, it.map(user))).collect();
    facts.groups = seen.groups.into_iter().map(|(key, it)| (key, it.map(group))).collect();
    facts.units =
        seen.units.into_iter().map(|(key, it)| (key, it.map(unit).map_err(tamed))).collect();
    facts.sockets = seen.sockets.into_iter().map(|(it, socket)| (protocol(it), socket)).collect();
    facts.unix_sockets = seen.unix_sockets;
    facts.statuses = seen.statuses.into_iter().map(|(key, it)| (key, it.map_err(tamed))).collect();
    facts
}

fn path(seen: SeenEntry) -> PathFacts {
    let mut facts = PathFacts::default();
    facts.kind = tame(&seen.kind);
    facts.owner = (seen.owner.0, tame(&seen.owner.1));
    facts.group = (seen.group.0, tame(&seen.group.1));
    facts.mode = seen.mode;
    facts.size = seen.size;
    facts.digest = seen.digest.and_then(|hex| Digest::new(format!("sha256:{hex}")).ok());
    facts
}

fn user(seen: SeenUser) -> UserFacts {
    let mut facts = UserFacts::default();
    facts.uid = seen.uid;
    facts.group = (seen.group.0, tame(&seen.group.1));
    facts.groups = seen.groups;
    facts.gecos = tame(&seen.gecos);
    facts.home = tame(&seen.home);
    facts.shell = tame(&seen.shell);
    facts.is_locked = seen.is_locked;
    facts.is_disabled = seen.is_disabled;
    facts
}

fn group((gid, members): (u32, BTreeSet<String>)) -> GroupFacts {
    let mut facts = GroupFacts::default();
    facts.gid = gid;
    facts.members = members;
    facts
}

fn unit(seen: SeenUnit) -> UnitFacts {
    let mut facts = UnitFacts::default();
    facts.load = tame(&seen.load);
    facts.enabled = tame(&seen.enabled);
    facts.active = tame(&seen.active);
    facts.is_busy = seen.is_busy;
    facts
}

pub(super) fn protocol(transport: Transport) -> Protocol {
    match transport {
        Transport::Tcp => Protocol::Tcp,
        Transport::Udp => Protocol::Udp,
    }
}
