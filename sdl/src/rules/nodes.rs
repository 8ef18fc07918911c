//! Rules for nodes, their features, and how they are connected.

use std::collections::HashSet;
use std::net::IpAddr;

use super::{Rules, count};
use crate::report::{code, quoted};
use crate::schema::{forms, section};
use crate::tree::{Entry, Node, Value};

/// The reference to the node whose network namespace this one shares.
pub(crate) fn shared_namespace(node: &Node) -> Option<&Node> {
    node.at(["runtime", "container", "namespaces", "network", "target_node_ref"])
}

impl Rules<'_, '_> {
    pub(super) fn nodes(&mut self) {
        for node in self.document.section(section::NODES) {
            if node.node.text_of("type") == Some("switch") {
                self.switch(&node.node);
                continue;
            }
            self.operating_system(&node.node);
            self.services(node.node.items_of("services"));
            self.roles(&node.node);
            self.feature_dependencies(node);
            self.namespace_sharing(node);
        }
    }

    fn switch(&mut self, switch: &Node) {
        for field in switch.entries().iter().filter(|f| !matches!(&*f.key, "type" | "description"))
        {
            let is_set =
                !field.node.is_empty() || &*field.key == "runtime" && !field.node.is_null();
            if is_set && !field.node.is_invalid() {
                let hint = "a switch has only `type` and `description`; its subnet goes under `infrastructure`";
                let message = format!("a switch cannot have `{}`", field.key);
                self.conflict(field.key_span, message, hint);
            }
        }
    }

    fn operating_system(&mut self, node: &Node) {
        for (field, needed, example) in
            [("os_version", "os_distribution", "debian"), ("os_distribution", "os", "linux")]
        {
            if let Some(entry) = node.filled(field)
                && node.filled(needed).is_none()
            {
                let hint = format!("add it, as in `{needed}: {example}`");
                self.missing(entry.key_span, format!("`{field}` needs `{needed}`"), hint);
            }
        }
    }

    fn services(&mut self, services: &[Node]) {
        self.distinct(services, "name", "services");
        self.distinct_by(services, "port", "two services have this port and protocol", |service| {
            let port = service.get("port")?.integer()?;
            Some((port, service.text_or("protocol", "tcp")?.to_lowercase()))
        });
    }

    fn roles(&mut self, node: &Node) {
        if node.get("roles").is_some_and(Node::is_invalid) {
            return;
        }
        let names = || node.entries_of("roles").iter().map(|role| &*role.key);
        let roles: HashSet<&str> = names().collect();
        for binding in ["features", "conditions", "injects"].iter().flat_map(|f| node.entries_of(f))
        {
            let Some(role) = binding.node.text().filter(|role| !role.is_empty()) else { continue };
            if !roles.contains(role) {
                let message = format!("this node has no role {}", self.report.quote(&binding.node));
                let hint = self.report.suggest(role, names(), "add it to the node's `roles`");
                self.report.error(code::REFERENCE, binding.node.span, message, hint);
            }
        }
    }

    fn feature_dependencies(&mut self, node: &Entry) {
        let bindings = node.node.entries_of("features");
        let bound: HashSet<&str> = bindings.iter().map(|binding| &*binding.key).collect();
        for binding in bindings {
            let Some(feature) = self.document.find(section::FEATURES, &binding.key) else {
                continue;
            };
            for needed in feature.node.items_of("dependencies").iter().filter_map(Node::text) {
                if self.report.is_full() {
                    return;
                }
                if !bound.contains(needed) {
                    let feature = quoted(&binding.key);
                    let needed = quoted(needed);
                    let message = format!("{feature} depends on {needed}, which this node lacks");
                    let hint = format!("add {needed} to the node's `features`");
                    self.report.error(code::REFERENCE, binding.key_span, message, hint);
                }
            }
        }
    }

    fn namespace_sharing(&mut self, node: &Entry) {
        let Some(reference) = shared_namespace(&node.node) else { return };
        let Some(owner) = self.document.target_of(reference, section::NODES) else { return };
        self.expect_type(&owner.key, reference.span, "compute", "name a compute node");
        let entry = |node: &Entry| self.document.find(section::INFRASTRUCTURE, &node.key);
        let is_connected = entry(node).is_some_and(|entry| {
            ["links", "properties", "acls"].iter().any(|field| entry.node.filled(field).is_some())
        });
        let (message, hint) = if shared_namespace(&owner.node).is_some() {
            ("this node has no network namespace of its own", "name the node that owns it")
        } else if [node, owner].into_iter().filter_map(entry).any(|entry| count(&entry.node) > 1) {
            ("nodes that share a network namespace must have a `count` of 1", "lower the count")
        } else if is_connected {
            (
                "a node that shares a namespace has no network of its own",
                "remove its links and rules",
            )
        } else {
            return;
        };
        self.conflict(reference.span, message, hint);
    }

    pub(super) fn infrastructure(&mut self) {
        for entry in self.document.section(section::INFRASTRUCTURE) {
            match self.document.find(section::NODES, &entry.key) {
                Some(node) => self.count(&node.node, &entry.node),
                None => self.entry_without_node(entry),
            }
            let rules = entry.node.items_of("acls");
            let nets = rules.iter().flat_map(|rule| [rule.get("from_net"), rule.get("to_net")]);
            for net in entry.node.items_of("links").iter().chain(nets.flatten()) {
                let Some(name) = net.text() else { continue };
                self.expect_type(name, net.span, "switch", "links and rules name switches");
            }
            self.distinct(rules, "name", "rules");
            if let Some(gateway) = entry.node.at(["properties", "gateway"]) {
                self.within_subnet(gateway, &entry.node, "the gateway");
            }
            self.addresses(&entry.node);
        }
    }

    fn entry_without_node(&mut self, entry: &Entry) {
        if self.document.is_unread(section::NODES, &entry.key) {
            return;
        }
        let message = format!("{} is not declared under `nodes`", quoted(&entry.key));
        let hint = if entry.key_span.file != 0 && self.is_half_exported(&entry.key) {
            "a module exports a node and its `infrastructure` entry together, or neither".into()
        } else {
            let nodes = self.document.section(section::NODES).iter().map(|node| &*node.key);
            self.report.suggest(&entry.key, nodes, "each entry here is about the node of that name")
        };
        self.report.error(code::REFERENCE, entry.key_span, message, hint);
    }

    fn is_half_exported(&self, name: &str) -> bool {
        [name.replacen(".__private.", ".", 1), name.replacen('.', ".__private.", 1)]
            .iter()
            .any(|other| self.document.find(section::NODES, other).is_some())
    }

    fn count(&mut self, node: &Node, entry: &Node) {
        let subject = if node.text_of("type") == Some("switch") {
            "a switch"
        } else if !node.entries_of("conditions").is_empty() {
            "a node with `conditions`"
        } else {
            return;
        };
        if count(entry) > 1 {
            let message = format!("{subject} cannot have a `count` above 1");
            self.conflict(entry.span_of("count"), message, "declare each one by itself");
        }
    }

    fn addresses(&mut self, entry: &Node) {
        let addresses = entry.items_of("properties");
        if addresses.is_empty() {
            return;
        }
        let links: HashSet<&str> = entry.items_of("links").iter().filter_map(Node::text).collect();
        let links_are_known = !entry.get("links").is_some_and(Node::has_errors);
        for address in addresses.iter().flat_map(Node::entries) {
            let Some(switch) = self.document.find(section::INFRASTRUCTURE, &address.key) else {
                continue;
            };
            let name = quoted(&address.key);
            let span = address.key_span;
            if !self.expect_type(&address.key, span, "switch", "an address belongs to a switch") {
                continue;
            }
            if links_are_known && !links.contains(&*address.key) {
                let message = format!("there is an address on {name}, but no link to it");
                self.conflict(span, message, format!("add {name} to `links`"));
            }
            match switch.node.get("properties").map(|properties| &properties.value) {
                Some(Value::Map(_)) => {
                    self.within_subnet(&address.node, &switch.node, "the address")
                }
                Some(Value::Invalid) => {}
                _ if switch.node.is_invalid() => {}
                _ => {
                    let hint = format!("give {name} `properties` with a `cidr` and a `gateway`");
                    let message = format!("{name} has no subnet, so it has no addresses");
                    self.conflict(span, message, hint);
                }
            }
        }
    }

    fn within_subnet(&mut self, address: &Node, switch: &Node, noun: &str) {
        let Some(cidr) = switch.at(["properties", "cidr"]) else { return };
        let subnet = cidr.text().and_then(forms::subnet);
        let parsed = address.text().and_then(|text| text.parse::<IpAddr>().ok());
        if subnet.zip(parsed).is_some_and(|(subnet, address)| !subnet.contains(&address)) {
            let shown = self.report.quote(address);
            let subnet = self.report.quote(cidr);
            let message = format!("{noun}, {shown}, is outside the subnet, {subnet}");
            self.conflict(address.span, message, "choose an address inside it, or change `cidr`");
        }
    }
}
