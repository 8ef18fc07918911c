//! The real agent and the real client, with namespaces in place of a virtual machine.
#![allow(clippy::unwrap_used)]

mod accounts;
mod copy;
mod exec;
mod files;
#[allow(dead_code, reason = "the tests speak only part of the protocol")]
#[path = "../../src/wire/frame.rs"]
mod frame;
mod hostile;
mod inventories;
mod lab;
mod network;
mod probes;
mod restarts;
mod transport;
