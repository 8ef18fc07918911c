//! What a change costs each instance.

use plumbline_projection::Impact;

use crate::{after, first, office};

fn impacts(edit: impl Fn(&str) -> String) -> Vec<(String, Impact)> {
    let scenario = office(&[("a", ""), ("b", "")]);
    let before = first(&scenario);
    let impacts = after(&before, &edit(&scenario)).impacts(&before);
    impacts.into_iter().map(|(name, impact)| (name.to_string(), impact)).collect()
}

#[test]
fn the_same_scenario_costs_nothing() {
    assert_eq!(impacts(str::to_owned), []);
}

#[test]
fn a_file_changes_in_place_and_ram_needs_a_restart() {
    let file = "content: {f: {type: file, target: a, path: /f, text: t}}\n";
    assert_eq!(impacts(|it| format!("{it}{file}")), [("a".into(), Impact::InPlace)]);
    let larger = "a: {type: compute, resources: {ram: 1 GiB, cpu: 1}}";
    assert_eq!(
        impacts(|it| it.replace("a: {type: compute}", larger)),
        [("a".into(), Impact::Restart)]
    );
}

#[test]
fn a_renamed_node_is_deleted_and_created_and_its_neighbour_is_left_alone() {
    assert_eq!(
        impacts(|it| it.replace("  b:", "  c:")),
        [("b".into(), Impact::Delete), ("c".into(), Impact::Create)]
    );
}
