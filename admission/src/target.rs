//! E1 to E6: a backend's envelope and manifest, and their binding to a plan and a snapshot.

use std::fmt::Display;

use plumbline_contracts::{
    ContractError, Envelope, EnvelopeIdentity, Fix, Manifest, Plan, RuntimeDomain, Snapshot,
};

use crate::{Refusal, Rule, Violation};

fn violation(rule: Rule, backend: &str, fault: &str, message: impl Display) -> Violation {
    let address = format!("runtime.{}.realization-envelope", backend.trim_end_matches("-backend"));
    Violation::new(rule, &format!("{backend}.realization-envelope.{fault}"), address, message)
}

/// E1, for a mode or a setting that `backend` could not decode.
pub fn unknown_setting(backend: &str, cause: impl Display) -> Refusal {
    violation(Rule::E1, backend, "unknown", cause).into()
}

/// Decodes the envelope of `backend`: E1 and E2.
pub fn read_envelope(backend: &str, json: &[u8]) -> Result<Envelope, Refusal> {
    Envelope::from_json(json).map_err(|error| match error {
        ContractError::UnknownField(cause) => unknown_setting(backend, cause),
        cause => violation(Rule::E2, backend, "invalid", cause).into(),
    })
}

/// One configuration of a backend, whose manifest has been held against its envelope.
#[derive(Clone, Debug)]
pub struct Target {
    envelope: Envelope,
    domains: Vec<RuntimeDomain>,
}

impl Target {
    /// A target that takes the plans of these domains: E2 and E3.
    pub fn new(
        envelope: Envelope,
        manifest: &Manifest,
        domains: &[RuntimeDomain],
    ) -> Result<Self, Refusal> {
        let backend = envelope.backend();
        if envelope.has_expression() {
            let message = "the envelope's `expression` is not supported; leave it empty";
            return Err(violation(Rule::E2, backend, "invalid", message).into());
        }
        if !manifest.is_derived_from(&envelope) {
            let message = format_args!(
                "the manifest does not match the envelope {}; derive it from that envelope",
                envelope.id()
            );
            return Err(violation(Rule::E3, backend, "broader", message).into());
        }
        if manifest.has_exercises() && !RuntimeDomain::ALL.iter().all(|it| domains.contains(it)) {
            let message =
                "the manifest offers exercises, and the backend does not take their plans";
            return Err(violation(Rule::E3, backend, "broader", message).into());
        }
        Ok(Self { envelope, domains: domains.to_vec() })
    }

    /// Its envelope.
    pub fn envelope(&self) -> &Envelope {
        &self.envelope
    }

    pub(crate) fn takes(&self, domain: RuntimeDomain) -> bool {
        self.domains.contains(&domain)
    }

    /// E4 and E5.
    pub(crate) fn plan_is_bound_here(&self, plan: &Plan) -> Result<(), Violation> {
        let ours = self.envelope.identity();
        let (rule, fault, cause) = match &plan.envelope {
            Some(theirs) if *theirs == ours => return Ok(()),
            Some(theirs) => (
                Rule::E5,
                "mismatch",
                format!("the plan is for {}, not {}", name(theirs), name(&ours)),
            ),
            None => {
                (Rule::E4, "missing", "the plan does not say which backend it is for".to_owned())
            }
        };
        let message =
            format_args!("{cause}; plan it again for this backend, or bind it to this one");
        Err(violation(rule, self.envelope.backend(), fault, message).fixed_by(Fix::BindPlan))
    }

    /// E6.
    pub(crate) fn snapshot_is_bound_here(&self, snapshot: &Snapshot) -> Result<(), Violation> {
        let ours = self.envelope.identity();
        let theirs = match &snapshot.envelope {
            Some(theirs) if *theirs == ours => return Ok(()),
            None if snapshot.resources(RuntimeDomain::Provisioning).next().is_none() => {
                return Ok(());
            }
            theirs => theirs.as_ref().map_or_else(|| "none recorded".to_owned(), name),
        };
        let message = format_args!(
            "the range was built with other backend settings: {theirs}, not {}; \
             rebind it to verify it with the new ones, or destroy it",
            name(&ours)
        );
        let violation = violation(Rule::E6, self.envelope.backend(), "baseline-mismatch", message);
        Err(violation.fixed_by(Fix::RebindRange))
    }
}

fn name(identity: &EnvelopeIdentity) -> String {
    format!("{} ({})", identity.envelope_id, &identity.digest.hex()[..12])
}
