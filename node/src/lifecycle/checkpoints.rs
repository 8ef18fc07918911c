//! Takes and deletes checkpoints. Each step of taking one is taken by every machine before any takes the next.
//!
//! Nothing here undoes a failure. A driver marks a machine while it is not fit to run, and settling the
//! operation goes by that, as it does after a crash.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use plumbline_admission::AdmittedPlan;
use plumbline_contracts::{Fix, InstanceName};
use plumbline_fabric::Traffic;
use plumbline_projection::{Blueprint, Instance};
use plumbline_runtime::{BackendError, Checkpoints, Context, Ending, Forks, async_trait};

use super::access::answering;
use super::call::Call;
use super::found::Found;
use super::preflight::require_room;
use super::restore::{self, MemoryOf, wake};
use super::saved::Saved;
use super::{power, wipe};
use crate::blocking::blocking;
use crate::driver::{Driver, Machine, Machines, Room};
use crate::error::{Error, Result};
use crate::files;
use crate::host::Host;
use crate::range::{MachineFolder, Range, is_idle};
use crate::volumes::Volumes;

/// How long the agent of a guest that is about to be saved may be silent. It has no boot to get through.
const TO_ANSWER: Duration = Duration::from_secs(15);

#[async_trait]
impl<D: Driver> Checkpoints for Host<D> {
    async fn save(
        &self,
        context: &Context,
        plan: &AdmittedPlan,
        id: &str,
    ) -> Result<(), BackendError> {
        let call = &self.call(context)?;
        let wanted = plan.blueprint();
        if wanted.instances.is_empty() {
            return Ok(());
        }
        call.record(&[wanted]).await?;
        let mut found = call.start_daemon().await?;
        found.remove_surplus(wanted, Ending::Committed).await?;
        let stopped = stopped(call, &found, wanted)?;
        let running: Vec<_> =
            wanted.instances.values().filter(|it| !stopped.contains(&it.name)).collect();
        let found = &found;
        let machines = &found.machines;
        let up = |it: &Instance| {
            found.newest(&it.name).ok_or_else(|| Error::not_running(&call.range.name, &it.name))
        };
        require_room_to_save(call, wanted, machines.memory().is_some()).await?;
        let checkpoint = call.range.checkpoint(id, wanted);
        // It comes first, so that nothing is ever saved with no folder to show it.
        files::create_dir(&checkpoint.folder)?;
        files::set_mode(&checkpoint.folder, 0o700)?;

        if let Some(memory) = machines.memory() {
            call.each_of(&running, "save", |it| require_agent(call, it)).await?;
            unmount_retained_volumes(call, memory, wanted, &running).await?;
        }
        call.each_of(&running, "pause", |it| async move { machines.pause(it, up(it)?).await })
            .await?;
        let mut traffic = Traffic::default();
        if machines.memory().is_some() {
            traffic = call.blocking(|_, range| Ok(range.fabric().traffic()?)).await?;
        }
        let to = &checkpoint;
        let saved = call.each(wanted, "save", |it| {
            let is_stopped = stopped.contains(&it.name);
            async move {
                if is_stopped {
                    return machines.save_stopped(it, found.newest(&it.name), to).await;
                }
                machines.save(it, up(it)?, to).await
            }
        });
        let saved = wanted.instances.keys().cloned().zip(saved.await?).collect();
        machines.save_volumes(&checkpoint).await?;
        call.each_of(&running, "resume", |it| async move { machines.resume(it, up(it)?).await })
            .await?;
        if let Some(memory) = machines.memory() {
            call.each_of(&running, "wake", |it| wake(call, memory, it)).await?;
        }

        let has_memory = machines.memory().is_some();
        let saved = Saved::<D::Machines> { checkpoint, machines: saved, stopped, traffic };
        blocking(move || saved.write(has_memory)).await?;
        if !has_memory {
            call.say(
                "the machines' files and volumes are saved; a reset starts their processes anew",
            );
        }
        Ok(())
    }

    async fn restore(
        &self,
        context: &Context,
        plan: &AdmittedPlan,
        id: &str,
    ) -> Result<(), BackendError> {
        restore::range(&self.call(context)?, plan, id).await
    }

    async fn restore_instance(
        &self,
        context: &Context,
        plan: &AdmittedPlan,
        id: &str,
        instance: &InstanceName,
    ) -> Result<(), BackendError> {
        restore::instance(&self.call(context)?, plan, id, instance).await
    }

    fn forks(&self) -> Option<&dyn Forks> {
        Some(self)
    }

    async fn keep_only(&self, context: &Context, ids: &[&str]) -> Result<(), BackendError> {
        let call = self.call(context)?;
        let kept: Vec<_> = ids.iter().map(ToString::to_string).collect();
        let mut others = call.range.checkpoint_ids()?;
        others.retain(|id| !kept.contains(id));
        if others.is_empty() {
            return Ok(());
        }
        let was_idle = is_idle(&call.range.folder);
        // The folders go last, since only they say that the daemon may hold anything.
        if let Some(Found { machines, list }) = call.find_all().await? {
            machines.prune(&list, &kept).await?;
            if let Some(memory) = machines.memory() {
                for machine in &list {
                    memory.delete_checkpoints(machine, &kept).await?;
                }
            }
        }
        let folders: Vec<_> = others.iter().map(|id| call.range.checkpoint_folder(id)).collect();
        blocking(move || folders.iter().try_for_each(|folder| files::remove(folder))).await?;
        if was_idle {
            power::release_daemon(&call).await?;
        }
        Ok(())
    }
}

async fn require_room_to_save<D: Driver>(
    call: &Call<'_, D>,
    wanted: &Arc<Blueprint>,
    has_memory: bool,
) -> Result<()> {
    if call.driver.settings().overcommit {
        return Ok(());
    }
    let wanted = Arc::clone(wanted);
    call.blocking(move |driver, range| {
        let needed = Room { memory_mib: 0, disk_mib: mib_to_save(range, &wanted, has_memory) };
        require_room(&driver.settings().state, "the checkpoint may need", needed)
    })
    .await
}

/// The most disk space that a checkpoint would take now. It blocks.
pub(super) fn mib_to_save(
    range: &Range<impl MachineFolder>,
    wanted: &Blueprint,
    has_memory: bool,
) -> u64 {
    let files = range.machines_mib() + range.volumes.used_mib(&Volumes::unretained(wanted));
    if has_memory { files + memory_mib(wanted) } else { files }
}

pub(super) fn memory_mib(wanted: &Blueprint) -> u64 {
    wanted.instances.values().map(|it| it.node.memory_mib).sum()
}

/// The instances that are off. It refuses any that is neither off nor running, since it could not come back so.
fn stopped<D: Driver>(
    call: &Call<'_, D>,
    found: &Found<D::Machines>,
    wanted: &Blueprint,
) -> Result<BTreeSet<InstanceName>> {
    let range = &call.range;
    let mut stopped = BTreeSet::new();
    for (name, instance) in &wanted.instances {
        let machine = found.newest(name);
        if found.is_running(name) {
            let owner = &instance.networked().name;
            if !found.is_running(owner) {
                return Err(Error::not_running(&range.name, owner));
            }
            continue;
        }
        if machine.is_some_and(Machine::is_up) {
            return Err(Error::not_running(&range.name, name));
        }
        let has_disk = range.machine(name).contents()?.is_some_and(|it| it.has_disk);
        if !has_disk || D::KEEPS_STOPPED_MACHINES && machine.is_none() {
            let problem = format!("{name} has lost its files, so it cannot be saved");
            return Err(Error::refused(problem, "replace it").fixed_by(Fix::Replace));
        }
        stopped.insert(name.clone());
    }
    Ok(stopped)
}

/// Only its agent can give a guest that was saved its own clock and random state, or unmount its volumes.
pub(super) async fn require_agent<D: Driver>(
    call: &Call<'_, D>,
    instance: &Instance,
) -> Result<()> {
    let patience = TO_ANSWER.min(call.driver.settings().observe_deadline);
    answering(call, &instance.name, patience).await.map(drop)
}

/// A guest's saved memory must hold nothing of a volume that goes on changing.
pub(super) async fn unmount_retained_volumes<D: Driver>(
    call: &Call<'_, D>,
    memory: MemoryOf<'_, D>,
    wanted: &Blueprint,
    instances: &[&Instance],
) -> Result<(), BackendError> {
    call.each_of(instances, "unmount the retained volumes of", |instance| async move {
        memory.mark_asleep(instance)?;
        let mounts = wipe::retained_mounts(wanted, instance);
        if !mounts.is_empty() {
            call.range.machine(&instance.name).agent().release(mounts).await?;
        }
        Ok(())
    })
    .await?;
    Ok(())
}
