//! Mappings with known fields: spellings, shorthands, and fields that are unknown or missing.

use super::{Conformer, Owner};
use crate::report::{code, did_you_mean, one_of, quoted};
use crate::schema::{Absent, Field, Record, Shape, section};
use crate::tree::{Entry, Node, Value, canonical, spells};

impl Conformer<'_> {
    pub(super) fn record(&mut self, node: &mut Node, record: &Record, owner: Owner<'_>) {
        if let Some(field) = record.shorthand
            && node.typed().is_some()
            && !node.is_null()
        {
            node.value = Value::Map(vec![Entry::new(field, node.take())]);
        }
        let Value::Map(entries) = &mut node.value else {
            return self.mismatch(node, owner, "a mapping", &fields_hint(record));
        };
        // A mapping has no text of its own to point at.
        node.span = owner.span;
        let mut known = Vec::with_capacity(entries.len());
        let mut others = Vec::new();
        for entry in std::mem::take(entries) {
            match record.fields.iter().find(|field| spells(&entry.key, field.name)) {
                Some(field) => self.known_field(entry, field, &mut known),
                None => others.push(entry),
            }
        }
        if let Some(shape) = record.others {
            others.iter_mut().for_each(|entry| self.member(entry, shape));
            self.drop_repeated_keys(&mut others);
        } else {
            others.drain(..).for_each(|entry| self.unknown_field(&entry, record, &mut known));
        }
        known.retain(|entry| record.field(&entry.key).is_some_and(|f| self.keeps(entry, f)));
        self.missing_fields(record, &mut known, owner);
        known.append(&mut others);
        *entries = known;
    }

    fn known_field(&mut self, mut entry: Entry, field: &'static Field, known: &mut Vec<Entry>) {
        if &*entry.key != field.name {
            let message = format!("RAES refuses the spelling {}", quoted(&entry.key));
            let hint = format!("it is read as `{}`; write that", field.name);
            self.report.warn(code::SPELLING, entry.key_span, message, hint);
            entry.key = field.name.into();
        }
        if !stands_for_absent(&entry.node, field) {
            self.member(&mut entry, field.shape);
        }
        if field.absent == Absent::Required && is_empty_collection(&entry.node, field) {
            let message = format!("`{}` cannot be empty", field.name);
            self.refuse(&mut entry.node, message, "list at least one");
        }
        match known.iter().find(|earlier| earlier.key == entry.key) {
            Some(earlier) => self.repeated_key(&entry, earlier.key_span),
            None => known.push(entry),
        }
    }

    /// Whether a field stays in the tree, or is as good as left out.
    fn keeps(&mut self, entry: &Entry, field: &Field) -> bool {
        let name = field.name;
        match (field.shape, field.absent) {
            (Shape::Retired, _) => {
                let message = format!("`{name}` belongs to an older SDL, and RAES refuses it");
                let hint = "it changes nothing in the range; remove it";
                self.report.warn(code::LEGACY, entry.key_span, message, hint);
                self.retired.insert(name);
                false
            }
            (_, Absent::Empty) if entry.node.is_null() => {
                let message = format!("`{name}` has no value, which RAES refuses");
                let hint = "it is read as empty; give it a value or remove it";
                self.report.warn(code::SPELLING, entry.key_span, message, hint);
                false
            }
            (Shape::Ref(_), Absent::Empty) => entry.node.text() != Some(""),
            (_, Absent::Omitted) => !entry.node.is_null(),
            _ => true,
        }
    }

    fn unknown_field(&mut self, entry: &Entry, record: &Record, known: &mut Vec<Entry>) {
        let key = &*entry.key;
        let span = entry.key_span;
        let is_top_level = record.field(section::INFRASTRUCTURE).is_some();
        if is_top_level && key.starts_with("x-") {
            let message = format!("RAES refuses the extra section {}", quoted(key));
            return self.report.warn(code::SPELLING, span, message, "only its anchors are used");
        }
        let shown = self.report.quote_text(key, span);
        let meant = self.report.closest(&canonical(key), field_names(record));
        let hint = if let Some(meant) = meant {
            // Standing in for the field that was meant keeps that from being reported as missing.
            if !known.iter().any(|entry| &*entry.key == meant) {
                known.push(Entry::new(meant, Node::new(Value::Invalid, span)));
            }
            did_you_mean(meant)
        } else if entry.node.is_blank() && key.contains(':') {
            "put a space after the colon".into()
        } else if entry.node.is_blank() {
            format!("{}; inside `{{}}`, text with a comma needs quotes", fields_hint(record))
        } else {
            misplaced(key, record).unwrap_or_else(|| fields_hint(record))
        };
        self.report.error(code::UNKNOWN_FIELD, span, format!("unknown field {shown}"), hint);
    }

    fn missing_fields(&mut self, record: &Record, known: &mut Vec<Entry>, owner: Owner<'_>) {
        for field in record.fields.iter().filter(|field| field.absent == Absent::Required) {
            if known.iter().any(|entry| &*entry.key == field.name) {
                continue;
            }
            let hint = match field.shape {
                Shape::Choice(choice) => {
                    format!("add `{}` with {}", field.name, one_of(choice.terms.iter().copied()))
                }
                Shape::Record(Record { fields: [], .. }) => format!("add `{}: {{}}`", field.name),
                _ => format!("add `{}: ...`", field.name),
            };
            let message = format!("{} needs `{}`", record.noun, field.name);
            self.report.error(code::MISSING_FIELD, owner.span, message, hint);
            known.push(Entry::new(field.name, Node::new(Value::Invalid, owner.span)));
        }
    }
}

/// Whether a null is this field's way of being left out.
///
/// A blank where a reference or a rule's ports belong is never taken for "any".
fn stands_for_absent(node: &Node, field: &Field) -> bool {
    match field.absent {
        Absent::Null | Absent::Omitted => node.is_null(),
        Absent::Empty => {
            node.is_blank()
                && !matches!(field.shape, Shape::Ref(_) | Shape::List(Shape::Integer(..)))
        }
        _ => false,
    }
}

fn is_empty_collection(node: &Node, field: &Field) -> bool {
    matches!(field.shape, Shape::List(_) | Shape::Set(_) | Shape::Map(..)) && node.is_empty()
}

fn field_names(record: &Record) -> impl Iterator<Item = &'static str> + use<> {
    let is_current = |field: &&Field| !matches!(field.shape, Shape::Retired | Shape::Unsupported);
    record.fields.iter().filter(is_current).map(|field| field.name)
}

fn fields_hint(record: &Record) -> String {
    match record.fields {
        [] => "write `{}`".into(),
        _ => format!("{} takes {}", record.noun, one_of(field_names(record))),
    }
}

/// A hint for a real field in the wrong place.
fn misplaced(key: &str, record: &Record) -> Option<String> {
    if record.field("credential_bindings").is_some() && spells(key, "password") {
        return Some("a password is the `material` of an item in `credential_bindings`".into());
    }
    let has_key = |record: &Record| field_names(record).any(|name| spells(key, name));
    let child = record.fields.iter().find(|f| matches!(f.shape, Shape::Record(r) if has_key(r)));
    if let Some(child) = child {
        return Some(format!("it belongs under `{}`", child.name));
    }
    if record.field("os").is_some() && has_key(&crate::schema::INFRASTRUCTURE) {
        return Some("it belongs in this node's entry under `infrastructure`".into());
    }
    record.field("cidr").map(|_| {
        format!("{}; a node's addresses are a list, as in `- lan: 10.0.1.10`", fields_hint(record))
    })
}
