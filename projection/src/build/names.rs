//! The host names of nodes that have `names`, and what is wrong with those.

use std::collections::HashMap;
use std::net::IpAddr;

use plumbline_contracts::Digest;

use super::Builder;
use crate::limits::MAX_INSTANCES;
use crate::spec::NodePayload;
use crate::{Node, NoteKind, Reading, is_domain_name};

const POINTER: &str = "/x-plumbline/names";
/// A host name is one DNS label, unless it was written out. Then Linux takes one more character.
const LONGEST_LABEL: usize = 63;
const LONGEST_HOSTNAME: usize = 64;
const SUFFIX_DIGITS: usize = 6;
/// The C library asks three servers, and the first is the gateway.
pub(super) const MOST_SERVERS: usize = 2;

/// For each name in lower case, the one instance that would have it. `None` if there are several.
pub(super) struct Claims(HashMap<String, Option<String>>);

impl Claims {
    pub(super) fn of(reading: &Reading) -> Self {
        let mut claims = HashMap::new();
        let nodes = || reading.nodes.values().map(|(payload, _)| payload);
        if nodes().all(|payload| payload.extension.names.is_none()) {
            return Self(claims);
        }
        for payload in nodes() {
            let written = payload.extension.names.iter();
            let written = written.flat_map(|it| it.aliases.values().flatten().chain(&it.hostname));
            for instance in instance_names(payload) {
                let own = [instance.clone(), hostname(&instance)];
                for name in written.clone().cloned().chain(own) {
                    let claim = claims.entry(name.to_ascii_lowercase());
                    let owner = claim.or_insert_with(|| Some(instance.clone()));
                    owner.take_if(|owner| *owner != instance);
                }
            }
        }
        Self(claims)
    }

    /// The host name of an instance whose node has `names` and no `hostname`. Neighbours resolve it, so one that
    /// nobody wrote must not take a name that somebody did.
    pub(super) fn hostname(&self, instance: &str) -> String {
        let mut label = hostname(instance);
        let is_free = label.eq_ignore_ascii_case(instance) || self.0.get(&label) != Some(&None);
        if is_free && label.len() <= LONGEST_LABEL {
            return label;
        }
        label.truncate(label.floor_char_boundary(LONGEST_LABEL - SUFFIX_DIGITS - 1));
        format!("{label}-{}", &Digest::of(instance).hex()[..SUFFIX_DIGITS])
    }
}

impl Builder<'_> {
    pub(super) fn check_names(&mut self, Node { address: node, names, network_of, .. }: &Node) {
        let Some(names) = names else { return };
        let resolves = !names.extra_hosts.is_empty() || !names.dns.is_empty();
        if network_of.is_some() && (resolves || !names.dns_search.is_empty()) {
            let message =
                "`extra_hosts`, `dns` and `dns_search` come with the network that it shares";
            self.refuse::<()>(node, POINTER, message, "give them to the owner of that network");
        }
        let hint = "use letters, digits, `-` and `_`, with dots between parts of at most 63";
        let written = (names.hostname.iter().map(|name| ("hostname", name)))
            .chain(names.extra_hosts.keys().map(|name| ("extra_hosts", name)));
        // A lone dot asks for no search domain.
        let domains = names.dns_search.iter().filter(|domain| *domain != ".");
        for (key, name) in written.chain(domains.map(|domain| ("dns_search", domain))) {
            let pointer = format!("{POINTER}/{key}");
            let dotless = if key == "dns_search" { name.trim_end_matches('.') } else { name };
            if !is_domain_name(dotless) || name.starts_with('-') {
                let message = format_args!("`{name}` in `{key}` is not a domain name");
                self.refuse::<()>(node, &pointer, message, hint);
            } else if key == "hostname" && name.len() > LONGEST_HOSTNAME {
                let message =
                    format_args!("a `hostname` has at most {LONGEST_HOSTNAME} characters");
                self.refuse::<()>(node, &pointer, message, "shorten it");
            }
        }
        if names.dns.len() > MOST_SERVERS {
            let message = format_args!("`dns` can have at most {MOST_SERVERS} servers");
            self.refuse::<()>(node, &format!("{POINTER}/dns"), message, "remove the others");
        }
        for (switch, aliases) in &names.aliases {
            self.switch(switch, node, &format!("{POINTER}/aliases"));
            for alias in aliases.iter().filter(|alias| !is_domain_name(alias)) {
                let text = format!("`{alias}` does not resolve, because DNS cannot spell it");
                self.note(NoteKind::Warning, node, &text);
            }
        }
    }

    /// The checks that need each machine's addresses.
    pub(super) fn check_resolvers(&mut self) {
        let blueprint = &self.blueprint;
        let subnets = || blueprint.networks.values().filter_map(|network| network.subnet);
        let is_outside = |server: &IpAddr| {
            !server.is_loopback() && !subnets().any(|subnet| subnet.net.contains(server))
        };
        let mut hijacked = Vec::new();
        let mut unreachable = Vec::new();
        for instance in blueprint.instances.values() {
            let Some(names) = &instance.node.names else { continue };
            let node = &instance.node.address;
            let held = || instance.nics.iter().filter_map(|nic| nic.address);
            for (name, addresses) in &names.extra_hosts {
                let is_hostname = name.eq_ignore_ascii_case(&instance.hostname);
                let is_own = |address: &IpAddr| {
                    address.is_loopback() || is_hostname && held().any(|it| it.addr() == *address)
                };
                let is_local = is_hostname || name.eq_ignore_ascii_case("localhost");
                if is_local && !addresses.iter().all(is_own) {
                    hijacked.push((node.clone(), name.clone()));
                }
            }
            let mut networks = instance.nics.iter().map(|nic| &blueprint.networks[&nic.network]);
            let is_open = networks.any(|network| network.egress && network.domains.is_none());
            if !is_open && names.dns.iter().any(is_outside) {
                unreachable.push(node.clone());
            }
        }
        hijacked.dedup();
        unreachable.dedup();
        for (node, name) in hijacked {
            let message =
                format_args!("`extra_hosts` gives the machine's own name `{name}` another address");
            self.refuse::<()>(
                &node,
                &format!("{POINTER}/extra_hosts"),
                message,
                "remove the entry",
            );
        }
        for node in unreachable {
            self.note(NoteKind::Warning, &node, "it cannot reach `dns` servers outside the range");
        }
    }
}

pub(crate) fn instance_names(node: &NodePayload) -> impl Iterator<Item = String> {
    let count = node.count.unwrap_or(1);
    (1..=count.min(MAX_INSTANCES))
        .map(move |i| if count == 1 { node.name.clone() } else { format!("{}-{i}", node.name) })
}

/// An instance's name as one DNS label.
pub(crate) fn hostname(name: &str) -> String {
    name.replace(".__private.", "-")
        .replace(['.', '_'], "-")
        .trim_end_matches('-')
        .to_ascii_lowercase()
}
