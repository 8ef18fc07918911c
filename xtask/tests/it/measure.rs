//! The benchmark's meter reports the measured process, and never a failed one.

use std::process::{Command, Output};

use serde_json::Value;

fn measure(command: &str) -> Output {
    let mut xtask = Command::new(env!("CARGO_BIN_EXE_xtask"));
    xtask.args(["measure", "--"]).args(command.split(' ')).output().unwrap()
}

#[test]
fn reports_the_peak_memory_of_the_command() {
    let output = measure("dd if=/dev/zero of=/dev/null bs=100M count=1 iflag=fullblock");
    let cost: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert!((100.0..150.0).contains(&cost["mib"].as_f64().unwrap()), "{cost}");
}

#[test]
fn gives_no_cost_for_a_command_that_fails() {
    let output = measure("false");
    assert_eq!((output.status.code(), output.stdout.len()), (Some(1), 0));
}
