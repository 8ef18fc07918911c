//! Runs a range's nodes as QEMU guests through libvirt.
//!
//! It reports what the daemon and the guests said. It never reports a planned value as an
//! observed one, and never gives a verdict.
//!
//! [`Libvirt`] is the backend, and [`ImageStore`] holds the images that its nodes may boot.

mod acceleration;
mod access;
mod appliance;
mod apply;
mod backend;
mod config;
mod daemon;
mod doctor;
mod domain;
mod envelope;
mod episodes;
mod error;
mod firmware;
mod host;
mod images;
mod leftovers;
mod machines;
mod observe;
mod preflight;
mod programs;
mod range;
mod seed;
mod settle;
mod system;

pub use backend::Libvirt;
pub use config::{Acceleration, Config, Mode};
pub use error::Error;
pub use images::{DebianRecipe, Firmware, Format, Image, ImageOptions, ImageStore};
use plumbline_node::files;
pub use plumbline_node::{Finding, Health, ImageProgress};

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;
