//! Ends an operation: removes what the accepted state lacks, and brings back what it still has.

use std::sync::Arc;

use plumbline_projection::Blueprint;
use plumbline_runtime::Ending;

use super::apply::prepare;
use super::call::{Call, stop_daemon_if_unused};
use super::found::{Found, all_of};
use super::{network, power, workloads};
use crate::driver::{Driver, Machines};
use crate::error::Result;
use crate::files;
use crate::range::{MachineFolder, Range, is_idle};

pub(super) async fn settle<D: Driver>(
    call: &Call<'_, D>,
    accepted: &Arc<Blueprint>,
    ending: Ending,
) -> Result<()> {
    let stopped = &call.context.stopped;
    if stopped.is_whole_range() && is_idle(&call.range.folder) {
        return stop_daemon_if_unused(call.driver).await;
    }
    let mut found = call.find_all().await?;
    if let Some(found) = &mut found {
        // First, so that no later failure leaves a machine paused.
        found.resume_those_left_paused().await?;
        let removed_any = found.remove_surplus(accepted, ending).await?;
        if removed_any || found.list.is_empty() || any_set_aside(&call.range)? {
            let checkpoints =
                if accepted.is_empty() { Vec::new() } else { call.range.checkpoint_ids()? };
            found.machines.prune(&found.list, &checkpoints).await?;
        }
    }
    if ending == Ending::Abandoned && !accepted.is_empty() && call.range.folder.exists() {
        // If this fails there is no sweep, so what was set aside stays for another try.
        bring_back(call, found, accepted).await?;
        workloads::bring_back(call, accepted).await?;
    }
    workloads::forget_former_files(call, accepted).await?;
    let blueprint = Arc::clone(accepted);
    call.blocking(move |_, range| sweep(range, &blueprint, ending)).await?;
    if accepted.is_empty() {
        return stop_daemon_if_unused(call.driver).await;
    }
    call.record(&[accepted]).await?;
    if stopped.is_whole_range() { power::release_daemon(call).await } else { Ok(()) }
}

fn any_set_aside(range: &Range<impl MachineFolder>) -> Result<bool> {
    for folder in range.machines()? {
        if folder.contents()?.is_some_and(|contents| contents.is_set_aside) {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Has the disks, the network and the machines be as they were before the operation.
async fn bring_back<D: Driver>(
    call: &Call<'_, D>,
    found: Option<Found<D::Machines>>,
    accepted: &Arc<Blueprint>,
) -> Result<()> {
    let blueprint = Arc::clone(accepted);
    call.blocking(move |_, range| {
        blueprint.instances.values().try_for_each(|it| range.machine(&it.name).roll_back(it))
    })
    .await?;
    let stopped = &call.context.stopped;
    if stopped.is_whole_range() {
        return power::stop_range(call, accepted, stopped).await;
    }
    let ports = prepare(call, accepted, accepted).await?;
    let Some(mut found) = found else { return Ok(()) };
    power::stop_machines(call, &found, accepted, stopped).await?;
    found.release_volumes(accepted).await?;
    let wanted = accepted.instances.values().filter(|it| !stopped.has(&it.name));
    let (owners, sharers): (Vec<_>, Vec<_>) = wanted.partition(|it| it.network_owner.is_none());
    let mut outcome = Ok(());
    for instances in [owners, sharers] {
        let mut starts = Vec::new();
        for instance in instances {
            let machine = found.newest(&instance.name);
            starts.push(found.machines.bring_back(instance, machine, ports.has(instance)));
        }
        outcome = outcome.and(all_of(starts).await);
    }
    outcome
}

/// Deletes the files that nothing accepted needs.
fn sweep(range: &Range<impl MachineFolder>, accepted: &Blueprint, ending: Ending) -> Result<()> {
    network::remove_if_unwanted(&range.fabric(), accepted)?;
    range.volumes.settle(accepted, ending)?;
    if accepted.is_empty() {
        return files::remove(&range.folder);
    }
    for folder in range.machines()? {
        match folder.contents()?.map(|contents| contents.instance) {
            Some(name) if accepted.instances.contains_key(&name) => folder.settle(&name)?,
            _ => files::remove(folder.path())?,
        }
    }
    Ok(())
}
