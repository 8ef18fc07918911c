//! Makes an image of a machine. Only a copy is changed, and a machine that runs is paused while that is made.

use plumbline_contracts::Digest;
use plumbline_projection::Instance;
use plumbline_runtime::{BackendError, Context, Imaging, NewImage, async_trait};

use super::access::answering;
use super::call::Call;
use super::restore::wake;
use crate::driver::{Driver, ImageDraft, Machine, Machines};
use crate::error::{Error, Result};
use crate::host::Host;

#[async_trait]
impl<D: Driver> Imaging for Host<D> {
    async fn save_image(
        &self,
        context: &Context,
        instance: &Instance,
        image: &NewImage,
        secrets: &[String],
    ) -> Result<Digest, BackendError> {
        let sha256 = match save(&self.call(context)?, instance, image, secrets).await {
            Ok(sha256) => sha256,
            Err(Error::Cancelled) => return Err(BackendError::cancelled()),
            Err(error) => {
                return Err(error.explaining(format!("cannot make an image of {}", instance.name)));
            }
        };
        let digest = Digest::new(format!("sha256:{sha256}"));
        digest.map_err(|fault| BackendError::caused("the image index is damaged", fault))
    }
}

async fn save<D: Driver>(
    call: &Call<'_, D>,
    instance: &Instance,
    image: &NewImage,
    secrets: &[String],
) -> Result<String> {
    let name = &instance.name;
    let found = call.start_daemon().await?;
    call.blocking(|driver, range| driver.prepare(range)).await?;
    let machine = found.newest(name);
    let draft = found.machines.draft_image(instance, machine, image).await?;
    let announce = |step: String| {
        if call.context.monitor.is_cancelled() {
            return Err(Error::Cancelled);
        }
        call.say(step);
        Ok(())
    };
    announce(format!("copying the files of {name}"))?;
    match machine.filter(|it| it.is_running()) {
        Some(machine) => {
            copy_while_paused(call, &found.machines, instance, machine, &*draft).await?
        }
        None => draft.copy().await?,
    }
    announce("taking its identity and its secrets out of the copy".to_owned())?;
    draft.generalize(secrets).await?;
    announce("storing the image".to_owned())?;
    draft.publish(format!("saved from {name} of {}", call.range.name)).await
}

/// After a failure, settling the operation lets the machine go on.
async fn copy_while_paused<D: Driver>(
    call: &Call<'_, D>,
    machines: &D::Machines,
    instance: &Instance,
    machine: &D::Machine,
    draft: &dyn ImageDraft,
) -> Result<()> {
    if let Some(memory) = machines.memory() {
        let patience = call.driver.settings().observe_deadline;
        answering(call, &instance.name, patience).await?.sync().await?;
        memory.mark_asleep(instance)?;
    }
    machines.pause(instance, machine).await?;
    draft.copy().await?;
    machines.resume(instance, machine).await?;
    match machines.memory() {
        Some(memory) => wake(call, memory, instance).await,
        None => Ok(()),
    }
}
