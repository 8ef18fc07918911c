//! From a draft to an admitted plan, with what it would repair and what it would lose. Nothing on a host changes.

use std::sync::Arc;
use std::time::{Duration, Instant};

use plumbline_admission::{AdmittedPlan, Baseline};
use plumbline_contracts::observed::Observations;
use plumbline_contracts::{Challenge, Fix, OperationId, RangeName, RuntimeDomain};
use plumbline_projection::Impact;

use crate::blobs::Origins;
use crate::scrub::scrubbed;
use crate::task::Task;
use crate::{
    Binding, Draft, Error, ExercisePlans, Loss, Origin, Purpose, Range, Verification, loss,
};

/// How a plan is applied.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Options {
    /// Move the range to the backend's envelope from the one that it was built under.
    pub rebind: bool,
    /// Leave drift in guests alone, and only report it.
    pub no_repair: bool,
    /// After a failure, leave what the operation made, to be looked at. The next apply or destroy removes it.
    pub keep_failed: bool,
    /// Keep what is observed, for [`Admitted::take_observation`].
    pub keep_observation: bool,
}

/// What a range showed while a plan was admitted.
pub struct Observation {
    challenge: Challenge,
    seen: Observations,
    at: Instant,
    /// Whether the range was as planned.
    passed: bool,
    /// The range's newest operation at that time.
    after: Option<OperationId>,
}

impl Observation {
    /// Whether it is too old to apply a plan by.
    pub fn is_stale(&self) -> bool {
        self.at.elapsed() > Duration::from_secs(60)
    }
}

/// An admitted plan, ready for [`Range::apply`].
pub struct Admitted {
    pub(crate) binding: Binding,
    pub(crate) plan: AdmittedPlan,
    pub(crate) exercise: ExercisePlans,
    pub(crate) task: Task,
    pub(crate) range: RangeName,
    /// The revision that it was admitted against, if the range existed.
    pub(crate) revision: Option<u64>,
    pub(crate) origins: Origins,
    pub(crate) keep_failed: bool,
    pub(crate) origin: Origin,
    /// Whether it is one of several operations that one request leads to, and not the request's own.
    pub(crate) is_a_step: bool,
    /// What the journal calls it, if the plan does not show that.
    pub(crate) purpose: Option<Purpose>,
    pub(crate) losses: Vec<Loss>,
    observation: Option<Observation>,
}

impl Admitted {
    pub(crate) fn new(range: &Range, binding: Binding, plan: AdmittedPlan) -> Self {
        Self {
            binding,
            plan,
            exercise: ExercisePlans::default(),
            task: Task::Apply,
            range: range.context.range.clone(),
            revision: range.revision(),
            origins: Origins::new(),
            keep_failed: false,
            origin: Origin::default(),
            is_a_step: false,
            purpose: None,
            losses: Vec::new(),
            observation: None,
        }
    }

    /// The plan, with its blueprint, its cost and its repairs.
    pub fn plan(&self) -> &AdmittedPlan {
        &self.plan
    }

    /// What it does to the range's exercise.
    pub fn exercise(&self) -> &ExercisePlans {
        &self.exercise
    }

    /// What applying it would do away with. Whoever applies it should have been asked about each.
    pub fn losses(&self) -> &[Loss] {
        &self.losses
    }

    /// What the range showed, if [`Options::keep_observation`] was set and there was a range to observe.
    pub fn take_observation(&mut self) -> Option<Observation> {
        self.observation.take()
    }

    /// Sets [`Options::keep_failed`].
    pub fn set_keep_failed(&mut self, keep_failed: bool) {
        self.keep_failed = keep_failed;
    }

    /// What came with the plan and is not executed.
    pub fn not_executed(&self) -> &[String] {
        self.origin.not_executed.as_deref().unwrap_or_default()
    }

    /// What the journal calls it, unless it is a checkpoint, a reset or a plan of another domain.
    pub(crate) fn purpose(&self) -> Option<Purpose> {
        let plan = &self.plan;
        if !self.provisions() || self.task.checkpoint_action().is_some() {
            return None;
        }
        if self.purpose.is_some() {
            return self.purpose.clone();
        }
        let renewal = plan.impacts().keys().find_map(|name| Some((name, plan.renewal(name)?)));
        let changes = plan.plan().changes().next().is_some();
        Some(match renewal {
            Some((name, Impact::Restart)) => Purpose::Restart(name.clone()),
            Some((name, _)) => Purpose::Replace(name.clone()),
            None if self.is_a_step => Purpose::RepairNetwork,
            None if changes && plan.blueprint().is_empty() => Purpose::Destroy,
            None if changes && plan.previous().is_empty() => Purpose::Build,
            None if !changes && !plan.repairs().is_empty() => Purpose::Repair,
            None => Purpose::Apply,
        })
    }

    pub(crate) fn provisions(&self) -> bool {
        self.plan.plan().domain == RuntimeDomain::Provisioning
    }
}

impl Range {
    pub(crate) fn revision(&self) -> Option<u64> {
        self.record().map(|record| record.revision)
    }

    /// Has admission judge `draft`, then observes the range to find what must be repaired. No machine changes.
    pub async fn admit(
        &self,
        binding: &Binding,
        draft: Draft,
        options: Options,
    ) -> Result<Admitted, Error> {
        self.admit_after(None, binding, draft, options).await
    }

    /// The same, going by an `earlier` observation for this plan if nothing has happened to the range since.
    pub(crate) async fn admit_after(
        &self,
        earlier: Option<Observation>,
        binding: &Binding,
        draft: Draft,
        options: Options,
    ) -> Result<Admitted, Error> {
        let baseline = self.baseline(binding)?;
        let (mut request, mut pinned) = draft.into_request(self, &baseline)?;
        // Another backend cannot see what this one built, and so could never remove it.
        request.rebind =
            options.rebind && baseline.envelope().backend() == binding.target.envelope().backend();
        let mut plan = binding.target.admit(&baseline, request).map_err(|refusal| {
            let first = refusal.first();
            let cause = pinned
                .unresolved
                .iter()
                .position(|fault| fault.address.as_str() == first.diagnostic.address);
            match cause {
                Some(i) if first.fix == Some(Fix::RevealSecrets) => {
                    Error::Input(pinned.unresolved.swap_remove(i))
                }
                _ => Error::Refused(refusal),
            }
        })?;
        // An interrupted first apply leaves no entry for admission to hold against the backend.
        if baseline.envelope().backend() != binding.target.envelope().backend() {
            return Err(Error::OtherBackend(baseline.envelope().backend().to_owned()));
        }
        self.require_changes_to_be_live(&plan)?;
        plan.blueprint().check_keys(plan.secrets())?;
        binding.backend.validate(&plan).map_err(|error| scrubbed(error, plan.secrets()))?;
        pinned.exercise.checked = self.check_exercise(&plan, &pinned)?;
        let mut observation = None;
        if plan.plan().domain == RuntimeDomain::Provisioning && !plan.previous().is_empty() {
            (plan, observation) =
                self.with_repairs(earlier, binding, &baseline, plan, options).await?;
        }
        let entered = self.is_entered().await?;
        let losses =
            self.record().map(|it| loss::of(&plan, &pinned.origin, it, entered, &self.secrets));
        let mut admitted = Admitted {
            losses: losses.unwrap_or_default(),
            observation,
            exercise: pinned.exercise,
            origin: pinned.origin,
            origins: pinned.origins,
            keep_failed: options.keep_failed,
            ..Admitted::new(self, binding.clone(), plan)
        };
        admitted.losses.extend(self.run_lost_by(&admitted)?);
        Ok(admitted)
    }

    /// Observes the range for what `plan` must repair. Where participants may have worked, it may do no more.
    async fn with_repairs(
        &self,
        earlier: Option<Observation>,
        binding: &Binding,
        baseline: &Baseline,
        mut plan: AdmittedPlan,
        options: Options,
    ) -> Result<(AdmittedPlan, Option<Observation>), Error> {
        let store = self.runtime.store();
        let record = self.record().ok_or(Error::Superseded)?;
        let may_be_entered = record.entered || self.publishes_ports();
        let after = store.journal(&record.name, 1).await?.pop().map(|it| it.status.operation_id);
        // A participant may have made an edit since, which only a plan that writes nothing is sure to spare.
        let writes_nothing = plan.plan().changes().next().is_none();
        let spares_edits = |it: &Observation| !may_be_entered || (it.passed && writes_nothing);
        let earlier = earlier.filter(|it| !it.is_stale() && it.after == after && spares_edits(it));
        let is_new = earlier.is_none();
        let (challenge, mut seen) = match earlier {
            Some(earlier) => (earlier.challenge, earlier.seen),
            None => {
                let also = if may_be_entered { plan.blueprint() } else { plan.previous() };
                self.survey(binding, baseline, Arc::clone(also)).await?
            }
        };
        let kept = options.keep_observation.then(|| seen.clone());
        if may_be_entered {
            plan.take_occupants(&mut seen);
        }
        let entered = self.is_entered().await?;
        let drift = baseline.verify(&self.secrets, &challenge, &seen)?;
        // The plan may never be applied, and the range must not pass for verified meanwhile.
        if is_new && !drift.passed() {
            store.observed(&record.name, &Verification::of(&drift)).await?;
        }
        plan = plan.with_drift(&drift, !options.no_repair);
        if entered || options.no_repair {
            plan = plan.confined(&drift, &self.secrets);
        }
        let passed = drift.passed();
        let at = Instant::now();
        Ok((plan, kept.map(|seen| Observation { challenge, seen, at, passed, after })))
    }
}
