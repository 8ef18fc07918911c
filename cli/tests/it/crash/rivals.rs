//! Several commands on one range at once.

use nix::sys::signal::Signal;

use super::site::{APPLY_NEW, APPLY_OLD, BEFORE_COMMIT, DESTROY, Site};

const WAITING: &str = "waiting for another command";

#[test]
fn the_second_command_waits_and_plans_from_what_the_first_left() {
    let site = Site::simulated();
    let first = site.hold(APPLY_OLD, BEFORE_COMMIT);
    let mut second = site.start(APPLY_NEW, "");
    second.until_it_says(WAITING);
    assert_eq!(site.json("list")[0]["state"], "busy");
    site.ok("apply old.sdl.yaml --range another");
    assert_eq!((first.resume().status, second.wait().status), (Some(0), Some(0)));
    assert_eq!(site.json("status lab")["revision"], 2);
    assert!(site.host().unwrap()["machines"].get("old").is_none());
    site.ok("verify lab");
}

#[test]
fn a_waiting_command_takes_over_from_one_that_dies() {
    let site = Site::simulated();
    let first = site.hold(APPLY_OLD, BEFORE_COMMIT);
    let (mut impatient, mut second) = (site.start(APPLY_NEW, ""), site.start(DESTROY, ""));
    impatient.until_it_says(WAITING);
    impatient.signal(Signal::SIGINT);
    assert_ne!(impatient.wait().status, Some(0));
    second.until_it_says(WAITING);
    first.kill();
    assert_eq!(second.wait().status, Some(0));
    assert_eq!(site.holdings(), [].into());
}

#[test]
fn commands_that_race_for_a_new_state_folder_all_succeed_in_some_order() {
    let site = Site::simulated();
    let racers = [APPLY_OLD, APPLY_NEW].repeat(4).into_iter().map(|line| site.start(line, ""));
    for racer in racers.collect::<Vec<_>>() {
        let ended = racer.wait();
        assert_eq!(ended.status, Some(0), "{}", ended.err);
    }
    assert_eq!(site.json("status lab")["revision"], 8);
    site.ok("verify lab");
}

#[test]
fn both_of_two_destroys_succeed() {
    let site = Site::simulated();
    site.ok(APPLY_OLD);
    let first = site.hold(DESTROY, BEFORE_COMMIT);
    let mut second = site.start(DESTROY, "");
    second.until_it_says(WAITING);
    assert_eq!((first.resume().status, second.wait().status), (Some(0), Some(0)));
}

#[test]
fn another_backend_cannot_take_a_range_whose_first_apply_was_cut_short() {
    let site = Site::simulated();
    let mut bare = super::site::scenario("old");
    bare["nodes"]["web"].as_object_mut().unwrap().remove("source");
    site.write("bare", &bare);
    site.kill("apply bare.sdl.yaml", BEFORE_COMMIT);
    let refused = site.run("plan bare.sdl.yaml --backend libvirt");
    super::site::says(&refused.err, "destroy it first");
    assert_eq!(refused.status, Some(1));
}
