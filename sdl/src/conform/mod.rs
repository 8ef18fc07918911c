//! Holds a tree against the grammar, and leaves it in the one spelling that later steps expect.
//!
//! Whatever is wrong is reported and replaced by [`Value::Invalid`], and the walk goes on.

mod record;
mod scalar;

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use plumbline_contracts::is_identifier;
pub(crate) use scalar::flag;

use crate::report::{Reporter, code, quoted};
use crate::schema::{Key, Shape, forms};
use crate::tree::{Entry, Meaning, Node, Span, Value};

pub(crate) struct Conformer<'a> {
    pub report: &'a mut Reporter,
    /// Fields of an older SDL that were left out.
    pub retired: &'a mut BTreeSet<&'static str>,
}

/// The field that a value belongs to, for messages.
#[derive(Clone, Copy)]
pub(crate) struct Owner<'a> {
    pub name: &'a str,
    pub span: Span,
}

impl Conformer<'_> {
    pub(crate) fn value(&mut self, node: &mut Node, shape: Shape, owner: Owner<'_>) {
        if self.report.is_full() {
            node.value = Value::Invalid;
        }
        if node.is_invalid() {
            return;
        }
        if node.is_blank() {
            node.span = owner.span;
        }
        match shape {
            Shape::Either(_) => self.value(node, shape.of(node), owner),
            Shape::Text | Shape::Ref(_) => self.text(node, owner),
            Shape::Form(form) => self.form(node, form, owner),
            Shape::Choice(choice) => self.choice(node, choice, owner),
            Shape::Integer(least, most) => self.integer(node, least, most, owner),
            Shape::Flag => self.flag(node, owner),
            Shape::Ram => self.ram(node),
            Shape::Duration(least) => self.duration(node, least, owner),
            Shape::Speed(least) => self.speed(node, least, owner),
            Shape::Literal(literal) => self.literal(node, literal, owner),
            Shape::Scalar if node.typed().is_some() => {}
            Shape::Scalar => self.mismatch(node, owner, "a single value", "write one value"),
            Shape::List(item) => self.list(node, *item, owner),
            Shape::OneOrMore(item) => {
                if node.typed().is_some() && !node.is_null() {
                    node.value = Value::List(vec![node.take()]);
                }
                self.list(node, *item, owner);
            }
            Shape::Set(item) => {
                self.list(node, *item, owner);
                self.refuse_repeats(node, owner);
            }
            Shape::Map(key, value) => self.map(node, key, *value, owner),
            Shape::Bindings(_) => self.bindings(node, owner),
            Shape::Record(record) => self.record(node, record, owner),
            Shape::Carried | Shape::Unread | Shape::Retired => self.as_written(node, shape, owner),
            Shape::Unsupported if node.is_empty() => node.value = null(),
            Shape::Unsupported => {
                let message = format!("{} is not supported", quoted(owner.name));
                let hint = "remove it: it would be ignored, and the range would not be as written";
                self.report.error(code::UNSUPPORTED, owner.span, message, hint);
                node.value = Value::Invalid;
            }
        }
    }

    fn mismatch(&mut self, node: &mut Node, owner: Owner<'_>, wanted: &str, hint: &str) {
        let found = self.report.quote(node);
        let message = format!("{} must be {wanted}, and this is {found}", quoted(owner.name));
        self.refuse(node, message, hint);
    }

    fn refuse(&mut self, node: &mut Node, message: String, hint: &str) {
        self.report.error(code::VALUE, node.span, message, hint);
        node.value = Value::Invalid;
    }

    fn list(&mut self, node: &mut Node, shape: Shape, owner: Owner<'_>) {
        let Value::List(items) = &mut node.value else {
            let hint = "write `[one, two]`, or start each item's line with `- `";
            return self.mismatch(node, owner, "a list", hint);
        };
        for item in items {
            self.value(item, shape, Owner { span: item.span, ..owner });
        }
    }

    fn refuse_repeats(&mut self, list: &mut Node, owner: Owner<'_>) {
        let Value::List(items) = &mut list.value else { return };
        if items.len() < 2 {
            return;
        }
        let mut seen = HashSet::new();
        for item in items {
            let Value::Scalar(text, _) = &item.value else { continue };
            if !seen.insert(text.clone()) {
                let message =
                    format!("{} lists {} twice", quoted(owner.name), self.report.quote(item));
                self.report.error(code::REPEATED, item.span, message, "remove one of them");
                item.value = Value::Invalid;
            }
        }
    }

    fn map(&mut self, node: &mut Node, key: Key, shape: Shape, owner: Owner<'_>) {
        let Value::Map(entries) = &mut node.value else {
            let hint = "write `name: value` pairs, without a leading `- `";
            return self.mismatch(node, owner, "a mapping", hint);
        };
        for entry in entries.iter_mut() {
            if let Key::Name(longest) = key {
                self.name(entry, longest);
            }
            self.member(entry, shape);
        }
        self.drop_repeated_keys(entries);
    }

    fn member(&mut self, entry: &mut Entry, shape: Shape) {
        self.value(&mut entry.node, shape, Owner { name: &entry.key, span: entry.key_span });
    }

    fn name(&mut self, entry: &Entry, longest: usize) {
        let name = &*entry.key;
        let span = entry.key_span;
        if !is_identifier(name) {
            let message = format!("{} is not a valid name", self.report.quote_text(name, span));
            let tidied = name.trim().to_lowercase().replace([' ', '.'], "-");
            let hint = if is_identifier(&tidied) && !self.report.sources.is_hidden(span) {
                format!("names have no capitals, spaces or dots: try `{tidied}`")
            } else {
                forms::NAME_HINT.into()
            };
            self.report.error(code::VALUE, span, message, hint);
        } else if name.len() > longest {
            let message = format!("{} is longer than {longest} characters", quoted(name));
            self.report.error(code::VALUE, span, message, "choose a shorter name");
        }
    }

    fn drop_repeated_keys(&mut self, entries: &mut Vec<Entry>) {
        if entries.len() < 2 {
            return;
        }
        let mut seen: HashMap<Arc<str>, Span> = HashMap::with_capacity(entries.len());
        entries.retain(|entry| match seen.get(&entry.key) {
            Some(first) => {
                self.repeated_key(entry, *first);
                false
            }
            None => seen.insert(entry.key.clone(), entry.key_span).is_none(),
        });
    }

    fn repeated_key(&mut self, entry: &Entry, first: Span) {
        let key = self.report.quote_text(&entry.key, entry.key_span);
        let line = self.report.sources.line(first);
        let hint = format!("it is also on line {line}; keep one, or merge the two");
        let message = format!("the key {key} is repeated");
        self.report.error(code::REPEATED, entry.key_span, message, hint);
    }

    /// A list of names means that each has no role.
    fn bindings(&mut self, node: &mut Node, owner: Owner<'_>) {
        if matches!(node.value, Value::List(_)) {
            self.list(node, Shape::Text, owner);
            let mut seen = HashSet::new();
            let mut entries = Vec::new();
            for item in node.items() {
                let Some(name) = item.text().filter(|name| seen.insert(*name)) else { continue };
                let no_role = Node::new(Value::Scalar("".into(), Meaning::Text), item.span);
                entries.push(Entry::new(name, no_role));
            }
            node.value = Value::Map(entries);
        } else if matches!(node.value, Value::Map(_)) {
            self.map(node, Key::Any, Shape::Text, owner);
        } else {
            let hint = "write `[one, two]`, or `{one: role}`";
            self.mismatch(node, owner, "a list or a mapping", hint);
        }
    }

    fn as_written(&mut self, node: &mut Node, shape: Shape, owner: Owner<'_>) {
        match node.value {
            Value::List(_) => self.list(node, shape, owner),
            Value::Map(_) => self.map(node, Key::Any, shape, owner),
            _ if matches!(shape, Shape::Carried) => self.keep_lossy_number(node, owner),
            _ => {}
        }
    }
}

fn null() -> Value {
    Value::Scalar("null".into(), Meaning::Null)
}
