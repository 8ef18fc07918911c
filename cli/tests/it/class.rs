//! Classes and participants' tokens, in the simulation.

use std::process::Command;

use serde_json::Value;

use crate::server::{Served, http, switch_off};
use crate::user::{PAIR, Ran, User};

const CREATE: &str = "class create net pair.yaml --roster roster.csv --instance web";
const DRILL: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../examples/drill/drill.sdl.yaml");

fn teacher() -> User {
    let user = User::simulating();
    user.write("pair.yaml", PAIR);
    user.write("roster.csv", "\u{feff}Name;Team\r\n=1+1;\r\nAda;Red\r\nZoë <b>;Red\r\n");
    user
}

fn run(mut command: Command, token: &str) -> Ran {
    command.env("PLUMBLINE_TOKEN", token).output().unwrap().into()
}

/// The token in the last link that was printed.
fn token_in(ran: &Ran) -> String {
    ran.stdout.rsplit_once("/ui/seat#").unwrap().1.trim().to_owned()
}

fn names(listed: &Value) -> Vec<&str> {
    listed.as_array().unwrap().iter().map(|it| it["seat"]["name"].as_str().unwrap()).collect()
}

#[test]
fn a_class_is_made_added_to_and_removed_in_the_same_way_here_and_through_a_server() {
    for is_remote in [false, true] {
        let user = teacher();
        let served = Served::with(&user, "", &[]);
        let teach = |words: &str| if is_remote { served.run(words) } else { user.run(words) };
        // A link that works gets as far as the machine, which a simulation lacks.
        let enter = |token: &str| run(served.command("exec net-03 web -- true"), token).exits(1);
        teach("apply pair.yaml --range net-02").exits(0);

        let made = teach(CREATE).exits(0).prints("name,id,team,range,link\n'=1+1,,,net-01,http://");
        let made = made.prints("\nAda,,Red,net-03,").prints("\nZoë <b>,,Red,net-03,");
        let red = token_in(&made);
        enter(&red).tells("simulation");

        let before = teach("operations net-01 --json").exits(0).json();
        user.write("roster.csv", "name,email,team\nADA,a@example.org,red\nLate,l@example.org,\n");
        let added = teach(CREATE).exits(0).tells("not on this roster, and left as they are: =1+1");
        assert_eq!(added.prints("Late,l@example.org,,net-04,").stdout.lines().count(), 2);
        teach(CREATE).exits(0).tells("nothing was changed");
        assert_eq!(teach("operations net-01 --json").json(), before);
        assert_eq!(names(&teach("class list net --json").json()), ["=1+1", "Red", "Late"]);

        user.write("unclear.csv", "name,email\nLate,other@example.org\n");
        teach(&CREATE.replace("roster.csv", "unclear.csv")).exits(2).tells("has another id");
        user.write("unclear.csv", "name,email\n=1+1,b@example.org\n=1+1,c@example.org\n");
        teach(&CREATE.replace("roster.csv", "unclear.csv")).exits(2).tells("several of that name");

        // A link that was revoked stays so, and a range that is gone comes back behind its link.
        user.ok("token revoke seat:net-04");
        teach("destroy net-03 --yes").exits(0);
        assert_eq!(teach(CREATE).exits(0).stdout.lines().count(), 1);
        enter(&red).tells("simulation");
        let new = token_in(&teach("class link net --seat red").exits(0));
        enter(&red).tells("token");
        enter(&new).tells("simulation");

        teach("verify --every-range").exits(0).prints("4 ranges, and none failed");
        teach("class stop net").exits(0);
        teach("class list").exits(0).prints("net net-03 stopped Red");
        teach("class start net").exits(0);
        switch_off(&user, "net-04");
        teach("verify --every-range")
            .exits(1)
            .prints("1 of 4 ranges failed: net-04")
            .tells("machine on db");
        teach("class scores net").exits(0).prints("'=1+1,,net-01,,,no run,,");

        user.ok("token create guest --role participant --range net-01 --instance db");
        teach("class destroy net").exits(1).tells("--yes");
        teach("class destroy net --seat l@example.org --yes").exits(0);
        assert_eq!(names(&teach("class list --json").json()), ["=1+1", "Red"]);
        teach("class destroy net --yes").exits(0);
        teach("class stop net").exits(1).tells("there is no class `net`");
        assert_eq!(teach("list --json").json().as_array().unwrap().len(), 1);
        assert_eq!(user.ok("token list --json").json().as_array().unwrap().len(), 1);
    }
}

#[test]
fn a_seat_that_could_not_be_built_is_built_later_or_removed() {
    let user = teacher();
    let fail = || {
        let fault = "fail:before commit the range's new state";
        Ran::from(user.command(CREATE).env("PLUMBLINE_FAULT", fault).output().unwrap()).exits(1)
    };
    fail().tells("no other was begun");
    user.ok("class list").prints("net net-01 not built");
    user.ok("class destroy net --yes");
    fail();
    user.ok(&format!("{CREATE} --expires 2h")).prints("net-01").prints("net-02");
    user.ok("class link net --all");
    assert!(user.ok("token list --json").json()[1]["expires_at"].is_string());
}

#[test]
fn a_participants_reset_never_starts_what_the_teacher_has_stopped_or_says_why_it_failed() {
    let user = teacher();
    let served = Served::with(&user, "", &[]);
    let token = token_in(&user.ok(&format!("{CREATE} --allow-reset")));
    let reset = || http(&served.url, &token, "POST /ranges/net-02/participation/reset", "");
    user.ok("stop net-02 db");
    let before = user.ok("operations net-02 --json").json();
    let (status, problem) = reset();
    assert_eq!(status, 409);
    assert_eq!(problem["detail"], "the range could not be reset; ask your teacher");
    assert!(!problem.to_string().contains("stopped"), "{problem}");
    assert_eq!(user.ok("operations net-02 --json").json(), before);
    user.ok("start net-02");
    assert_eq!(reset().0, 204);
}

#[test]
fn every_seat_that_gets_no_link_is_named() {
    let user = teacher();
    user.ok(CREATE);
    user.ok("destroy net-01 --yes");
    user.ok("destroy net-02 --yes");
    let renewed = user.run("class link net --all").exits(1);
    renewed.tells("net-01 got no link").tells("net-02 got no link");
}

#[test]
fn what_would_fail_for_every_seat_is_refused_before_any_is_built() {
    let user = teacher();
    user.write("compose.yaml", "services:\n  web: {image: app, ports: ['8080:80']}\n");
    user.write(
        "teams.yaml",
        format!("{PAIR}entities:\n  red: {{role: red}}\n  blue: {{role: blue}}\n"),
    );
    user.write("latin.csv", b"name\nZo\xeb\n");
    for (from, to, said) in [
        (" --instance web", "", "a seat has db, web"),
        ("--instance web", "--instance www", "no machine `www`"),
        ("pair.yaml", "compose.yaml", "the host's port 8080"),
        ("roster.csv", "latin.csv", "UTF-8"),
        ("web", "web --expires soon", "like 45m"),
        ("web", "web --briefing red", "no briefing for `red`; the scenario briefs nobody"),
        ("pair.yaml", "teams.yaml", "briefs blue, red; choose"),
        ("pair.yaml", "teams.yaml --briefing green", "no briefing for `green`"),
        ("pair.yaml", &format!("{DRILL} --briefing green"), "briefs control, defenders"),
    ] {
        user.run(&CREATE.replace(from, to)).exits(2).tells(said);
    }
    assert_eq!(user.ok("list --json").stdout.trim(), "[]");
    assert_eq!(user.ok("class list --json").stdout.trim(), "[]");
}

#[test]
fn a_participants_token_names_one_range_and_its_machines_and_any_token_can_expire() {
    let user = teacher();
    for words in [
        "--role participant --range pair",
        "--role participant --instance web",
        "--role participant --range a,b --instance web",
        "--role participant,auditor --range pair --instance web",
        "--role operator --range pair --instance web",
        "--role operator --allow-reset",
    ] {
        user.run(&format!("token create pat {words}")).exits(2).tells("participant");
    }
    user.ok("apply pair.yaml");
    user.run("token create pat --role participant --range pair --instance www")
        .exits(1)
        .tells("www");
    user.ok("token create pat --role participant --range later --instance www");
    let served = Served::with(&user, "", &[]);
    let token = user.ok("token create brief --role auditor --expires 1ms").stdout;
    run(served.command("list"), &token).exits(1).tells("token");
    let token = user.ok("token create long --role auditor --expires 2w").stdout;
    run(served.command("list"), &token).exits(0);
}
