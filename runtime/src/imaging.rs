//! Makes an image of a machine. The range's state does not change, but the machine is held still for a while.

use plumbline_contracts::InstanceName;
use plumbline_contracts::operation::State;
use plumbline_projection::{BindEntry, Instance, Placement};

use crate::image::{NewImage, SavedImage};
use crate::machines::Machines;
use crate::scrub::scrubbed;
use crate::task::Task;
use crate::{BackendError, Binding, Ending, Error, Purpose, Range, now};

impl Range {
    /// Makes an image of one machine, which may run or be stopped.
    pub async fn save_image(
        &mut self,
        binding: &Binding,
        instance: &InstanceName,
        image: &NewImage,
    ) -> Result<SavedImage, Error> {
        let lacking = || BackendError::new("this backend runs no machine to make an image of");
        let imaging = binding.backend().imaging().ok_or_else(lacking)?;
        self.runtime.require_lease(&self.context.range).await?;
        let admitted = self.admit_task(binding, Task::Apply)?;
        let blueprint = admitted.plan.blueprint();
        Machines::of(blueprint).find(instance)?;
        let machine = &blueprint.instances[instance];
        let secret_files = secret_files(machine);
        self.settle_wholly(&admitted).await?;

        let purpose = Purpose::SaveImage(instance.clone());
        let mut status = self.begin_aside(None, Some(purpose)).await?;
        let saved = imaging.save_image(&self.context, machine, image, &secret_files).await;
        let saved = saved.map_err(|error| scrubbed(error, &self.secrets));
        let (state, diagnostics) = match &saved {
            Ok(_) => (State::Succeeded, Vec::new()),
            Err(Error::Cancelled) => (State::Cancelled, Vec::new()),
            Err(error) => (State::Failed, error.diagnostics("runtime.apply.provisioning")),
        };
        status.finish(state, &diagnostics, now());
        self.runtime.store().end(&self.context.range, &status, None).await?;
        let ending = if saved.is_ok() { Ending::Committed } else { Ending::Abandoned };
        if let Err(cause) = self.settle(&admitted.binding, admitted.plan.secrets(), ending).await {
            return Err(self.not_cleaned_up(saved.err(), cause).await);
        }
        self.in_doubt = false;
        Ok(SavedImage {
            name: image.name.clone(),
            sha256: saved?.hex().to_owned(),
            range: self.context.range.clone(),
            instance: instance.clone(),
            secrets_left_out: secret_files,
            volumes_left_out: machine.node.mounts().map(|it| it.path.to_string()).collect(),
        })
    }
}

fn secret_files(instance: &Instance) -> Vec<String> {
    let mut paths = Vec::new();
    for placement in &instance.node.placements {
        match placement {
            Placement::File(it) if it.is_secret() => paths.push(it.path.to_string()),
            Placement::Bind(bind) => {
                for (relative, entry) in &bind.entries {
                    if matches!(entry, BindEntry::Plain { body, secret, .. } if body.is_secret(*secret))
                    {
                        paths.push(bind.path_of(relative));
                    }
                }
            }
            _ => {}
        }
    }
    paths
}
