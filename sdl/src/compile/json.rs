//! Writes a checked tree as JSON, with the defaults that RAES writes.

use serde_json::{Map, Value};

use crate::schema::{Absent, Field, Record, Shape};
use crate::tree::{self, Entry, Meaning, Node};

pub(super) fn record(node: &Node, record: &Record) -> Value {
    let mut object = Map::new();
    for field in record.fields {
        let written = node.get(field.name).map(|child| value(child, field.shape));
        if let Some(value) = written.or_else(|| default(field)) {
            object.insert(field.name.into(), value);
        }
    }
    if let Some(shape) = record.others {
        let others = node.entries().iter().filter(|entry| record.field(&entry.key).is_none());
        object.extend(others.map(|entry| member(entry, shape)));
    }
    Value::Object(object)
}

pub(super) fn value(node: &Node, shape: Shape) -> Value {
    let shape = shape.of(node);
    let inner = match shape {
        Shape::List(inner) | Shape::Set(inner) | Shape::Map(_, inner) => *inner,
        _ => Shape::Carried,
    };
    match (&node.value, shape) {
        (tree::Value::Map(_), Shape::Record(fields)) => record(node, fields),
        (tree::Value::Map(entries), _) => {
            entries.iter().map(|entry| member(entry, inner)).collect()
        }
        (tree::Value::List(items), _) => items.iter().map(|item| value(item, inner)).collect(),
        (tree::Value::Scalar(text, meaning), _) => match *meaning {
            Meaning::Null => Value::Null,
            Meaning::Bool(flag) => flag.into(),
            Meaning::Integer(integer) => integer.into(),
            Meaning::Float(float) => float.into(),
            Meaning::Text | Meaning::Inexact => (**text).into(),
        },
        (tree::Value::Invalid, _) => Value::Null,
    }
}

fn member(entry: &Entry, shape: Shape) -> (String, Value) {
    (entry.key.to_string(), value(&entry.node, shape))
}

fn default(field: &Field) -> Option<Value> {
    Some(match (field.absent, field.shape) {
        (Absent::Required | Absent::Omitted, _) => return None,
        (Absent::Null, _) => Value::Null,
        (Absent::Empty, Shape::List(_) | Shape::Set(_) | Shape::OneOrMore(_)) => {
            Value::Array(Vec::new())
        }
        (Absent::Empty, Shape::Map(..) | Shape::Bindings(_)) => Value::Object(Map::new()),
        (Absent::Empty, _) => "".into(),
        (Absent::Text(text), _) => text.into(),
        (Absent::Integer(integer), _) => integer.into(),
        (Absent::False, _) => false.into(),
    })
}

/// An object that takes over its members, where `json!` would copy them.
pub(super) fn object<const N: usize>(members: [(&str, Value); N]) -> Value {
    members.into_iter().collect()
}
