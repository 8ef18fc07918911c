//! Stops machines and keeps their disks. A range that is stopped as a whole has no network, and needs no daemon.

use plumbline_admission::{AdmittedPlan, Stopped};
use plumbline_projection::{Blueprint, Instance};
use plumbline_runtime::{Stage, causes};

use super::call::{Call, stop_daemon_if_unused};
use super::found::{Found, all_of};
use crate::driver::{Driver, Machine, Machines};
use crate::error::{Error, Result, effect};

/// Shuts down each of the `stopped` machines that is up, before those that it depends on.
pub(super) async fn stop_machines<D: Driver>(
    call: &Call<'_, D>,
    found: &Found<D::Machines>,
    blueprint: &Blueprint,
    stopped: &Stopped,
) -> Result<()> {
    let is_up = |it: &&Instance| found.newest(&it.name).is_some_and(Machine::is_up);
    let instances = blueprint.instances.values().filter(|it| stopped.has(&it.name));
    for turn in dependents_first(instances.filter(is_up).collect()) {
        if call.context.monitor.is_cancelled() {
            return Err(Error::Cancelled);
        }
        all_of(turn.into_iter().map(|instance| stop(call, found, instance)).collect()).await?;
    }
    Ok(())
}

async fn stop<D: Driver>(
    call: &Call<'_, D>,
    found: &Found<D::Machines>,
    instance: &Instance,
) -> Result<()> {
    let Some(machine) = found.newest(&instance.name) else { return Ok(()) };
    call.report(&instance.name, Stage::Stopping);
    found.machines.set_aside(machine, true).await?;
    found.machines.write_out(instance, machine).await?;
    call.report(&instance.name, Stage::Stopped);
    Ok(())
}

/// The instances in turns, such that none comes after one that it depends on.
fn dependents_first(mut waiting: Vec<&Instance>) -> Vec<Vec<&Instance>> {
    let mut turns = Vec::new();
    while !waiting.is_empty() {
        let is_needed = |instance: &&Instance| {
            waiting.iter().any(|other| other.node.after.contains(&instance.node.address))
        };
        let (later, now): (Vec<_>, Vec<_>) = waiting.iter().copied().partition(is_needed);
        if now.is_empty() {
            turns.push(later);
            break;
        }
        turns.push(now);
        waiting = later;
    }
    turns
}

/// Stops the machines of a range, and then its network.
pub(super) async fn stop_range<D: Driver>(
    call: &Call<'_, D>,
    blueprint: &Blueprint,
    stopped: &Stopped,
) -> Result<()> {
    if let Some(found) = call.find().await? {
        stop_machines(call, &found, blueprint, stopped).await?;
    }
    let volumes: Vec<_> = blueprint.volumes.keys().cloned().collect();
    call.blocking(move |_, range| {
        effect("stop the network", || range.fabric().halt())?;
        volumes.iter().try_for_each(|volume| range.volumes.close_view(volume))
    })
    .await
}

/// Notes that the range needs no daemon, which is stopped unless another range does.
pub(super) async fn release_daemon<D: Driver>(call: &Call<'_, D>) -> Result<()> {
    call.range.set_idle(true)?;
    stop_daemon_if_unused(call.driver).await
}

/// What came of waiting for a machine's services. A start only tells of a failure: a user may have broken them, and
/// could never mend them in a machine that is stopped again.
pub(super) fn forgive_at_a_start<D: Driver>(
    call: &Call<'_, D>,
    plan: &AdmittedPlan,
    instance: &Instance,
    waited: Result<()>,
) -> Result<()> {
    match waited {
        Err(error) if plan.is_a_start() && !matches!(error, Error::Cancelled) => {
            call.say(format!("{} is up, but: {}", instance.name, causes(&error)));
            Ok(())
        }
        waited => waited,
    }
}
