//! Checkpoints, resets and clones.

mod forking;
mod guests;
mod hostile_guests;
mod simulation;

use std::fs;
use std::process::Stdio;
use std::time::{Duration, Instant};

use crate::user::{Ran, User};

#[track_caller]
pub(crate) fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(280);
    while !holds() {
        assert!(Instant::now() < deadline, "never happened: {what}");
        std::thread::sleep(Duration::from_millis(5));
    }
}

/// Runs a command, and kills it at the fault point with this name or number.
#[track_caller]
pub(crate) fn kill_at(user: &User, words: &str, point: &str) {
    let (mut command, held) = (user.command(words), user.path("points.held"));
    command.env("PLUMBLINE_FAULT", format!("hold:{point}"));
    command.env("PLUMBLINE_FAULT_LOG", user.path("points"));
    let mut child = command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    eventually(point, || {
        assert!(child.try_wait().unwrap().is_none(), "`{words}` ended before `{point}`");
        held.exists()
    });
    child.kill().unwrap();
    child.wait().unwrap();
    fs::remove_file(held).unwrap();
}

fn fail_at(user: &User, words: &str, point: &str) -> Ran {
    user.command(words).env("PLUMBLINE_FAULT", format!("fail:{point}")).output().unwrap().into()
}

/// The fault points that a command passes, in order.
fn points_of(user: &User, words: &str) -> Vec<String> {
    user.write("points", "");
    let ran = user.command(words).env("PLUMBLINE_FAULT_LOG", user.path("points")).output();
    Ran::from(ran.unwrap()).exits(0);
    let log = fs::read_to_string(user.path("points")).unwrap();
    log.lines().map(|line| line.split_once(' ').unwrap().1.to_owned()).collect()
}
