//! Runs a range's nodes as QEMU guests through libvirt.
//!
//! It reports what the daemon and the guests said. It never reports a planned value as an
//! observed one, and never gives a verdict.

mod acceleration;
mod appliance;
mod config;
mod daemon;
mod domain;
mod envelope;
mod error;
mod files;
mod firmware;
mod images;
mod programs;
mod seed;

pub use config::{Acceleration, Config, Mode};
pub use error::Error;
pub use images::{DebianRecipe, Firmware, Format, Image, ImageOptions, ImageProgress, ImageStore};
