//! The example of an exercise, as its comment tells a user to run it.

use std::process::Stdio;
use std::thread::sleep;
use std::time::Duration;

use serde_json::{Value, json};

use crate::user::{Ran, User};

const DRILL: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../examples/drill/drill.sdl.yaml");

fn standings(run: &Value) -> Value {
    let objectives = run["objectives"].as_array().unwrap().iter();
    objectives.map(|it| (it["name"].as_str().unwrap(), it["standing"].clone())).collect()
}

#[test]
fn a_defender_who_acts_on_the_alert_changes_the_score() {
    let user = User::on_libvirt();
    Ran::from(user.command("apply").arg(DRILL).output().unwrap()).exits(0);

    let mut command = user.command("run drill --speed 6 --json");
    let mut run = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let is_alerted = || user.run("runs drill 1 --json").stdout.contains("announced");
    while run.try_wait().unwrap().is_none() && !is_alerted() {
        sleep(Duration::from_millis(200));
    }
    user.ok("exec drill web -- mv /srv/www/shell.cgi /cases/");
    let defended = Ran::from(run.wait_with_output().unwrap()).exits(0).json();
    assert_eq!(
        standings(&defended),
        json!({"keep-site-up": "passed", "remove-shell": "passed", "keep-evidence": "passed"})
    );

    let ignored = user.run("run drill --speed 10 --json").exits(1).json();
    assert_eq!(
        standings(&ignored),
        json!({"keep-site-up": "passed", "remove-shell": "missed", "keep-evidence": "blocked"})
    );
    user.ok("verify drill");
}
