//! Admits a plan. A refused plan reaches no backend.

mod admitted;
mod as_is;
mod authority;
mod capability;
mod consent;
mod power;
mod repairs;
mod shape;

use std::collections::HashSet;
use std::sync::Arc;

pub use admitted::{AdmittedPlan, Edit};
pub(crate) use authority::allows;
pub(crate) use capability::within_envelope;
use plumbline_contracts::{
    Action, Credential, Envelope, Inputs, InstanceName, Operation, Plan, RuntimeDomain, Secrets,
};
use plumbline_projection::{Impact, Settings};
pub use shape::read_plan;

use crate::blueprint::{buildable, buildable_anew, read};
use crate::rule::plan_address;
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

impl Target {
    /// Judges `request` against this target and `baseline`: E4 to E7, P1 to P4 and P6.
    pub fn admit(&self, baseline: &Baseline, request: Request) -> Result<AdmittedPlan, Refusal> {
        let Request { mut plan, mut inputs, mut secrets, rebind } = request;
        let stored = baseline.stored();
        inputs.free_ports = stored.inputs.free_ports;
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
            let blueprint = Arc::clone(baseline.blueprint()?);
            return Ok(AdmittedPlan::new(self, baseline, plan, inputs, secrets, blueprint));
        }
        authority::is_complete(&plan)?;

        let named: HashSet<_> = plan.operations.iter().map(Operation::address).collect();
        let existing = stored.snapshot.resources(plan.domain);
        let untouched = existing.filter(|resource| !named.contains(&resource.address));
        let reading = read(plan.resources().chain(untouched))?;
        let builds = |it: &Operation| matches!(it.action, Action::Create | Action::Update);
        let build = if plan.operations.iter().any(builds) { buildable_anew } else { buildable };
        let build = |envelope: &Envelope| {
            build(&reading, &inputs, &stored.allocations, &Settings::of(envelope))
        };
        let blueprint = build(self.envelope());
        // Say first what no backend could build, then what this one cannot, and only then what is missing.
        let mut capable = Ok(());
        if !blueprint.as_ref().is_err_and(Refusal::is_unbuildable) {
            capability::substrate_is_allowed(self.envelope(), &plan)?;
            capable = within_envelope(self.envelope(), &reading);
        }
        let consent = consent::Consent {
            envelope: self.envelope(),
            snapshot: &stored.snapshot,
            secrets: &secrets,
            build: &build,
        };
        let blueprint = consent.ask_once(capable, blueprint)?;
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
            let address = plan_address(RuntimeDomain::Provisioning);
            return Err(Violation::new(Rule::P3, shape::MISFIT, address, message).into());
        }
        admitted.leave_stopped(&baseline.stopped().without(instance));
        admitted.impacts.insert(instance.clone(), impact);
        admitted.renewals.insert(instance.clone(), impact);
        admitted.spare_all_but(instance);
        Ok(admitted)
    }
}
