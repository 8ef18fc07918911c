//! Moves a module's declarations under its namespace, and into the file that imports it.

use std::collections::{HashMap, HashSet};

use crate::document::{is_section, nested_entities};
use crate::limits::{Budget, Limit};
use crate::module::Module;
use crate::references::{Reference, for_each_reference};
use crate::report::{Reporter, code, quoted};
use crate::schema::{SCENARIO, Section, Shape, Target, section};
use crate::tree::{Entry, Node, Value};

/// Whether each of a module's names is exported, by section.
struct Names<'a> {
    namespace: &'a str,
    exported: HashMap<Section, HashMap<String, bool>>,
}

pub(super) fn join(
    parent: &mut Module,
    mut child: Module,
    namespace: &str,
    budget: &mut Budget,
    report: &mut Reporter,
) -> Result<(), Limit> {
    let names = Names::of(&child.root, namespace, report);
    let mut added_text = 0;
    for_each_reference(&mut child.root, Shape::Record(&SCENARIO), &mut |target, node| {
        if let Some(renamed) = node.text().and_then(|text| names.reference(target, text)) {
            added_text += renamed.len();
            node.set_text(&renamed);
        }
    });
    budget.expand(0, added_text)?;

    let Value::Map(sections) = child.root.value else { return Ok(()) };
    for mut entry in sections {
        let Some(field) = SCENARIO.field(&entry.key) else { continue };
        if is_section(field) {
            for declaration in entry.node.entries_mut() {
                let Some(name) = names.renamed(field.name, &declaration.key) else { continue };
                budget.expand(0, name.len())?;
                declaration.key = name.into();
            }
            append(&mut parent.root, entry);
        } else if crate::document::is_unexecuted(field) && parent.root.filled(field.name).is_none()
        {
            append(&mut parent.root, entry);
        }
    }
    let rename = |section: &str, name: &str| names.renamed(section, name);
    parent.realization.join(child.realization, namespace, rename);
    parent.retired.append(&mut child.retired);
    let nested = |inner: &String| format!("{namespace}.{inner}");
    parent.namespaces.extend(child.namespaces.iter().map(nested));
    if !child.unread_namespaces.is_empty() {
        parent.unread_namespaces.insert(namespace.into());
    }
    Ok(())
}

fn append(root: &mut Node, section: Entry) {
    let Value::Map(sections) = &mut root.value else { return };
    let Some(own) = sections.iter_mut().find(|own| own.key == section.key) else {
        return sections.push(section);
    };
    match (&mut own.node.value, section.node.value) {
        (Value::Map(own), Value::Map(mut imported)) => own.append(&mut imported),
        (Value::Invalid, _) => {}
        (own, imported) => *own = imported,
    }
}

impl<'a> Names<'a> {
    fn of(root: &Node, namespace: &'a str, report: &mut Reporter) -> Self {
        let mut exported: HashMap<Section, HashMap<String, bool>> = HashMap::new();
        let sections = || SCENARIO.fields.iter().filter(|field| is_section(field)).map(|f| f.name);
        for section in sections() {
            let declared = root.entries_of(section).iter().map(|entry| entry.key.to_string());
            exported.insert(section, declared.map(|name| (name, false)).collect());
        }
        let entities = nested_entities(root.entries_of(section::ENTITIES));
        exported
            .entry(section::ENTITIES)
            .or_default()
            .extend(entities.map(|(name, _)| (name, false)));

        let exports = root.at(["module", "exports"]).map_or(&[][..], Node::entries);
        let unnamed: HashSet<&str> = ["variables", "forwarding_agents"].into();
        for list in exports.iter().filter(|list| !unnamed.contains(&*list.key)) {
            let Some(names) = exported.get_mut(&*list.key) else {
                let message =
                    format!("{} is not a section that can be exported", quoted(&list.key));
                let hint = report.suggest(&list.key, sections(), "name one such as `nodes`");
                report.error(code::IMPORT, list.key_span, message, hint);
                continue;
            };
            for item in list.node.items() {
                let Some(name) = item.text() else { continue };
                if let Some(is_exported) = names.get_mut(name) {
                    *is_exported = true;
                } else if !root.get(&list.key).is_some_and(Node::is_invalid) {
                    let message = format!("`{}` has no {} to export", list.key, report.quote(item));
                    let declared = root.entries_of(&list.key).iter().map(|entry| &*entry.key);
                    let hint = report.suggest(name, declared, "declare it, or remove it here");
                    report.error(code::IMPORT, item.span, message, hint);
                }
            }
        }
        Self { namespace, exported }
    }

    /// A reference as the importing file would write it, if it is to something in this module.
    fn reference(&self, target: Target, text: &str) -> Option<String> {
        if target == Target::Anything {
            return self.qualified(text).or_else(|| {
                let mut sections = SCENARIO.fields.iter().rev();
                sections.find_map(|section| self.renamed(section.name, text))
            });
        }
        let reference = Reference::parse(target, text)?;
        let name = reference.sections().find_map(|s| self.renamed(s, reference.name))?;
        Some([reference.prefix, &name, reference.suffix].concat())
    }

    /// Renames `SECTION.NAME`, which may go on to a part of the declaration.
    fn qualified(&self, text: &str) -> Option<String> {
        const MOST_PARTS: usize = 8;
        let (section, rest) = text.split_once('.')?;
        let dots = rest.rmatch_indices('.').map(|(dot, _)| dot).take(MOST_PARTS);
        std::iter::once(rest.len()).chain(dots).find_map(|end| {
            Some(format!("{section}.{}{}", self.renamed(section, &rest[..end])?, &rest[end..]))
        })
    }

    fn renamed(&self, section: &str, name: &str) -> Option<String> {
        let private = if *self.exported.get(section)?.get(name)? { "" } else { "__private." };
        Some(format!("{}.{private}{name}", self.namespace))
    }
}
