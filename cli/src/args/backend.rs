//! The flags that choose and configure a backend.

use std::num::NonZero;
use std::path::PathBuf;

use clap::Args;
use clap::builder::BoolishValueParser;
use serde::Serialize;

/// These serialize to the keys of `plumbline.toml`.
#[derive(Debug, Args, Serialize)]
#[command(next_help_heading = "Backend options (a range remembers them)")]
#[serde(rename_all = "kebab-case")]
pub(crate) struct BackendFlags {
    /// libvirt (the default), oci for containers, or in-process for a simulation
    #[arg(long, global = true, env = "PLUMBLINE_BACKEND")]
    backend: Option<String>,
    /// libvirt's mode: generic (the default) or techvault-appliance
    #[arg(long, global = true, env = "PLUMBLINE_MODE")]
    mode: Option<String>,
    /// Record this without realizing it: image, content-placement, account-placement, feature-binding, service,
    /// acl, operating-system, resource-allocation, identity-domain, or runtime (only the fields of an inventory
    /// that cannot be built or verified); `none` takes them all back
    #[arg(
        long,
        global = true,
        env = "PLUMBLINE_DESCRIBE_ONLY",
        value_name = "CONCERN",
        value_delimiter = ','
    )]
    pub(crate) describe_only: Option<Vec<String>>,
    /// Give switches that are not `internal` a way out
    #[arg(long, global = true, env = "PLUMBLINE_EGRESS", value_name = "BOOL", value_parser = BoolishValueParser::new())]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    egress: Option<bool>,
    /// Start a range that asks for more than the host has
    #[arg(long, global = true, env = "PLUMBLINE_OVERCOMMIT", value_name = "BOOL", value_parser = BoolishValueParser::new())]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    overcommit: Option<bool>,
    /// Use this local system libvirt, and not the embedded one
    #[arg(long, global = true, env = "PLUMBLINE_CONNECT", value_name = "URI")]
    connect: Option<String>,
    /// Run containers on the podman or Docker at this unix socket, and not on the embedded podman
    #[arg(long, global = true, env = "PLUMBLINE_SOCKET", value_name = "FILE")]
    socket: Option<PathBuf>,
    /// How many processes and threads a new container may have [default: 1024]
    #[arg(long, global = true, env = "PLUMBLINE_PROCESS_LIMIT", value_name = "N")]
    process_limit: Option<NonZero<u32>>,
    /// The size of each new container's disk and volumes, or 0 for no bound [default: up to 16384]
    #[arg(long, global = true, env = "PLUMBLINE_DISK_LIMIT_MIB", value_name = "N")]
    disk_limit_mib: Option<u64>,
    /// auto (the default), kvm or emulation
    #[arg(long, global = true, env = "PLUMBLINE_ACCELERATION", value_name = "HOW")]
    acceleration: Option<String>,
    /// Let guests under KVM use KVM themselves
    #[arg(long, global = true, env = "PLUMBLINE_NESTED_VIRTUALIZATION", value_name = "BOOL", value_parser = BoolishValueParser::new())]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    nested_virtualization: Option<bool>,
    /// The appliance's kernel
    #[arg(long, global = true, env = "PLUMBLINE_KERNEL", value_name = "FILE")]
    kernel: Option<PathBuf>,
    /// The appliance's static busybox
    #[arg(long, global = true, env = "PLUMBLINE_BUSYBOX", value_name = "FILE")]
    busybox: Option<PathBuf>,
    /// Where the built appliance is kept [default: in the state folder]
    #[arg(long, global = true, env = "PLUMBLINE_CACHE", value_name = "DIR")]
    cache: Option<PathBuf>,
    /// How long a guest may take to answer
    #[arg(long, global = true, env = "PLUMBLINE_BOOT_DEADLINE_SECONDS", value_name = "N")]
    boot_deadline_seconds: Option<NonZero<u64>>,
    /// How many guests may boot at once
    #[arg(long, global = true, env = "PLUMBLINE_PARALLEL_BOOTS", value_name = "N")]
    parallel_boots: Option<NonZero<usize>>,
    /// Boot every appliance, so that no two of a range share a kernel layout
    #[arg(long, global = true, env = "PLUMBLINE_PLAIN_BOOTS", value_name = "BOOL", value_parser = BoolishValueParser::new())]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    plain_boots: Option<bool>,
}
