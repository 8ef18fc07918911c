//! A whole scenario with its imports joined, in which every reference that is left resolves.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use crate::module::Module;
use crate::realization::Realization;
use crate::references::{Reference, for_each_reference};
use crate::report::{Reporter, code, did_you_mean, quoted};
use crate::schema::{Field, SCENARIO, Section, Shape, Target, section};
use crate::tree::{Entry, Node, Value};

pub(crate) struct Document {
    module: Module,
    index: Index,
}

/// The names in each section.
struct Index {
    sections: HashMap<Section, Declared>,
    /// Sections with an error of their own, of whose names nothing is known.
    unread_sections: Vec<Section>,
    nested_entities: HashSet<String>,
}

#[derive(Default)]
struct Declared {
    in_order: Vec<Arc<str>>,
    positions: HashMap<Arc<str>, usize>,
}

impl Document {
    pub(crate) fn new(mut module: Module, report: &mut Reporter) -> Self {
        let index = Index::of(&module.root);
        let unread = &module.unread_namespaces;
        for_each_reference(&mut module.root, Shape::Record(&SCENARIO), &mut |target, node| {
            if !index.resolves(target, node, unread, report) {
                node.value = Value::Invalid;
            }
        });
        Self { module, index }
    }

    pub(crate) fn root(&self) -> &Node {
        &self.module.root
    }

    pub(crate) fn realization(&self) -> &Realization {
        &self.module.realization
    }

    pub(crate) fn has_namespace(&self, namespace: &str) -> bool {
        namespace.is_empty() || self.module.namespaces.contains(namespace)
    }

    /// Whether an earlier error may be why `name` is not found in `section`.
    pub(crate) fn is_unread(&self, section: &str, name: &str) -> bool {
        self.index.is_unread(section, name, &self.module.unread_namespaces)
    }

    /// Whether an earlier error may be why `reference`, to any section, is not found.
    pub(crate) fn may_hide(&self, reference: &str) -> bool {
        let is_unread = |part| self.module.unread_namespaces.contains(part);
        !self.index.unread_sections.is_empty() || reference.split('.').take(2).any(is_unread)
    }

    pub(crate) fn section(&self, section: Section) -> &[Entry] {
        self.root().entries_of(section)
    }

    pub(crate) fn find(&self, section: &str, name: &str) -> Option<&Entry> {
        self.root().entries_of(section).get(self.index.position(section, name)?)
    }

    /// The declaration that a reference names, and its section.
    pub(crate) fn resolve(&self, target: Target, reference: &Node) -> Option<(Section, &Entry)> {
        let reference = Reference::parse(target, reference.text()?)?;
        reference
            .sections()
            .find_map(|section| Some((section, self.find(section, reference.name)?)))
    }

    /// The declaration in `section` that a field of `owner` names.
    pub(crate) fn follow(&self, owner: &Node, field: &str, section: Section) -> Option<&Entry> {
        self.target_of(owner.get(field)?, section)
    }

    pub(crate) fn target_of(&self, reference: &Node, section: Section) -> Option<&Entry> {
        let qualified = || Some(self.resolve(Target::Qualified(section), reference)?.1);
        self.find(section, reference.text()?).or_else(qualified)
    }

    /// The sections that say something, and that nothing here acts on.
    pub(crate) fn not_executed(&self, lacks_evidence: bool) -> Vec<String> {
        let is_topology = |edge: &Entry| {
            matches!(edge.node.text_of("type"), Some("domain_controller_for" | "joins_domain"))
        };
        let is_listed = |field: &&Field| match field.name {
            section::RELATIONSHIPS => !self.section(field.name).iter().all(is_topology),
            section::EVIDENCE => lacks_evidence,
            name if self.module.retired.contains(name) => true,
            name => is_unexecuted(field) && self.root().filled(name).is_some(),
        };
        let sections = SCENARIO.fields.iter().filter(is_listed).map(|field| field.name.to_owned());
        sections.chain(self.participants_not_executed()).collect()
    }

    /// The same for the fields of agents and entities.
    fn participants_not_executed(&self) -> impl Iterator<Item = String> {
        const FIELDS: [(Section, &str); 3] = [
            (section::AGENTS, "authority_anchors"),
            (section::AGENTS, "interactive_access"),
            (section::ENTITIES, "events"),
        ];
        let is_stated = |(section, field): &(Section, &str)| {
            let declared = self.section(section);
            let members = nested_entities(declared).map(|(_, member)| member);
            declared.iter().map(|it| &it.node).chain(members).any(|it| it.filled(field).is_some())
        };
        FIELDS.into_iter().filter(is_stated).map(|(section, field)| format!("{section}.{field}"))
    }
}

impl Index {
    fn of(root: &Node) -> Self {
        let mut sections = HashMap::new();
        let mut unread_sections = Vec::new();
        for field in SCENARIO.fields.iter().filter(|field| is_section(field)) {
            let Some(section) = root.get(field.name) else { continue };
            if section.is_invalid() {
                unread_sections.push(field.name);
            }
            let in_order: Vec<_> =
                section.entries().iter().map(|entry| entry.key.clone()).collect();
            let positions = in_order.iter().cloned().zip(0..).collect();
            sections.insert(field.name, Declared { in_order, positions });
        }
        let members = nested_entities(root.entries_of(section::ENTITIES));
        let nested_entities = members.map(|(name, _)| name).collect();
        Self { sections, unread_sections, nested_entities }
    }

    fn position(&self, section: &str, name: &str) -> Option<usize> {
        self.sections.get(section)?.positions.get(name).copied()
    }

    fn has(&self, section: &str, name: &str) -> bool {
        self.position(section, name).is_some()
            || section == section::ENTITIES && self.nested_entities.contains(name)
    }

    fn is_unread(&self, section: &str, name: &str, namespaces: &BTreeSet<String>) -> bool {
        self.unread_sections.contains(&section)
            || name.split_once('.').is_some_and(|(first, _)| namespaces.contains(first))
    }

    fn resolves(
        &self,
        target: Target,
        node: &Node,
        unread: &BTreeSet<String>,
        report: &mut Reporter,
    ) -> bool {
        let Some(text) = node.text() else { return false };
        let is_empty = |section| self.sections.get(section).is_none_or(|it| it.in_order.is_empty());
        match target {
            Target::Anything => return true,
            Target::IfAny(section) if is_empty(section) => return true,
            _ => {}
        }
        let Some(reference) = Reference::parse(target, text) else {
            let (noun, hint) = match target {
                Target::Step => ("step", "write `WORKFLOW.STEP`"),
                _ => ("service", "write `nodes.NODE.services.SERVICE`"),
            };
            let message = format!("{} does not name a {noun}", report.quote(node));
            report.error(code::REFERENCE, node.span, message, hint);
            return false;
        };
        let name = reference.name;
        match reference.sections().filter(|section| self.has(section, name)).count() {
            1 => return true,
            0 if reference.sections().any(|section| self.is_unread(section, name, unread)) => {}
            0 => self.report_unknown(reference, node, report),
            _ => {
                let message = format!("{} is both an artifact and a volume", report.quote(node));
                let hint = "write `generated_artifacts.NAME` or `persistent_volumes.NAME`";
                report.error(code::REFERENCE, node.span, message, hint);
            }
        }
        false
    }

    fn report_unknown(&self, reference: Reference<'_>, node: &Node, report: &mut Reporter) {
        let sections: Vec<Section> = reference.sections().collect();
        let section = sections[0];
        let name = reference.name;
        let message =
            format!("{} is not declared under `{}`", report.quote(node), sections.join("` or `"));
        let unqualified = name.strip_prefix(section).and_then(|rest| rest.strip_prefix('.'));
        let private = name.split_once('.').map(|(first, rest)| format!("{first}.__private.{rest}"));
        let hint = if section == section::INFRASTRUCTURE && self.has(section::NODES, name) {
            "that node needs an entry of its own there, even if it is only `{}`".into()
        } else if let Some(bare) = unqualified.filter(|bare| self.has(section, bare)) {
            did_you_mean(bare)
        } else if private.is_some_and(|private| self.has(section, &private)) {
            format!("the module does not list it under `module.exports.{section}`")
        } else {
            let declared = sections.iter().filter_map(|section| self.sections.get(section));
            let names = declared.flat_map(|declared| &declared.in_order).map(|name| &**name);
            report.suggest(name, names, format!("declare it under {}", quoted(section)))
        };
        report.error(code::REFERENCE, node.span, message, hint);
    }
}

/// Whether a top-level field holds declarations by name.
pub(crate) fn is_section(field: &Field) -> bool {
    matches!(field.shape, Shape::Map(..))
}

/// Whether a top-level field is one that nothing here executes.
pub(crate) fn is_unexecuted(field: &Field) -> bool {
    let unread = matches!(
        field.shape,
        Shape::Unread | Shape::List(Shape::Unread) | Shape::Map(_, Shape::Unread)
    );
    unread && field.name != "variables"
}

/// The entities inside other entities, with their dotted names.
pub(crate) fn nested_entities(entities: &[Entry]) -> impl Iterator<Item = (String, &Node)> {
    /// Each name repeats its parent's, so without a bound they could fill the memory.
    const LONGEST: usize = 256;
    let mut open: Vec<(String, &Node)> =
        entities.iter().map(|entity| (entity.key.to_string(), &entity.node)).collect();
    let mut names = Vec::new();
    while let Some((name, entity)) = open.pop() {
        let members = entity.entries_of(section::ENTITIES).iter();
        for member in members.filter(|member| name.len() + member.key.len() < LONGEST) {
            names.push((format!("{name}.{}", member.key), &member.node));
            open.extend(names.last().cloned());
        }
    }
    names.into_iter()
}
