//! Admits a result: first what the backend says it did, then what the host and the guests show.

mod entries;
mod payloads;
mod whole;

use std::collections::HashSet;
use std::fmt::Display;
use std::sync::Arc;

use plumbline_contracts::authority::Mode;
use plumbline_contracts::observed::Observations;
use plumbline_contracts::snapshot::ProvenanceRecord;
use plumbline_contracts::{
    Action, Address, Challenge, Diagnostic, Entry, Operation, RuntimeDomain, Snapshot,
};
use plumbline_projection::{Allocations, Blueprint};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::plan::call;
use crate::{AdmittedPlan, Baseline, Refusal, Report, Rule, Stored, Violation, judge};

fn violation(rule: Rule, address: impl Display, message: impl Display) -> Violation {
    Violation::new(
        rule,
        "runtime.backend-contract-invalid",
        address,
        format_args!("the backend {message}"),
    )
}

/// What a backend says that it did.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, default)]
#[non_exhaustive]
pub struct Proposal {
    /// The state that it proposes.
    pub snapshot: Snapshot,
    /// The addresses of the plan's operations that are not `unchanged`.
    pub changed_addresses: Vec<Address>,
    /// Warnings and remarks.
    pub diagnostics: Vec<Diagnostic>,
    /// Anything else that it wants to say. This never becomes state.
    pub details: Map<String, Value>,
}

impl Proposal {
    /// The claim that `plan` was carried out to the letter. Observations must still bear it out.
    pub fn of(plan: &AdmittedPlan) -> Self {
        let mut proposal =
            Self { snapshot: plan.baseline().stored().snapshot.clone(), ..Self::default() };
        for Operation { action, resource, .. } in &plan.plan().operations {
            let address = &resource.address;
            match action {
                Action::Delete => proposal.snapshot.entries.remove(address),
                Action::Unchanged => proposal
                    .snapshot
                    .entries
                    .insert(address.clone(), Entry::new(resource.clone(), "unchanged")),
                _ => proposal
                    .snapshot
                    .entries
                    .insert(address.clone(), Entry::new(resource.clone(), "applied")),
            };
            proposal
                .changed_addresses
                .extend((*action != Action::Unchanged).then(|| address.clone()));
        }
        if plan.plan().domain == RuntimeDomain::Provisioning {
            proposal.snapshot.envelope.clone_from(&plan.plan().envelope);
        }
        proposal
    }

    /// Decodes the answer of a backend in another process to a plan of `domain`: R6.
    pub fn from_json(domain: RuntimeDomain, json: &[u8]) -> Result<Self, Refusal> {
        serde_json::from_slice(json).map_err(|error| {
            // The decoder's message may quote the result, which may hold a secret.
            let untyped = error.to_string().contains("untyped runtime domain");
            let fault = if untyped { "an untyped runtime domain" } else { "a malformed result" };
            let message =
                format_args!("gave {fault}, at line {} column {}", error.line(), error.column());
            violation(Rule::R6, call(domain), message).into()
        })
    }
}

/// A proposal that is true to its plan, and has yet to be observed.
#[derive(Debug)]
pub struct Candidate<'a> {
    plan: &'a AdmittedPlan,
    proposal: Proposal,
    blueprint: Arc<Blueprint>,
}

impl AdmittedPlan {
    /// Holds `proposal` against this plan: R1 to R15.
    pub fn review(&self, proposal: Proposal) -> Result<Candidate<'_>, Refusal> {
        whole::is_within_limits(self, &proposal)?;
        whole::carries_no_secret(self, &proposal)?;
        whole::reports_no_failure(self, &proposal)?;
        entries::touches_only_what_is_planned(self, &proposal.snapshot)?;
        entries::makes_every_transition(self, &proposal.snapshot)?;
        let chosen = payloads::are_as_planned(self, &proposal.snapshot)?;
        whole::lists_what_changed(self, &proposal)?;
        whole::keeps_the_envelope(self, &proposal.snapshot)?;
        whole::leaves_other_carriers_alone(self, &proposal.snapshot)?;
        let blueprint = match chosen {
            None => Arc::clone(self.blueprint()),
            Some(address) => {
                Arc::new(payloads::blueprint_as_chosen(self, &proposal.snapshot, address)?)
            }
        };
        Ok(Candidate { plan: self, proposal, blueprint })
    }
}

impl Candidate<'_> {
    /// What must be observed: the plan's blueprint, with any value that the backend was free to choose.
    pub fn blueprint(&self) -> &Arc<Blueprint> {
        &self.blueprint
    }

    /// Holds `observations`, made for `challenge`, against the blueprint: O1 to O4.
    ///
    /// Only provisioning has anything to observe, so the plans of other domains need give none.
    pub fn admit(
        self,
        challenge: &Challenge,
        observations: &Observations,
    ) -> Result<AdmittedSnapshot, Refusal> {
        let Self { plan, proposal, blueprint } = self;
        let Proposal { mut snapshot, changed_addresses, diagnostics, .. } = proposal;
        let mut report = Report::default();
        if plan.plan().domain == RuntimeDomain::Provisioning {
            report =
                judge::judge(&blueprint, plan.envelope(), plan.secrets(), challenge, observations);
            report.require(|check| plan.spares(check))?;
            snapshot.envelope.clone_from(&plan.plan().envelope);
            record_provenance(plan, &mut snapshot);
        }
        let stored = Stored {
            snapshot,
            inputs: plan.inputs().clone(),
            allocations: Allocations::of(&blueprint),
        };
        let (envelope, blueprint) = (Arc::new(plan.envelope().clone()), Ok(blueprint));
        let state = Baseline { stored: Arc::new(stored), envelope, blueprint };
        Ok(AdmittedSnapshot { state, changed_addresses, diagnostics, report })
    }
}

fn record_provenance(plan: &AdmittedPlan, snapshot: &mut Snapshot) {
    let named: HashSet<_> = plan.plan().operations.iter().map(Operation::address).collect();
    snapshot.provenance.retain(|record| !named.contains(&record.address));
    for (grant, subjects) in
        plan.plan().authority.runs().filter(|(grant, _)| grant.mode != Mode::Closed)
    {
        // An open default covers every field of every node, and says nothing about any value.
        let stated =
            subjects.iter().filter(|_| grant.mode != Mode::Open || grant.document.is_some());
        snapshot.provenance.extend(stated.map(|subject| ProvenanceRecord {
            address: subject.address.clone(),
            field_path: grant.field_path(subject),
            domain: grant.domain.clone(),
            requirement_kind: grant.kind.clone(),
            explicitness: grant.mode,
            provenance: grant.provenance,
            governing_scope: grant.governing_scope(subject),
            artifact_satisfaction: None,
        }));
    }
}

/// State that matches its plan, its envelope and what was observed. It is all that a store commits.
///
/// It cannot be built, decoded or changed outside this crate:
///
/// ```compile_fail,E0451
/// # use plumbline_admission::{AdmittedSnapshot, Baseline};
/// fn forge(admitted: AdmittedSnapshot, state: Baseline) -> AdmittedSnapshot {
///     AdmittedSnapshot { state, ..admitted }
/// }
/// ```
///
/// ```compile_fail,E0277
/// let forged: plumbline_admission::AdmittedSnapshot = serde_json::from_str("{}").unwrap();
/// ```
#[derive(Debug)]
pub struct AdmittedSnapshot {
    state: Baseline,
    changed_addresses: Vec<Address>,
    diagnostics: Vec<Diagnostic>,
    report: Report,
}

impl AdmittedSnapshot {
    /// The new state, from which the next plan starts.
    pub fn state(&self) -> &Baseline {
        &self.state
    }

    /// What the plan changed.
    pub fn changed_addresses(&self) -> &[Address] {
        &self.changed_addresses
    }

    /// The backend's warnings and remarks.
    pub fn diagnostics(&self) -> &[Diagnostic] {
        &self.diagnostics
    }

    /// What was verified. Its only failures are drift that the operator chose to leave alone.
    pub fn report(&self) -> &Report {
        &self.report
    }
}
