//! Admits a plan. A refused plan reaches no backend.

mod authority;
mod capability;
mod repairs;
mod shape;

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

pub(crate) use authority::allows;
pub(crate) use capability::within_envelope;
use plumbline_contracts::{
    Credential, Envelope, Inputs, InstanceName, Operation, Plan, RuntimeDomain, Secrets,
};
use plumbline_projection::{Allocations, Blueprint, FaultKind, Impact, Reading, Settings};
pub use repairs::Edit;
use repairs::Repairs;
pub(crate) use shape::MALFORMED;
pub use shape::read_plan;

use crate::baseline::read;
use crate::{Baseline, Refusal, Rule, Target, Violation};

/// A plan, with all that travels beside it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Request {
    /// The plan. Admission takes any secret out of it.
    pub plan: Plan,
    /// What the range's resources only name, once the plan is applied.
    pub inputs: Inputs,
    /// Their secrets, but for those still in the plan.
    pub secrets: Secrets,
    /// Whether the range may move to the target's envelope from another.
    pub rebind: bool,
}

impl Request {
    /// A plan that names nothing outside itself.
    pub fn new(plan: Plan) -> Self {
        Self { plan, inputs: Inputs::default(), secrets: Secrets::new(), rebind: false }
    }
}

/// A plan that broke no rule. It is all that a backend is given.
///
/// It cannot be built, decoded or changed outside this crate:
///
/// ```compile_fail,E0451
/// # use plumbline_admission::AdmittedPlan;
/// fn forge(admitted: AdmittedPlan, plan: plumbline_contracts::Plan) -> AdmittedPlan {
///     AdmittedPlan { plan, ..admitted }
/// }
/// ```
///
/// ```compile_fail,E0277
/// let forged: plumbline_admission::AdmittedPlan = serde_json::from_str("{}").unwrap();
/// ```
#[derive(Debug)]
pub struct AdmittedPlan {
    plan: Plan,
    inputs: Inputs,
    secrets: Secrets,
    envelope: Arc<Envelope>,
    baseline: Baseline,
    blueprint: Arc<Blueprint>,
    previous: Arc<Blueprint>,
    impacts: BTreeMap<InstanceName, Impact>,
    renewals: BTreeMap<InstanceName, Impact>,
    repairs: Repairs,
}

impl Target {
    /// Judges `request` against this target and `baseline`: E4 to E7, P1 to P4 and P6.
    pub fn admit(&self, baseline: &Baseline, request: Request) -> Result<AdmittedPlan, Refusal> {
        let Request { mut plan, inputs, mut secrets, rebind } = request;
        let stored = baseline.stored();
        shape::is_executable(&plan)?;
        for (id, credential) in plan.redact().map_err(shape::malformed)? {
            if let Credential::Value(secret) = credential {
                secrets.insert(id, secret);
            }
        }
        capability::takes_the_domain(self, plan.domain)?;
        let provisioning = plan.domain == RuntimeDomain::Provisioning;
        if provisioning {
            self.plan_is_bound_here(&plan)?;
        }
        if !(rebind && provisioning) {
            self.snapshot_is_bound_here(&stored.snapshot)?;
        }
        shape::is_coherent(&plan, &stored.snapshot)?;
        shape::fits_the_snapshot(&plan, &stored.snapshot, &inputs.changed_from(&stored.inputs))?;
        if !provisioning {
            return Ok(AdmittedPlan::new(
                self,
                baseline,
                plan,
                inputs,
                secrets,
                Arc::clone(baseline.blueprint()?),
            ));
        }
        authority::is_complete(&plan)?;

        let named: HashSet<_> = plan.operations.iter().map(Operation::address).collect();
        let untouched = stored
            .snapshot
            .resources(plan.domain)
            .filter(|resource| !named.contains(&resource.address));
        let reading = read(plan.resources().chain(untouched))?;
        let blueprint =
            buildable(&reading, &inputs, &stored.allocations, &Settings::of(self.envelope()));
        // Say first what no backend could build, then what this one cannot, and only then what is missing.
        if !blueprint.as_ref().is_err_and(Refusal::is_unbuildable) {
            capability::substrate_is_allowed(self.envelope(), &plan)?;
            within_envelope(self.envelope(), &reading)?;
        }
        let blueprint = blueprint?;
        shape::secrets_are_at_hand(&blueprint, &secrets)?;
        Ok(AdmittedPlan::new(self, baseline, plan, inputs, secrets, Arc::new(blueprint)))
    }

    /// Admits a restart or a replacement of one instance, which changes no entry: E6 and P3.
    pub fn admit_renewal(
        &self,
        baseline: &Baseline,
        secrets: Secrets,
        instance: &InstanceName,
        impact: Impact,
    ) -> Result<AdmittedPlan, Refusal> {
        let mut plan = Plan::new(RuntimeDomain::Provisioning, Vec::new());
        plan.envelope = Some(self.envelope().identity());
        let inputs = baseline.stored().inputs.clone();
        let mut admitted =
            self.admit(baseline, Request { plan, inputs, secrets, rebind: false })?;
        if !admitted.blueprint.instances.contains_key(instance)
            || !matches!(impact, Impact::Restart | Impact::Replace)
        {
            let message =
                format_args!("the range has no instance `{instance}` to restart or replace");
            return Err(Violation::new(
                Rule::P3,
                shape::MISFIT,
                call(RuntimeDomain::Provisioning),
                message,
            )
            .into());
        }
        admitted.impacts.insert(instance.clone(), impact);
        admitted.renewals.insert(instance.clone(), impact);
        admitted.spare_all_but_renewals();
        Ok(admitted)
    }
}

/// P6.
pub(crate) fn buildable(
    reading: &Reading,
    inputs: &Inputs,
    allocations: &Allocations,
    settings: &Settings,
) -> Result<Blueprint, Refusal> {
    reading.blueprint(inputs, allocations, settings).map_err(|faults| {
        Refusal::of_faults(faults, |fault| match fault.kind {
            FaultKind::Unavailable => {
                Violation::of_fault(Rule::P6, "runtime.plan-input-unavailable", fault)
            }
            _ => Violation::of_fault(Rule::P6, "runtime.plan-unbuildable", fault),
        })
    })
}

/// The address of a fault in a whole plan or result.
pub(crate) fn call(domain: RuntimeDomain) -> String {
    format!("runtime.apply.{domain}")
}

impl AdmittedPlan {
    fn new(
        target: &Target,
        baseline: &Baseline,
        plan: Plan,
        inputs: Inputs,
        secrets: Secrets,
        blueprint: Arc<Blueprint>,
    ) -> Self {
        let previous = baseline.blueprint().cloned().unwrap_or_default();
        Self {
            plan,
            inputs,
            secrets,
            envelope: Arc::new(target.envelope().clone()),
            baseline: baseline.clone(),
            impacts: blueprint.impacts(&previous),
            blueprint,
            previous,
            renewals: BTreeMap::new(),
            repairs: Repairs::default(),
        }
    }

    /// The plan, redacted.
    pub fn plan(&self) -> &Plan {
        &self.plan
    }

    /// What the range's resources only name.
    pub fn inputs(&self) -> &Inputs {
        &self.inputs
    }

    /// Their secrets.
    pub fn secrets(&self) -> &Secrets {
        &self.secrets
    }

    /// The envelope that it was admitted under.
    pub fn envelope(&self) -> &Envelope {
        &self.envelope
    }

    /// The state that it starts from.
    pub fn baseline(&self) -> &Baseline {
        &self.baseline
    }

    /// The whole range, as it should run afterwards.
    pub fn blueprint(&self) -> &Arc<Blueprint> {
        &self.blueprint
    }

    /// The whole range, as it should be running now.
    pub fn previous(&self) -> &Arc<Blueprint> {
        &self.previous
    }

    /// What it costs each instance that it touches, repairs aside.
    pub fn impacts(&self) -> &BTreeMap<InstanceName, Impact> {
        &self.impacts
    }

    /// Whether the operator asked to restart or replace `instance`, although nothing about it changes.
    pub fn renewal(&self, instance: &InstanceName) -> Option<Impact> {
        self.renewals.get(instance).copied()
    }
}
