//! What a user can ask for, whether the ranges are on this host or behind a server.
//!
//! A call that takes a [`Monitor`] reports its progress there, and stops and cleans up if that is cancelled.

use std::io::Read;
use std::path::Path;
use std::time::Duration;

use plumbline_contracts::{
    Envelope, InstanceName, Manifest, OperationId, Plan, RangeName, Snapshot,
};
use plumbline_exercise::{Briefing, RunSummary};
use plumbline_report::Report;
use plumbline_runtime::pool::{Lease, PoolOptions};
use plumbline_runtime::{
    AuditEntry, Checkpoint, CheckpointName, Command, Monitor, NewImage, SavedImage, Seat, Streams,
    Variables, async_trait,
};
use tokio::io::AsyncRead;

use crate::request::{
    Change, ForkRequest, ImageRequest, LeaseForks, LinkRequest, Machine, Purpose, ResetTo,
    RunRequest, RunTarget, ScenarioFile,
};
use crate::view::{
    Forked, FoundImages, OperationView, Outcome, PlanView, PoolView, RangeView, RunStart, RunView,
    SeatLink, SeatView, StatusView,
};
use crate::{ErrorKind, Result};

/// All of it.
pub trait Service: Reads + Operations + Machines + Pools + Leases + Images + Runs + Seats {}

impl<T: Reads + Operations + Machines + Pools + Leases + Images + Runs + Seats> Service for T {}

/// What the store says. Nothing here observes a range or waits for its lock.
#[async_trait]
pub trait Reads: Send + Sync {
    /// The ranges that the caller may see.
    async fn ranges(&self) -> Result<Vec<RangeView>>;

    /// A range with its machines.
    async fn status(&self, range: &RangeName) -> Result<StatusView>;

    /// A range's accepted state.
    async fn snapshot(&self, range: &RangeName) -> Result<Snapshot>;

    /// A range's checkpoints, by name.
    async fn checkpoints(&self, range: &RangeName) -> Result<Vec<Checkpoint>>;

    /// What each team and agent of a range's exercise is told.
    async fn briefings(&self, range: &RangeName) -> Result<Vec<Briefing>>;

    /// The variables of a range's last apply. There are none if it does not exist.
    async fn variables(&self, range: &RangeName) -> Result<Variables>;

    /// A range's newest operations, the newest first. They outlive it.
    async fn operations(&self, range: &RangeName, limit: u32) -> Result<Vec<OperationView>>;

    /// The newest entries of the audit log, for one range or for all.
    async fn audit(&self, range: Option<&RangeName>, limit: u32) -> Result<Vec<AuditEntry>>;

    /// What the backend of a range, or of a new range, tells planners.
    async fn manifest(&self, range: Option<&RangeName>) -> Result<Manifest>;

    /// What that backend can build.
    async fn envelope(&self, range: Option<&RangeName>) -> Result<Envelope>;

    /// Whether a range exists or was destroyed. A name that never was a range's is taken for a typing error.
    async fn exists(&self, range: &RangeName) -> Result<bool> {
        match self.checkpoints(range).await {
            Ok(_) => Ok(true),
            Err(error) if error.kind != ErrorKind::NotFound => Err(error),
            Err(error) if self.operations(range, 1).await?.is_empty() => Err(error),
            Err(_) => Ok(false),
        }
    }
}

/// What observes or changes a range. These run one at a time on each range.
#[async_trait]
pub trait Operations: Send + Sync {
    /// Works out what `change` would do. No machine changes.
    async fn plan(
        &self,
        range: &RangeName,
        change: Change,
        purpose: Purpose,
        monitor: &Monitor,
    ) -> Result<Planned>;

    /// Observes a range, and compares that with its plan.
    async fn verify(&self, range: &RangeName, monitor: &Monitor) -> Result<Outcome>;

    /// The same, with all that a picture, a page or an attestation needs.
    async fn report(&self, range: &RangeName, monitor: &Monitor) -> Result<Report>;

    /// Removes a range and all that it holds. Destroying it twice succeeds.
    async fn destroy(&self, range: &RangeName, monitor: &Monitor) -> Result<()>;

    /// Shuts down one machine, or the whole range. Every disk stays.
    async fn stop(
        &self,
        range: &RangeName,
        instance: Option<&InstanceName>,
        monitor: &Monitor,
    ) -> Result<Outcome>;

    /// Starts one machine, or all that are off. Nothing in them is placed anew.
    async fn start(
        &self,
        range: &RangeName,
        instance: Option<&InstanceName>,
        monitor: &Monitor,
    ) -> Result<Outcome>;

    /// Stops and starts a machine, keeping its disk.
    async fn restart(
        &self,
        range: &RangeName,
        instance: &InstanceName,
        monitor: &Monitor,
    ) -> Result<Outcome>;

    /// Makes a machine anew, with a fresh disk.
    async fn replace(
        &self,
        range: &RangeName,
        instance: &InstanceName,
        monitor: &Monitor,
    ) -> Result<Outcome>;

    /// Takes the checkpoint `name`, or the default one.
    async fn checkpoint(
        &self,
        range: &RangeName,
        name: Option<&CheckpointName>,
        monitor: &Monitor,
    ) -> Result<Outcome>;

    /// The same, but drift in the machines is saved too.
    async fn checkpoint_as_is(
        &self,
        range: &RangeName,
        name: Option<&CheckpointName>,
        monitor: &Monitor,
    ) -> Result<Outcome>;

    /// Deletes the checkpoint `name`, or the default one.
    async fn delete_checkpoint(
        &self,
        range: &RangeName,
        name: Option<&CheckpointName>,
        monitor: &Monitor,
    ) -> Result<()>;

    /// Takes away what was done in a range, and verifies it.
    async fn reset(&self, range: &RangeName, to: &ResetTo, monitor: &Monitor) -> Result<Outcome>;

    /// The same for one machine. No other changes.
    async fn reset_instance(
        &self,
        range: &RangeName,
        instance: &InstanceName,
        to: &ResetTo,
        monitor: &Monitor,
    ) -> Result<Outcome>;

    /// Makes new ranges that go on from a checkpoint of `range`, or from now. After an error there is none.
    async fn fork(
        &self,
        range: &RangeName,
        request: &ForkRequest,
        monitor: &Monitor,
    ) -> Result<Forked>;
}

/// A plan that admission has accepted.
pub struct Planned {
    /// What it would do and lose.
    pub view: PlanView,
    /// The plan itself, for [`Purpose::Export`].
    pub document: Option<Plan>,
    /// Applies it, if it was made for [`Purpose::Apply`].
    pub handle: Box<dyn PlanHandle>,
}

/// A plan that waits for its user's consent. Dropping it changes nothing.
#[async_trait]
pub trait PlanHandle: Send {
    /// Applies it, which consents to the losses that its view lists. `keep_failed` leaves what a failure made.
    async fn apply(self: Box<Self>, keep_failed: bool) -> Result<Outcome>;
}

/// The ways into a machine.
#[async_trait]
pub trait Machines: Send + Sync {
    /// Runs a program, and returns its exit status. If it has a terminal, its input is a series of
    /// `plumbline_guest::TerminalInput`.
    async fn exec(
        &self,
        machine: &Machine,
        command: &Command,
        streams: Streams<'_>,
        monitor: &Monitor,
    ) -> Result<u8>;

    /// Copies a file or a folder in, as `cp -r` would. `monitor` hears what is left out.
    async fn copy_in(
        &self,
        machine: &Machine,
        from: &Path,
        to: &str,
        monitor: &Monitor,
    ) -> Result<()>;

    /// Copies a file or a folder out. Nothing is written outside `to`.
    async fn copy_out(
        &self,
        machine: &Machine,
        from: &str,
        to: &Path,
        monitor: &Monitor,
    ) -> Result<()>;

    /// What it has written to its console. These are a guest's bytes: escape them for a terminal.
    async fn logs(&self, machine: &Machine, monitor: &Monitor) -> Result<Vec<u8>>;
}

/// Runs of a range's exercise. Where a run's `number` is not given, the last is meant.
#[async_trait]
pub trait Runs: Send + Sync {
    /// Starts a run, resumes the one that was interrupted, or finds the one that is live. It goes on afterwards.
    async fn start_run(
        &self,
        target: &RunTarget,
        request: &RunRequest,
        monitor: &Monitor,
    ) -> Result<RunStart>;

    /// Asks a run to stop. It goes on until its compensations have ended.
    async fn cancel_run(
        &self,
        target: &RunTarget,
        number: Option<u32>,
        monitor: &Monitor,
    ) -> Result<RunSummary>;

    /// A range's runs, the newest first. They outlive it.
    async fn runs(&self, target: &RunTarget) -> Result<Vec<RunSummary>>;

    /// One run, without the first `since` moments of its timeline.
    async fn run(&self, target: &RunTarget, number: Option<u32>, since: usize) -> Result<RunView>;

    /// Its log so far, as lines of JSON.
    async fn run_log(
        &self,
        target: &RunTarget,
        number: Option<u32>,
    ) -> Result<Box<dyn AsyncRead + Send + Unpin>>;
}

/// Container images, which all ranges of a host share.
#[async_trait]
pub trait Images: Send + Sync {
    /// Which of these images the host of a range, or of a new range, has.
    async fn find_images(&self, range: &RangeName, names: &[String]) -> Result<FoundImages>;

    /// Makes an image of a machine, without its identity and its secrets.
    async fn save_image(
        &self,
        range: &RangeName,
        instance: &InstanceName,
        image: &NewImage,
        monitor: &Monitor,
    ) -> Result<SavedImage>;

    /// Pulls or builds an image. A build's `context` is a tar archive, and reading it may block.
    async fn obtain_image(
        &self,
        request: ImageRequest,
        context: Box<dyn Read + Send>,
        monitor: &Monitor,
    ) -> Result<()>;
}

/// Pools and their leases.
#[async_trait]
pub trait Pools: Send + Sync {
    /// The pools that the caller may see.
    async fn pools(&self) -> Result<Vec<PoolView>>;

    /// One pool.
    async fn pool(&self, pool: &RangeName) -> Result<PoolView>;

    /// The variables that a pool was made with. There are none if it does not exist.
    async fn pool_variables(&self, pool: &RangeName) -> Result<Variables>;

    /// Makes a pool or changes its size, and waits until its copies are built.
    async fn create_pool(
        &self,
        pool: &RangeName,
        options: PoolOptions,
        scenario: ScenarioFile,
        monitor: &Monitor,
    ) -> Result<PoolView>;

    /// Says that a run needs the pool for `time`, so that only force removes it until then.
    async fn heartbeat(&self, pool: &RangeName, time: Duration) -> Result<PoolView>;

    /// Removes a pool and its copies. Only `force` removes one that is in use.
    async fn destroy_pool(&self, pool: &RangeName, force: bool, monitor: &Monitor) -> Result<()>;

    /// Leases a copy for `time`, waiting up to `wait` for one to be ready.
    async fn lease(
        &self,
        pool: &RangeName,
        time: Duration,
        wait: Duration,
        monitor: &Monitor,
    ) -> Result<Lease>;

    /// Has a lease end `time` from now.
    async fn renew_lease(
        &self,
        pool: &RangeName,
        lease: &OperationId,
        time: Duration,
    ) -> Result<Lease>;

    /// Ends a lease. Its copy is reset for the next.
    async fn return_lease(
        &self,
        pool: &RangeName,
        lease: &OperationId,
        monitor: &Monitor,
    ) -> Result<()>;
}

/// What the holder of a lease may do to its copy. Its checkpoints and forks go when the lease ends.
#[async_trait]
pub trait Leases: Send + Sync {
    /// Saves the copy as it is, as the holder's checkpoint `name`.
    async fn checkpoint_copy(
        &self,
        pool: &RangeName,
        lease: &OperationId,
        name: &CheckpointName,
        monitor: &Monitor,
    ) -> Result<Outcome>;

    /// Resets the copy to that. Unless the holder has taken it, the default checkpoint is where the lease began.
    async fn reset_copy(
        &self,
        pool: &RangeName,
        lease: &OperationId,
        name: &CheckpointName,
        monitor: &Monitor,
    ) -> Result<Outcome>;

    /// Forks the copy, and leases each fork to the holder. After an error there is none.
    async fn fork_copy(
        &self,
        pool: &RangeName,
        lease: &OperationId,
        request: &LeaseForks,
        monitor: &Monitor,
    ) -> Result<Vec<Lease>>;
}

/// The seats of classes. Each has a range, which is built and destroyed like any other.
#[async_trait]
pub trait Seats: Send + Sync {
    /// The seats that the caller may see, by range.
    async fn seats(&self) -> Result<Vec<SeatView>>;

    /// Records a seat whose range does not exist yet. Until it has had a link, it can be recorded again.
    async fn add_seat(&self, seat: &Seat) -> Result<()>;

    /// Gives a seat a new token, and revokes any that it had.
    async fn create_link(&self, range: &RangeName, request: LinkRequest) -> Result<SeatLink>;

    /// Forgets a seat, and revokes its link. Its range stays. Removing it twice succeeds.
    async fn remove_seat(&self, range: &RangeName) -> Result<()>;
}
