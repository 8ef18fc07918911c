//! `packages`, `service_manager_units`, `applications` and `service_listeners`.

use std::collections::BTreeSet;

use plumbline_contracts::ResourceType;
use plumbline_contracts::net::Protocol;
use serde_json::Value;

use super::Lowering;
use super::fields::{Fields, list, one_of, parsed, text, word};
use super::table::Verdict;
use crate::{Bound, HttpRoute, Item, Listener, Package, Placement, Service, Unit};

const LOAD_STATES: [&str; 3] = ["loaded", "masked", "not_found"];
const ACTIVE_STATES: [&str; 3] = ["active", "inactive", "failed"];
const ENABLED_STATES: [&str; 8] = [
    "disabled",
    "enabled",
    "enabled_runtime",
    "generated",
    "indirect",
    "masked",
    "static",
    "transient",
];
/// Each is a request at every verification.
const MOST_ROUTES: usize = 256;

/// Text that no program reads as an option or a pattern.
fn plain(also: &str) -> impl Fn(&Value) -> Option<String> {
    move |value| {
        let is_plain = |c: char| c.is_ascii_alphanumeric() || also.contains(c);
        let text = text(value)?;
        let has_plain_ends = text.starts_with(char::is_alphanumeric) && !text.ends_with('-');
        if has_plain_ends && text.chars().all(is_plain) { Some(text) } else { None }
    }
}

fn manager(value: &Value) -> Option<&'static str> {
    match word(value)?.as_str() {
        "apt" | "dpkg" => Some("apt"),
        "dnf" | "yum" | "rpm" => Some("dnf"),
        "apk" => Some("apk"),
        _ => None,
    }
}

fn port(value: &Value) -> Option<u16> {
    parsed(value).filter(|port| *port != 0)
}

/// A path with no placeholder, which can stand in a request as it is.
fn literal_path(value: &Value) -> Option<String> {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "/-._~%?&=+,@:".contains(c);
    text(value).filter(|it| it.starts_with('/') && it.chars().all(is_plain) && !it.contains("/:"))
}

fn address(value: &Value) -> Option<Bound> {
    match value.as_str()? {
        "*" => Some(Bound::Wildcard),
        text => text.trim_matches(['[', ']']).parse().ok().map(Bound::To),
    }
}

fn binding(value: &Value) -> Option<Bound> {
    match word(value)?.as_str() {
        "wildcard" => Some(Bound::Wildcard),
        "loopback_only" => Some(Bound::LoopbackOnly),
        "network_facing" => Some(Bound::NetworkFacing),
        "ipv4" => Some(Bound::Ipv4),
        "ipv6" => Some(Bound::Ipv6),
        _ => None,
    }
}

fn unit(mut fields: Fields<'_>) -> Option<Unit> {
    let read_name = plain("-_.:@");
    let is_of_systemd = fields.peek("manager_kind", |it| Some(it == "systemd")) != Some(false);
    let (Some(name), true) = (fields.peek("unit_name", &read_name), is_of_systemd) else {
        return fields.describe("units that have no name in systemd");
    };
    fields.take("unit_name", read_name);
    fields.skip(&["manager_kind"]);
    let suffix = name.rsplit_once('.').map_or("service", |(_, suffix)| suffix);
    fields.take("unit_type", one_of(&[suffix]));
    let mut state = |key, known| fields.take(key, one_of(known)).map(|it| it.replace('_', "-"));
    Some(Unit {
        load: state("load_state", &LOAD_STATES[..]),
        enabled: state("enabled_state", &ENABLED_STATES[..]),
        active: state("active_state", &ACTIVE_STATES[..]),
        name,
    })
}

fn route(mut fields: Fields<'_>, port: u16, base: &str) -> Option<HttpRoute> {
    let methods: Vec<_> = fields.peek("methods", list(word)).unwrap_or_default();
    if !methods.iter().any(|method| method == "get") {
        return fields.describe("methods other than GET");
    }
    let Some(path) = fields.peek("path", literal_path) else {
        return fields.describe("routes whose path has a placeholder");
    };
    let is_required = |parameter: &Value| parameter["required"] == true;
    let needs_input = fields.peek("parameters", |it| Some(it.as_array()?.iter().any(is_required)));
    if fields.states("auth_required")
        || fields.states("session_required")
        || needs_input == Some(true) && methods.len() == 1
    {
        return fields.describe("routes that need a login or a parameter");
    }
    let mut responses = fields.entries("responses");
    let statuses: BTreeSet<_> =
        responses.iter_mut().filter_map(|it| it.take("status_code", parsed)).collect();
    if statuses.is_empty() {
        return fields.describe("routes that declare no status");
    }
    if methods.len() > 1 {
        fields.remark(Verdict::Described, "methods other than GET");
    }
    fields.skip(&["path", "methods"]);
    let is_whole = std::path::Path::new(&path).starts_with(base);
    let path = if is_whole { path } else { format!("{base}{path}") };
    Some(HttpRoute { port, path, statuses })
}

impl Lowering<'_, '_> {
    pub(super) fn packages(&mut self, fields: &mut Fields<'_>) {
        let entries = fields.entries("packages").into_iter();
        let packages: Vec<_> = entries.filter_map(|entry| self.package(entry)).collect();
        // After the features, which may add a source of packages, and before content, which wins over their files.
        let is_content = |placement: &Placement| matches!(placement, Placement::File(file) if file.asked_by != ResourceType::FeatureBinding);
        let placements = &mut self.node.placements;
        let at = placements.iter().position(is_content).unwrap_or(placements.len());
        placements.splice(at..at, packages.into_iter().map(Placement::Package));
    }

    fn package(&self, mut fields: Fields<'_>) -> Option<Package> {
        if fields.states("repository") {
            return fields.describe("packages from a `repository` of their own");
        }
        let (Some(name), Some(known)) =
            (fields.peek("name", plain("+-._")), fields.peek("manager", manager))
        else {
            return fields.describe("packages that are not apt's, dnf's or apk's");
        };
        fields.take("name", text);
        fields.take("manager", text);
        fields.take("version", one_of(&["*"]));
        let is_stated = fields.states("version");
        let version = if is_stated { fields.take("version", plain("+-._~:^")) } else { None };
        let address = self.address("package", &name);
        Some(Package { address, name, version, manager: Some(known) })
    }

    pub(super) fn units(&mut self, fields: &mut Fields<'_>) {
        for unit in fields.entries("service_manager_units").into_iter().filter_map(unit) {
            self.place("unit", &unit.name.clone(), Item::Unit(unit));
        }
    }

    /// The node's service that `value` names. That it listens is checked like any other's.
    fn service(&self, value: &Value) -> Option<&Service> {
        let named = value.as_str()?;
        let name = named.rsplit_once(".services.").map_or(named, |(_, name)| name);
        self.node.services.iter().find(|service| !name.is_empty() && service.name == name)
    }

    pub(super) fn applications(&mut self, fields: &mut Fields<'_>) {
        for application in fields.entries("applications") {
            self.application(application);
        }
    }

    fn application(&mut self, mut fields: Fields<'_>) -> Option<()> {
        let Some(service) = fields.take("service", |it| self.service(it).cloned()) else {
            return fields.describe("applications that name no service of the node");
        };
        let base = fields.peek("base_path", literal_path);
        let is_http = fields
            .peek("protocol", |it| Some(word(it)))
            .is_none_or(|it| it.as_deref() == Some("http"));
        if !is_http
            || service.protocol != Protocol::Tcp
            || base.is_none() && fields.states("base_path")
        {
            return None;
        }
        let base = base.as_deref().unwrap_or_default().trim_end_matches('/');
        let mut is_asked = false;
        for entry in fields.entries("routes") {
            if self.node.http_routes.len() == MOST_ROUTES {
                entry.describe::<()>(&format!("routes beyond the first {MOST_ROUTES}"));
            } else if let Some(route) = route(entry, service.port, base) {
                self.node.http_routes.push(route);
                is_asked = true;
            }
        }
        // Only an answer shows that it speaks HTTP.
        if is_asked {
            fields.skip(&["protocol", "base_path"]);
        }
        Some(())
    }

    pub(super) fn listeners(&mut self, fields: &mut Fields<'_>) {
        for entry in fields.entries("service_listeners") {
            let listener = self.listener(entry);
            self.node.listeners.extend(listener);
        }
    }

    fn listener(&self, mut fields: Fields<'_>) -> Option<Listener> {
        if let Some(path) = fields.take("socket_path", parsed) {
            fields.take("protocol", one_of(&["unix"]));
            fields.take("address_family", one_of(&["unix"]));
            fields.take("scope", one_of(&["local_socket"]));
            return Some(Listener::Unix(path));
        }
        let service = fields.peek("service", |it| self.service(it).cloned());
        let protocol = match fields.peek("protocol", |it| Some(word(it))) {
            None => Some(Protocol::Tcp),
            Some(word) => word.and_then(|it| it.parse().ok()),
        };
        let number = fields.peek("port", port).or(service.as_ref().map(|it| it.port));
        let (Some(protocol @ (Protocol::Tcp | Protocol::Udp)), Some(number)) = (protocol, number)
        else {
            return fields.describe("listeners with no TCP port, UDP port or socket path");
        };
        fields.take("port", port);
        fields.skip(&["protocol"]);
        if service.is_some_and(|it| it.port == number) {
            fields.take("service", text);
        }
        let bound = [
            fields.take("address", address),
            fields.take("scope", binding),
            fields.take("address_family", binding),
        ];
        Some(Listener::Port {
            protocol,
            port: number,
            bound: bound.into_iter().flatten().collect(),
        })
    }
}
