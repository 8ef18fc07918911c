//! Brings a range to a plan's blueprint from whatever state it is in. Nothing is deleted here.

use std::sync::Arc;

use plumbline_admission::{AdmittedPlan, Stopped};
use plumbline_contracts::InstanceName;
use plumbline_projection::Blueprint;
use plumbline_runtime::{BackendError, Stage};

use super::call::Call;
use super::found::{Found, all_of};
use super::network::{self, Ports};
use super::saved::Saved;
use super::{converge, power};
use crate::driver::{Driver, Machine, Machines};
use crate::error::Result;
use crate::range::{MachineFolder, Range};

/// New machines have the files of `restored`, if there is such a checkpoint.
pub(super) async fn apply<D: Driver>(
    call: &Call<'_, D>,
    plan: &AdmittedPlan,
    restored: Option<&Saved<D::Machines>>,
) -> Result<(), BackendError> {
    let wanted = plan.blueprint();
    if !wanted.is_empty() {
        call.record(&[wanted, plan.previous()]).await?;
    }
    call.range.volumes.note_entry(plan, call.context.entered)?;
    if plan.stopped().is_whole_range() {
        return Ok(power::stop_range(call, wanted, plan.stopped()).await?);
    }
    call.range.set_idle(false)?;
    let find = async {
        if !wanted.instances.is_empty() {
            call.start_daemon().await.map(Some)
        } else if call.address().is_some() && call.is_gone() {
            Ok(None)
        } else {
            call.find().await
        }
    };
    let (ports, found) = tokio::join!(prepare(call, wanted, plan.previous()), find);
    let ports = ports?;
    if let Some(mut found) = found? {
        found.release_volumes(wanted).await?;
        let is_due = |name: &&InstanceName| {
            !plan.passes_over(name) && found.newest(name).is_some_and(Machine::is_up)
        };
        let due = Stopped::only(plan.stopped().machines().iter().filter(is_due).cloned());
        power::stop_machines(call, &found, wanted, &due).await?;
        if plan.is_a_stop() {
            return Ok(());
        }
        if !due.is_empty() {
            found = call.start_daemon().await?;
        }
        converge::instances(call, plan, &found, &ports, restored).await?;
        set_aside_unplanned(call, plan, &found).await?;
    }
    Ok(delete_unplanned(call, plan).await?)
}

/// Everything on the host that must stand before a machine starts, but for the daemon.
pub(super) async fn prepare<D: Driver>(
    call: &Call<'_, D>,
    wanted: &Arc<Blueprint>,
    accepted: &Arc<Blueprint>,
) -> Result<Ports> {
    let wanted = Arc::clone(wanted);
    let accepted = Arc::clone(accepted);
    call.blocking(move |driver, range| {
        range.volumes.converge(&wanted, &accepted)?;
        if !wanted.instances.is_empty() {
            driver.prepare(range)?;
        }
        network::build(&range.fabric(), &wanted, driver.settings())
    })
    .await
}

/// Stops each machine that was found and is not the newest of a planned instance.
async fn set_aside_unplanned<D: Driver>(
    call: &Call<'_, D>,
    plan: &AdmittedPlan,
    found: &Found<D::Machines>,
) -> Result<()> {
    let mut stops = Vec::new();
    for machine in &found.list {
        if let Some(name) = machine.instance() {
            if !plan.blueprint().instances.contains_key(name) {
                call.report(name, Stage::Removing);
            } else if found.newest(name).is_some_and(|newest| std::ptr::eq(newest, machine)) {
                continue;
            }
        }
        stops.push(found.machines.set_aside(machine, deserves_clean_stop(plan, machine)));
    }
    all_of(stops).await
}

/// When the whole range goes, only what a machine writes to a volume is worth the wait.
fn deserves_clean_stop(plan: &AdmittedPlan, machine: &impl Machine) -> bool {
    let accepted = plan.previous();
    let may_have_volumes = match machine.instance().and_then(|name| accepted.instances.get(name)) {
        Some(instance) => instance.node.mounts().next().is_some(),
        None => !accepted.volumes.is_empty(),
    };
    may_have_volumes || !plan.blueprint().is_empty()
}

/// Marks the machines that the plan lacks as deleted, and takes down a network that nothing is left on.
async fn delete_unplanned<D: Driver>(call: &Call<'_, D>, plan: &AdmittedPlan) -> Result<()> {
    let wanted = Arc::clone(plan.blueprint());
    let accepted = Arc::clone(plan.previous());
    let delete = move |_: &D, range: &Range<D::Folder>| {
        let mut deleted = Vec::new();
        for folder in range.machines()? {
            let Some(name) = folder.contents()?.map(|it| it.instance) else { continue };
            if !wanted.instances.contains_key(&name) {
                folder
                    .mark_deleted(&name, accepted.instances.get(&name).map(|it| &it.node.boot))?;
                deleted.push(name);
            }
        }
        network::remove_if_unwanted(&range.fabric(), &wanted)?;
        Ok(deleted)
    };
    for name in call.blocking(delete).await? {
        call.report(&name, Stage::Removed);
    }
    Ok(())
}
