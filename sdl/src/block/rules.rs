//! What a node's entry in the block must keep to, beyond its grammar.

use std::collections::HashSet;
use std::hash::Hash;
use std::net::IpAddr;

use crate::limits;
use crate::report::{Reporter, code};
use crate::schema::forms;
use crate::tree::Node;

pub(crate) fn check_node(node: &Node, report: &mut Reporter) {
    for key in ["routes", "names", "setup", "reload", "placed-once"] {
        check_length(node, key, report);
    }
    for reload in node.items_of("reload") {
        check_length(reload, "when", report);
        if let Some(when) = reload.entry("when").filter(|when| when.node.is_empty()) {
            report.error(code::VALUE, when.key_span, "`when` cannot be empty", "list a path");
        }
    }
    for name in repeats(node.items_of("setup"), "name", |name| Some(name.to_owned())) {
        let message = format!("two `setup` steps are called {}", report.quote(name));
        report.error(code::REPEATED, name.span, message, "give each step a name of its own");
    }
    for to in repeats(node.items_of("routes"), "to", forms::subnet) {
        let message = format!("two routes lead to {}", report.quote(to));
        report.error(code::REPEATED, to.span, message, "keep one of them");
    }
    for route in node.items_of("routes") {
        check_families(route, report);
    }
    for key in ["interval", "timeout"] {
        if let Some(time) = node.at(["health", key])
            && time.integer().is_some_and(|seconds| seconds > limits::HEALTH_SECONDS)
        {
            let message = format!("`{key}` is longer than {} s", limits::HEALTH_SECONDS);
            report.error(code::LIMIT, time.span, message, "write a shorter time");
        }
    }
}

fn check_length(owner: &Node, key: &str, report: &mut Reporter) {
    if let Some(extra) = owner.items_of(key).get(limits::BLOCK_ITEMS) {
        let message = format!("`{key}` has more than {} items", limits::BLOCK_ITEMS);
        report.error(code::LIMIT, extra.span, message, "join some of them, or remove some");
    }
}

/// The `field` of each item in which it means the same as in an earlier one.
fn repeats<'a, T: Eq + Hash>(
    items: &'a [Node],
    field: &str,
    meaning: impl Fn(&str) -> Option<T>,
) -> Vec<&'a Node> {
    let mut seen = HashSet::new();
    let fields = items.iter().filter_map(|item| item.get(field));
    fields.filter(|it| it.text().and_then(&meaning).is_some_and(|it| !seen.insert(it))).collect()
}

fn check_families(route: &Node, report: &mut Reporter) {
    let to = route.text_of("to").and_then(forms::subnet);
    let via = route.text_of("via").and_then(|via| via.parse::<IpAddr>().ok());
    if let (Some(to), Some(via)) = (to, via)
        && to.addr().is_ipv4() != via.is_ipv4()
    {
        let message = "one of `to` and `via` is IPv4, and the other IPv6";
        let hint = "name a neighbour's address of the same kind as `to`";
        report.error(code::CONFLICT, route.span_of("via"), message, hint);
    }
}
