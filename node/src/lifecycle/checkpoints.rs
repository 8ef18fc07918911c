//! Checkpoints of a whole range. Each step is taken by every machine before any takes the next.
//!
//! Nothing here undoes a failure. A driver marks a machine while it is not fit to run, and settling the
//! operation goes by that, as it does after a crash.

use std::collections::BTreeMap;
use std::sync::Arc;

use plumbline_admission::AdmittedPlan;
use plumbline_contracts::InstanceName;
use plumbline_fabric::Traffic;
use plumbline_projection::Blueprint;
use plumbline_runtime::{BackendError, Checkpoints, Context, Ending, async_trait};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::apply::apply;
use super::call::Call;
use super::converge::Restored;
use super::found::Found;
use super::{network, wipe};
use crate::blocking::blocking;
use crate::driver::{Driver, Machine, Machines, Memory};
use crate::error::{Error, Result};
use crate::files;
use crate::host::Host;
use crate::range::{Checkpoint, MachineFolder};

/// Written last, so a checkpoint that has one is whole.
const RECORD: &str = "checkpoint.json";

/// The record of a checkpoint with memory. One without is just what was saved of each machine.
#[derive(Serialize, Deserialize)]
struct WithMemory<S> {
    disks: BTreeMap<InstanceName, S>,
    traffic: Traffic,
}

type Saved<D> = <<D as Driver>::Machines as Machines>::Saved;
type MemoryOf<'a, D> = &'a (dyn Memory<<D as Driver>::Machine, Saved<D>> + 'a);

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
        let mut running = BTreeMap::new();
        for name in wanted.instances.keys() {
            let machine = found.newest(name).filter(|it| it.is_running());
            running
                .insert(name, machine.ok_or_else(|| Error::not_running(&call.range.name, name))?);
        }
        let machines = &found.machines;
        let checkpoint = call.range.checkpoint(id, wanted);
        // It comes first, so that nothing is ever saved with no folder to show it.
        files::create_dir(&checkpoint.folder)?;
        files::set_mode(&checkpoint.folder, 0o700)?;

        if let Some(memory) = machines.memory() {
            unmount_retained_volumes(call, memory, wanted).await?;
        }
        call.each(wanted, "pause", |it| machines.pause(it, running[&it.name])).await?;
        let mut traffic = Traffic::default();
        if machines.memory().is_some() {
            traffic = call.blocking(|_, range| Ok(range.fabric().traffic()?)).await?;
        }
        let saved =
            call.each(wanted, "save", |it| machines.save(it, running[&it.name], &checkpoint));
        let disks: BTreeMap<_, _> = wanted.instances.keys().cloned().zip(saved.await?).collect();
        machines.save_volumes(&checkpoint).await?;
        call.each(wanted, "resume", |it| machines.resume(it, running[&it.name])).await?;

        let record = checkpoint.folder.join(RECORD);
        if let Some(memory) = machines.memory() {
            wake(call, memory, wanted).await?;
            blocking(move || files::write_record(&record, &WithMemory { disks, traffic })).await?;
        } else {
            let folder = checkpoint.folder.clone();
            blocking(move || {
                files::flush(&folder).and_then(|()| files::write_record(&record, &disks))
            })
            .await?;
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
        let call = &self.call(context)?;
        let wanted = plan.blueprint();
        // With no machines there is nothing that an apply would not bring back.
        if wanted.instances.is_empty() {
            return apply(call, plan, None).await;
        }
        let checkpoint = call.range.checkpoint(id, wanted);
        if !checkpoint.folder.join(RECORD).exists() {
            return Err(Error::checkpoint_lost().into());
        }
        call.record(&[wanted]).await?;
        let mut found = call.start_daemon().await?;
        let WithMemory { disks: saved, traffic } = match found.machines.memory() {
            Some(_) => read_record(&checkpoint)?,
            None => WithMemory { disks: read_record(&checkpoint)?, traffic: Traffic::default() },
        };
        // Nothing is lost to a reset that could not bring the checkpoint back.
        if wanted.instances.keys().any(|name| !saved.contains_key(name)) {
            return Err(Error::checkpoint_lost().into());
        }
        call.each(wanted, "reset", |it| {
            found.machines.require_saved(it, &checkpoint, &saved[&it.name])
        })
        .await?;

        found.remove_surplus(wanted, Ending::Committed).await?;
        let restored = Restored { checkpoint, saved };
        if let Some(memory) = found.machines.memory() {
            return load(call, &found, memory, &restored, traffic).await;
        }
        wipe::wipe_machines(call, &mut found, wanted).await?;
        wipe::wipe_volumes_and_traffic(call, wanted).await?;
        found.machines.restore_volumes(&restored.checkpoint).await?;
        apply(call, plan, Some(&restored)).await
    }

    async fn keep_only(&self, context: &Context, ids: &[&str]) -> Result<(), BackendError> {
        let call = self.call(context)?;
        let kept: Vec<_> = ids.iter().map(ToString::to_string).collect();
        let mut others = call.range.checkpoint_ids()?;
        others.retain(|id| !kept.contains(id));
        if others.is_empty() {
            return Ok(());
        }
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
        Ok(blocking(move || folders.iter().try_for_each(|folder| files::remove(folder))).await?)
    }
}

/// Has every machine go on from its saved memory, and the network from its saved `traffic`.
async fn load<D: Driver>(
    call: &Call<'_, D>,
    found: &Found<D::Machines>,
    memory: MemoryOf<'_, D>,
    Restored { checkpoint, saved }: &Restored<D::Machines>,
    traffic: Traffic,
) -> Result<(), BackendError> {
    let wanted = &checkpoint.blueprint;
    wipe::write_out_retained_volumes(call, found, wanted).await?;
    let blueprint = Arc::clone(wanted);
    call.blocking(move |_, range| range.volumes.converge(&blueprint, &blueprint)).await?;
    found.machines.restore_volumes(checkpoint).await?;

    let loads = call.each(wanted, "load", |it| {
        memory.load(it, found.newest(&it.name), checkpoint, &saved[&it.name])
    });
    let blueprint = Arc::clone(wanted);
    let ports = call.blocking(move |driver, range| {
        network::build(&range.fabric(), &blueprint, driver.settings())
    });
    let (loads, ports) = tokio::join!(loads, ports);
    let is_new: &BTreeMap<_, _> = &wanted.instances.keys().zip(loads?).collect();
    let ports = &ports?;
    call.each(wanted, "plug in", |instance| async move {
        let is_new = is_new[&instance.name];
        if !is_new && ports.has(instance) {
            return Ok(());
        }
        match memory.plug_in(instance).await {
            // A port that was deleted cannot be given back to a machine that exists already.
            Err(_) if !is_new => {
                memory.load(instance, None, checkpoint, &saved[&instance.name]).await?;
                memory.plug_in(instance).await
            }
            plugged => plugged,
        }
    })
    .await?;
    call.blocking(move |_, range| network::reset(&range.fabric(), &traffic)).await?;
    call.each(wanted, "resume", |it| memory.run(it)).await?;
    wake(call, memory, wanted).await
}

/// A guest's saved memory must hold nothing of a volume that goes on changing.
async fn unmount_retained_volumes<D: Driver>(
    call: &Call<'_, D>,
    memory: MemoryOf<'_, D>,
    wanted: &Blueprint,
) -> Result<(), BackendError> {
    call.each(wanted, "unmount the retained volumes of", |instance| async move {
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

async fn wake<D: Driver>(
    call: &Call<'_, D>,
    memory: MemoryOf<'_, D>,
    wanted: &Blueprint,
) -> Result<(), BackendError> {
    call.each(wanted, "wake", |instance| async move {
        tokio::select! {
            woken = memory.wake(instance) => woken,
            () = call.context.monitor.cancelled() => Err(Error::Cancelled),
        }
    })
    .await?;
    Ok(())
}

fn read_record<T: DeserializeOwned>(from: &Checkpoint) -> Result<T> {
    files::read_record(&from.folder.join(RECORD))?.ok_or_else(Error::checkpoint_lost)
}
