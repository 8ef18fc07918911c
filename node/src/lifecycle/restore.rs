//! Brings a range, or one of its machines, back to a checkpoint. The range may have nothing else yet.
//!
//! Nothing here undoes a failure: see [`super::checkpoints`].

use std::sync::Arc;

use plumbline_admission::AdmittedPlan;
use plumbline_contracts::{Address, InstanceName};
use plumbline_projection::{Blueprint, Instance};
use plumbline_runtime::{BackendError, Ending};

use super::apply::apply;
use super::call::Call;
use super::found::Found;
use super::saved::Saved;
use super::{network, wipe};
use crate::driver::{Driver, Machines, Memory};
use crate::error::{Error, Result};
use crate::volumes::Volumes;

pub(super) async fn range<D: Driver>(
    call: &Call<'_, D>,
    plan: &AdmittedPlan,
    id: &str,
) -> Result<(), BackendError> {
    let wanted = plan.blueprint();
    // With no machines there is nothing that an apply would not bring back.
    if wanted.instances.is_empty() {
        return apply(call, plan, None).await;
    }
    let instances: Vec<_> = wanted.instances.values().collect();
    let (mut found, saved) = open(call, wanted, id, &instances).await?;
    let volumes = Volumes::unretained(wanted);
    let Some(memory) = found.machines.memory() else {
        wipe::wipe_machines(call, &mut found, wanted).await?;
        wipe::wipe_volumes_and_traffic(call, wanted).await?;
        restore_volumes(call, &found, &saved, &volumes).await?;
        return apply(call, plan, Some(&saved)).await;
    };
    load(call, &found, memory, &saved, &instances, &volumes).await?;
    let traffic = saved.traffic.clone();
    call.blocking(move |_, range| network::reset(&range.fabric(), &traffic)).await?;
    run(call, memory, &saved, &instances).await
}

pub(super) async fn instance<D: Driver>(
    call: &Call<'_, D>,
    plan: &AdmittedPlan,
    id: &str,
    name: &InstanceName,
) -> Result<(), BackendError> {
    let wanted = plan.blueprint();
    let instance =
        wanted.instances.get(name).ok_or_else(|| Error::no_machine(&call.range.name, name))?;
    let (found, mut saved) = open(call, wanted, id, &[instance]).await?;
    let volumes = own_volumes(call, wanted, instance);
    let forget_connections = || {
        let instance = instance.clone();
        call.blocking(move |_, range| network::forget(&range.fabric(), &instance))
    };
    if let Some(memory) = found.machines.memory() {
        load(call, &found, memory, &saved, &[instance], &volumes).await?;
        forget_connections().await?;
        return run(call, memory, &saved, &[instance]).await;
    }

    // As after a restart, those that use its network stack keep their files, and stay on or off.
    saved.machines.retain(|other, _| other == name);
    saved.stopped.retain(|other| other == name);
    let is_sharing = |it: &&Instance| it.name != *name && it.networked().name == *name;
    for sharer in wanted.instances.values().filter(is_sharing) {
        if !found.is_running(&sharer.name) {
            saved.stopped.insert(sharer.name.clone());
        } else if saved.stopped.contains(name) {
            let problem = format!("{name} was saved off, and {} uses its network", sharer.name);
            return Err(Error::refused(problem, "reset the whole range").into());
        }
    }
    // The old one goes when the operation is settled, since an engine removes none whose network another uses.
    if let Some(machine) = found.newest(name) {
        let mut written = instance.node.mounts().filter(|mount| !mount.read_only);
        let has_work_to_save = written.any(|mount| !volumes.contains(&mount.volume));
        found.machines.set_aside(machine, has_work_to_save).await?;
    }
    forget_connections().await?;
    let emptied = volumes.clone();
    call.blocking(move |_, range| range.volumes.wipe(&emptied)).await?;
    restore_volumes(call, &found, &saved, &volumes).await?;
    apply(call, plan, Some(&saved)).await
}

/// The range's machines, and what was saved. Nothing is lost to a reset that could not bring `instances` back.
async fn open<D: Driver>(
    call: &Call<'_, D>,
    wanted: &Arc<Blueprint>,
    id: &str,
    instances: &[&Instance],
) -> Result<(Found<D::Machines>, Saved<D::Machines>), BackendError> {
    let checkpoint = call.range.checkpoint(id, wanted);
    Saved::<D::Machines>::require(&checkpoint)?;
    call.record(&[wanted]).await?;
    let mut found = call.start_daemon().await?;
    let saved = Saved::read(checkpoint, &found.machines)?;
    call.each_of(instances, "reset", |it| {
        found.machines.require_saved(it, &saved.checkpoint, &saved.machines[&it.name])
    })
    .await?;
    found.remove_surplus(wanted, Ending::Committed).await?;
    Ok((found, saved))
}

/// The volumes that go back with `instance`. One that another machine mounts too does not, and that is said.
fn own_volumes<D: Driver>(
    call: &Call<'_, D>,
    wanted: &Blueprint,
    instance: &Instance,
) -> Vec<Address> {
    let mut own = Vec::new();
    for mount in instance.node.mounts().filter(|mount| !Volumes::is_retained(wanted, mount)) {
        let mut others = wanted.instances.values().filter(|it| it.name != instance.name);
        match others.find(|it| it.node.mounts().any(|other| other.volume == mount.volume)) {
            Some(other) => call.say(format!(
                "the volume at {} is not reset, because {} mounts it too",
                mount.path, other.name
            )),
            None => own.push(mount.volume.clone()),
        }
    }
    own
}

async fn restore_volumes<D: Driver>(
    call: &Call<'_, D>,
    found: &Found<D::Machines>,
    saved: &Saved<D::Machines>,
    volumes: &[Address],
) -> Result<()> {
    volumes.iter().try_for_each(|volume| call.range.volumes.make_folder(volume))?;
    found.machines.restore_volumes(&saved.checkpoint, volumes).await
}

/// Leaves `instances` paused as they were saved, and the network as planned.
async fn load<D: Driver>(
    call: &Call<'_, D>,
    found: &Found<D::Machines>,
    memory: MemoryOf<'_, D>,
    saved: &Saved<D::Machines>,
    instances: &[&Instance],
    volumes: &[Address],
) -> Result<(), BackendError> {
    let from = &saved.checkpoint;
    wipe::write_out_retained_volumes(call, found, &from.blueprint, instances).await?;
    restore_volumes(call, found, saved, volumes).await?;
    let wanted = Arc::clone(&from.blueprint);
    call.blocking(move |_, range| range.volumes.converge(&wanted, &wanted)).await?;

    let wanted = Arc::clone(&from.blueprint);
    let traffic = saved.traffic.clone();
    let build = call.blocking(move |driver, range| {
        network::build_for(&range.fabric(), &wanted, driver.settings(), &traffic)
    });
    let loads = call.each_of(instances, "load", |instance| async move {
        let name = &instance.name;
        let machine = found.newest(name);
        if saved.stopped.contains(name) {
            return memory.load_stopped(instance, machine, from, &saved.machines[name]).await;
        }
        memory.load(instance, machine, from, &saved.machines[name]).await
    });
    let (built, loads) = tokio::join!(build, loads);
    loads?;
    Ok(built?)
}

/// Lets the loaded machines go on, each with its own clock and random state.
///
/// They are plugged in only now, or a packet from before the reset could be waiting for one.
async fn run<D: Driver>(
    call: &Call<'_, D>,
    memory: MemoryOf<'_, D>,
    saved: &Saved<D::Machines>,
    instances: &[&Instance],
) -> Result<(), BackendError> {
    let mut loaded = instances.to_vec();
    loaded.retain(|instance| !saved.stopped.contains(&instance.name));
    call.each_of(&loaded, "plug in", |instance| memory.plug_in(instance)).await?;
    call.each_of(&loaded, "wake", |instance| async move {
        memory.run(instance).await?;
        wake(call, memory, instance).await
    })
    .await?;
    Ok(())
}

pub(super) type MemoryOf<'a, D> =
    &'a (dyn Memory<<D as Driver>::Machine, <<D as Driver>::Machines as Machines>::Saved> + 'a);

pub(super) async fn wake<D: Driver>(
    call: &Call<'_, D>,
    memory: MemoryOf<'_, D>,
    instance: &Instance,
) -> Result<()> {
    tokio::select! {
        woken = memory.wake(instance) => woken,
        () = call.context.monitor.cancelled() => Err(Error::Cancelled),
    }
}
