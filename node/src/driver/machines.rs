//! What a driver does to one machine.

use std::collections::BTreeSet;
use std::num::NonZeroU32;
use std::time::Duration;

use plumbline_admission::{AdmittedPlan, Check, Subject};
use plumbline_contracts::observed::{MachineFacts, PowerState};
use plumbline_contracts::{Address, Concern, InstanceName};
use plumbline_guest::EntryPoint;
use plumbline_projection::{Boot, Instance};
use plumbline_runtime::{Monitor, NewImage, async_trait};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::watch;

use super::ImageDraft;
use crate::error::{Error, Result};
use crate::range::Checkpoint;

/// The serial number of each volume that is attached as a disk, and whether it is read-only.
pub type VolumeDisks = BTreeSet<(String, bool)>;

/// The volumes that `instance` should hold, where volumes are disks.
pub fn planned_disks(instance: &Instance) -> VolumeDisks {
    instance.node.mounts().map(|mount| (mount.serial(), mount.read_only)).collect()
}

/// A machine as its daemon listed it.
pub trait Machine: Clone + Send + Sync + 'static {
    /// What the daemon calls it, with its kind, such as "container NAME".
    fn describe(&self) -> String;

    /// The [`range_id`](crate::range_id) that it is tagged with.
    fn range_id(&self) -> &str;

    /// The name of the range that it is tagged with.
    fn range_name(&self) -> &str;

    /// The instance that it is. A stray has the range's tag, but not a name that the driver would give.
    fn instance(&self) -> Option<&InstanceName>;

    /// Whether it runs.
    fn power(&self) -> PowerState;

    /// Whether it is neither stopped nor paused.
    fn is_running(&self) -> bool {
        self.power() == PowerState::Running
    }

    /// Whether it runs or is paused.
    fn is_up(&self) -> bool {
        self.power() != PowerState::Stopped
    }

    /// Whether it can serve as `instance`. It cannot if it is bound to another image for good.
    fn can_be(&self, _instance: &Instance) -> bool {
        true
    }

    /// The volumes that it holds as disks.
    fn volume_disks(&self) -> VolumeDisks {
        VolumeDisks::new()
    }
}

/// One range's machines during one call. Each method acts on one machine, and many run at once.
#[async_trait]
pub trait Machines: Send + Sync + Sized {
    /// A machine as its daemon listed it.
    type Machine: Machine;
    /// What a machine is about to start from.
    type Disk: Send + Sync;
    /// What a checkpoint's record holds of one machine.
    type Saved: Serialize + DeserializeOwned + Send + Sync + 'static;

    /// Reads back what the daemon knows of a machine.
    async fn facts(&self, machine: &Self::Machine) -> Result<MachineFacts>;

    /// The instance's own disk if that still boots what is planned and is not to be replaced, or else a new
    /// one. The old one is kept until the operation is settled.
    async fn choose_disk(&self, startup: &Startup<'_, Self>) -> Result<Self::Disk>;

    /// Whether `machine` can go on running as planned on `disk`. It may be plugged in or resumed for that.
    async fn keep(
        &self,
        startup: &Startup<'_, Self>,
        machine: &Self::Machine,
        disk: &Self::Disk,
    ) -> Result<bool>;

    /// Waits until the agent of a machine that was kept answers.
    async fn until_ready(&self, instance: &Instance, machine: &Self::Machine) -> Result<()>;

    /// How the entry point of the instance's image fares, once it has had `head_start` in which to fail. `None`
    /// if such a machine has none.
    async fn entry_point(&self, _: &Instance, _head_start: Duration) -> Result<Option<EntryPoint>> {
        Ok(None)
    }

    /// Starts the instance from `disk`, plugs it into the network, and waits until its agent answers.
    async fn start(&self, startup: &Startup<'_, Self>, disk: Self::Disk) -> Result<()>;

    /// Gives the instance its machine on `disk`, and leaves that off. It is for a reset without [`Memory`].
    async fn create_stopped(&self, startup: &Startup<'_, Self>, _: Self::Disk) -> Result<()> {
        Err(cannot_be_off(startup.instance))
    }

    /// Notes in its folder that [`Self::bring_back`] is to start it, and stops it. With `cleanly`, the guest
    /// is first asked to shut down.
    async fn set_aside(&self, machine: &Self::Machine, cleanly: bool) -> Result<()>;

    /// Has all that a machine wrote before it was stopped reach the host's disk, and frees what held that.
    async fn write_out(&self, _: &Instance, _: &Self::Machine) -> Result<()> {
        Ok(())
    }

    /// Has the instance run as it did before an abandoned operation. One that was stopped then stays so.
    async fn bring_back(
        &self,
        instance: &Instance,
        machine: Option<&Self::Machine>,
        is_plugged: bool,
    ) -> Result<()>;

    /// Stops a machine, and removes it from the daemon for good.
    async fn remove(&self, machine: &Self::Machine) -> Result<()>;

    /// Removes the files that the daemon holds for the range, but for those of these machines and checkpoints.
    async fn prune(&self, _machines: &[Self::Machine], _checkpoints: &[String]) -> Result<()> {
        Ok(())
    }

    /// Fails if the instance could not be made anew after [`Self::wipe`].
    async fn require_image(&self, _instance: &Instance) -> Result<()> {
        Ok(())
    }

    /// Removes the machine and its disk for good, and turns away whoever waits for its agent.
    async fn wipe(&self, instance: &Instance, machine: Option<&Self::Machine>) -> Result<()>;

    /// Pauses a running machine in such a way that settling the operation resumes it.
    async fn pause(&self, instance: &Instance, machine: &Self::Machine) -> Result<()>;

    /// Undoes [`Self::pause`].
    async fn resume(&self, instance: &Instance, machine: &Self::Machine) -> Result<()>;

    /// Undoes the [`Self::pause`] of an operation that was cut short, unless [`Self::bring_back`] does that.
    async fn resume_if_left_paused(&self, _machine: &mut Self::Machine) -> Result<()> {
        Ok(())
    }

    /// Saves a paused machine.
    async fn save(
        &self,
        instance: &Instance,
        machine: &Self::Machine,
        to: &Checkpoint,
    ) -> Result<Self::Saved>;

    /// Saves the files of a machine that is off.
    async fn save_stopped(
        &self,
        instance: &Instance,
        _machine: Option<&Self::Machine>,
        _to: &Checkpoint,
    ) -> Result<Self::Saved> {
        Err(cannot_be_off(instance))
    }

    /// Fails if what was saved of the instance is no longer there.
    async fn require_saved(&self, _: &Instance, _: &Checkpoint, _: &Self::Saved) -> Result<()> {
        Ok(())
    }

    /// Fails unless what was saved of the instance would also serve another range, from a folder of hard links to
    /// the checkpoint's files.
    async fn require_forkable(&self, _: &Instance, _: &Checkpoint, _: &Self::Saved) -> Result<()> {
        Ok(())
    }

    /// Gives this range its own hold on whatever the daemon keeps of the instance for a checkpoint of the range with
    /// the id `parent`. The checkpoint's files are this range's already.
    async fn inherit(&self, _: &Instance, _: &Checkpoint, _parent: &str) -> Result<()> {
        Ok(())
    }

    /// Writes all that a volume holds to its files, which may then be copied. No machine is writing to it.
    async fn flush_volume(&self, _volume: &Address) -> Result<()> {
        Ok(())
    }

    /// Saves the volumes that are not retained, once every machine is saved and while all are paused.
    async fn save_volumes(&self, to: &Checkpoint) -> Result<()>;

    /// Brings back these of the volumes that [`Self::save_volumes`] saved. Each has its folder, which may be empty.
    async fn restore_volumes(&self, from: &Checkpoint, volumes: &[Address]) -> Result<()>;

    /// Begins an image of the instance. It refuses a name that is taken, and a machine of which it can make none.
    async fn draft_image<'a>(
        &'a self,
        instance: &'a Instance,
        machine: Option<&'a Self::Machine>,
        image: &'a NewImage,
    ) -> Result<Box<dyn ImageDraft + 'a>>;

    /// Its handling of memory. Without it a checkpoint holds only files, and a reset starts each machine anew
    /// with [`Startup::saved`].
    fn memory(&self) -> Option<&dyn Memory<Self::Machine, Self::Saved>> {
        None
    }
}

fn cannot_be_off(instance: &Instance) -> Error {
    let problem = format!("this backend cannot keep {} off in a checkpoint", instance.name);
    Error::refused(problem, "restart it first")
}

/// The steps for a machine `M` with a kernel of its own, whose memory is saved with it as `S`.
#[async_trait]
pub trait Memory<M: Sync, S: Sync>: Send + Sync {
    /// Notes that the guest needs [`Self::wake`] before it is used again, whatever becomes of the operation.
    fn mark_asleep(&self, instance: &Instance) -> Result<()>;

    /// Leaves the machine paused as it was saved, in place of `machine`.
    async fn load(
        &self,
        instance: &Instance,
        machine: Option<&M>,
        from: &Checkpoint,
        saved: &S,
    ) -> Result<()>;

    /// Gives the instance what [`Machines::save_stopped`] saved, in place of `machine`, and leaves it off.
    async fn load_stopped(
        &self,
        instance: &Instance,
        _machine: Option<&M>,
        _from: &Checkpoint,
        _saved: &S,
    ) -> Result<()> {
        Err(cannot_be_off(instance))
    }

    /// Plugs a loaded machine into the network.
    async fn plug_in(&self, instance: &Instance) -> Result<()>;

    /// Lets a loaded machine run.
    async fn run(&self, instance: &Instance) -> Result<()>;

    /// Has a guest that was paused or loaded set its clock, renew its random state and mount its volumes.
    async fn wake(&self, instance: &Instance) -> Result<()>;

    /// Deletes the checkpoints that lie in the machine's own disks, but for those with the ids `kept`.
    async fn delete_checkpoints(&self, machine: &M, kept: &[String]) -> Result<()>;
}

/// One instance that an operation is bringing up.
pub struct Startup<'a, M: Machines> {
    /// The instance, as planned.
    pub instance: &'a Instance,
    /// The whole plan.
    pub plan: &'a AdmittedPlan,
    /// All of the range's machines, as they were found before any was started.
    pub found: &'a [M::Machine],
    /// Whether each of its NICs had a port on its switch then.
    pub is_plugged: bool,
    /// What it is to start from, during a reset without [`Memory`].
    pub saved: Option<(&'a Checkpoint, &'a M::Saved)>,
    /// If the range is a seat, its disks together get one of this many equal parts of the host's free disk.
    pub disk_parts: Option<NonZeroU32>,
    pub(crate) monitor: &'a Monitor,
    pub(crate) failed: &'a watch::Sender<bool>,
}

impl<'a, M: Machines> Startup<'a, M> {
    /// The newest machine that was found of the instance `name`.
    pub fn machine_of(&self, name: &InstanceName) -> Option<&'a M::Machine> {
        self.found.iter().rfind(|machine| machine.instance() == Some(name))
    }

    /// Whether the operation is to leave the machine itself as it is.
    pub fn is_spared(&self) -> bool {
        self.plan.spared(&self.instance.name).contains(&self.instance.node.address)
    }

    /// Whether a service of its image has died. In a container image, only the entry point can start that again.
    pub fn has_lost_a_service(&self) -> bool {
        let Instance { name, node, .. } = self.instance;
        let is_lost = |check: &Check| {
            let Subject::Listener { port, protocol } = check.subject else { return false };
            check.concern == Some(Concern::Service)
                && check.instance.as_ref() == Some(name)
                && node.services.iter().any(|it| it.port == port && it.protocol == protocol)
        };
        node.boot != Boot::Appliance && self.plan.repairs().iter().any(is_lost)
    }

    /// Waits, unless the operation is cancelled or another instance fails. No effect belongs in `wait`.
    pub async fn unless_stopped<T>(&self, wait: impl Future<Output = T>) -> Result<T> {
        let mut failed = self.failed.subscribe();
        tokio::select! {
            biased;
            () = self.monitor.cancelled() => Err(Error::Cancelled),
            _ = failed.wait_for(|failed| *failed) => Err(Error::Cancelled),
            done = wait => Ok(done),
        }
    }
}
