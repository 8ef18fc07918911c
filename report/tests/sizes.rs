//! The picture of the smallest range, and of a long one.

#![allow(clippy::unwrap_used)]

use plumbline_report::Topology;
use serde_json::json;

/// Switches in a chain, each with a rule for the one before it and a machine on both.
fn chain(length: usize) -> String {
    let mut scenario = json!({"name": "chain", "nodes": {}, "infrastructure": {}});
    for i in 0..length {
        let (switch, machine) = (format!("s{i}"), format!("m{i}"));
        let subnet = json!({"cidr": format!("10.0.{i}.0/24"), "gateway": format!("10.0.{i}.1")});
        scenario["nodes"][&switch] = json!({"type": "switch"});
        scenario["infrastructure"][&switch] = json!({"properties": subnet});
        if let Some(before) = i.checked_sub(1).map(|before| format!("s{before}")) {
            scenario["nodes"][&machine] = json!({"type": "compute"});
            scenario["infrastructure"][&machine] = json!({"links": [before, switch]});
            scenario["infrastructure"][&switch]["acls"] = json!([{"from_net": before}]);
        }
    }
    let scenario = plumbline_sdl::Reader::new().read_str("chain", &scenario.to_string()).unwrap();
    Topology::planned("chain", &scenario.resources().resources).unwrap().svg()
}

#[test]
fn an_empty_range_has_a_picture() {
    assert!(Topology::planned("empty", []).unwrap().svg().contains("0 machines on 0 switches"));
}

#[test]
fn wires_share_lanes_so_that_a_long_range_is_no_wider_than_a_page() {
    let picture = chain(200);
    assert_eq!(picture.matches("class=\"machine planned\"").count(), 199);
    let width = picture.split_once("width=\"").unwrap().1.split('"').next().unwrap();
    assert!(width.parse::<u32>().unwrap() < 1000, "{width}");
}
