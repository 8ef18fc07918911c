//! What follows from a service's keys, for all who read the model.

use serde_json::Value as Json;

use crate::tree::{Meaning, Node, Span, Value};

/// Another service that must come first.
pub(super) struct Dependency<'a> {
    pub name: &'a str,
    pub condition: &'a str,
    pub is_required: bool,
    /// Whether it follows from a key after which Docker Compose restarts this service with the other.
    pub is_tied: bool,
    pub span: Span,
}

/// Those of `depends_on`, then those that `links`, `network_mode` and the like imply.
pub(super) fn dependencies(service: &Node) -> Vec<Dependency<'_>> {
    let written = service.entries_of("depends_on").iter().map(|entry| Dependency {
        name: &entry.key,
        condition: entry.node.text_of("condition").unwrap_or_default(),
        is_required: entry.node.flag("required") != Some(false),
        is_tied: false,
        span: entry.key_span,
    });
    let links = service.items_of("links").iter().map(|link| (before_colon(link), link.span, true));
    let namespaces = ["network_mode", "ipc", "pid", "uts"].into_iter();
    let namespaces =
        namespaces.filter_map(|key| Some((shared_with(service, key)?, service.span_of(key), true)));
    let lenders =
        service.items_of("volumes_from").iter().map(|it| (before_colon(it), it.span, false));
    let lenders = lenders.filter(|(name, ..)| *name != "container");
    let implied = links.chain(namespaces).chain(lenders).map(|(name, span, is_tied)| Dependency {
        name,
        condition: "service_started",
        is_required: true,
        is_tied,
        span,
    });
    let mut seen = std::collections::HashSet::new();
    written.chain(implied).filter(|dependency| seen.insert(dependency.name)).collect()
}

pub(super) fn before_colon(node: &Node) -> &str {
    node.text().and_then(|text| text.split(':').next()).unwrap_or_default()
}

/// The service that a key such as `network_mode` names with `service:`.
pub(super) fn shared_with<'a>(service: &'a Node, key: &str) -> Option<&'a str> {
    service.text_of(key)?.strip_prefix("service:")
}

/// A setting that may stand under the service's own `key` or below `deploy`.
pub(super) fn either<'a>(service: &'a Node, key: &str) -> [Option<&'a Node>; 2] {
    let deployed = match key {
        "scale" => service.at(["deploy", "replicas"]),
        "mem_limit" => service.at(["deploy", "resources", "limits", "memory"]),
        "pids_limit" => service.at(["deploy", "resources", "limits", "pids"]),
        _ => service.at(["deploy", "resources", "limits", key]),
    };
    let is_set = |node: &&Node| key == "scale" || node.parsed() != Some(0.0);
    [service.get(key).filter(is_set), deployed.filter(is_set)]
}

pub(super) fn setting<'a>(service: &'a Node, key: &str) -> Option<&'a Node> {
    let [own, deployed] = either(service, key);
    own.or(deployed)
}

pub(super) fn replicas(service: &Node) -> i64 {
    setting(service, "scale").and_then(Node::integer).unwrap_or(1)
}

/// The names in a top-level `section` that a service uses, and where.
pub(super) fn uses<'a>(service: &'a Node, section: &str) -> Vec<(&'a str, Span)> {
    if section == "networks" {
        return service
            .entries_of(section)
            .iter()
            .map(|entry| (&*entry.key, entry.key_span))
            .collect();
    }
    let items = service.items_of(section).iter();
    let named = items.filter(|item| section != "volumes" || item.text_of("type") == Some("volume"));
    named.filter_map(|item| Some((item.stated("source")?, item.span_of("source")))).collect()
}

/// With `$` written as `$$`, so that reading it again changes nothing.
pub(super) fn plain(node: &Node) -> Json {
    match &node.value {
        Value::Scalar(text, meaning) => match *meaning {
            Meaning::Null => Json::Null,
            Meaning::Bool(flag) => flag.into(),
            Meaning::Integer(integer) => integer.into(),
            Meaning::Float(float) => {
                float.to_string().parse::<i64>().map_or(float.into(), Json::from)
            }
            Meaning::Text | Meaning::Inexact => text.replace('$', "$$").into(),
        },
        Value::List(items) => items.iter().map(plain).collect(),
        Value::Map(entries) => {
            entries.iter().map(|it| (it.key.to_string(), plain(&it.node))).collect()
        }
        Value::Invalid => Json::Null,
    }
}
