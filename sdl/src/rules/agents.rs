//! Rules for what agents are given.

use std::collections::HashSet;

use super::Rules;
use crate::report::code;
use crate::schema::section;
use crate::tree::Node;

impl Rules<'_, '_> {
    pub(super) fn agents(&mut self) {
        let agents = self.document.section(section::AGENTS);
        if agents.is_empty() {
            return;
        }
        let nodes = self.document.section(section::NODES).iter();
        let services = nodes.flat_map(|node| node.node.items_of("services"));
        let services: HashSet<&str> = services.filter_map(|it| it.text_of("name")).collect();
        for agent in agents.iter().map(|agent| &agent.node) {
            let known = |field| agent.items_at(["initial_knowledge", field]);
            self.expect_preconditions(agent.items_of("starting_assertions"), "an agent");
            for (references, wanted, hint) in [
                (agent.items_of("allowed_subnets"), "switch", "name a switch"),
                (known("subnets"), "switch", "name a switch"),
                (known("hosts"), "compute", "name a compute node"),
            ] {
                for reference in references {
                    let Some(name) = reference.text() else { continue };
                    self.expect_type(name, reference.span, wanted, hint);
                }
            }
            for service in known("services") {
                let Some(name) = service.text() else { continue };
                if !services.contains(name) && !self.document.may_hide(name) {
                    let message = format!("no node has a service {}", self.report.quote(service));
                    let otherwise = "write the `name` of an item in a node's `services`";
                    let hint = self.report.suggest(name, services.iter().copied(), otherwise);
                    self.report.error(code::REFERENCE, service.span, message, hint);
                }
            }
            self.interactive_access(agent);
        }
    }

    fn interactive_access(&mut self, agent: &Node) {
        let held: HashSet<_> = agent.items_of("starting_accounts").iter().map(Node::text).collect();
        let mut endpoints = HashSet::new();
        for entry in agent.entries_of("interactive_access") {
            let access = &entry.node;
            self.expect_compute(access, "target_ref");
            let Some(node) = self.document.follow(access, "target_ref", section::NODES) else {
                continue;
            };
            if access.text_of("channel").is_some_and(|it| !endpoints.insert((&node.key, it))) {
                let message = "the agent already has access to this node by this channel";
                self.report.error(code::REPEATED, entry.key_span, message, "remove one");
            }
            let Some(account) = self.document.follow(access, "account_ref", section::ACCOUNTS)
            else {
                continue;
            };
            let span = access.span_of("account_ref");
            if account.node.text_of("node").is_some_and(|home| home != &*node.key) {
                let message = "this account is on another node than `target_ref`";
                self.conflict(span, message, "name an account of that node");
            } else if !held.contains(&Some(&*account.key)) && !held.contains(&None) {
                let message = "the agent does not hold this account";
                self.conflict(span, message, "add it to the agent's `starting_accounts`");
            }
        }
    }
}
