//! The process that a container image is run for: how it is planned, steered and seen.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Script, Transport, Volume};

/// The variable in which process 1 gets the number of the image's stop signal.
pub(crate) const STOP_SIGNAL: &str = "PLUMBLINE_STOP_SIGNAL";
/// The one that says how many of the image's words are its entry point. The rest are its command.
pub(crate) const ENTRYPOINT_WORDS: &str = "PLUMBLINE_ENTRYPOINT_WORDS";
/// The one with the image's `Healthcheck`, as JSON.
pub(crate) const HEALTHCHECK: &str = "PLUMBLINE_HEALTHCHECK";

/// What is `None` is as the image says. The ledger stores it, so a new field needs a default.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Workload {
    /// What the host calls these settings.
    pub(crate) id: String,
    pub(crate) entrypoint: Option<Vec<String>>,
    pub(crate) command: Option<Vec<String>>,
    /// A name with `=` is no variable's, but that of a secret word, which the lists above already have.
    pub(crate) environment: BTreeMap<String, String>,
    pub(crate) user: Option<String>,
    pub(crate) group_add: Vec<String>,
    pub(crate) working_dir: Option<String>,
    pub(crate) tty: bool,
    pub(crate) stdin_open: bool,
    pub(crate) restart: Restart,
    pub(crate) stop_signal: Option<i32>,
    pub(crate) stop_grace: Option<Duration>,
    pub(crate) health: HealthCheck,
    pub(crate) ulimits: Vec<Ulimit>,
    pub(crate) pids_limit: Option<u32>,
    pub(crate) shm_bytes: Option<u64>,
    /// Each folder in memory, with all of its options.
    pub(crate) tmpfs: BTreeMap<String, Vec<String>>,
    pub(crate) confinement: Confinement,
    pub(crate) sysctls: BTreeMap<String, String>,
    /// Character devices, with their major and minor numbers.
    pub(crate) devices: BTreeMap<String, (u32, u32)>,
}

/// What a process and its descendants can never have. The default is no limit.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Confinement {
    /// One bit for each capability, by its number.
    pub(crate) dropped: u64,
    pub(crate) no_new_privileges: bool,
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct SeenPrivileges {
    /// As the kernel had it for the workload's process, just before its program was loaded.
    pub(crate) confinement: Option<Confinement>,
    pub(crate) sysctls: BTreeMap<String, String>,
    pub(crate) devices: BTreeSet<String>,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(crate) enum Restart {
    #[default]
    No,
    OnFailure {
        at_most: u32,
    },
    Always,
}

/// As an image's configuration has it: times are in nanoseconds, and what is zero or empty is not set.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub(crate) struct HealthCheck {
    pub(crate) test: Option<Vec<String>>,
    pub(crate) interval: Option<u64>,
    pub(crate) timeout: Option<u64>,
    pub(crate) start_period: Option<u64>,
    pub(crate) start_interval: Option<u64>,
    pub(crate) retries: Option<u64>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Ulimit {
    pub(crate) name: String,
    pub(crate) resource: u32,
    /// The highest number means no limit, as it does to the kernel.
    pub(crate) soft: u64,
    pub(crate) hard: u64,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Steer {
    /// Starts the ledger's workload in place of any other. Unless `again`, one that was started or has completed stays so.
    Start {
        again: bool,
    },
    /// Takes back a change to the workload with this id, which had these volumes.
    Revert {
        id: String,
        volumes: Vec<Volume>,
    },
    /// Waits until it has reached this, or never will.
    Await(Goal),
    Hook(Hook),
}

/// The most output that comes before the failure of a [`Hook`]. It fits in one frame.
pub(crate) const QUOTED: usize = 32 * 1024;

/// A step towards services that run what was placed.
#[derive(Serialize, Deserialize)]
pub(crate) enum Hook {
    /// Only shows that the agent knows these.
    Greet,
    /// Restarts and reloads what reads a changed file.
    Refresh(Readiness),
    /// Deletes the former versions of those files.
    Keep,
    /// Puts them back, and says whether there were any.
    PutBack,
    /// Refreshes once more, and for the last time.
    Recover(Readiness),
    /// Lists the paths that were placed once, from another source than the plan's.
    Outdated,
    SetupDue {
        steps: Vec<SetupStep>,
        allowed: BTreeSet<String>,
    },
    ComeUp(Readiness),
    SetUp(SetupStep),
    Health(Script),
}

/// What shows that a machine's services are up, and how long to wait for that.
#[derive(Serialize, Deserialize)]
pub(crate) struct Readiness {
    pub(crate) ports: BTreeSet<(Transport, u16)>,
    pub(crate) patience: Duration,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct SetupStep {
    pub(crate) name: String,
    /// What the host calls this version of it.
    pub(crate) id: String,
    pub(crate) script: Script,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Goal {
    Complete,
    Serve,
    Either,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) enum Phase {
    #[default]
    Waiting,
    Running,
    NotStarted(String),
    Completed {
        will_restart: bool,
    },
    Failed {
        /// Such as "with status 1".
        how: String,
        will_restart: bool,
    },
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct SeenWorkload {
    pub(crate) phase: Phase,
    pub(crate) restarts: u32,
    pub(crate) has_health_check: bool,
    /// If the check was run: that it passed, or how it failed.
    pub(crate) health: Option<Result<(), String>>,
    /// The id of the planned workload that was last started, if it was not the image's own.
    pub(crate) id: Option<String>,
    pub(crate) argv: Vec<String>,
    pub(crate) user: String,
    pub(crate) folder: String,
    /// The SHA-256 of the challenge, followed by that of the variables that it got beside its image's, as JSON.
    pub(crate) environment: String,
    /// Where a tmpfs is mounted.
    pub(crate) tmpfs: BTreeSet<String>,
    pub(crate) shm_bytes: Option<u64>,
    #[serde(default)]
    pub(crate) privileges: SeenPrivileges,
}
