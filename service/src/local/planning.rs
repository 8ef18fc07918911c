//! From a scenario or plans to an admitted plan, and from that to the range.

use std::path::PathBuf;

use plumbline_contracts::{Plan, RangeName, RuntimeDomain};
use plumbline_runtime::{
    self as runtime, Admitted, Binding, Draft, Materials, Monitor, Options, Range, async_trait,
};
use serde_json::value::to_raw_value;
use serde_json::{Value, json};

use super::state::Local;
use crate::request::{Change, Input, Purpose};
use crate::view::{Outcome, PlanView};
use crate::{Error, PlanHandle, Planned, Result};

/// A locked range, with all that planning for it takes.
pub(super) struct Planner {
    pub(super) name: RangeName,
    pub(super) range: Range,
    pub(super) binding: Binding,
    pub(super) materials: Materials,
    pub(super) options: Options,
    /// How many such ranges there must be room for.
    copies: Option<u32>,
}

/// Keeps the range locked until it is applied or dropped.
struct Handle {
    planner: Planner,
    admitted: Admitted,
    others: Vec<Plan>,
}

impl Local {
    /// `folder` holds the plan's `sources/`.
    pub(super) async fn planner(
        &self,
        folder: Option<PathBuf>,
        name: &RangeName,
        monitor: &Monitor,
    ) -> Result<Planner> {
        let range = self.lock(name, monitor).await?;
        let recorded = range.record().map(|record| &record.setup.settings);
        let binding = self.backends.bind_for_plan(recorded)?;
        let mut materials = Materials::default();
        materials.folder = folder;
        materials.operator_secrets = self.backends.operator_secrets(name, recorded);
        let options = Options::default();
        Ok(Planner { name: name.clone(), range, binding, materials, options, copies: None })
    }
}

impl Planner {
    pub(super) async fn plan(mut self, change: Change, purpose: Purpose) -> Result<Planned> {
        let domain = change.exported_domain;
        let (draft, others) = self.draft(change).await?;
        let document = match purpose {
            Purpose::Export { reveal } => Some(export(&draft, &others, domain, reveal)?),
            Purpose::Preview | Purpose::Apply => None,
        };
        let admitted = self.admit(draft, &others, document.as_ref()).await?;
        let view = PlanView::of(&self.name, &admitted, &others);
        Ok(Planned { view, document, handle: Box::new(Handle { planner: self, admitted, others }) })
    }

    /// Takes the options of `change`. Returns its first plan, and those of its others that the backend takes.
    pub(super) async fn draft(&mut self, change: Change) -> Result<(Draft, Vec<Plan>)> {
        self.options.rebind = change.rebind;
        self.options.no_repair = change.no_repair;
        self.copies = change.copies;
        self.materials.assumed_images = change.assumed_images;
        let origin = &mut self.materials.origin;
        let (mut first, others) = match change.input {
            Input::Plans { first, others, .. } => (*first, others),
            Input::Scenario(scenario) => {
                origin.file = scenario.origin;
                origin.variables = Some(scenario.variables);
                let draft = self.range.draft(&self.binding, scenario.resources, &self.materials);
                return Ok((draft.await?, Vec::new()));
            }
        };
        let backend = self.binding.backend();
        if change.bind && first.domain == RuntimeDomain::Provisioning {
            first.envelope = Some(backend.envelope().identity());
        }
        let (others, skipped): (Vec<_>, Vec<_>) =
            others.into_iter().partition(|plan| backend.domains().contains(&plan.domain));
        let mut not_executed: Vec<_> =
            skipped.iter().map(|it| format!("the {} plan", it.domain)).collect();
        let is_met = |demand| !others.is_empty() && asks_only_for_a_log(demand);
        if !first.observation_demands.iter().all(is_met) {
            not_executed.push("observation demands".to_owned());
        }
        origin.not_executed = Some(not_executed);
        Ok((self.draft_plan(first, &others).await?, others))
    }

    /// The `later` plans came with it, and the range's exercise is not whole until it has them too.
    pub(super) async fn draft_plan(&mut self, plan: Plan, later: &[Plan]) -> Result<Draft> {
        let changing = later.iter().filter(|plan| plan.changes().next().is_some());
        let awaited: Vec<_> = changing.map(|plan| plan.domain).collect();
        self.materials.origin.followed_by = (!awaited.is_empty()).then_some(awaited);
        Ok(self.range.draft_plan(&self.binding, plan, &self.materials).await?)
    }

    /// A refusal carries the plan's `document`, so that the user can see what was refused.
    pub(super) async fn admit(
        &self,
        draft: Draft,
        later: &[Plan],
        document: Option<&Plan>,
    ) -> Result<Admitted> {
        let admitted = async {
            let mut admitted = self.range.admit(&self.binding, draft, self.options).await?;
            if !later.is_empty() {
                self.range.check_with(&mut admitted, later, &self.materials)?;
            }
            if let Some(copies) = self.copies {
                self.range.require_room(&admitted, copies).await?;
            }
            Ok(admitted)
        };
        admitted.await.map_err(|refusal: runtime::Error| {
            let mut error = Error::from(refusal);
            error.problem.plan = document.and_then(|plan| to_raw_value(plan).ok());
            error
        })
    }

    pub(super) async fn apply(&mut self, admitted: Admitted) -> Result<Outcome> {
        let applied = self.range.apply(admitted).await?;
        Ok(Outcome::applied(&self.range, &self.binding, &applied)?)
    }
}

/// Whether a run's log, which is not redacted, is all the evidence that `demand` wants.
fn asks_only_for_a_log(demand: &Value) -> bool {
    let mut selectors = demand["selectors"].as_array().into_iter().flatten();
    let integrity = demand["integrity"].as_str().unwrap_or("none");
    demand["redaction"] == "none"
        && plumbline_sdl::LOG_INTEGRITY.contains(&integrity)
        && selectors.all(|it| it["names"] == json!(["log"]))
}

/// The plan of `domain` among `draft` and the `others`. With no domain, it is the first.
pub(super) fn export(
    draft: &Draft,
    others: &[Plan],
    domain: Option<RuntimeDomain>,
    reveal: bool,
) -> Result<Plan> {
    let domain = domain.unwrap_or(draft.plan().domain);
    let found = draft.plan_of(domain).or_else(|| others.iter().find(|it| it.domain == domain));
    let missing = || Error::invalid(format_args!("there is no {domain} plan in what was given"));
    let mut plan = found.ok_or_else(missing)?.clone();
    if !reveal {
        plan.redact().map_err(runtime::Error::from)?;
    }
    Ok(plan)
}

#[async_trait]
impl PlanHandle for Handle {
    async fn apply(self: Box<Self>, keep_failed: bool) -> Result<Outcome> {
        let Self { mut planner, mut admitted, mut others } = *self;
        if !planner.materials.assumed_images.is_empty() {
            return Err(Error::invalid("a plan that assumes images cannot be applied"));
        }
        admitted.set_keep_failed(keep_failed);
        planner.options.keep_failed = keep_failed;
        let mut outcome = planner.apply(admitted).await?;
        while !others.is_empty() {
            let draft = planner.draft_plan(others.remove(0), &others).await?;
            let admitted = planner.admit(draft, &[], None).await?;
            outcome.add(planner.apply(admitted).await?);
        }
        Ok(outcome)
    }
}
