//! A range's exercise: how it is planned, checked as a whole, and recorded.
//!
//! A scenario's evaluation and orchestration plans are admitted after its provisioning plan, in the same operation,
//! so that one commit holds all three. Plans that were made elsewhere are operations of their own.

use plumbline_admission::{AdmittedPlan, AdmittedSnapshot, Baseline, Request};
use plumbline_contracts::observed::Observations;
use plumbline_contracts::participants::Participants;
use plumbline_contracts::{Inputs, Plan, RangeName, ResourceSet};
use plumbline_exercise::Definition;
use plumbline_projection::{Fault, exercise_plans};

use crate::draft::Pinned;
use crate::exercise_plans::{
    CheckedExercise, check_after, is_in_an_exercise, is_of, only_a_warning,
};
use crate::scrub::scrubbed;
use crate::{
    Admitted, Error, Materials, Range, Record, Runtime, Setup, SourceRoots, random, sources,
};

impl Pinned {
    /// Plans the exercise of its origin, if that has one, to follow `provisioning`, and pins the sources that it runs.
    pub(crate) fn plan_exercise(
        &mut self,
        provisioning: &Plan,
        baseline: &Baseline,
        record: Option<&Record>,
        roots: &SourceRoots,
    ) -> Result<(), Fault> {
        let Some(wanted) = &self.origin.exercise else { return Ok(()) };
        let stored = baseline.stored();
        self.exercise.changes_participants =
            record.is_some_and(|record| record.setup.participants != wanted.participants);
        let is_a_scenarios = record.is_some_and(|record| record.setup.has_scenario_exercise);
        let has_anothers = !is_a_scenarios && stored.snapshot.entries.keys().any(is_in_an_exercise);
        // What plans of their own have put there was never this scenario's to take out.
        if has_anothers && !wanted.has_entries() {
            return Ok(());
        }
        let mut inputs = Inputs::default();
        let faults =
            sources::pin_exercise(wanted.resources(), roots, &mut inputs, &mut self.origins);
        self.faults.extend(faults);
        let mut scenario = ResourceSet::default();
        scenario.exercise = wanted.resources().cloned().collect();
        scenario.observation_demands.clone_from(&wanted.observation_demands);
        let mut changed = inputs.changed_from(&stored.inputs);
        changed.retain(is_in_an_exercise);
        changed.extend(provisioning.changes().map(|it| it.address().clone()));
        self.exercise.plans = exercise_plans(&scenario, &stored.snapshot, &changed)?.into();
        self.exercise.sources = inputs.sources;
        Ok(())
    }
}

impl Setup {
    fn exercise_in(&self, name: &RangeName, accepted: &Baseline) -> Result<Definition, Error> {
        match self.awaited_plans.first() {
            Some(&domain) => Err(Error::PlanAwaited { range: name.clone(), domain }),
            None => Ok(accepted.exercise(self.participants.clone())?),
        }
    }
}

impl Runtime {
    /// The same as [`Range::exercise`], without the range's lock.
    pub async fn exercise(&self, name: &RangeName) -> Result<Definition, Error> {
        let (setup, accepted) = self.setup_and_accepted(name).await?;
        setup.exercise_in(name, &accepted)
    }
}

impl Range {
    /// Its exercise, which may be empty. It fails if only some of the plans that came together have been applied.
    pub fn exercise(&self) -> Result<Definition, Error> {
        let name = &self.context.range;
        let (record, accepted) =
            self.accepted.as_ref().ok_or_else(|| Error::NoSuchRange(name.clone()))?;
        record.setup.exercise_in(name, accepted)
    }

    fn participants(&self) -> Participants {
        self.record().map(|record| record.setup.participants.clone()).unwrap_or_default()
    }

    /// Refuses a scenario whose exercise cannot be run.
    pub(crate) fn check_exercise(
        &self,
        plan: &AdmittedPlan,
        pinned: &Pinned,
    ) -> Result<CheckedExercise, Fault> {
        if let Some(wanted) = &pinned.origin.exercise
            && !pinned.exercise.plans.is_empty()
        {
            return check_after(plan, &pinned.exercise.plans, &wanted.participants);
        }
        // A plan that comes alone may be one of several, which make sense only together.
        Ok(check_after(plan, &[], &self.participants()).unwrap_or_else(only_a_warning))
    }

    /// Refuses `admitted` and the `later` plans that came with it, unless they leave an exercise that can be run.
    pub fn check_with(
        &self,
        admitted: &mut Admitted,
        later: &[Plan],
        materials: &Materials,
    ) -> Result<(), Error> {
        let roots = SourceRoots::under(materials.folder.as_deref());
        let resources = later.iter().flat_map(Plan::resources);
        let mut unused = Pinned::default();
        let faults =
            sources::pin_exercise(resources, &roots, &mut unused.inputs, &mut unused.origins);
        if let Some(fault) = faults.into_iter().next() {
            return Err(fault.into());
        }
        admitted.exercise.checked = match check_after(&admitted.plan, later, &self.participants()) {
            // A simulation runs nothing, and records whatever a planner gives it.
            Err(fault) if admitted.plan.envelope().is_simulation() => only_a_warning(fault),
            checked => checked?,
        };
        if self.run_lost_by(admitted)?.is_none()
            && later.iter().any(|plan| plan.changes().next().is_some())
        {
            admitted.losses.extend(self.open_run()?);
        }
        Ok(())
    }

    /// Takes `result`, which is that of the provisioning plan, through each of the exercise's plans that changes it.
    pub(crate) async fn record_exercise(
        &self,
        Admitted { binding, plan: provisioning, exercise, .. }: &Admitted,
        mut result: AdmittedSnapshot,
    ) -> Result<AdmittedSnapshot, Error> {
        for plan in exercise.plans.iter().filter(|plan| plan.changes().next().is_some()) {
            let mut request = Request::new(plan.clone());
            request.secrets.clone_from(provisioning.secrets());
            request.inputs.clone_from(&result.state().stored().inputs);
            request.inputs.sources.retain(|address, _| !is_of(plan.domain, address));
            let own = exercise.sources.iter().filter(|(address, _)| is_of(plan.domain, address));
            request.inputs.sources.extend(own.map(|(key, tree)| (key.clone(), tree.clone())));
            let plan = binding.target.admit(result.state(), request)?;
            let proposal = binding.backend.apply(&self.context, &plan).await;
            let candidate = plan.review(proposal.map_err(|it| scrubbed(it, plan.secrets()))?)?;
            let next = candidate.admit(&random::bytes().into(), &Observations::default())?;
            result = result.followed_by(next);
        }
        Ok(result)
    }
}
