//! The driver's settings. They are recorded with each range.

use std::collections::BTreeSet;
use std::num::NonZero;
use std::path::PathBuf;

use plumbline_contracts::Described;
use plumbline_contracts::envelope::OperatingSystem;
use plumbline_fabric::Egress;
use serde::{Deserialize, Serialize};

/// How the OCI driver works. Every key may be left out; an unknown one is refused.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
#[non_exhaustive]
pub struct OciConfig {
    /// The unix socket of a podman or Docker that runs as root on this host, to use in place of the
    /// embedded podman.
    pub socket: Option<PathBuf>,
    /// The appliance's static busybox, in place of the one on `PATH`.
    pub busybox: Option<PathBuf>,
    /// How many processes and threads a new container may have: by default 1024.
    pub process_limit: Option<NonZero<u32>>,
    /// The size of each new container's disk, and of each new volume. With 0 they are folders, with no bound.
    /// By default it is 16 GiB, or less on a host with little room.
    pub disk_limit_mib: Option<u64>,
    /// How long a container may take to answer, and then its services to listen: by default a minute.
    pub boot_deadline_seconds: Option<NonZero<u64>>,
    /// How many containers may be starting at once: by default twice as many as the host has CPUs.
    pub parallel_boots: Option<NonZero<usize>>,
    /// Whether a range may ask for more than the host has.
    pub overcommit: bool,
    /// Whether switches that are not `internal` get a way out.
    pub egress: bool,
    /// Where that way out leads.
    pub egress_policy: Egress,
    /// What is recorded and not realized.
    pub describe_only: BTreeSet<Described>,
    /// Operating systems that a scenario may ask for, beyond the built-in list.
    pub operating_systems: Vec<OperatingSystem>,
}
