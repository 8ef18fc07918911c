//! The `switches` and `nodes` of `x-plumbline`, which both front ends read in the same way.

mod file;
mod rules;

pub(crate) use file::BlockFile;
use plumbline_contracts::GuestPath;
use plumbline_contracts::extension::{
    HealthCommand, Hooks, Reload, Routing, SetupStep, StaticRoute,
};
pub(crate) use rules::check_node;

use crate::schema::forms;
use crate::tree::descend;
use crate::tree::{Entry, Meaning, Node, Span};

pub(crate) const SWITCHES: &str = "switches";
pub(crate) const NODES: &str = "nodes";

/// What a node's entry says of routing and names.
pub(crate) fn routing(node: &Node) -> Routing {
    let route = |route: &Node| {
        let to = forms::subnet(route.text_of("to")?)?;
        let via = route.text_of("via")?.parse().ok()?;
        Some(StaticRoute { to, via })
    };
    let names = node.items_of("names").iter().filter_map(Node::text);
    let mut routing = Routing::default();
    routing.forwarding =
        node.get("forwarding").and_then(Node::meaning) == Some(Meaning::Bool(true));
    routing.routes = node.items_of("routes").iter().filter_map(route).collect();
    routing.names = names.map(str::to_ascii_lowercase).collect();
    routing
}

/// What a node's entry says of commands and files.
pub(crate) fn hooks(node: &Node) -> Hooks {
    let mut hooks = Hooks::default();
    hooks.setup = node.items_of("setup").iter().filter_map(setup_step).collect();
    hooks.reload = node.items_of("reload").iter().filter_map(reload).collect();
    hooks.health = node.get("health").and_then(health);
    hooks.placed_once = paths(node, "placed-once").collect();
    hooks
}

fn setup_step(step: &Node) -> Option<SetupStep> {
    let name = text(step, "name")?;
    Some(SetupStep { name, run: text(step, "run")?, user: text(step, "user") })
}

fn reload(reload: &Node) -> Option<Reload> {
    let when = paths(reload, "when").collect();
    Some(Reload { when, run: text(reload, "run")?, user: text(reload, "user") })
}

fn health(health: &Node) -> Option<HealthCommand> {
    let milliseconds = |key| Some(health.get(key)?.integer()?.unsigned_abs() * 1000);
    Some(HealthCommand {
        run: text(health, "run")?,
        user: text(health, "user"),
        interval_ms: milliseconds("interval"),
        timeout_ms: milliseconds("timeout"),
    })
}

fn text(node: &Node, key: &str) -> Option<String> {
    node.text_of(key).map(str::to_owned)
}

fn paths<'a>(node: &'a Node, key: &str) -> impl Iterator<Item = GuestPath> + use<'a> {
    node.items_of(key).iter().filter_map(|path| forms::guest_path(path.text()?))
}

/// Each `run` in a node's entry.
pub(crate) fn scripts(node: &Node) -> impl Iterator<Item = &Node> {
    let listed = node.items_of("setup").iter().chain(node.items_of("reload"));
    listed.chain(node.get("health")).filter_map(|command| command.get("run"))
}

/// The part of the block that fills `path` in a payload's extension, if the block does.
pub(crate) fn part_for(path: &[&str]) -> Option<&'static str> {
    match path.first()? {
        &"routing" | &"hooks" => Some(NODES),
        &"gateway" => Some(SWITCHES),
        _ => None,
    }
}

/// Where `path` in a payload's extension was written in its node's or switch's `entry`.
///
/// A payload sorts names and paths, so a pointer to one ends in its text and not in its position.
pub(crate) fn locate(entry: &Entry, path: &[&str]) -> Span {
    let listed = |key, wanted: &str| {
        let is_wanted = |item: &&Node| {
            item.text().is_some_and(|text| text.trim_end_matches('/').eq_ignore_ascii_case(wanted))
        };
        let item = entry.node.items_of(key).iter().find(is_wanted);
        item.map_or_else(|| descend(entry, &[key]), |item| item.span)
    };
    match path {
        ["routing", "names", name] => listed("names", name),
        ["hooks", "placed_once", path] => listed("placed-once", path),
        ["hooks", "placed_once"] => descend(entry, &["placed-once"]),
        ["routing" | "hooks", rest @ ..] => descend(entry, rest),
        path => descend(entry, path),
    }
}
