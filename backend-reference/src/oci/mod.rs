//! The OCI driver: each instance is a container on the range's fabric, with the agent as its first process.

mod checkpoints;
mod config;
mod container;
mod containers;
mod create;
mod disk;
mod driver;
mod embedded;
mod engine;
mod envelope;
mod first_contents;
mod ids;
mod image_draft;
mod images;
mod links;
mod loader;
mod machines;
mod preflight;
mod privileges;
mod range;
mod sharing;
mod spec;
mod storage;

pub use self::config::OciConfig;
pub use self::driver::Oci;
pub use self::images::{ContainerImageOptions, ContainerImages};
