//! The `switches` and `nodes` of a project's `x-plumbline`, which name its networks and services.

use std::collections::BTreeSet;

use plumbline_contracts::extension::KEY;

use super::{Lowering, Machine};
use crate::block::{self, NODES, SWITCHES};
use crate::compose::secret_words;
use crate::conform::{Conformer, Owner};
use crate::report::{Reporter, code};
use crate::schema::{EXTENSION, Shape};
use crate::tree::{Entry, Node, Span};

/// The two parts, held against the grammar that they have in a scenario.
pub(super) fn read(root: &Node, report: &mut Reporter) -> Node {
    let Some(written) = root.entry(KEY) else { return Node::empty_map(root.span) };
    let mut parts = written.node.clone();
    parts.retain(|part| [SWITCHES, NODES].contains(&&*part.key));
    let mut conformer = Conformer { report, retired: &mut BTreeSet::new() };
    let owner = Owner { name: KEY, span: written.key_span };
    conformer.value(&mut parts, Shape::Record(&EXTENSION), owner);
    for network in parts.entries_of(SWITCHES) {
        check_name(root, "networks", &network.key, network.key_span, report);
        if let Some(gateway) = network.node.get("gateway")
            && let Some(name) = gateway.text()
        {
            check_name(root, "services", name, gateway.span, report);
        }
    }
    for service in parts.entries_of(NODES) {
        check_name(root, "services", &service.key, service.key_span, report);
        block::check_node(&service.node, report);
        for script in block::scripts(&service.node).filter(|it| secret_words::is_filled_in(it)) {
            let message = "a variable's value is put into this script, which is stored and shown";
            let hint = "write `$$NAME` to leave a variable to the shell";
            report.warn(code::VARIABLE, script.span, message, hint);
        }
    }
    parts
}

fn check_name(root: &Node, section: &str, name: &str, span: Span, report: &mut Reporter) {
    if root.at([section, name]).is_none() {
        let shown = report.quote_text(name, span);
        let message = format!("{shown} is not among the `{section}` that are in use");
        let names = root.entries_of(section).iter().map(|entry| &*entry.key);
        let hint = report.suggest(name, names, format!("name one under `{section}`"));
        report.error(code::REFERENCE, span, message, hint);
    }
}

impl<'a> Lowering<'a, '_> {
    pub(super) fn routing_and_hooks(&mut self, machine: &mut Machine<'_>) {
        let Some(entry) = self.block_entry(NODES, machine.name) else { return };
        machine.extension.routing = block::routing(&entry.node);
        machine.extension.hooks = block::hooks(&entry.node);
        self.places.add_block_entry(&machine.address, entry);
    }

    /// The service that is the gateway of `network`, and where the block says so.
    pub(super) fn gateway_service(&mut self, network: &str) -> Option<(&'a str, &'a Entry)> {
        let entry = self.block_entry(SWITCHES, network)?;
        let gateway = entry.node.get("gateway")?;
        let name = gateway.text()?;
        if self.nodes.contains_key(name) {
            return Some((name, entry));
        }
        if self.root.at(["services", name]).is_some() {
            let message = format!("{} has no replicas", self.report.quote(gateway));
            self.report.error(code::REFERENCE, gateway.span, message, "name a service that runs");
        }
        None
    }

    fn block_entry(&self, part: &str, name: &str) -> Option<&'a Entry> {
        self.block.get(part)?.entry(name)
    }
}
