//! `prune` removes what no range needs, and nothing else.

use std::fs;

use super::site::{APPLY_OLD, BEFORE_COMMIT, DESTROY, Site, put, says, scenario};

#[test]
fn lists_what_a_lost_database_left_and_removes_it_only_when_told_to() {
    let site = Site::simulated();
    site.ok(APPLY_OLD);
    site.kill("apply old.sdl.yaml --range torn", "during write the simulated host");
    let before = site.holdings();
    site.lose_the_database();

    let listed = site.ok("prune");
    says(&listed.err, "the database has no record of lab, torn");
    says(&site.ok("prune --dry-run").err, "the database has no record of lab, torn");
    says(&listed.err, "pass `--yes`");
    ["simulated host", "source files, vault key", "torn"]
        .iter()
        .for_each(|words| says(&listed.out, words));
    assert_eq!(site.json("prune --dry-run")["leftovers"][0]["removed"], false);
    assert_eq!(site.holdings(), before);

    let pruned = site.json("prune --yes")["leftovers"].as_array().unwrap().clone();
    assert!(pruned.len() == 4 && pruned.iter().all(|it| it["removed"] == true), "{pruned:#?}");
    assert_eq!(site.holdings(), [].into());
    says(&site.ok("prune --yes").err, "nothing is left over");
}

#[test]
fn spares_live_ranges_locked_ones_and_what_is_not_ours() {
    let site = Site::simulated();
    site.ok("apply old.sdl.yaml --range locked");
    site.lose_the_database();
    site.ok(APPLY_OLD);
    site.kill("apply old.sdl.yaml --range interrupted", BEFORE_COMMIT);
    let holder = site.hold("apply old.sdl.yaml --range locked", "before journal the operation");
    for foreign in [
        "inputs/photos/holiday.jpg",
        "inputs/notes",
        "simulation/notes.json",
        "simulation/film.part",
        "libvirt/ranges/notes/today",
        "libvirt/volumes/lab-2/notes/today",
    ] {
        put(&site.state.join(foreign), "somebody else's");
    }
    let elsewhere = site.home.path().join("elsewhere");
    put(&elsewhere.join("vault.key"), "another state folder's");
    std::os::unix::fs::symlink(&elsewhere, site.state.join("inputs/linked")).unwrap();

    let before = site.holdings();
    says(&site.ok("prune --yes --all-volumes").err, "nothing is left over");
    assert_eq!(site.holdings(), before);

    holder.kill();
    site.ok("prune --yes");
    let gone: Vec<_> = before.difference(&site.holdings()).cloned().collect();
    assert!(
        gone.len() == 3 && gone.iter().all(|it| it.to_string_lossy().contains("locked")),
        "{gone:?}"
    );
    site.ok("verify lab");
}

#[test]
fn a_retained_volume_goes_only_when_it_is_asked_for() {
    let site = Site::simulated();
    let mut retaining = scenario("old");
    retaining["persistent_volumes"]["data"]["lifecycle"] = "retain".into();
    site.write("old", &retaining);
    site.ok(APPLY_OLD);
    says(&site.run("prune --yes --volume lab:data").err, "no retained volume `lab:data`");
    site.ok(DESTROY);
    site.ok("apply old.sdl.yaml --range other");
    site.lose_the_database();

    let kept = site.ok("prune --yes").out;
    ["lab:data", "other:data"].iter().for_each(|name| says(&kept, name));
    assert_eq!(
        site.holdings(),
        ["simulation/lab.json".into(), "simulation/other.json".into()].into()
    );
    site.ok("prune --yes --volume lab:data");
    assert_eq!(site.holdings(), ["simulation/other.json".into()].into());
    site.ok("prune --yes --all-volumes");
    assert_eq!(site.holdings(), [].into());
}

#[test]
fn one_that_cannot_be_removed_is_reported_and_keeps_no_other() {
    let site = Site::simulated();
    site.ok(APPLY_OLD);
    site.lose_the_database();
    site.fail("prune --yes", "before write the simulated host");
    assert_eq!(site.holdings(), ["simulation/lab.json".into()].into());
    site.ok("prune --yes");
    assert_eq!(site.holdings(), [].into());
}

#[test]
fn a_damaged_database_is_not_taken_for_a_lost_one() {
    let site = Site::simulated();
    site.ok(APPLY_OLD);
    site.accepted();
    let before = site.holdings();
    fs::write(site.state.join("plumbline.db"), "not a database".repeat(100)).unwrap();
    let refused = site.run("prune --yes");
    says(&refused.err, "it is damaged");
    assert_eq!((refused.status, site.holdings()), (Some(1), before));
}

#[test]
fn makes_no_state_folder() {
    let site = Site::simulated();
    says(&site.ok("prune --yes").err, "nothing is left over");
    assert!(!site.state.exists());
}
