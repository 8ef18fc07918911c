//! Routes and names for machines with several NICs.

use plumbline_projection::{Blueprint, Expectation};

use crate::first;

/// `app` is on `front` and `back`, and `ops` on `admin`, which has these further fields.
fn range(admin: &str) -> Blueprint {
    first(&format!(
        "name: s
nodes:
  front: {{type: switch}}
  back: {{type: switch}}
  admin: {{type: switch}}
  app: {{type: compute}}
  ops: {{type: compute}}
infrastructure:
  front: {{properties: {{cidr: 10.0.1.0/24, gateway: 10.0.1.1}}}}
  back: {{properties: {{cidr: 10.0.2.0/24, gateway: 10.0.2.1}}}}
  admin: {{properties: {{cidr: 10.0.3.0/24, gateway: 10.0.3.1}}, {admin}}}
  app: {{links: [front, back]}}
  ops: {{links: [admin]}}
"
    ))
}

fn routes(blueprint: &Blueprint) -> Vec<String> {
    let routes = blueprint.instances["app"].routes.iter();
    routes.map(|it| format!("{} via {} from {:?}", it.to, it.via, it.from)).collect()
}

fn pinned(blueprint: &Blueprint) -> Vec<String> {
    let pinned = blueprint.instances["ops"].pinned_names();
    pinned.map(|it| format!("{} {:?}", it.name, it.addresses)).collect()
}

fn passing(blueprint: &Blueprint) -> Vec<String> {
    let probes = blueprint.probes().into_iter().filter(|it| it.expect == Expectation::Pass);
    let mut passing: Vec<_> = probes.map(|it| format!("{} {}", it.from, it.target)).collect();
    passing.sort();
    passing
}

#[test]
fn a_link_to_the_second_nic_gets_a_route_a_name_and_a_probe_each_way() {
    let blueprint = range("links: [back]");
    assert_eq!(routes(&blueprint), ["10.0.3.0/24 via 10.0.2.1 from None"]);
    assert_eq!(pinned(&blueprint), ["app [10.0.2.2]"]);
    assert_eq!(passing(&blueprint), ["app 10.0.3.2", "ops 10.0.2.2"]);
}

#[test]
fn with_links_to_both_nics_each_answers_for_its_own_address() {
    let blueprint = range("links: [front, back]");
    assert_eq!(routes(&blueprint), ["10.0.3.0/24 via 10.0.2.1 from Some(10.0.2.2)"]);
    assert_eq!(pinned(&blueprint), [""; 0]);
    assert_eq!(passing(&blueprint), ["app 10.0.3.2", "ops 10.0.1.2", "ops 10.0.2.2"]);
}

#[test]
fn a_rule_opens_a_route_only_in_its_own_direction() {
    let inward = range("acls: [{direction: in, from_net: back, protocol: tcp, ports: [22]}]");
    assert_eq!(routes(&inward), ["10.0.3.0/24 via 10.0.2.1 from None"]);
    assert_eq!(pinned(&inward), [""; 0]);
    let outward = range("acls: [{direction: out, to_net: back, protocol: tcp, ports: [22]}]");
    assert_eq!(routes(&outward), ["10.0.3.0/24 via 10.0.2.1 from Some(10.0.2.2)"]);
    assert_eq!(pinned(&outward), ["app [10.0.2.2]"]);
}

#[test]
fn the_default_route_is_enough_where_the_first_nic_has_the_only_link() {
    let blueprint = range("links: [front]");
    assert_eq!(routes(&blueprint), [""; 0]);
    assert!(blueprint.probes().iter().all(|probe| !probe.needs_routes));
    assert_eq!(pinned(&blueprint), ["app [10.0.1.2]"]);
}
