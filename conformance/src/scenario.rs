//! The suite's scenarios. They ask for files, accounts and services only where the envelope realizes them.

use plumbline_contracts::envelope::{Bounds, Disposition};
use plumbline_contracts::{Concern, Envelope};
use serde_json::{Value, json};

pub(crate) const RANGE: &str = "conformance";
pub(crate) const FORK: &str = "conformance-fork";
pub(crate) const FIRST: &str = "first";
pub(crate) const SECOND: &str = "second";
pub(crate) const FILE: &str = "/srv/conformance.txt";

fn realizes(envelope: &Envelope, concern: Concern) -> bool {
    matches!(
        envelope.disclosure(concern).disposition,
        Disposition::Realized | Disposition::Transformed
    )
}

pub(crate) fn has_files(envelope: &Envelope) -> bool {
    let kinds = &envelope.configuration().supported_content_types;
    realizes(envelope, Concern::ContentPlacement) && kinds.iter().any(|kind| kind == "file")
}

/// These nodes on one switch, the first of them with `text` in a file. JSON is YAML.
pub(crate) fn of(envelope: &Envelope, nodes: &[&str], text: &str) -> Value {
    let within = |Bounds { minimum, maximum }: &Bounds, wanted: u64| {
        wanted.min(maximum.unwrap_or(u64::MAX)).max(*minimum)
    };
    let supported = envelope.configuration();
    let ram = within(&supported.memory_mib, 128);
    let cpu = within(&supported.vcpus, 1);
    let subnet = json!({"cidr": "10.1.0.0/24", "gateway": "10.1.0.1", "internal": true});
    let mut scenario = json!({
        "name": RANGE,
        "nodes": {"lan": {"type": "switch"}},
        "infrastructure": {"lan": {"properties": subnet}},
    });
    for name in nodes {
        scenario["nodes"][name] =
            json!({"type": "compute", "resources": {"ram": format!("{ram} MiB"), "cpu": cpu}});
        scenario["infrastructure"][name] = json!({"links": ["lan"]});
    }
    if has_files(envelope) {
        scenario["content"] =
            json!({"note": {"type": "file", "target": FIRST, "path": FILE, "text": text}});
    }
    if realizes(envelope, Concern::AccountPlacement) {
        scenario["accounts"] = json!({"tester": {"username": "tester", "node": FIRST}});
    }
    if realizes(envelope, Concern::Service) {
        scenario["nodes"][FIRST]["services"] = json!([{"name": "http", "port": 80}]);
    }
    scenario
}

/// `scenario`, with its first node bound to a substrate that the envelope does not have.
pub(crate) fn on_another_substrate(envelope: &Envelope, mut scenario: Value) -> Value {
    let other = match envelope.substrate() {
        "virtual-machine" => "operating-system-container",
        _ => "virtual-machine",
    };
    scenario["realization"] = json!({"constraints": [{
        "field_pointer": format!("/nodes/{FIRST}"),
        "concern": "compute-substrate",
        "posture": "exact",
        "domain": {"kind": "exact", "value": other},
    }]});
    scenario
}
