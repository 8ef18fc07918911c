//! Which `setup` steps an operation may run, and which files it gives to participants or takes back.

use plumbline_contracts::InstanceName;
use plumbline_contracts::extension::SetupStep;
use plumbline_projection::{Instance, Placement};

use crate::{AdmittedPlan, Check, Subject};

impl AdmittedPlan {
    /// The `setup` steps of `instance` that may be run, unless they have been as they are: those that the plan adds,
    /// changes or repairs, and on a new disk all.
    pub fn setup_steps<'a>(
        &'a self,
        instance: &'a InstanceName,
    ) -> impl Iterator<Item = &'a SetupStep> {
        let before =
            self.previous.instances.get(instance).filter(|_| self.keeps_its_disk(instance));
        let is_repaired = move |step: &SetupStep| {
            let subject = Subject::Setup(step.name.clone());
            let mut checks = self.repairs.checks.iter();
            checks.any(|it| it.subject == subject && it.instance.as_ref() == Some(instance))
        };
        let steps = self.blueprint.instances.get(instance).into_iter();
        steps.flat_map(|it| &it.node.hooks.setup).filter(move |step| {
            !before.is_some_and(|it| it.node.hooks.setup.contains(step)) || is_repaired(step)
        })
    }

    /// Those that would run on a disk that participants may have worked on.
    pub fn setup_on_kept_disks(&self) -> impl Iterator<Item = (&InstanceName, &SetupStep)> {
        let names = self.kept_instances().map(|(_, after)| &after.name);
        names.flat_map(|name| self.setup_steps(name).map(move |step| (name, step)))
    }

    /// Whether `check` is about a step that the operation is not to run.
    pub(super) fn leaves_undone(&self, check: &Check) -> bool {
        let (Subject::Setup(name), Some(instance)) = (&check.subject, &check.instance) else {
            return false;
        };
        !self.setup_steps(instance).any(|step| step.name == *name)
    }

    /// Whether `check` is about a file that the plan leaves to the participant as it is found.
    pub(super) fn gives_away(&self, check: &Check) -> bool {
        let (Subject::File(path), Some(name)) = (&check.subject, &check.instance) else {
            return false;
        };
        let both = self.previous.instances.get(name).zip(self.blueprint.instances.get(name));
        both.is_some_and(|(before, after)| {
            after.node.hooks.is_placed_once(path) && !before.node.hooks.is_placed_once(path)
        })
    }
}

pub(super) fn is_placed_once(placement: &Placement, instance: &Instance) -> bool {
    matches!(Subject::of(placement), Some(Subject::File(path)) if instance.node.hooks.is_placed_once(&path))
}

/// Those of the `given` files that `after` has as ordinary ones, and so overwrites.
pub(super) fn taken_back(given: &[&Placement], after: &Instance) -> Vec<Subject> {
    let is_managed = |subject: &Subject| {
        matches!(subject, Subject::File(path)
            if !after.node.hooks.is_placed_once(path) && after.node.places(path.as_str()))
    };
    given.iter().copied().filter_map(Subject::of).filter(is_managed).collect()
}
