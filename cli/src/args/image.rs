//! The arguments of `plumbline image`.

use clap::{Args, Subcommand};

use super::Machine;

#[derive(Debug, Subcommand)]
pub(crate) enum ImageCommand {
    #[command(flatten)]
    OnTheHost(StoreCommand),
    /// Make an image of a machine, with its files and without its identity or its secrets
    Save {
        #[command(flatten)]
        machine: Machine,
        /// The name that a node's `source` gives
        name: String,
        /// Take the name from the image that has it
        #[arg(long)]
        replace: bool,
    },
}

#[derive(Debug, Subcommand)]
pub(crate) enum StoreCommand {
    /// Copy a disk image (qcow2, raw) or a container image (OCI, Docker or rootfs tar) into the store
    Add {
        /// The name that a node's `source` gives
        name: String,
        /// A file, an HTTPS URL, or docker://REGISTRY/NAME:TAG
        origin: String,
        /// The SHA-256 that it must have
        #[arg(long, value_name = "HEX")]
        sha256: Option<String>,
        #[command(flatten)]
        options: ImageFlags,
    },
    /// Make a cloud image from a distribution's packages
    Build {
        /// The distribution
        #[arg(value_parser = ["debian"])]
        distribution: String,
        /// The image's name [default: the distribution's]
        #[arg(long)]
        name: Option<String>,
        /// The release [default: bookworm]
        #[arg(long)]
        suite: Option<String>,
        /// The package archive
        #[arg(long, value_name = "URL")]
        mirror: Option<String>,
        /// Install this too
        #[arg(long = "package", value_name = "NAME", value_delimiter = ',')]
        packages: Vec<String>,
        #[command(flatten)]
        options: ImageFlags,
    },
    /// List the images
    List,
    /// Remove an image that no range uses
    Remove {
        /// The image
        name: String,
    },
}

#[derive(Debug, Args)]
pub(crate) struct ImageFlags {
    /// How it boots [default: as detected]
    #[arg(long, value_parser = ["bios", "uefi"])]
    pub(crate) firmware: Option<String>,
    /// The size of each machine's disk [default: the image's own]
    #[arg(long, value_name = "N")]
    pub(crate) disk_gib: Option<u32>,
    /// Take the name from the image that has it, and keep the --firmware and --disk-gib that it was given
    #[arg(long)]
    pub(crate) replace: bool,
}
