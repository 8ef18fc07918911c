//! Ways out of an error that each front end offers in its own terms.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// An action or a setting that gets past an error.
///
/// A library's message says what to do without naming a command or a flag. It attaches one of these, and
/// the command line prints the command or the flag.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Fix {
    /// Write a first scenario.
    StartScenario,
    /// Give this variable a value.
    SetVariable(String),
    /// Forget the variables of the last apply.
    ResetVariables,
    /// Record these concerns or parts, which are joined by commas, without building them.
    DescribeOnly(String),
    /// The same for a range that exists, and so must be rebound.
    RebindDescribingOnly(String),
    /// Print the plan with its secrets.
    RevealSecrets,
    /// Take a plan that was made for no backend, or for another.
    BindPlan,
    /// Verify the range under the backend's present envelope.
    RebindRange,
    /// Reset by building the range again.
    Rebuild,
    /// Take the checkpoint of the range as it is, with its drift.
    SaveAsIs,
    /// Run the exercise on the range as it is, with its drift.
    RunAsIs,
    /// Give the lease that holds the range.
    GiveLease,
    /// Start a machine again.
    Restart {
        /// Its range.
        range: String,
        /// Its name.
        instance: String,
    },
    /// Start what is stopped.
    Start {
        /// The range.
        range: String,
        /// The machine, unless it is the whole range.
        instance: Option<String>,
    },
    /// Cancel the run of a range's exercise.
    CancelRun,
    /// Make a machine anew.
    Replace,
    /// Start a machine again, or else make it anew, to undo what was changed inside it.
    RestartOrReplace,
    /// Run a command in the machine.
    Exec,
    /// Look up the range's machines.
    ShowStatus,
    /// The store has freed its reserve on a full disk, so destroying or resetting a range can now work.
    UseReserve,
    /// Remove what no range owns.
    Prune,
    /// Add an image with this name.
    AddImage(String),
    /// Let an image take the place of another with its name.
    ReplaceImage,
    /// Look up the images.
    ListImages,
    /// Look up the ranges.
    ListRanges,
    /// Look up how a range's operations ended.
    ListOperations,
    /// Name the authority of the server's certificate.
    TrustServer,
    /// Remove a pool although it is in use.
    ForcePool,
    /// Look up the pools.
    ListPools,
    /// Print the key that attestations are checked with.
    PrintPublicKey,
    /// Name a static busybox.
    SetBusybox,
    /// Name the appliance's kernel.
    SetKernel,
    /// Give machines longer to boot.
    SetBootDeadline,
    /// Give the SHA-256 that an image's file must have.
    PinImage,
    /// Name another libvirt, or use the private one.
    SetLibvirt,
    /// Name another container engine, or use the private one.
    SetEngine,
    /// Run the machines as containers.
    UseContainers,
    /// Run the machines as virtual machines.
    UseVirtualMachines,
    /// Start more than the host has room for.
    Overcommit,
    /// Name the state folder's PostgreSQL database.
    SetDatabase,
    /// Move a SQLite store into PostgreSQL.
    MoveStore,
    /// Look up the fleet's hosts.
    ListHosts,
    /// Give this host another name.
    RenameHost,
    /// Give up the ranges of a host that is gone.
    AbandonHost,
    /// Start a worker.
    StartWorker,
    /// Give the worker the replicas' key.
    SetFleetKey,
}
