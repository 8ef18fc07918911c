//! A plan is its operations. There is no second list of resources, so a plan that is relayed as JSON
//! realizes exactly what it does in process.

mod read;
mod write;

use std::collections::BTreeMap;

pub(crate) use read::{EvaluationPlan, OrchestrationPlan, ProvisioningPlan};
use serde_json::Value;

use crate::authority::{Authority, SubstrateConstraint};
use crate::term::vocabulary;
use crate::{
    Address, ContractError, Credential, EnvelopeIdentity, Resource, RuntimeDomain, SecretId,
};

/// The most operations that one plan may hold.
pub const MAX_OPERATIONS: usize = 100_000;

vocabulary! {
    /// What an operation does to its address.
    Action {
        Create = "create",
        Update = "update",
        Delete = "delete",
        Unchanged = "unchanged",
    }
}

/// One step of a plan.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Operation {
    /// What happens.
    pub action: Action,
    /// What it happens to. A delete carries the resource as it was.
    pub resource: Resource,
    /// RAES's optional fields that are set, such as `execution_policy`. They are hashed, and refused.
    pub extensions: BTreeMap<String, Value>,
}

impl Operation {
    /// An operation with no optional field.
    pub fn new(action: Action, resource: Resource) -> Self {
        Self { action, resource, extensions: BTreeMap::new() }
    }

    /// Its resource's address.
    pub fn address(&self) -> &Address {
        &self.resource.address
    }
}

/// A provisioning, orchestration or evaluation plan. It serializes as its domain's contract.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Plan {
    /// Whose entries it may change.
    pub domain: RuntimeDomain,
    /// Its steps, in order.
    pub operations: Vec<Operation>,
    /// What its planner had to say, as written.
    pub diagnostics: Vec<Value>,
    /// How much a backend may choose. Provisioning only.
    pub authority: Authority,
    /// What each compute node may run on. Provisioning only.
    pub constraints: Vec<SubstrateConstraint>,
    /// The envelope that it was made for. Provisioning only.
    pub envelope: Option<EnvelopeIdentity>,
    /// The order in which entries start. Orchestration and evaluation only.
    pub startup_order: Vec<Address>,
    /// Evidence that the scenario wants collected. It is carried, and not executed.
    pub observation_demands: Vec<Value>,
    /// Its planner's id for the operation.
    pub operation_id: Option<String>,
    /// The run that it belongs to.
    pub run_id: Option<String>,
    /// The instantiation that it belongs to.
    pub instantiation_id: Option<String>,
    /// RAES's optional fields that are set, such as `purpose`. They are hashed, and refused.
    pub extensions: BTreeMap<String, Value>,
}

impl Plan {
    /// A plan of these operations and nothing else.
    pub fn new(domain: RuntimeDomain, operations: Vec<Operation>) -> Self {
        Self {
            domain,
            operations,
            diagnostics: Vec::new(),
            authority: Authority::default(),
            constraints: Vec::new(),
            envelope: None,
            startup_order: Vec::new(),
            observation_demands: Vec::new(),
            operation_id: None,
            run_id: None,
            instantiation_id: None,
            extensions: BTreeMap::new(),
        }
    }

    /// The resources that exist once the plan is applied, in its order.
    pub fn resources(&self) -> impl Iterator<Item = &Resource> {
        let remaining = self.operations.iter().filter(|it| it.action != Action::Delete);
        remaining.map(|operation| &operation.resource)
    }

    /// The operations that create, update or delete something.
    pub fn changes(&self) -> impl Iterator<Item = &Operation> {
        self.operations.iter().filter(|operation| operation.action != Action::Unchanged)
    }

    /// Takes every secret out of the plan, and returns those of the resources that remain.
    pub fn redact(&mut self) -> Result<BTreeMap<SecretId, Credential>, ContractError> {
        let mut credentials = BTreeMap::new();
        for operation in &mut self.operations {
            let taken = operation.resource.redact()?;
            if operation.action != Action::Delete {
                credentials.extend(taken);
            }
        }
        Ok(credentials)
    }
}
