//! Admits a result: first what the backend says it did, then what the host and the guests show.

mod entries;
mod payloads;
mod proposal;
mod whole;

use std::collections::HashSet;
use std::sync::Arc;

use plumbline_contracts::authority::Mode;
use plumbline_contracts::observed::Observations;
use plumbline_contracts::snapshot::ProvenanceRecord;
use plumbline_contracts::{Address, Challenge, Diagnostic, Operation, RuntimeDomain, Snapshot};
use plumbline_exercise::Results;
use plumbline_projection::{Allocations, Blueprint};
pub use proposal::Proposal;

use crate::borne_out;
use crate::{AdmittedPlan, Baseline, CheckResults, Refusal, Stored, judge};

/// A proposal that is true to its plan, and has yet to be observed.
#[derive(Debug)]
pub struct Candidate<'a> {
    plan: &'a AdmittedPlan,
    proposal: Proposal,
    blueprint: Arc<Blueprint>,
    keeps_results: bool,
}

impl AdmittedPlan {
    /// Holds `proposal` against this plan: R1 to R15, and V1 to V5.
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
        if proposal.snapshot.carriers != self.baseline().stored().snapshot.carriers {
            // A plan has no log, so it bears out no new result.
            let before = Results::of(&self.baseline().stored().snapshot);
            borne_out::require_borne_out(&Results::of(&proposal.snapshot), &before)?;
        }
        let blueprint = match chosen {
            None => Arc::clone(self.blueprint()),
            Some(address) => {
                Arc::new(payloads::blueprint_as_chosen(self, &proposal.snapshot, address)?)
            }
        };
        let keeps_results = self.plan().changes().next().is_none();
        Ok(Candidate { plan: self, proposal, blueprint, keeps_results })
    }
}

impl Candidate<'_> {
    /// What must be observed: the plan's blueprint, with any value that the backend was free to choose.
    pub fn blueprint(&self) -> &Arc<Blueprint> {
        &self.blueprint
    }

    /// Drops the last run's results, as a plan that changes anything does. They are not about what a reset leaves.
    #[must_use]
    pub fn without_results(self) -> Self {
        Self { keeps_results: false, ..self }
    }

    /// Holds `observations`, made for `challenge`, against the blueprint: O1 to O5.
    ///
    /// Only provisioning has anything to observe, so the plans of other domains need give none.
    pub fn admit(
        self,
        challenge: &Challenge,
        observations: &Observations,
    ) -> Result<AdmittedSnapshot, Refusal> {
        let Self { plan, proposal, blueprint, keeps_results } = self;
        let Proposal { mut snapshot, changed_addresses, diagnostics, .. } = proposal;
        let mut report = CheckResults::default();
        if plan.plan().domain == RuntimeDomain::Provisioning {
            report = judge::judge(
                &blueprint,
                plan.stopped(),
                plan.envelope(),
                plan.secrets(),
                challenge,
                observations,
            );
            report.require(|check| plan.may_fail(check), plan.repairs())?;
            plan.require_saved_drift(&report)?;
            snapshot.envelope.clone_from(&plan.plan().envelope);
            record_provenance(plan, &mut snapshot);
        }
        if !keeps_results {
            Results::pending(&snapshot).put_into(&mut snapshot);
        }
        let stored = Stored {
            snapshot,
            inputs: plan.inputs().clone(),
            allocations: Allocations::of(&blueprint),
        };
        let envelope = Arc::new(plan.envelope().clone());
        let blueprint = Ok(blueprint);
        let stopped = Arc::new(plan.stopped().clone());
        let state = Baseline { stored: Arc::new(stored), envelope, stopped, blueprint };
        Ok(AdmittedSnapshot { state, changed_addresses, diagnostics, report })
    }
}

fn record_provenance(plan: &AdmittedPlan, snapshot: &mut Snapshot) {
    let named: HashSet<_> = plan.plan().operations.iter().map(Operation::address).collect();
    snapshot.provenance.retain(|record| !named.contains(&record.address));
    for (grant, subjects) in plan.plan().authority.runs() {
        // An open default covers every field of every node, and says nothing about any value.
        let is_open_default = grant.mode == Mode::Open && grant.document.is_none();
        if grant.mode == Mode::Closed || is_open_default {
            continue;
        }
        snapshot.provenance.extend(subjects.iter().map(|subject| ProvenanceRecord {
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
    report: CheckResults,
}

impl AdmittedSnapshot {
    /// `state` is accepted state with other results, which have been admitted.
    pub(crate) fn of_results(state: Baseline) -> Self {
        let report = CheckResults::default();
        Self { state, changed_addresses: Vec::new(), diagnostics: Vec::new(), report }
    }

    /// This result and the `next`, which started from it and is of another domain, as that of one operation.
    #[must_use]
    pub fn followed_by(mut self, next: Self) -> Self {
        self.changed_addresses.extend(next.changed_addresses);
        self.diagnostics.extend(next.diagnostics);
        Self { state: next.state, ..self }
    }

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
    pub fn report(&self) -> &CheckResults {
        &self.report
    }
}
