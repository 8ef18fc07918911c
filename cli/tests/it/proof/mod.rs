//! Pictures, reports, attestations and a first scenario, on the simulation. The proof lane has real guests.

mod attest;
mod manual;
mod pictures;
mod start;

use std::fs;

use crate::user::User;

fn read(user: &User, name: &str) -> String {
    fs::read_to_string(user.path(name)).unwrap()
}

/// Changes the simulated host behind plumbline's back.
fn drift(user: &User, range: &str, machine: &str) {
    let file = format!("state/simulation/{range}.json");
    let mut host: serde_json::Value = serde_json::from_str(&read(user, &file)).unwrap();
    host["machines"][machine]["cpus"] = 7.into();
    user.write(&file, host.to_string());
}
