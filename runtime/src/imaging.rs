//! Makes an image of a machine. The range's state does not change, but the machine is held still for a while.

use async_trait::async_trait;
use plumbline_contracts::operation::State;
use plumbline_contracts::{Digest, InstanceName, RangeName};
use plumbline_projection::{BindEntry, Instance, Placement};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::machines::Machines;
use crate::scrub::scrubbed;
use crate::task::Task;
use crate::{BackendError, Binding, Context, Ending, Error, Purpose, Range, now};

/// An image that is to be made of a machine.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct NewImage {
    /// The name that a node's `source` gives.
    pub name: String,
    /// Whether the name may be taken from another image.
    #[serde(default)]
    pub replace: bool,
}

impl NewImage {
    /// The image `name`.
    pub fn new(name: String, replace: bool) -> Self {
        Self { name, replace }
    }
}

/// An image that was made of a machine.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct SavedImage {
    /// Its name.
    pub name: String,
    /// The SHA-256 of its file, in hexadecimal.
    pub sha256: String,
    /// The machine's range.
    pub range: RangeName,
    /// The machine.
    pub instance: InstanceName,
    /// The placed files that it lacks, because they are secret.
    pub secrets_left_out: Vec<String>,
    /// Where the machine has volumes, whose contents it lacks.
    pub volumes_left_out: Vec<String>,
}

/// Making images of machines, which a backend may offer.
#[async_trait]
pub trait Imaging: Send + Sync {
    /// Stores the files of `instance` as an image, without its identity, its credentials and the files at `secrets`.
    ///
    /// The machine keeps all of them. [`Backend::settle`](crate::Backend::settle) follows, also if the process dies.
    async fn save_image(
        &self,
        context: &Context,
        instance: &Instance,
        image: &NewImage,
        secrets: &[String],
    ) -> Result<Digest, BackendError>;
}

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
