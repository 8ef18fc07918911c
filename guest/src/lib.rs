//! The agent inside each node, its protocol and its host-side client.
//!
//! The agent never takes a request from the range's network, and the client never trusts the agent:
//! whatever it sends is bounded, has a deadline, and comes out as an observation, not a verdict.
//!
//! A backend puts [`AGENT`] into a guest, as `/init` or with [`seed_files`], gives the guest the
//! serial [`ports`], and talks to it through an [`Agent`].

mod client;
mod error;
mod seed;
pub mod tree;
mod wire;

pub use client::{Agent, Materials, Output, Port, Spared, ports, probe, probe_briefly};
pub use client::{image_variables, signal_number, workload_refusal};
pub use error::Error;
pub use seed::{SEED_FAILED, SEED_STARTED, seed_files};
pub use wire::{
    BOOT_AN_IMAGE, Command, Copied, EntryPoint, Exit, LAUNCH_FILE, Launch, MODULES_DISK_SERIAL,
    ModuleIndex, NEW_VOLUME_MODE, ROOT_DISK_SERIAL, Size, StoredModule, TerminalInput,
};

/// The agent: a static x86-64 Linux program.
pub static AGENT: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/plumbline-agent"));

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;
