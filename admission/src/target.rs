//! E1 to E6: a backend's envelope and manifest, and their binding to a plan and a snapshot.

use std::fmt::Display;

use plumbline_contracts::{
    ContractError, Envelope, EnvelopeIdentity, Manifest, Plan, RuntimeDomain, Snapshot,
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
            let message = "the envelope narrows scenarios with an expression, which is not evaluated; leave it empty";
            return Err(violation(Rule::E2, backend, "invalid", message).into());
        }
        if !manifest.is_derived_from(&envelope) {
            let message = format_args!(
                "the manifest does not follow from {}; derive it from that envelope",
                envelope.id()
            );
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
        const REMEDY: &str = "plan it again for this backend, or apply it with `--bind`";
        let (backend, ours) = (self.envelope.backend(), self.envelope.identity());
        match &plan.envelope {
            None => Err(violation(
                Rule::E4,
                backend,
                "missing",
                format_args!("the plan names no envelope; {REMEDY}"),
            )),
            Some(theirs) if *theirs != ours => {
                let message =
                    format_args!("the plan is for {}, not {}; {REMEDY}", name(theirs), name(&ours));
                Err(violation(Rule::E5, backend, "mismatch", message))
            }
            Some(_) => Ok(()),
        }
    }

    /// E6.
    pub(crate) fn snapshot_is_bound_here(&self, snapshot: &Snapshot) -> Result<(), Violation> {
        let ours = self.envelope.identity();
        let theirs = match &snapshot.envelope {
            Some(theirs) if *theirs == ours => return Ok(()),
            None if snapshot.resources(RuntimeDomain::Provisioning).next().is_none() => {
                return Ok(());
            }
            theirs => theirs.as_ref().map_or_else(|| "no envelope".to_owned(), name),
        };
        let message = format_args!(
            "the range was built under {theirs}, not {}; apply with `--rebind` to verify it under the new one, or destroy it",
            name(&ours)
        );
        Err(violation(Rule::E6, self.envelope.backend(), "baseline-mismatch", message))
    }
}

fn name(identity: &EnvelopeIdentity) -> String {
    format!("{} ({})", identity.envelope_id, &identity.digest.hex()[..12])
}
