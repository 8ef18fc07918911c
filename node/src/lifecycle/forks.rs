//! Gives a new range what it needs to be [restored](super::restore) from another's checkpoint.

use std::sync::Arc;

use plumbline_admission::AdmittedPlan;
use plumbline_contracts::{Address, RangeName};
use plumbline_projection::{Blueprint, Instance};
use plumbline_runtime::{BackendError, Context, Forks, async_trait};

use super::call::{Call, require_same_daemon};
use super::checkpoints::{memory_mib, mib_to_save, require_agent, unmount_retained_volumes};
use super::found::all_of;
use super::preflight::{require_network, require_room};
use super::saved::Saved;
use super::wipe::retained_mounts;
use crate::blocking::blocking;
use crate::driver::{Driver, Machine, Machines, Room};
use crate::error::{Error, Result};
use crate::files;
use crate::host::Host;
use crate::range::Range;
use crate::volumes::Volumes;

#[async_trait]
impl<D: Driver> Forks for Host<D> {
    async fn preflight_forks(
        &self,
        parent: &Context,
        plan: &AdmittedPlan,
        id: Option<&str>,
        forks: &[RangeName],
    ) -> Result<(), BackendError> {
        let call = &self.call(parent)?;
        let wanted = plan.blueprint();
        let settings = self.driver.settings();
        let range_of = |name| Range::new(D::LAYOUT, &settings.state, &parent.state, name);
        let forks: Vec<Range<D::Folder>> = forks.iter().map(range_of).collect();
        let Some(first) = forks.first() else { return Ok(()) };
        self.driver.require_forks()?;
        require_same_daemon(call.driver, &call.range)?;
        require_network(wanted)?;
        forks.iter().try_for_each(|fork| fork.volumes.require_none_retained(&fork.name))?;
        if wanted.instances.is_empty() {
            return Ok(());
        }
        let has_memory = require_source(call, wanted, id).await?;
        if settings.overcommit {
            return Ok(());
        }

        // A fork shares its memory only until its guest writes to it, so it may come to need all of it.
        let each = self.driver.room_needed(first, plan).await?;
        let count = forks.len() as u64;
        let id = id.map(str::to_owned);
        let wanted = Arc::clone(wanted);
        let checked = call.blocking(move |driver, parent| {
            let saved_mib = match &id {
                Some(id) => files::used_mib(&parent.checkpoint_folder(id)),
                None => mib_to_save(parent, &wanted, has_memory),
            };
            let retained_mib = parent.volumes.used_mib(&Volumes::retained(&wanted));
            let mut needed = Room {
                memory_mib: each.memory_mib.saturating_mul(count),
                disk_mib: (each.disk_mib + retained_mib) * count,
            };
            if id.is_none() {
                needed.disk_mib += saved_mib;
            }
            if has_memory {
                // The memory that they share.
                needed.memory_mib = needed.memory_mib.saturating_add(memory_mib(&wanted));
            } else {
                // Each starts from a copy.
                needed.disk_mib += saved_mib * count;
            }
            let subject = match count {
                1 => "the fork may need".to_owned(),
                _ => format!("the {count} forks may need"),
            };
            require_room(&driver.settings().state, &subject, needed)
        });
        Ok(checked.await?)
    }

    async fn inherit(
        &self,
        fork: &Context,
        plan: &AdmittedPlan,
        parent: &Context,
        id: &str,
    ) -> Result<(), BackendError> {
        let call = &self.call(fork)?;
        let parent = &self.call(parent)?;
        let wanted = plan.blueprint();
        if wanted.is_empty() {
            return Ok(());
        }
        call.range.volumes.require_none_retained(&call.range.name)?;
        // The folder comes first, so that nothing is made with nothing to show it.
        call.record(&[wanted]).await?;
        if !wanted.instances.is_empty() {
            let machines = call.connect().await?;
            require_forkable(parent, &machines, wanted, id).await?;
            let checkpoint = call.range.checkpoint(id, wanted);
            let from = parent.range.checkpoint_folder(id);
            let to = checkpoint.folder.clone();
            blocking(move || files::link_tree(&from, &to)).await?;
            call.each(wanted, "fork", |it| machines.inherit(it, &checkpoint, &parent.range.id))
                .await?;
            if machines.memory().is_none() {
                call.say("a fork has the machines' files and volumes; their processes start anew");
            }
        }
        copy_retained_volumes(call, parent, wanted).await
    }
}

/// Refuses a checkpoint that no fork could start from, or with no `id` a range that could not be saved. Returns
/// whether the machines' memory is saved.
async fn require_source<D: Driver>(
    parent: &Call<'_, D>,
    wanted: &Arc<Blueprint>,
    id: Option<&str>,
) -> Result<bool, BackendError> {
    let Some(id) = id else {
        let found = parent.start_daemon().await?;
        let has_memory = found.machines.memory().is_some();
        if has_memory {
            // The survey that comes before the saving would wait much longer for an agent that is dead.
            let running = wanted.instances.values().filter(|it| found.is_running(&it.name));
            parent
                .each_of(&Vec::from_iter(running), "fork", |it| require_agent(parent, it))
                .await?;
        }
        return Ok(has_memory);
    };
    let machines = &parent.connect().await?;
    let saved = &require_forkable(parent, machines, wanted, id).await?;
    let from = &saved.checkpoint;
    parent
        .each(wanted, "fork", |it| machines.require_saved(it, from, &saved.machines[&it.name]))
        .await?;
    Ok(machines.memory().is_some())
}

async fn require_forkable<D: Driver>(
    parent: &Call<'_, D>,
    machines: &D::Machines,
    wanted: &Arc<Blueprint>,
    id: &str,
) -> Result<Saved<D::Machines>, BackendError> {
    let saved = Saved::read(parent.range.checkpoint(id, wanted), machines)?;
    let from = &saved.checkpoint;
    let forkable = parent
        .each(wanted, "fork", |it| machines.require_forkable(it, from, &saved.machines[&it.name]));
    forkable.await?;
    Ok(saved)
}

/// Copies each retained volume at a moment when none of the parent's machines can write to it.
///
/// If the process dies meanwhile, the machines are marked, and settling the parent lets them go on.
async fn copy_retained_volumes<D: Driver>(
    fork: &Call<'_, D>,
    parent: &Call<'_, D>,
    wanted: &Blueprint,
) -> Result<(), BackendError> {
    let volumes = Volumes::retained(wanted);
    if volumes.is_empty() {
        return Ok(());
    }
    // Another fork would let the machines go on while this one copies.
    let _one_at_a_time = parent.blocking(|_, range| range.volumes.lock()).await?;
    let Some(mut found) = parent.find().await? else {
        return Ok(copy(fork, parent, volumes).await?);
    };
    found.resume_those_left_paused().await?;
    let writes = |it: &&Instance| retained_mounts(wanted, it).iter().any(|mount| !mount.read_only);
    let mut writers = Vec::new();
    for instance in wanted.instances.values().filter(writes) {
        match found.newest(&instance.name) {
            Some(machine) if machine.is_running() => writers.push((instance, machine)),
            Some(machine) if machine.is_up() => {
                return Err(Error::not_running(&parent.range.name, &instance.name).into());
            }
            _ => {}
        }
    }
    let instances: Vec<_> = writers.iter().map(|(instance, _)| *instance).collect();
    let machines = &found.machines;
    if machines.memory().is_some() {
        let verb = "unmount the retained volumes of";
        parent.each_of(&instances, verb, |it| require_agent(parent, it)).await?;
    }
    let copied = async {
        match machines.memory() {
            Some(memory) => unmount_retained_volumes(parent, memory, wanted, &instances).await?,
            None => all_of(writers.iter().map(|(it, up)| machines.pause(it, up)).collect()).await?,
        }
        for volume in &volumes {
            machines.flush_volume(volume).await?;
        }
        Ok::<_, BackendError>(copy(fork, parent, volumes.clone()).await?)
    };
    let copied = copied.await;
    let go_on = writers.iter().map(|(instance, machine)| match machines.memory() {
        Some(memory) => memory.wake(instance),
        None => machines.resume(instance, machine),
    });
    let gone_on = all_of(go_on.collect()).await;
    copied?;
    Ok(gone_on?)
}

async fn copy<D: Driver>(
    fork: &Call<'_, D>,
    parent: &Call<'_, D>,
    volumes: Vec<Address>,
) -> Result<()> {
    let from = parent.range.volumes.clone();
    fork.blocking(move |_, range| range.volumes.inherit(&from, &volumes)).await
}
