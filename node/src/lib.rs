//! The life cycle of a range on one host, written once for every real backend.
//!
//! [`Host`] is the backend. It keeps a range's folder, network and volumes, and decides which machine starts,
//! stops or goes, and when. A [`Driver`] does that to one machine through its daemon. This crate calls
//! neither libvirt nor a container engine, and never gives a verdict.
//!
//! The other public items are what a driver is built from.

mod blocking;
pub mod daemon;
pub mod doctor;
mod driver;
pub mod envelope;
mod error;
pub mod files;
mod host;
pub mod images;
mod layout;
mod lifecycle;
pub mod podman;
pub mod programs;
mod range;
mod settings;
mod volumes;

pub use blocking::blocking;
pub use doctor::{Finding, Health};
pub use driver::{
    Driver, ImageDraft, Machine, Machines, Memory, Room, Startup, VolumeDisks, planned_disks,
};
pub use error::{Context, Error, Result, effect};
pub use host::Host;
pub use images::ImageProgress;
pub use layout::{Layout, RANGE_RECORD};
pub use range::{Checkpoint, Contents, MachineFolder, Range, native_name, range_id};
pub use settings::Settings;
pub use volumes::Volumes;

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;
