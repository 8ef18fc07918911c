//! A range's exercise: how it is planned, checked as a whole, and recorded.
//!
//! A scenario's evaluation and orchestration plans are admitted after its provisioning plan, in the same operation,
//! so that one commit holds all three. Plans that were made elsewhere are operations of their own.

use std::collections::BTreeMap;

use plumbline_admission::{AdmittedPlan, AdmittedSnapshot, Baseline, Request};
use plumbline_contracts::observed::Observations;
use plumbline_contracts::participants::Participants;
use plumbline_contracts::{
    Action, Address, Entry, Inputs, InstanceName, Plan, RangeName, Resource, ResourceSet,
    RuntimeDomain, SourceTree,
};
use plumbline_exercise::{Definition, Exercise, Invalid, briefings};
use plumbline_projection::{Fault, FaultKind, exercise_plans};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::draft::Pinned;
use crate::scrub::scrubbed;
use crate::{
    Admitted, Binding, Error, Materials, Range, Record, Runtime, Setup, SourceRoots, random,
    sources,
};

/// The exercise of a scenario, which travels beside its provisioning plan. An empty one removes the last scenario's.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Wanted {
    entries: Vec<Entry>,
    observation_demands: Vec<Value>,
    pub(crate) participants: Participants,
}

impl Wanted {
    /// Takes it out of `scenario`, unless the backend cannot record it.
    pub(crate) fn take(scenario: &mut ResourceSet, binding: &Binding) -> Self {
        let domains = binding.backend.domains();
        let resources = std::mem::take(&mut scenario.exercise);
        if !resources.iter().all(|it| domains.contains(&it.resource_type.domain())) {
            scenario.not_executed.push("the exercise".to_owned());
            return Self::default();
        }
        Self {
            entries: resources.into_iter().map(|it| Entry::new(it, "applied")).collect(),
            observation_demands: scenario.observation_demands.clone(),
            participants: std::mem::take(&mut scenario.participants),
        }
    }

    pub(crate) fn resources(&self) -> impl Iterator<Item = &Resource> {
        self.entries.iter().map(|entry| &entry.resource)
    }

    pub(crate) fn has_entries(&self) -> bool {
        !self.entries.is_empty()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.entries.is_empty() && self.participants.is_empty()
    }
}

/// What an operation does to the exercise once its provisioning plan has been realized.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct ExercisePlans {
    /// The evaluation plan, then the orchestration plan. There are none unless it applies a scenario.
    pub plans: Vec<Plan>,
    /// The files behind each inject and condition that runs a source.
    pub sources: BTreeMap<Address, SourceTree>,
    /// What checking the exercise as a whole has found.
    pub checked: CheckedExercise,
    /// Whether it changes the range's teams or agents, which are in no plan.
    pub changes_participants: bool,
}

/// What is known of an exercise before it is recorded.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct CheckedExercise {
    /// What its author should hear before it is run.
    pub warnings: Vec<String>,
    /// The teams and agents that get a briefing.
    pub briefed: Vec<String>,
}

/// Whether `address` is that of an evaluation or an orchestration resource.
pub(crate) fn is_in_an_exercise(address: &Address) -> bool {
    !is_of(RuntimeDomain::Provisioning, address)
}

pub(crate) fn is_of(domain: RuntimeDomain, address: &Address) -> bool {
    address.as_str().starts_with(domain.address_prefix())
}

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

/// Checks the exercise among `resources`, which are those of all three domains. It fails if that cannot be run.
pub(crate) fn check(
    resources: &[&Resource],
    instances: impl Fn(&Address) -> Vec<InstanceName>,
    participants: &Participants,
) -> Result<CheckedExercise, Fault> {
    let Some(first) = resources.iter().find(|it| is_in_an_exercise(&it.address)) else {
        let briefed = participants.entities.keys().chain(participants.agents.keys());
        return Ok(CheckedExercise { warnings: Vec::new(), briefed: briefed.cloned().collect() });
    };
    let fault = |invalid: Invalid| {
        let address = invalid.address.parse().unwrap_or_else(|_| first.address.clone());
        Fault::new(FaultKind::Unbuildable, &address, "", &invalid, "correct the exercise")
    };
    let definition = Definition::of(resources.iter().copied(), instances, participants.clone());
    let definition = definition.map_err(fault)?;
    let warnings = Exercise::new(&definition, 1.0).map_err(fault)?.warnings();
    let briefed = briefings(&definition).map_err(fault)?.into_iter().map(|it| it.name);
    Ok(CheckedExercise { warnings, briefed: briefed.collect() })
}

/// The same for the range as it will be after `first`, and then the `later` plans.
fn check_after(
    first: &AdmittedPlan,
    later: &[Plan],
    participants: &Participants,
) -> Result<CheckedExercise, Fault> {
    let entries = first.baseline().stored().snapshot.entries.iter();
    let mut resources: BTreeMap<_, _> = entries.map(|(key, it)| (key, &it.resource)).collect();
    for operation in [first.plan()].into_iter().chain(later).flat_map(|plan| &plan.operations) {
        match operation.action {
            Action::Delete => resources.remove(operation.address()),
            _ => resources.insert(operation.address(), &operation.resource),
        };
    }
    let instances = |node: &Address| first.blueprint().instances_of(node);
    check(&Vec::from_iter(resources.into_values()), instances, participants)
}

fn only_a_warning(fault: Fault) -> CheckedExercise {
    let warnings = vec![format!("it cannot be run yet: {}", fault.message)];
    CheckedExercise { warnings, briefed: Vec::new() }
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
