//! Finds the references in a tree, and takes one apart.

use crate::schema::{Key, Section, Shape, Target, section};
use crate::tree::{Entry, Meaning, Node, Value};

/// A reference's text, split round the name that it refers to.
#[derive(Clone, Copy)]
pub(crate) struct Reference<'a> {
    pub prefix: &'a str,
    pub name: &'a str,
    pub suffix: &'a str,
    section: Section,
    or_section: Option<Section>,
}

impl<'a> Reference<'a> {
    /// None for a service or a step of the wrong form, and where no section is implied.
    pub(crate) fn parse(target: Target, text: &'a str) -> Option<Self> {
        let bare =
            |section, or_section| Self { prefix: "", name: text, suffix: "", section, or_section };
        let qualified = |section: Section| {
            let name = text.strip_prefix(section)?.strip_prefix('.')?;
            Some(Self { prefix: &text[..=section.len()], name, ..bare(section, None) })
        };
        match target {
            Target::Bare(section) | Target::IfAny(section) => Some(bare(section, None)),
            Target::Qualified(section) => qualified(section).or(Some(bare(section, None))),
            Target::Stateful => qualified(section::ARTIFACTS)
                .or(qualified(section::VOLUMES))
                .or(Some(bare(section::ARTIFACTS, Some(section::VOLUMES)))),
            Target::Service => {
                let node = qualified(section::NODES)?;
                let (name, suffix) = node.name.split_at(node.name.rfind(".services.")?);
                Some(Self { name, suffix, ..node })
            }
            Target::Step => {
                let (name, suffix) = text.split_at(text.rfind('.')?);
                Some(Self { name, suffix, ..bare(section::WORKFLOWS, None) })
            }
            Target::Anything => None,
        }
    }

    /// The sections in which the name may be declared.
    pub(crate) fn sections(self) -> impl Iterator<Item = Section> {
        std::iter::once(self.section).chain(self.or_section)
    }
}

/// Calls `visit` on every reference, be it a value or a key. It may change or invalidate it.
pub(crate) fn for_each_reference(
    node: &mut Node,
    shape: Shape,
    visit: &mut impl FnMut(Target, &mut Node),
) {
    match (shape.of(node), &mut node.value) {
        (Shape::Ref(target), _) => visit(target, node),
        (Shape::List(item) | Shape::Set(item), Value::List(items)) => {
            items.iter_mut().for_each(|node| for_each_reference(node, *item, visit));
        }
        (Shape::Bindings(section), Value::Map(entries)) => {
            entries.iter_mut().for_each(|entry| visit_key(entry, Target::Bare(section), visit));
        }
        (Shape::Map(key, value), Value::Map(entries)) => {
            for entry in entries {
                if let Key::Ref(target) = key {
                    visit_key(entry, target, visit);
                }
                for_each_reference(&mut entry.node, *value, visit);
            }
        }
        (Shape::Record(record), Value::Map(entries)) => {
            for entry in entries {
                if let Some(field) = record.field(&entry.key) {
                    for_each_reference(&mut entry.node, field.shape, visit);
                }
            }
        }
        _ => {}
    }
}

fn visit_key(entry: &mut Entry, target: Target, visit: &mut impl FnMut(Target, &mut Node)) {
    let mut key = Node::new(Value::Scalar(entry.key.clone(), Meaning::Text), entry.key_span);
    visit(target, &mut key);
    match key.value {
        Value::Scalar(text, _) => entry.key = text,
        _ => entry.node.value = Value::Invalid,
    }
}
