//! A YAML tree that keeps the order of keys, the text as typed, and where everything stands.

use std::sync::Arc;

/// A range of bytes in one of the scenario's files.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct Span {
    pub file: u32,
    pub start: u32,
    pub end: u32,
}

impl Span {
    /// Offsets fit in 32 bits, because a larger file is refused before it is parsed.
    pub(crate) fn new(file: u32, start: usize, end: usize) -> Self {
        let narrow = |offset| u32::try_from(offset).unwrap_or(u32::MAX);
        Self { file, start: narrow(start), end: narrow(end.max(start)) }
    }
}

/// What a scalar means under YAML 1.2's core schema.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Meaning {
    Null,
    Bool(bool),
    Integer(i64),
    Float(f64),
    /// A number that a plan cannot hold exactly: too large, infinite or not a number.
    Inexact,
    Text,
}

#[derive(Clone, Debug)]
pub(crate) enum Value {
    Scalar(Arc<str>, Meaning),
    List(Vec<Node>),
    Map(Vec<Entry>),
    /// Stands where an error has been reported, so that no second error follows from it.
    Invalid,
}

/// How a value came from variables.
#[derive(Debug)]
pub(crate) struct Substitution {
    /// The text with its `${name}` still in place.
    pub typed: Arc<str>,
    /// The variable's `allowed_values`, if the text was that variable and nothing else.
    pub allowed: Arc<[Node]>,
}

#[derive(Clone, Debug)]
pub(crate) struct Node {
    pub value: Value,
    pub span: Span,
    pub substitution: Option<Arc<Substitution>>,
}

/// One member of a mapping.
#[derive(Clone, Debug)]
pub(crate) struct Entry {
    pub key: Arc<str>,
    pub key_span: Span,
    pub node: Node,
}

impl Entry {
    pub(crate) fn new(key: &str, node: Node) -> Self {
        Self { key: key.into(), key_span: node.span, node }
    }

    /// The best place to point at: a scalar itself, or the key of anything larger.
    pub(crate) fn span(&self) -> Span {
        match &self.node.value {
            Value::Scalar(..) if !self.node.is_blank() => self.node.span,
            _ => self.key_span,
        }
    }
}

impl Node {
    pub(crate) fn new(value: Value, span: Span) -> Self {
        Self { value, span, substitution: None }
    }

    pub(crate) fn set_text(&mut self, text: &str) {
        self.value = Value::Scalar(text.into(), Meaning::Text);
    }

    pub(crate) fn take(&mut self) -> Self {
        std::mem::replace(self, Self::new(Value::Invalid, self.span))
    }

    pub(crate) fn meaning(&self) -> Option<Meaning> {
        match self.value {
            Value::Scalar(_, meaning) => Some(meaning),
            _ => None,
        }
    }

    /// A scalar as it was typed, whatever it means.
    pub(crate) fn typed(&self) -> Option<&str> {
        match &self.value {
            Value::Scalar(text, _) => Some(text),
            _ => None,
        }
    }

    pub(crate) fn text(&self) -> Option<&str> {
        match &self.value {
            Value::Scalar(text, Meaning::Text) => Some(text),
            _ => None,
        }
    }

    pub(crate) fn integer(&self) -> Option<i64> {
        match self.meaning() {
            Some(Meaning::Integer(integer)) => Some(integer),
            _ => None,
        }
    }

    pub(crate) fn is_invalid(&self) -> bool {
        matches!(self.value, Value::Invalid)
    }

    pub(crate) fn is_null(&self) -> bool {
        self.meaning() == Some(Meaning::Null)
    }

    /// Whether nothing at all follows the key.
    pub(crate) fn is_blank(&self) -> bool {
        self.is_null() && self.typed() == Some("")
    }

    /// Whether this is null, empty text or an empty collection.
    pub(crate) fn is_empty(&self) -> bool {
        match &self.value {
            Value::Scalar(text, meaning) => text.is_empty() || *meaning == Meaning::Null,
            Value::List(items) => items.is_empty(),
            Value::Map(entries) => entries.is_empty(),
            Value::Invalid => false,
        }
    }

    /// A list's items; none for anything else.
    pub(crate) fn items(&self) -> &[Node] {
        match &self.value {
            Value::List(items) => items,
            _ => &[],
        }
    }

    /// A mapping's members; none for anything else.
    pub(crate) fn entries(&self) -> &[Entry] {
        match &self.value {
            Value::Map(entries) => entries,
            _ => &[],
        }
    }

    pub(crate) fn entries_mut(&mut self) -> &mut [Entry] {
        match &mut self.value {
            Value::Map(entries) => entries,
            _ => &mut [],
        }
    }

    pub(crate) fn entry(&self, key: &str) -> Option<&Entry> {
        self.entries().iter().find(|entry| &*entry.key == key)
    }

    pub(crate) fn get(&self, key: &str) -> Option<&Node> {
        self.entry(key).map(|entry| &entry.node)
    }

    pub(crate) fn get_mut(&mut self, key: &str) -> Option<&mut Node> {
        self.entries_mut().iter_mut().find(|entry| &*entry.key == key).map(|entry| &mut entry.node)
    }

    pub(crate) fn at<'a>(&self, path: impl IntoIterator<Item = &'a str>) -> Option<&Node> {
        path.into_iter().try_fold(self, Self::get)
    }

    /// A field that says something. One that is wrong still counts.
    pub(crate) fn filled(&self, key: &str) -> Option<&Entry> {
        self.entry(key).filter(|entry| !entry.node.is_empty())
    }

    pub(crate) fn text_of(&self, key: &str) -> Option<&str> {
        self.get(key).and_then(Self::text)
    }

    /// A text field, or `default` when it is left out. None when it is wrong.
    pub(crate) fn text_or<'a>(&'a self, key: &str, default: &'a str) -> Option<&'a str> {
        self.get(key).map_or(Some(default), Self::text)
    }

    pub(crate) fn items_of(&self, key: &str) -> &[Node] {
        self.get(key).map_or(&[], Self::items)
    }

    /// The items of a list that may also be written as its only item.
    pub(crate) fn one_or_more(&self, key: &str) -> &[Node] {
        match self.get(key) {
            Some(one) if one.typed().is_some() => std::slice::from_ref(one),
            _ => self.items_of(key),
        }
    }

    /// The items of the list at `path`; none if there is no list.
    pub(crate) fn items_at<'a>(&self, path: impl IntoIterator<Item = &'a str>) -> &[Node] {
        self.at(path).map_or(&[], Self::items)
    }

    pub(crate) fn entries_of(&self, key: &str) -> &[Entry] {
        self.get(key).map_or(&[], Self::entries)
    }

    /// Where a field stands, or where this mapping does if the field is left out.
    pub(crate) fn span_of(&self, key: &str) -> Span {
        self.entry(key).map_or(self.span, Entry::span)
    }

    /// Whether an error has been reported anywhere inside.
    pub(crate) fn has_errors(&self) -> bool {
        self.is_invalid()
            || self.items().iter().any(Self::has_errors)
            || self.entries().iter().any(|entry| entry.node.has_errors())
    }
}

/// A field's name in RAES's spelling, which is lower snake case.
pub(crate) fn canonical(key: &str) -> String {
    key.to_ascii_lowercase().replace('-', "_")
}

/// Whether `key` is `name` but for case, hyphens and underscores.
pub(crate) fn spells(key: &str, name: &str) -> bool {
    let fold = |byte: u8| if byte == b'-' { b'_' } else { byte.to_ascii_lowercase() };
    key.len() == name.len() && key.bytes().map(fold).eq(name.bytes().map(fold))
}

pub(crate) fn descend(declaration: &Entry, path: &[&str]) -> Span {
    let mut node = &declaration.node;
    let mut span = declaration.key_span;
    for token in path {
        if let Some(entry) = node.entry(token) {
            node = &entry.node;
            span = entry.span();
        } else if let Some(item) = token.parse().ok().and_then(|i: usize| node.items().get(i)) {
            node = item;
            span = item.span;
        } else {
            break;
        }
    }
    span
}
