//! The backend's settings. They are recorded with each range.

use std::collections::BTreeSet;
use std::num::NonZero;
use std::path::PathBuf;

use derive_more::Display;
use plumbline_contracts::Described;
use plumbline_contracts::envelope::OperatingSystem;
use plumbline_fabric::Egress;
use serde::{Deserialize, Serialize};

/// How the libvirt backend works. Every key may be left out; an unknown one is refused.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
#[non_exhaustive]
pub struct Config {
    /// Which nodes are accepted.
    pub mode: Mode,
    /// Whether guests use KVM.
    pub acceleration: Acceleration,
    /// Whether guests under KVM may use KVM themselves.
    pub nested_virtualization: bool,
    /// The appliance's vmlinuz, in place of the one that is found.
    pub kernel: Option<PathBuf>,
    /// The appliance's static busybox, in place of the one on `PATH`.
    pub busybox: Option<PathBuf>,
    /// Where the appliance is cached, in place of `cache` in the state folder.
    pub cache: Option<PathBuf>,
    /// The URI of a local system libvirt to use in place of the embedded one.
    pub connect: Option<String>,
    /// How long a guest may take to answer: by default 5 minutes, or 20 for an image.
    pub boot_deadline_seconds: Option<NonZero<u64>>,
    /// How many guests may be booting at once: by default one more than the host has CPUs.
    pub parallel_boots: Option<NonZero<usize>>,
    /// Whether every appliance boots, in place of being cloned from a template.
    pub plain_boots: bool,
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

/// Which nodes are accepted. It prints as its name in settings and envelopes.
#[derive(Clone, Copy, Debug, Default, Display, PartialEq, Eq, Serialize, Deserialize)]
#[display(rename_all = "kebab-case")]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Mode {
    /// A node with a `source` boots that image, and one without boots the appliance.
    #[default]
    Generic,
    /// Appliances only, within fixed bounds.
    TechvaultAppliance,
}

/// Whether guests use KVM.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Acceleration {
    /// KVM where it works, and emulation elsewhere.
    #[default]
    Auto,
    /// KVM, or a refusal.
    Kvm,
    /// Emulation, even where KVM works.
    Emulation,
}
