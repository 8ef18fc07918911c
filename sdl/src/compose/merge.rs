//! Lays one document over another, by Compose's rules.

use std::collections::HashMap;
use std::sync::Arc;

use super::model;
use super::shape::Shape;
use crate::tree::{Node, Value};
use crate::yaml::{OVERRIDE, RESET};

/// The keys that lead to a value.
pub(super) type KeyPath = Vec<Arc<str>>;

/// Takes the tags out of a document, and returns the places where they discard what earlier documents said.
pub(super) fn take_tags(root: &mut Node) -> Vec<KeyPath> {
    let mut discarded = Vec::new();
    untag(root, &mut Vec::new(), &mut discarded);
    discarded
}

/// Returns whether the value stays.
fn untag(node: &mut Node, path: &mut KeyPath, discarded: &mut Vec<KeyPath>) -> bool {
    if let [tagged] = node.entries_mut()
        && [RESET, OVERRIDE].contains(&&*tagged.key)
    {
        discarded.push(path.clone());
        if &*tagged.key == RESET {
            return false;
        }
        *node = tagged.node.take();
    }
    if let Value::List(items) = &mut node.value {
        // An item has no counterpart in an earlier document.
        items.retain_mut(|item| untag(item, &mut Vec::new(), &mut Vec::new()));
    }
    node.retain(|entry| {
        path.push(entry.key.clone());
        let stays = untag(&mut entry.node, path, discarded);
        path.pop();
        stays
    });
    true
}

pub(super) fn discard(node: &mut Node, path: &[Arc<str>]) {
    match path {
        [] => node.retain(|_| false),
        [key] => drop(node.remove(key)),
        [key, rest @ ..] => node.get_mut(key).into_iter().for_each(|child| discard(child, rest)),
    }
}

/// Both are in the long form. `key` is the field that they belong to.
pub(super) fn merge(base: &mut Node, over: Node, shape: Shape, key: &str) {
    // An override can narrow the way out.
    let is_domains = matches!(key, "domains" | "allow_domains");
    let is_replaced = is_domains || matches!(shape, Shape::Words | Shape::Test | Shape::Limit);
    match (&mut base.value, over.value) {
        (Value::Map(entries), Value::Map(later)) if !is_replaced => {
            let positions: HashMap<_, usize> =
                entries.iter().map(|entry| entry.key.clone()).zip(0..).collect();
            for entry in later {
                match positions.get(&entry.key) {
                    None => entries.push(entry),
                    Some(&at) if matches!(shape, Shape::Dict) => entries[at] = entry,
                    Some(&at) => merge(
                        &mut entries[at].node,
                        entry.node,
                        shape.member(&entry.key),
                        &entry.key,
                    ),
                }
            }
        }
        (Value::List(items), Value::List(later)) if !is_replaced => {
            items.extend(later);
            keep_last(items, shape, key);
        }
        (_, value) => {
            let over = Node { value, ..over };
            if is_replaced || !over.is_null() {
                *base = over;
            }
        }
    }
}

/// Of the items that mean the same thing, puts the last in the place of the first.
pub(super) fn keep_last(items: &mut Vec<Node>, shape: Shape, key: &str) {
    let fields = match shape.long() {
        Shape::List(_, fields) => fields,
        _ => &[],
    };
    let identity = |item: &Node| {
        let parts: Vec<_> =
            fields.iter().map(|field| item.get(field).and_then(Node::typed)).collect();
        match item.text() {
            Some(text) if key == "tmpfs" => text.split(':').next().unwrap_or(text).to_owned(),
            _ if parts.iter().any(Option::is_some) => format!("{parts:?}"),
            _ => model::plain(item).to_string(),
        }
    };
    let mut positions = HashMap::new();
    for item in std::mem::take(items) {
        let position = *positions.entry(identity(&item)).or_insert(items.len());
        match items.get_mut(position) {
            Some(pool) if key == "config" => merge(pool, item, shape.item(), key),
            Some(earlier) => *earlier = item,
            None => items.push(item),
        }
    }
}
