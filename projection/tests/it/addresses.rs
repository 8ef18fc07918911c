//! Who gets which address, and keeps it.

use std::collections::HashSet;

use plumbline_projection::{Blueprint, NoteKind};

use crate::{after, first, lan, office};

fn addresses(blueprint: &Blueprint) -> Vec<String> {
    let nics = blueprint.instances.values().flat_map(|instance| &instance.nics);
    nics.map(|nic| format!("{} {}", nic.instance, nic.address.unwrap().addr())).collect()
}

#[test]
fn gives_the_lowest_address_that_is_neither_the_gateway_nor_written() {
    let nodes = [("a", "count: 3"), ("z", "properties: [{lan: 10.0.0.3}]")];
    assert_eq!(
        addresses(&first(&lan("10.0.0.0/24", "10.0.0.2", &nodes))),
        ["a-1 10.0.0.1", "a-2 10.0.0.4", "a-3 10.0.0.5", "z 10.0.0.3"]
    );
}

#[test]
fn skips_the_network_address_of_an_ipv6_subnet() {
    assert_eq!(addresses(&first(&lan("fd00::/64", "fd00::1", &[("a", "")]))), ["a fd00::2"]);
}

#[test]
fn adding_and_removing_nodes_renumbers_no_other() {
    let before = first(&office(&[("m", ""), ("n", "")]));
    let now = after(&before, &office(&[("a", ""), ("n", "")]));
    assert_eq!(addresses(&now), ["a 10.0.0.4", "n 10.0.0.3"]);
    assert_eq!(now.instances["n"].nics, before.instances["n"].nics);
}

#[test]
fn takes_a_leaving_nodes_address_when_no_other_is_free() {
    let tiny = |name| lan("10.0.0.0/30", "10.0.0.1", &[(name, "")]);
    assert_eq!(addresses(&after(&first(&tiny("old")), &tiny("new"))), ["new 10.0.0.2"]);
}

#[test]
fn warns_when_a_written_address_displaces_a_given_one() {
    let before = first(&office(&[("a", "")]));
    let now = after(&before, &office(&[("a", ""), ("b", "properties: [{lan: 10.0.0.2}]")]));
    assert_eq!(addresses(&now), ["a 10.0.0.3", "b 10.0.0.2"]);
    let warning = now.notes.iter().find(|note| note.kind == NoteKind::Warning).unwrap();
    assert!(warning.text.contains("scenario now gives 10.0.0.2"), "{warning:?}");
}

/// Among this many, about a dozen pairs of names hash to the same three bytes.
#[test]
fn no_two_of_twenty_thousand_nics_share_a_mac() {
    let blueprint = first(&lan("10.0.0.0/16", "10.0.0.1", &[("a", "count: 20000")]));
    let macs: HashSet<_> = blueprint.instances.values().map(|it| it.nics[0].mac).collect();
    assert_eq!(macs.len(), 20_000);
}
