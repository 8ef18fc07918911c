//! Looks names up as the guest's own programs do.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, ToSocketAddrs};
use std::process::Stdio;
use std::sync::{Arc, Mutex, mpsc};
use std::time::{Duration, Instant};

use crate::failure::Result;
use crate::{process, sys, thread_pool};

const THREADS: usize = 8;
const DEADLINE_SECONDS: u32 = 30;
/// getent's status when it has no such database.
const UNKNOWN_DATABASE: i32 = 1;

/// A name that has no answer by the deadline has none.
pub(crate) fn look_up(names: BTreeSet<String>) -> Result<BTreeMap<String, BTreeSet<IpAddr>>> {
    let mut found: BTreeMap<_, _> = names.iter().map(|name| (name.clone(), [].into())).collect();
    let (sender, answers) = mpsc::channel();
    let threads = names.len().min(THREADS);
    let names = Arc::new(Mutex::new(names));
    for _ in 0..threads {
        let names = names.clone();
        let sender = sender.clone();
        thread_pool::spawn(move || {
            while let Some(name) = names.lock().ok().and_then(|mut names| names.pop_first()) {
                let addresses = addresses_of(&name);
                if sender.send((name, addresses)).is_err() {
                    break;
                }
            }
        })?;
    }
    drop(sender);
    let deadline = Instant::now() + Duration::from_secs(DEADLINE_SECONDS.into());
    while let Ok(answer) = answers.recv_timeout(deadline.saturating_duration_since(Instant::now()))
    {
        found.extend([answer]);
    }
    Ok(found)
}

fn addresses_of(name: &str) -> BTreeSet<IpAddr> {
    let mut found = through_getent(name).unwrap_or_else(|| through_own_resolver(name));
    // Every NIC has one of these, which no plan names. A peer that answers for itself by LLMNR gives it too.
    found.retain(|address| !matches!(address, IpAddr::V6(v6) if v6.is_unicast_link_local()));
    found
}

/// The guest's C library, with every source in its nsswitch.conf. `None` if the guest has no getent that can ask.
fn through_getent(name: &str) -> Option<BTreeSet<IpAddr>> {
    if !process::is_installed("getent") {
        return None;
    }
    let mut getent = process::command("getent");
    getent.args(["ahosts", name]).stderr(Stdio::null());
    let Ok(output) = sys::ending_after(&mut getent, DEADLINE_SECONDS).output() else {
        return Some(BTreeSet::new());
    };
    if output.status.code() == Some(UNKNOWN_DATABASE) {
        return None;
    }
    let address = |line: &str| line.split_whitespace().next()?.parse().ok();
    Some(String::from_utf8_lossy(&output.stdout).lines().filter_map(address).collect())
}

/// /etc/hosts and DNS, which are all that a static program such as busybox asks.
fn through_own_resolver(name: &str) -> BTreeSet<IpAddr> {
    (name, 0).to_socket_addrs().into_iter().flatten().map(|socket| socket.ip()).collect()
}
