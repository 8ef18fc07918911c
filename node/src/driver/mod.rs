//! What a driver does for a [`Host`](crate::Host).

mod image_draft;
mod machines;

use plumbline_admission::AdmittedPlan;
use plumbline_contracts::InstanceName;
use plumbline_fabric::subprocess::Process;
use plumbline_projection::{Blueprint, Instance};
use plumbline_runtime::{Monitor, Streams, async_trait};

pub use self::image_draft::ImageDraft;
pub use self::machines::{Machine, Machines, Memory, Startup, VolumeDisks, planned_disks};
use crate::blocking::blocking;
use crate::daemon::{Daemon, Endpoint};
use crate::doctor::Finding;
use crate::error::Result;
use crate::layout::Layout;
use crate::range::{MachineFolder, Range};
use crate::settings::Settings;

/// RAM and disk space on the host.
#[derive(Clone, Copy, Debug, Default)]
pub struct Room {
    /// RAM.
    pub memory_mib: u64,
    /// Space under the state folder.
    pub disk_mib: u64,
}

/// Runs machines through one kind of daemon, which is either embedded in the state folder or the system's.
///
/// This trait has what concerns the host and the daemon, and [`Machines`] what concerns one machine. A method
/// that is not `async` may block, unless it says otherwise. Clones should be cheap.
#[async_trait]
pub trait Driver: Clone + Send + Sync + 'static {
    /// A daemon that has answered.
    type Connection: Send + Sync;
    /// A machine as the daemon lists it.
    type Machine: Machine;
    /// What it keeps on disk for one machine.
    type Folder: MachineFolder;
    /// A range's machines during one call.
    type Machines: Machines<Machine = Self::Machine>;

    /// What a message says needs root, such as "the libvirt backend".
    const NAME: &'static str;
    /// What a message puts before a machine's name to mean its files, such as "disk of".
    const FILES_OF: &'static str;
    /// Where its files lie.
    const LAYOUT: Layout;
    /// Whether the daemon holds a stopped machine's files and goes on listing it. If not, the machine is
    /// known only by its folder until it starts again.
    const KEEPS_STOPPED_MACHINES: bool;
    /// Whether one of its machines can use the network stack of another.
    const SHARES_NETWORK_STACKS: bool = false;

    /// Its configuration. It does not block.
    fn settings(&self) -> &Settings;

    /// The SHA-256, in hexadecimal, of the image that a node's `source` names.
    fn image(&self, name: &str, version: Option<&str>) -> Result<Option<String>>;

    /// Says why, if [`Self::image`] finds no image `name` although the state folder has one.
    fn refuse_unusable_image(&self, _name: &str) -> Result<()> {
        Ok(())
    }

    /// Whether the image with this SHA-256 is a container image, and not a disk.
    fn is_container_image(&self, sha256: &str) -> Result<bool>;

    /// Why no host could run `instance` with this driver, in words that follow its name. It does not block.
    fn refusal(&self, instance: &Instance) -> Option<String>;

    /// A privilege of `instance` that would weaken the host, since the two share a kernel. It does not block.
    fn withheld_privilege(&self, _instance: &Instance) -> Option<String> {
        None
    }

    /// How this host stands with the programs and files that the driver needs.
    fn examine(&self) -> Vec<Finding>;

    /// Refuses `wanted`, which has machines, if the host lacks a program or a file for them.
    fn require_tools(&self, range: &Range<Self::Folder>, wanted: &Blueprint) -> Result<()>;

    /// Refuses forks, if its settings rule them out. It does not block.
    fn require_forks(&self) -> Result<()> {
        Ok(())
    }

    /// How much more of the host the range will take.
    async fn room_needed(&self, range: &Range<Self::Folder>, plan: &AdmittedPlan) -> Result<Room>;

    /// Makes the range's folder, and writes [`RANGE_RECORD`](crate::RANGE_RECORD) there with its `name` and
    /// the settings' `address`. From now on it may use the images of `blueprints`, and no others.
    fn record_range(&self, range: &Range<Self::Folder>, blueprints: &[&Blueprint]) -> Result<()>;

    /// Readies the range's folder for machines to start.
    fn prepare(&self, range: &Range<Self::Folder>) -> Result<()>;

    /// The embedded daemon. It does not block.
    fn daemon(&self) -> &Daemon;

    /// Starts the embedded daemon with [`Daemon::ensure`].
    fn start_daemon(&self) -> Result<Process>;

    /// Stops the embedded daemon with [`Daemon::stop_if_unused`].
    async fn stop_daemon(&self) -> Result<()> {
        let daemon = self.daemon().clone();
        blocking(move || daemon.stop_if_unused(|| Ok(()))).await
    }

    /// Connects to a daemon.
    async fn connect(&self, endpoint: &Endpoint) -> Result<Self::Connection>;

    /// The machines of the range with this id, or of every range. Of two for one instance, the older comes first.
    async fn list(
        &self,
        connection: &Self::Connection,
        range_id: Option<&str>,
    ) -> Result<Vec<Self::Machine>>;

    /// Whether the instance has a machine that is neither stopped nor paused.
    async fn is_running(
        &self,
        connection: &Self::Connection,
        range: &Range<Self::Folder>,
        instance: &InstanceName,
    ) -> Result<bool>;

    /// Removes `machines` at once, with all else that the daemon holds for a range that no store knows.
    async fn purge(
        &self,
        connection: &Self::Connection,
        range_id: &str,
        machines: &[Self::Machine],
    ) -> Result<()>;

    /// The handle through which one call acts on the range's machines. It does not block.
    fn machines(
        &self,
        connection: Self::Connection,
        range: &Range<Self::Folder>,
        monitor: &Monitor,
    ) -> Self::Machines;

    /// What a machine has printed, whether or not it runs.
    async fn logs(&self, range: &Range<Self::Folder>, instance: &InstanceName) -> Result<Vec<u8>>;

    /// Joins the streams to a running machine's console, until the input ends or the machine stops.
    async fn console(
        &self,
        range: &Range<Self::Folder>,
        instance: &InstanceName,
        streams: Streams<'_>,
    ) -> Result<()>;

    /// A range's machines and the daemon at `address`, or the embedded one, that holds them. It starts
    /// nothing, so there is `None` if the embedded daemon does not run. Drivers need not implement it.
    async fn find(
        &self,
        address: Option<&str>,
        range_id: Option<&str>,
    ) -> Result<Option<(Self::Connection, Vec<Self::Machine>)>> {
        let ask = |endpoint| async move {
            let connection = self.connect(&endpoint).await?;
            let machines = self.list(&connection, range_id).await?;
            Ok((connection, machines))
        };
        self.daemon().ask(address, ask).await
    }
}
