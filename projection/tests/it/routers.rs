//! Nodes that route, the probes across them, and a node's other names.

use plumbline_projection::{Allocations, Blueprint, NoteKind};

use crate::{build, first};

/// `pc` on `a`, then `r1`, the switch `b`, `r2`, and `srv` on `c`. `ops` is on a switch of the platform's.
const LAB: &str = "name: s
nodes:
  a: {type: switch}
  b: {type: switch}
  c: {type: switch}
  admin: {type: switch}
  pc: {type: compute}
  r1: {type: compute}
  r2: {type: compute}
  srv: {type: compute}
  ops: {type: compute}
infrastructure:
  a: {properties: {cidr: 10.1.0.0/24, gateway: 10.1.0.1}}
  b: {properties: {cidr: 10.2.0.0/30, gateway: 10.2.0.1}}
  c: {properties: {cidr: 10.3.0.0/24, gateway: 10.3.0.1}}
  admin: {properties: {cidr: 10.9.0.0/24, gateway: 10.9.0.1}}
  pc: {links: [a]}
  r1: {links: [a, b]}
  r2: {links: [b, c]}
  srv: {links: [c]}
  ops: {links: [admin]}
x-plumbline:
  switches: {a: {gateway: r1}, b: {gateway: r1}, c: {gateway: r2}}
  nodes:
    r1: {forwarding: true, routes: [{to: 10.3.0.0/24, via: 10.2.0.2}]}
    r2: {forwarding: true}
    srv: {names: [www.corp.example]}
";
const ROUTE: &str = ", routes: [{to: 10.3.0.0/24, via: 10.2.0.2}]";

fn changed(changes: &[(&str, &str)]) -> String {
    changes.iter().fold(LAB.to_owned(), |text, (old, new)| {
        assert!(text.contains(old), "{old}");
        text.replace(old, new)
    })
}

/// The probes between the two ends of the lab.
fn across(blueprint: &Blueprint) -> Vec<String> {
    let mut probes = blueprint.probes();
    probes.retain(|it| [&it.from, &it.to].iter().all(|it| ["pc", "srv"].contains(&it.as_str())));
    let described = probes.iter().filter(|probe| probe.via.is_none()).map(|probe| {
        let outcome = probe.counter().map_or("passes", |_| "denied");
        let basis = if probe.needs_learnt_routes { " if learnt" } else { "" };
        format!("{} {}/{} {outcome}{basis}", probe.from, probe.protocol, probe.port)
    });
    described.collect()
}

#[test]
fn a_gateway_node_has_the_address_and_the_platform_serves_from_a_free_one() {
    let blueprint = first(LAB);
    let machine = |name: &str| &blueprint.instances[name];
    let addresses = |name| Vec::from_iter(machine(name).nics.iter().flat_map(|nic| nic.address));
    assert_eq!(format!("{:?}", addresses("r1")), "[10.1.0.1/24, 10.2.0.1/30]");
    assert_eq!(format!("{:?}", addresses("r2")), "[10.2.0.2/30, 10.3.0.1/24]");
    let ways =
        |name| format!("{:?}", (machine(name).default_routes(), machine(name).nameservers()));
    assert_eq!(ways("pc"), "([10.1.0.1], [10.1.0.254])");
    assert_eq!(ways("r1"), "([], [10.1.0.254])");
    assert_eq!(ways("r2"), "([10.2.0.1], [10.3.0.254])");
}

#[test]
fn planned_routes_are_probed_both_ways_and_the_platform_is_shown_to_route_nothing() {
    let blueprint = first(LAB);
    assert_eq!(across(&blueprint), ["pc tcp/61001 passes", "srv tcp/61001 passes"]);
    let boundary = blueprint.networks["provision.network.a"].boundary_counter();
    let probes = blueprint.probes();
    let handed = probes.iter().find(|it| it.via == Some([10, 1, 0, 254].into())).unwrap();
    assert_eq!(handed.counter(), Some(&*boundary));
}

#[test]
fn a_rule_is_probed_across_routers_whoever_has_it() {
    let rule = "acls: [{from_net: a, to_net: c, protocol: tcp, ports: [22], action: deny}], ";
    for owner in ["pc", "a", "r1", "b", "r2", "c", "srv"] {
        let entry = if owner.len() == 1 { "properties" } else { "links" };
        let old = format!("  {owner}: {{{entry}");
        let new = format!("  {owner}: {{{rule}{entry}");
        let probes = across(&first(&changed(&[(&old, &new)])));
        assert!(probes.contains(&"pc tcp/22 denied".to_owned()), "{owner}: {probes:?}");
    }
}

#[test]
fn what_needs_a_learnt_route_is_marked_and_a_router_that_does_not_forward_gets_no_probe() {
    let rule = "srv: {acls: [{direction: in, from_net: a, protocol: udp, action: deny}], links";
    let dynamic = first(&changed(&[(ROUTE, ""), ("srv: {links", rule)]));
    let expected = ["pc tcp/61001 passes", "srv tcp/61001 passes", "pc udp/61001 denied"];
    assert_eq!(across(&dynamic), expected.map(|it| format!("{it} if learnt")));

    let idle = first(&changed(&[("r2: {forwarding: true}", "r2: {}")]));
    assert_eq!(across(&idle), [""; 0]);
    let warnings = idle.notes.iter().filter(|note| note.kind == NoteKind::Warning);
    assert!(warnings.into_iter().any(|it| it.text.contains("gateway without `forwarding`")));
}

#[test]
fn a_written_default_route_replaces_that_of_the_first_link() {
    let default = "ops: {routes: [{to: 0.0.0.0/0, via: 10.9.0.7}]}\n    r2: {forwarding";
    let blueprint = first(&changed(&[("r2: {forwarding", default)]));
    assert_eq!(
        blueprint.instances["ops"].default_routes(),
        [[10, 9, 0, 7]].map(std::net::IpAddr::from)
    );
    assert_eq!(blueprint.instances["ops"].routes, []);
}

#[test]
fn a_machine_on_another_switch_looks_up_each_other_name() {
    let blueprint = first(LAB);
    let lookups =
        blueprint.instances.values().flat_map(|it| it.lookups.iter().map(move |l| (it, l)));
    let found = lookups.filter(|(_, lookup)| lookup.name == "www.corp.example");
    let found: Vec<_> = found.map(|(it, l)| format!("{} {:?}", it.name, l.addresses)).collect();
    assert_eq!(found, ["ops [10.3.0.2]"]);
}

#[test]
fn what_cannot_work_is_refused_at_its_place() {
    let pinned = "r2: {links: [b, c], properties: [{c: 10.3.0.9}]}";
    let refusals = [
        ("r2: {links: [b, c]}", pinned, "it has 10.3.0.1, and not 10.3.0.9", "/properties/0/c"),
        ("c: {gateway: r2}", "c: {gateway: pc}", "`pc` is not on `c`", "/gateway"),
        ("r2: {links", "r2: {count: 2, links", "cannot share 10.3.0.1", "/gateway"),
        ("{properties: {cidr: 10.3.0.0/24, gateway: 10.3.0.1}}", "{}", "no gateway's", "/gateway"),
        ("via: 10.2.0.2", "via: 10.3.0.1", "on none of the node's switches", "/0/via"),
        ("via: 10.2.0.2", "via: 10.2.0.1", "the node's own address", "/0/via"),
        ("via: 10.2.0.2", "via: 10.2.0.3", "broadcast address", "/0/via"),
        ("to: 10.3.0.0/24", "to: 10.1.0.128/25", "reaches directly", "/0/to"),
        ("www.corp.example", "pc", "`pc` has that name", "/names/pc"),
        ("www.corp.example", "PC.range.internal", "`pc` has that name", "/pc.range.internal"),
        ("r2: {forwarding", "r2: {names: [www.corp.example], forwarding", "`srv` has", "example"),
        ("www.corp.example", "localhost", "for itself", "/names/localhost"),
        ("www.corp.example", "'10.0.0.1'", "as an IP address", "/names/10.0.0.1"),
        ("srv: {links: [c]}", "srv: {}", "no planned address", "/names/www.corp.example"),
    ];
    for (old, new, words, place) in refusals {
        let faults = build(&changed(&[(old, new)]), &Allocations::default()).unwrap_err();
        let found = faults.iter().find(|fault| fault.message.contains(words));
        assert!(found.is_some_and(|it| it.pointer.ends_with(place)), "{new}: {faults:?}");
    }
}
