//! Takes a range down to its network and its retained volumes, for it to be built again.

use std::sync::Arc;
use std::time::Duration;

use plumbline_admission::AdmittedPlan;
use plumbline_fabric::Traffic;
use plumbline_projection::{Blueprint, Instance, Mount};
use plumbline_runtime::{BackendError, Checkpoints, Context, Ending, Resets, async_trait};

use super::call::Call;
use super::found::Found;
use super::network;
use crate::driver::{Driver, Machines};
use crate::error::Result;
use crate::host::Host;
use crate::range::MachineFolder;
use crate::volumes::Volumes;

/// How long a guest that is about to be reset may be silent, and how long it may take, while it writes
/// out its retained volumes. A participant may have broken its agent.
const TO_ANSWER: Duration = Duration::from_secs(5);
const TO_WRITE_OUT: Duration = Duration::from_secs(60);

#[async_trait]
impl<D: Driver> Resets for Host<D> {
    async fn wipe(&self, context: &Context, plan: &AdmittedPlan) -> Result<(), BackendError> {
        let call = &self.call(context)?;
        let wanted = plan.blueprint();
        if !wanted.instances.is_empty() {
            call.record(&[wanted]).await?;
            let mut found = call.start_daemon().await?;
            // Nothing is lost to a reset that could not make it again.
            call.each(wanted, "rebuild", |it| found.machines.require_image(it)).await?;
            wipe_machines(call, &mut found, wanted).await?;
        }
        Ok(wipe_volumes_and_traffic(call, wanted).await?)
    }

    fn checkpoints(&self) -> Option<&dyn Checkpoints> {
        Some(self)
    }
}

pub(super) async fn wipe_machines<D: Driver>(
    call: &Call<'_, D>,
    found: &mut Found<D::Machines>,
    wanted: &Blueprint,
) -> Result<(), BackendError> {
    found.remove_surplus(wanted, Ending::Committed).await?;
    let instances: Vec<_> = wanted.instances.values().collect();
    write_out_retained_volumes(call, found, wanted, &instances).await?;
    let found = &*found;
    call.each(wanted, "wipe", |instance| async move {
        let machine = found.newest(&instance.name);
        let has_work_to_save = retained_mounts(wanted, instance).iter().any(|it| !it.read_only);
        if let Some(machine) = machine
            && has_work_to_save
            && found.machines.memory().is_none()
        {
            found.machines.set_aside(machine, true).await?;
        }
        found.machines.wipe(instance, machine).await
    })
    .await?;
    Ok(found.machines.prune(&[], &call.range.checkpoint_ids()?).await?)
}

pub(super) async fn wipe_volumes_and_traffic<D: Driver>(
    call: &Call<'_, D>,
    wanted: &Arc<Blueprint>,
) -> Result<()> {
    let wanted = Arc::clone(wanted);
    call.blocking(move |_, range| {
        range.volumes.wipe(&Volumes::unretained(&wanted))?;
        network::reset(&range.fabric(), &Traffic::default())
    })
    .await
}

pub(super) fn retained_mounts<'a>(wanted: &Blueprint, instance: &'a Instance) -> Vec<&'a Mount> {
    instance.node.mounts().filter(|mount| Volumes::is_retained(wanted, mount)).collect()
}

/// Asks each guest with a kernel of its own to unmount the volumes that outlive what is about to happen to it.
pub(super) async fn write_out_retained_volumes<D: Driver>(
    call: &Call<'_, D>,
    found: &Found<D::Machines>,
    wanted: &Blueprint,
    instances: &[&Instance],
) -> Result<(), BackendError> {
    let Some(memory) = found.machines.memory() else { return Ok(()) };
    call.each_of(instances, "unmount the retained volumes of", |instance| async move {
        let name = &instance.name;
        let mut mounts = retained_mounts(wanted, instance);
        mounts.retain(|mount| !mount.read_only);
        if mounts.is_empty() || !found.is_running(name) {
            return Ok(());
        }
        memory.mark_asleep(instance)?;
        let agent = call.range.machine(name).agent().with_patience(TO_ANSWER);
        let problem = match tokio::time::timeout(TO_WRITE_OUT, agent.release(mounts)).await {
            Ok(Ok(())) => return Ok(()),
            Ok(Err(error)) => error.to_string(),
            Err(_) => "it took too long".to_owned(),
        };
        call.say(format!(
            "{name} did not unmount its retained volumes ({problem}), so its last writes to them may be lost"
        ));
        Ok(())
    })
    .await?;
    Ok(())
}
