//! The one list of what an apply would cost that cannot be had back.

use plumbline_admission::AdmittedPlan;
use plumbline_contracts::{Address, InstanceName, RuntimeDomain, Secrets};
use plumbline_projection::Impact;
use serde::{Deserialize, Serialize};

use crate::{CheckpointName, Origin, Record};

/// Something that an apply would do away with.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(tag = "kind", rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Loss {
    /// The range was built from another file, which may be somebody else's.
    OtherFile {
        /// That file.
        file: String,
    },
    /// A machine is deleted, with its disk.
    Deleted {
        /// The machine.
        instance: InstanceName,
    },
    /// A machine gets a new disk.
    Replaced {
        /// The machine.
        instance: InstanceName,
    },
    /// A volume is deleted.
    Volume {
        /// The volume.
        address: Address,
    },
    /// Something in a machine that has been entered is overwritten or deleted.
    Edit {
        /// The machine.
        instance: InstanceName,
        /// What it is, such as `file /etc/motd`.
        subject: String,
        /// Whether it was seen to differ. A machine that is off cannot show that.
        seen: bool,
    },
    /// A `setup` step runs in a machine that has been entered. It may change anything there.
    Setup {
        /// The machine.
        instance: InstanceName,
        /// The step's name.
        step: String,
    },
    /// A checkpoint can no longer be reset to.
    Checkpoint {
        /// The checkpoint.
        #[schemars(with = "String")]
        name: CheckpointName,
    },
    /// A run of the exercise is ended, and cannot be resumed.
    Run {
        /// The run.
        number: u32,
    },
}

impl Loss {
    /// Whether the plan's own operations ask for it, so that whoever wrote them knows of it.
    pub fn is_in_the_plan(&self) -> bool {
        matches!(self, Self::Deleted { .. } | Self::Replaced { .. } | Self::Volume { .. })
    }
}

/// What `plan` loses of the range that has this `record` and these `secrets`.
pub(crate) fn of(
    plan: &AdmittedPlan,
    origin: &Origin,
    record: &Record,
    entered: bool,
    secrets: &Secrets,
) -> Vec<Loss> {
    let mut losses = Vec::new();
    if let (Some(old), Some(new)) = (&record.setup.file, &origin.file)
        && old != new
    {
        losses.push(Loss::OtherFile { file: old.clone() });
    }
    losses.extend(plan.impacts().iter().filter_map(|(name, impact)| match impact {
        Impact::Delete => Some(Loss::Deleted { instance: name.clone() }),
        Impact::Replace => Some(Loss::Replaced { instance: name.clone() }),
        _ => None,
    }));
    let volumes = plan.previous().volumes.values();
    let deleted =
        volumes.filter(|it| !it.retain && !plan.blueprint().volumes.contains_key(&it.address));
    losses.extend(deleted.map(|volume| Loss::Volume { address: volume.address.clone() }));
    if entered {
        losses.extend(plan.edits().iter().map(|edit| Loss::Edit {
            instance: edit.instance.clone(),
            subject: edit.subject.to_string(),
            seen: edit.seen,
        }));
        losses.extend(plan.setup_on_kept_disks().map(|(instance, step)| Loss::Setup {
            instance: instance.clone(),
            step: step.name.clone(),
        }));
    }
    if outdating_change(plan, secrets).is_some() {
        let usable = record.checkpoints.iter().filter(|it| it.outdated.is_none());
        losses.extend(usable.map(|checkpoint| Loss::Checkpoint { name: checkpoint.name.clone() }));
    }
    losses
}

/// What a machine from before `plan` would have wrong, in a few words. `secrets` are those from before.
pub(crate) fn outdating_change(plan: &AdmittedPlan, secrets: &Secrets) -> Option<String> {
    if plan.plan().domain != RuntimeDomain::Provisioning {
        return None;
    }
    let is_kept = |(id, new)| secrets.get(id) == Some(new);
    let mut changed = plan.plan().changes();
    match (changed.next(), changed.count()) {
        (Some(only), 0) => Some(only.address().to_string()),
        (Some(first), more) => Some(format!("{} and {more} more", first.address())),
        // An envelope that leads to the same machines and networks leaves a checkpoint as good as it was.
        _ if plan.envelope().identity() != plan.baseline().envelope().identity()
            && plan.blueprint() != plan.previous() =>
        {
            Some("what the range's envelope builds".to_owned())
        }
        _ if !plan.secrets().iter().all(is_kept) => Some("its secrets".to_owned()),
        _ => None,
    }
}
