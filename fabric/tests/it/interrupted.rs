//! plumbline may be killed at any moment of building or removing a network.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};
use std::time::Duration;
use std::{env, fs, thread};

use plumbline_fabric::{Fabric, Options};
use plumbline_projection::Blueprint;

use crate::lifecycle::shop;
use crate::support::{Lab, eventually, is_alive};

/// Set when this test runs as its own victim, to the fabric's folder.
const VICTIM: &str = "PLUMBLINE_FABRIC_VICTIM";
const NAME: &str = "interrupted::the_next_call_finishes_or_removes_whatever_was_left";

fn processes_of(uid: u32) -> usize {
    let owned = |pid: &i32| {
        let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap_or_default();
        status.contains(&format!("Uid:\t{uid}\t")) && is_alive(*pid)
    };
    let names = fs::read_dir("/proc").unwrap().flatten().map(|entry| entry.file_name());
    names.filter_map(|name| name.to_str()?.parse().ok()).filter(owned).count()
}

#[test]
fn the_next_call_finishes_or_removes_whatever_was_left() {
    let (blueprint, options) = (shop().blueprint(&Blueprint::default()), Options::default());
    let uid = |test: u32| 0x7b00_0000 + test;
    if let Some(dir) = env::var_os(VICTIM) {
        let fabric = Fabric::new(dir, uid(std::os::unix::process::parent_id()));
        loop {
            // Once nobody reads this, it fails, and the victim ends with the test.
            println!("building");
            fabric.converge(&blueprint, &options).unwrap();
            fabric.destroy().unwrap();
        }
    }

    let (lab, uid) = (Lab::empty(options.clone()), uid(std::process::id()));
    let fabric = Fabric::new(&lab.dir, uid);
    for moment in 0..30 {
        let mut victim = Command::new(env::current_exe().unwrap());
        victim.args([NAME, "--exact", "--nocapture"]).env(VICTIM, &lab.dir).stdout(Stdio::piped());
        let mut victim = victim.spawn().unwrap();
        let mut lines = BufReader::new(victim.stdout.take().unwrap()).lines();
        assert!(lines.any(|line| line.unwrap().contains("building")));
        thread::sleep(Duration::from_millis(moment * 5));
        victim.kill().unwrap();
        assert_eq!(victim.wait().unwrap().code(), None, "the victim ended by itself");

        fabric.observe().unwrap();
        if moment % 2 == 0 {
            fabric.converge(&blueprint, &options).unwrap();
            assert_eq!(lab.facts().faults, [""; 0]);
            eventually("one dnsmasq runs", || processes_of(uid) == 1);
        }
        fabric.destroy().unwrap();
        assert!(processes_of(uid) == 0 && !lab.dir.exists(), "killed after {moment} steps");
    }
}
