//! RAES's operational summary: a range's state and history, in numbers.

use std::collections::BTreeMap;

use plumbline_contracts::operation::{State, Status};
use plumbline_contracts::snapshot::Carrier;
use plumbline_contracts::{Address, OperationId, RangeName, RuntimeDomain, Snapshot};
use plumbline_runtime::{AuditEntry, Store, StoreError};
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::Value;

const RECENT: u32 = 10;

/// The carriers that RAES counts.
const SURFACES: [Carrier; 14] = [
    Carrier::OrchestrationResults,
    Carrier::OrchestrationHistory,
    Carrier::EvaluationResults,
    Carrier::EvaluationHistory,
    Carrier::PropositionTruthResults,
    Carrier::ParticipantEpisodeResults,
    Carrier::ParticipantEpisodeHistory,
    Carrier::ParticipantBehaviorHistory,
    Carrier::ParticipantCrossingHistory,
    Carrier::InformationStateHistory,
    Carrier::SharedStateRecords,
    Carrier::SharedStateHistory,
    Carrier::JointActionRecords,
    Carrier::TimeManagementContexts,
];

type Counts = BTreeMap<String, usize>;

/// A range's state and history, in numbers.
#[derive(Serialize, JsonSchema)]
pub struct Summary {
    target: RangeName,
    resources: ResourceCounts,
    runtime_surfaces: Counts,
    operations: OperationCounts,
    audit: AuditCounts,
}

#[derive(Serialize, JsonSchema)]
struct ResourceCounts {
    total: usize,
    by_domain: Counts,
    by_status: Counts,
    by_resource_type: Counts,
}

#[derive(Serialize, JsonSchema)]
struct OperationCounts {
    total: u64,
    by_state: BTreeMap<State, u64>,
    /// The oldest first.
    recent: Vec<RecentOperation>,
}

#[derive(Serialize, JsonSchema)]
struct RecentOperation {
    operation_id: OperationId,
    domain: RuntimeDomain,
    state: State,
    submitted_at: String,
    updated_at: String,
    changed_addresses: Vec<Address>,
    diagnostic_count: usize,
    diagnostic_codes: Vec<String>,
}

#[derive(Serialize, JsonSchema)]
struct AuditCounts {
    total: u64,
    allowed: u64,
    denied: u64,
    /// The oldest first.
    recent: Vec<AuditEntry>,
}

impl Summary {
    pub(crate) async fn of(
        store: &dyn Store,
        range: &RangeName,
        snapshot: &Snapshot,
    ) -> Result<Self, StoreError> {
        let tally = store.tally(range).await?;
        let journal = store.journal(range, RECENT).await?;
        let in_state = |state: &State| (*state, tally.operations.get(state).copied().unwrap_or(0));
        Ok(Self {
            target: range.clone(),
            resources: resources(snapshot),
            runtime_surfaces: surfaces(snapshot),
            operations: OperationCounts {
                total: tally.operations.values().sum(),
                by_state: State::ALL.iter().map(in_state).collect(),
                recent: journal.into_iter().rev().map(|entry| entry.status.into()).collect(),
            },
            audit: AuditCounts {
                total: tally.allowed + tally.denied,
                allowed: tally.allowed,
                denied: tally.denied,
                recent: store.audit(Some(range), RECENT).await?.into_iter().rev().collect(),
            },
        })
    }
}

fn resources(snapshot: &Snapshot) -> ResourceCounts {
    let domains = RuntimeDomain::ALL.iter().map(|domain| domain.as_str()).chain(["participant"]);
    let mut by_domain: Counts = domains.map(|domain| (domain.to_owned(), 0)).collect();
    let mut by_status = Counts::new();
    let mut by_resource_type = Counts::new();
    for entry in snapshot.entries.values() {
        *by_domain.entry(entry.domain.to_string()).or_default() += 1;
        *by_status.entry(entry.status.clone()).or_default() += 1;
        *by_resource_type.entry(entry.resource.resource_type.to_string()).or_default() += 1;
    }
    ResourceCounts { total: snapshot.entries.len(), by_domain, by_status, by_resource_type }
}

/// A history counts its events, and anything else its members.
fn surfaces(snapshot: &Snapshot) -> Counts {
    let count = |value: &Value| {
        let members = value.as_object().into_iter().flat_map(|members| members.values());
        members.map(|member| member.as_array().map_or(1, Vec::len)).sum()
    };
    let clocks = count(&snapshot.carrier(Carrier::TimeModelState)["clocks"]);
    let carriers = SURFACES.map(|carrier| (carrier.as_str(), count(&snapshot.carrier(carrier))));
    let others =
        [("time_model_clocks", clocks), ("realization_provenance", snapshot.provenance.len())];
    carriers.into_iter().chain(others).map(|(name, count)| (name.to_owned(), count)).collect()
}

impl From<Status> for RecentOperation {
    fn from(status: Status) -> Self {
        Self {
            operation_id: status.operation_id,
            domain: status.domain,
            state: status.state,
            submitted_at: status.submitted_at,
            updated_at: status.updated_at,
            changed_addresses: status.changed_addresses,
            diagnostic_count: status.diagnostics.len(),
            diagnostic_codes: status.diagnostics.into_iter().map(|it| it.code).collect(),
        }
    }
}
