//! A plan's authority rows and substrate constraints, in RAES's order.

use std::collections::HashMap;
use std::sync::Arc;

use plumbline_contracts::Address;
use plumbline_contracts::authority::{
    Grant, Kind, Mode, Posture, Provenance, Scope, Source, SubjectId, SubstrateConstraint,
    ValueDomain,
};
use serde_json::Value;

use super::grants::{Grants, Scopes};
use super::{Compiler, Result, address, is_switch, text, texts};
use crate::realization::{Substrate, VIRTUAL_MACHINE};
use crate::schema::section;
use crate::tree::{Entry, Node};

/// A declaration that has a row for each of its section's kinds.
struct Subject<'a> {
    id: SubjectId,
    declaration: &'a Entry,
    /// Few nodes have one, and knowing that spares a search for each of 63 kinds.
    has_runtime: bool,
}

impl<'a> Compiler<'a> {
    pub(super) fn authority(&mut self) -> Result<()> {
        let nodes = self.subjects(section::NODES)?;
        let content = self.subjects(section::CONTENT)?;
        let scopes = Scopes::new(self.document.realization());
        for kind in Kind::REGISTERED {
            let subjects = if kind.name == "content-type" { &content } else { &nodes };
            let is_inventory = kind.is_inventory();
            let mut grants = Grants::new(kind, &scopes);
            for subject in subjects {
                let written = if subject.has_runtime || !is_inventory {
                    subject.declaration.node.at(kind.authored_path.split('.'))
                } else {
                    None
                };
                let grant = match written {
                    Some(value) if has_no_row(kind, value) => continue,
                    Some(value) => {
                        self.current = value.span;
                        self.spend(allowed_bytes(value))?;
                        grants.authored(value)?
                    }
                    None => grants.omitted(&subject.declaration.key),
                };
                self.set.authority.push(subject.id, grant);
            }
        }
        self.topology_rows()?;
        self.declared_rows()
    }

    fn subjects(&mut self, section: &'static str) -> Result<Vec<Subject<'a>>> {
        let mut subjects = Vec::with_capacity(self.document.section(section).len());
        for declaration in self.document.section(section) {
            let kind = match section {
                section::CONTENT => "content",
                _ if is_switch(declaration) => "network",
                _ => "node",
            };
            let path = format!("{section}.{}", declaration.key);
            let id = self.set.authority.subject(address(kind, &[&declaration.key])?, path);
            let has_runtime = declaration.node.get("runtime").is_some();
            subjects.push(Subject { id, declaration, has_runtime });
        }
        Ok(subjects)
    }

    fn topology_rows(&mut self) -> Result<()> {
        let topology = self.topology;
        let nodes =
            topology.nodes.iter().map(|name| (address("node", &[name]), &topology.of_node[name]));
        let accounts = topology
            .accounts
            .iter()
            .map(|name| (address("account", &[name]), &topology.of_account[name]));
        let controllers = topology
            .controlling()
            .map(|(node, place)| (address("domain-controller", &[&place.domain.key, node]), place));
        for (address, place) in nodes.chain(accounts).chain(controllers) {
            let path = format!("{}.{}.topology", section::DOMAINS, place.domain.key);
            self.derived_row("domain-topology", address?, path, Scope::None);
        }
        Ok(())
    }

    fn declared_rows(&mut self) -> Result<()> {
        let stateful =
            [(section::ARTIFACTS, "generated-artifact"), (section::VOLUMES, "persistent-volume")];
        for (section, kind) in stateful {
            for Entry { key, .. } in self.document.section(section) {
                let path = format!("{section}.{key}");
                self.derived_row(kind, address(kind, &[key])?, path, Scope::Own);
            }
        }
        for Entry { key, node, .. } in self.document.section(section::CONTENT) {
            let Some(binding) = node.filled("service_materialization") else { continue };
            let profile = binding.node.text_of("interface_profile").unwrap_or("service-content");
            self.derived_row(
                &format!("{profile}-materialization"),
                address("content", &[key])?,
                format!("content.{key}.service_materialization"),
                Scope::At(format!("#/content/{key}/service_materialization")),
            );
        }
        Ok(())
    }

    fn derived_row(&mut self, kind: &str, address: Address, path: String, scope: Scope) {
        let kind = Kind::named(kind).expect("the derived kinds are named as in RAES");
        let mut grant = Grant::omitted(kind, Mode::Exact, Source::ProcessorDerived, scope);
        // No part of the scenario governs what the processor worked out by itself.
        if grant.scope == Scope::None {
            grant.provenance = Provenance::ProcessorDerived;
        }
        let subject = self.set.authority.subject(address, path);
        self.set.authority.push(subject, &Arc::new(grant));
    }

    pub(super) fn constraints(&mut self) -> Result<()> {
        let written = self.document.realization().constraints.iter();
        let by_node: HashMap<&str, _> = written
            .filter_map(|item| Some((item.0.pointer.strip_prefix("/nodes/")?, item)))
            .collect();
        for node in self.document.section(section::NODES).iter().filter(|node| !is_switch(node)) {
            let mut constraint =
                SubstrateConstraint::open(address("node", &[&node.key])?, &node.key);
            if let Some((place, substrate)) = by_node.get(&*node.key) {
                constraint.governing_scope = place.reference();
                (constraint.posture, constraint.value_domain) = terms(substrate);
            }
            self.set.constraints.push(constraint);
        }
        Ok(())
    }
}

/// Rows share a variable's allowed values in memory, but each spells them out when it is written.
fn allowed_bytes(value: &Node) -> usize {
    let allowed = value.substitution.iter().flat_map(|substitution| substitution.allowed.iter());
    allowed.filter_map(Node::typed).map(|text| 2 * (text.len() + r#""","#.len())).sum()
}

/// RAES has no row for mounts that are all of a kind that a backend does not choose.
fn has_no_row(kind: &Kind, value: &Node) -> bool {
    let is_chosen = |mount: &Node| matches!(mount.text_of("source_kind"), Some("bind" | "tmpfs"));
    kind.name == "runtime-mounts"
        && !value.items().is_empty()
        && !value.items().iter().any(is_chosen)
}

fn terms(substrate: &Substrate) -> (Posture, Option<ValueDomain>) {
    let Substrate::Written(constraint) = substrate else {
        return (Posture::Exact, Some(ValueDomain::Exact { value: VIRTUAL_MACHINE.into() }));
    };
    let posture = match text(constraint, "posture") {
        "exact" => Posture::Exact,
        "constrained" => Posture::Constrained,
        _ => Posture::Open,
    };
    let domain =
        constraint.filled("domain").map(|Entry { node: domain, .. }| match text(domain, "kind") {
            "exact" => ValueDomain::Exact { value: text(domain, "value").into() },
            "enum" => {
                ValueDomain::Enum { values: texts(domain, "values").map(Value::from).collect() }
            }
            _ => ValueDomain::GovernedReference {
                authority: text(domain, "authority").into(),
                allowed_refs: texts(domain, "allowed_refs").map(String::from).collect(),
            },
        });
    (posture, domain)
}
