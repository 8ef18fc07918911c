//! An admitted plan, for a person to judge before it is applied.

use std::collections::{BTreeMap, BTreeSet};

use plumbline_admission::Stored;
use plumbline_contracts::authority::Kind;
use plumbline_contracts::net::HostPort;
use plumbline_contracts::{
    Action, Address, Inputs, InstanceName, Operation, Plan, RangeName, ResourceType, extension,
};
use plumbline_projection::{Impact, Note, NoteKind};
use plumbline_runtime::{Admitted, Loss};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::CheckView;

/// What an apply would do, and what that would cost. It holds no secret.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct PlanView {
    /// The range.
    pub range: RangeName,
    /// The id of the envelope that admitted it.
    pub envelope: String,
    /// Its operations, in order.
    pub steps: Vec<Step>,
    /// The operations of the evaluation and orchestration plans that are applied after it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub exercise: Vec<Step>,
    /// What the exercise's author should hear before it is run.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub exercise_warnings: Vec<String>,
    /// The teams and agents that would have a briefing.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub briefed: Vec<String>,
    /// Whether the exercise's teams or agents change.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub changes_participants: bool,
    /// What it costs each machine: `in-place`, `create`, `restart`, `replace` or `delete`.
    #[schemars(with = "BTreeMap<String, String>")]
    pub impacts: BTreeMap<InstanceName, Impact>,
    /// All that would be lost for good.
    pub losses: Vec<Loss>,
    /// The volumes among that.
    pub lost_volumes: Vec<Address>,
    /// The drift that it would repair.
    pub repairs: Vec<CheckView>,
    /// What will not be as the scenario wrote it.
    pub notes: Vec<NoteView>,
    /// Whether it has `runtime` inventories, whose constraint bindings were not recomputed.
    pub unchecked_inventories: bool,
    /// What came with it and is not executed.
    pub not_executed: Vec<String>,
    /// The RAM of all the range's machines afterwards.
    pub memory_mib: u64,
    /// The ports that it would publish.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub ports: Vec<HostPort>,
}

/// One operation.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Step {
    /// The resource.
    pub address: Address,
    /// A Compose service's name as it was typed, which its address may be unable to hold.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub service: Option<String>,
    /// What happens to it.
    pub action: Action,
    /// For an update, the redacted payload as it is.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub before: Option<Value>,
    /// For an update, the redacted payload as it would be.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub after: Option<Value>,
    /// For an update, what has changed that the payload only names.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub changed_input: Option<ChangedInput>,
}

/// Something that a payload only names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum ChangedInput {
    /// The content of its image.
    Image,
    /// Its files under `sources/`.
    Sources,
    /// One of its secrets.
    Secret,
}

/// One remark on a resource.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct NoteView {
    /// `substituted`, `only-described` or `warning`.
    #[schemars(with = "String")]
    pub kind: NoteKind,
    /// The resource.
    pub address: Address,
    /// The remark.
    pub text: String,
}

impl PlanView {
    /// The view of `admitted` for `range`, with the `later` plans that were made elsewhere and came with it.
    pub(crate) fn of(range: &RangeName, admitted: &Admitted, later: &[Plan]) -> Self {
        let plan = admitted.plan();
        let exercise = admitted.exercise();
        let stored = plan.baseline().stored();
        let mut inputs = plan.inputs().clone();
        inputs.sources.extend(exercise.sources.clone());
        let changed = inputs.changed_from(&stored.inputs);
        let step = |operation| Step::of(operation, stored, &inputs, &changed);
        let exercise_plans = exercise.plans.iter().chain(later);
        let operations = &plan.plan().operations;
        let lost_volumes = admitted.losses().iter().filter_map(|loss| match loss {
            Loss::Volume { address } => Some(address.clone()),
            _ => None,
        });
        let inventory = |kind: &str| Kind::named(kind).is_some_and(Kind::is_inventory);
        let machines = plan.blueprint().instances.values();
        let publications = plan.blueprint().publications();
        let mut grants = plan.plan().authority.runs();
        Self {
            range: range.clone(),
            envelope: plan.envelope().id().to_owned(),
            steps: operations.iter().map(step).collect(),
            exercise: exercise_plans.flat_map(|plan| &plan.operations).map(step).collect(),
            exercise_warnings: exercise.checked.warnings.clone(),
            briefed: exercise.checked.briefed.clone(),
            changes_participants: exercise.changes_participants,
            impacts: plan.impacts().clone(),
            losses: admitted.losses().to_vec(),
            lost_volumes: lost_volumes.collect(),
            repairs: plan.repairs().iter().map(CheckView::from).collect(),
            notes: plan.blueprint().notes.iter().map(NoteView::from).collect(),
            unchecked_inventories: grants
                .any(|(grant, _)| grant.binding.is_some() && inventory(&grant.kind)),
            not_executed: admitted.not_executed().to_vec(),
            ports: publications.iter().map(|it| it.at(it.port.published)).collect(),
            memory_mib: machines.fold(0, |sum, it| sum.saturating_add(it.node.memory_mib)),
        }
    }
}

impl Step {
    fn of(
        operation: &Operation,
        stored: &Stored,
        inputs: &Inputs,
        changed: &BTreeSet<Address>,
    ) -> Self {
        let address = operation.address();
        let updated = match operation.action {
            Action::Update => stored.snapshot.entries.get(address),
            _ => None,
        };
        let changed_input = if updated.is_none() || !changed.contains(address) {
            None
        } else if inputs.images.get(address) != stored.inputs.images.get(address) {
            Some(ChangedInput::Image)
        } else if inputs.sources.get(address) != stored.inputs.sources.get(address) {
            Some(ChangedInput::Sources)
        } else {
            Some(ChangedInput::Secret)
        };
        let payload = &operation.resource.payload;
        let mut service = None;
        if operation.resource.resource_type == ResourceType::Node
            && payload.as_str().contains(extension::KEY)
        {
            service = payload.to_value()["name"].as_str().map(str::to_owned);
        }
        Self {
            address: address.clone(),
            service,
            action: operation.action,
            before: updated.map(|entry| entry.resource.payload.to_value()),
            after: updated.map(|_| operation.resource.payload.to_value()),
            changed_input,
        }
    }
}

impl From<&Note> for NoteView {
    fn from(note: &Note) -> Self {
        Self { kind: note.kind, address: note.address.clone(), text: note.text.clone() }
    }
}
