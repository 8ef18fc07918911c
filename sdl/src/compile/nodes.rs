//! Nodes, switches, the features on nodes, and domain controllers.

use std::collections::BTreeSet;

use plumbline_contracts::extension::{KEY, NodeExtension};
use plumbline_contracts::{Address, ResourceType};
use serde_json::{Value, json};

use super::json::{object, record};
use super::{Compiler, Result, address, is_switch, text, texts};
use crate::block;
use crate::rules::{Membership, shared_namespace};
use crate::schema::{FEATURE, INFRASTRUCTURE, NODE, forms, section};
use crate::tree::{Entry, Node};

impl Compiler<'_> {
    pub(super) fn node(&mut self, node: &Entry) -> Result<()> {
        let name = &*node.key;
        let fields = &node.node;
        let mut dependencies = Vec::new();
        let mut infrastructure = json!({});
        if let Some(entry) = self.document.find(section::INFRASTRUCTURE, name) {
            self.begin(entry)?;
            infrastructure = record(&entry.node, &INFRASTRUCTURE);
            for other in texts(&entry.node, "dependencies").chain(texts(&entry.node, "links")) {
                dependencies.push(self.node_address(other)?);
            }
        }
        let count = infrastructure["count"].clone();
        let has_a_way_out = infrastructure["properties"]["internal"] == false;
        let spec = object([("node", record(fields, &NODE)), ("infrastructure", infrastructure)]);
        if is_switch(node) {
            let mut payload = object([
                ("name", name.into()),
                ("node_kind", "switch".into()),
                ("node_name", name.into()),
                ("spec", spec),
            ]);
            if has_a_way_out && let Some(egress) = self.document.root().at([KEY, "egress"]) {
                let domains: BTreeSet<_> =
                    texts(egress, "domains").filter_map(forms::domain).collect();
                payload[KEY] = json!({"domains": domains});
            }
            let gateway = self.document.root().at([KEY, block::SWITCHES, name, "gateway"]);
            if let Some(gateway) = gateway.and_then(Node::text) {
                payload[KEY]["gateway"] = json!(address("node", &[gateway])?);
            }
            let own = address("network", &[name])?;
            return self.add(own, ResourceType::Network, &payload, dependencies);
        }

        let membership = self.topology.of_node.get(name);
        if let Some(member) = membership.filter(|place| !place.is_controller) {
            dependencies.extend(controller_placements(member.domain, &member.controllers)?);
        }
        let owner =
            shared_namespace(fields).and_then(|r| self.document.target_of(r, section::NODES));
        let owner = owner.map(|owner| address("node", &[&owner.key])).transpose()?;
        let mut payload = object([
            ("architecture", text(fields, "architecture").into()),
            ("count", count),
            ("domain_topology", self.domain_topology(membership)?),
            ("name", name.into()),
            ("network_namespace_target", owner.as_ref().map_or("", Address::as_str).into()),
            ("node_kind", "compute".into()),
            ("node_name", name.into()),
            ("os_distribution", text(fields, "os_distribution").into()),
            ("os_family", text(fields, "os").into()),
            ("os_version", text(fields, "os_version").into()),
            ("spec", spec),
        ]);
        if let Some(entry) = self.document.root().at([KEY, block::NODES, name]) {
            let mut extension = NodeExtension::default();
            extension.routing = block::routing(entry);
            extension.hooks = block::hooks(entry);
            if extension != NodeExtension::default() {
                payload[KEY] = json!(extension);
            }
        }
        dependencies.extend(owner);
        let own = address("node", &[name])?;
        self.add(own.clone(), ResourceType::Node, &payload, dependencies)?;
        let features = fields.entries_of("features");
        features.iter().try_for_each(|binding| self.feature(name, &own, binding))
    }

    fn feature(&mut self, node: &str, node_address: &Address, binding: &Entry) -> Result<()> {
        let Some(feature) = self.document.find(section::FEATURES, &binding.key) else {
            return Ok(());
        };
        self.begin(feature)?;
        let name = &*feature.key;
        let role = binding.node.text().unwrap_or_default();
        let mut dependencies = vec![node_address.clone()];
        for needed in texts(&feature.node, "dependencies") {
            dependencies.push(address("feature", &[node, needed])?);
        }
        let spec = object([
            ("binding", json!({"node": node, "role": role})),
            ("template", record(&feature.node, &FEATURE)),
        ]);
        let payload = object([
            ("feature_name", name.into()),
            ("name", name.into()),
            ("node_address", node_address.as_str().into()),
            ("node_name", node.into()),
            ("role_name", role.into()),
            ("spec", spec),
            ("template_address", format!("template.feature.{name}").into()),
        ]);
        self.current = binding.key_span;
        let own = address("feature", &[node, name])?;
        self.add(own, ResourceType::FeatureBinding, &payload, dependencies)
    }

    pub(super) fn domain_controllers(&mut self) -> Result<()> {
        let topology = self.topology;
        for (node, place) in topology.controlling() {
            self.current = place.span;
            let domain = &*place.domain.key;
            let target = address("node", &[node])?;
            let payload = object([
                ("domain_topology", self.domain_topology(Some(place))?),
                ("name", format!("{node}.{domain}").into()),
                ("spec", json!({})),
                ("target_address", target.as_str().into()),
            ]);
            let own = address("domain-controller", &[domain, node])?;
            self.add(own, ResourceType::DomainControllerPlacement, &payload, vec![target])?;
        }
        Ok(())
    }

    pub(super) fn domain_topology(&self, place: Option<&Membership<'_>>) -> Result<Value> {
        let Some(place) = place else { return Ok(Value::Null) };
        let fields = &place.domain.node;
        let authority = self.document.follow(fields, "authority_account_ref", section::ACCOUNTS);
        let authority = authority.map(|account| address("account", &[&account.key])).transpose()?;
        let controllers = place.controllers.iter().map(|name| address("node", &[name]));
        Ok(json!({
            "authority_account_address": authority,
            "controller_addresses": controllers.collect::<Result<Vec<_>>>()?,
            "dns_name": text(fields, "dns_name"),
            "domain_id": &*place.domain.key,
            "netbios_name": text(fields, "netbios_name"),
            "profile": text(fields, "profile"),
            "role": if place.is_controller { "controller" } else { "member" },
        }))
    }
}

pub(super) fn controller_placements(domain: &Entry, controllers: &[&str]) -> Result<Vec<Address>> {
    controllers.iter().map(|node| address("domain-controller", &[&domain.key, node])).collect()
}
