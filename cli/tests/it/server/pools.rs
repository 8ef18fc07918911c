//! `pool`, on its own host and through a server.

use std::fs;

use super::{Served, eventually, switch_off};
use crate::user::{PAIR, Ran, User, files_below};

/// The range and the lease that `pool lease` printed.
fn leased(ran: Ran) -> (String, String) {
    let (range, lease) = ran.stdout.trim().split_once(' ').unwrap();
    (range.to_owned(), lease.to_owned())
}

fn a_pool_s_life(user: &User, run: impl Fn(&str) -> Ran) {
    let ok = |words: &str| run(words).exits(0);
    user.write("pair.yaml", PAIR);
    user.write(
        "bad.yaml",
        PAIR.replace("web: {links: [lan]}", "web: {links: [lan], properties: [{lan: 10.0.0.1}]}"),
    );
    run("pool create lab bad.yaml").exits(2).tells("bad.yaml:");
    run("pool lease lab").exits(1).tells("there is no pool `lab`");
    ok("pool create lab pair.yaml --size 2").prints("keeps 2 ranges");
    ok("pool list").prints("lab 2 2 0");

    let (range, lease) = leased(ok("pool lease lab"));
    let (other, _) = leased(ok("pool lease lab --seconds 1"));
    assert_eq!(leased(ok("pool lease lab")).0, other);
    run("pool lease lab --wait-seconds 0").exits(1).tells("no copy of `lab` is ready");
    ok("pool status lab").prints(&format!("{range} leased {lease}"));
    let enter = |range: &str| run(&format!("exec {range} web --lease {lease} -- true")).exits(1);
    enter(&range).tells("is a simulation");
    enter(&other).tells(&format!("that lease is on `{range}`"));
    switch_off(user, &range);
    run(&format!("verify {range}")).exits(1);
    ok(&format!("pool return lab {lease}"));
    enter(&range).tells("no such lease");
    run(&format!("cp pair.yaml {range}:web:/ --lease {lease}")).exits(1).tells("no such lease");
    run(&format!("logs {range} web --lease {lease}")).exits(1).tells("no such lease");
    run(&format!("pool return lab {lease}")).exits(1).tells("no such lease");
    assert_eq!(leased(ok("pool lease lab")).0, range);
    ok(&format!("verify {range}"));

    run("pool destroy lab --force").exits(1).tells("--yes");
    run("pool destroy lab --yes").exits(1).tells("has a lease");
    ok("pool destroy lab --yes --force");
    assert_eq!([ok("pool list --json").stdout, ok("list --json").stdout], ["[]\n"; 2]);
    assert_eq!(files_below(&user.state().join("simulation")), [] as [std::path::PathBuf; 0]);
}

#[test]
fn commands_keep_a_pool_by_themselves() {
    let user = User::simulating();
    a_pool_s_life(&user, |words| user.run(words));
}

#[test]
fn a_server_keeps_a_pool() {
    let user = User::simulating();
    let server = Served::start(&user);
    a_pool_s_life(&user, |words| server.run(words));
}

/// Runs `words`, and kills it at `point`.
fn kill_at(user: &User, words: &str, point: &str) {
    let mut command = user.command(words);
    command.env("PLUMBLINE_FAULT", format!("hold:{point}")).env("PLUMBLINE_FAULT_LOG", "points");
    let mut process = command.spawn().unwrap();
    eventually(point, || {
        user.path("points.held").exists() || process.try_wait().unwrap().is_some()
    });
    process.kill().and_then(|()| process.wait()).unwrap();
    fs::remove_file(user.path("points.held")).unwrap();
}

#[test]
fn a_copy_whose_building_or_reset_was_cut_short_is_not_leased_as_it_is() {
    for point in [
        "after journal the operation",
        "after commit the range's new state",
        "before change the pool",
    ] {
        let user = User::simulating();
        user.write("pair.yaml", PAIR);
        kill_at(&user, "pool create lab pair.yaml", point);
        let (range, lease) = leased(user.ok("pool lease lab"));
        user.ok(&format!("checkpoint {range} --list")).prints("default");
        switch_off(&user, &range);
        kill_at(&user, &format!("pool return lab {lease}"), &point.replace("before", "after"));
        let (range, _) = leased(user.ok("pool lease lab"));
        user.ok(&format!("verify {range}"));
        assert_eq!(user.ok("list --json").json().as_array().unwrap().len(), 1, "{point}");
    }
}

#[test]
fn the_forks_of_a_command_that_was_killed_are_removed() {
    for point in [
        "after change the pool",
        "after journal the operation",
        "after commit the range's new state",
    ] {
        let user = User::simulating();
        user.write("pair.yaml", PAIR);
        user.ok("pool create lab pair.yaml --size 2 --fork").prints("It forks them");
        let (range, lease) = leased(user.ok("pool lease lab"));
        switch_off(&user, &range);
        user.ok(&format!("pool checkpoint lab {lease} off"));
        user.ok(&format!("pool reset lab {lease}"));
        kill_at(&user, &format!("pool fork lab {lease} --count 2 --checkpoint off"), point);
        let (fork, of_fork) = leased(user.ok(&format!("pool fork lab {lease} --checkpoint off")));
        user.run(&format!("verify {fork}")).exits(1);
        user.ok(&format!("pool return lab {of_fork}"));
        assert_eq!(user.ok("list --json").json().as_array().unwrap().len(), 2, "{point}");
        user.ok("pool destroy lab --yes --force");
        assert_eq!(files_below(&user.state().join("simulation")), [] as [std::path::PathBuf; 0]);
    }
}

#[test]
fn a_pool_that_forks_refuses_a_value_for_one_run() {
    let user = User::simulating();
    user.write("flag.yaml", include_str!("../../../../examples/flag.sdl.yaml"));
    user.run("pool create lab flag.yaml --fork").exits(2).tells("new for each run");
}
