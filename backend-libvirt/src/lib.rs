//! Runs a range's nodes as QEMU guests through libvirt.
//!
//! It reports what the daemon and the guests said. It never reports a planned value as an
//! observed one, and never gives a verdict.
//!
//! [`Libvirt::new`] makes the backend, and [`ImageStore`] holds the images that its nodes may boot.

mod acceleration;
mod appliance;
mod config;
mod connection;
mod console;
mod domain;
mod driver;
mod envelope;
mod file_system;
mod firmware;
mod flatten;
mod images;
mod installation;
mod machines;
mod memory;
mod preflight;
mod programs;
mod range;
mod sandbox;
mod seed;
mod system;

pub use config::{Acceleration, Config, Mode};
pub use driver::Libvirt;
pub use images::{DebianRecipe, Firmware, Format, Image, ImageOptions, ImageStore};

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;
