//! The list of wire contracts, each with its schema and its decoder.

use schemars::{Schema, schema_for};

use crate::operation::{Receipt, Status};
use crate::plan::{EvaluationPlan, OrchestrationPlan, ProvisioningPlan};
use crate::term::vocabulary;
use crate::{ContractError, Envelope, Manifest, Plan, RuntimeDomain, Snapshot};

vocabulary! {
    /// A kind of document that plumbline reads or writes.
    #[non_exhaustive]
    Contract {
        ProvisioningPlan = "provisioning-plan-v1",
        OrchestrationPlan = "orchestration-plan-v1",
        EvaluationPlan = "evaluation-plan-v1",
        Snapshot = "runtime-snapshot-v1",
        Envelope = "realization-envelope-v1",
        Manifest = "backend-manifest-v2",
        Receipt = "operation-receipt-v1",
        Status = "operation-status-v1",
    }
}

impl Contract {
    /// Its JSON Schema. The decoder also checks what a schema cannot, such as digests.
    pub fn schema(self) -> Schema {
        match self {
            Self::ProvisioningPlan => schema_for!(ProvisioningPlan),
            Self::OrchestrationPlan => schema_for!(OrchestrationPlan),
            Self::EvaluationPlan => schema_for!(EvaluationPlan),
            Self::Snapshot => schema_for!(Snapshot),
            Self::Envelope => schema_for!(Envelope),
            Self::Manifest => schema_for!(Manifest),
            Self::Receipt => schema_for!(Receipt),
            Self::Status => schema_for!(Status),
        }
    }

    /// Decodes `json` as this contract, and keeps nothing.
    pub fn check(self, json: &[u8]) -> Result<(), ContractError> {
        match self {
            Self::ProvisioningPlan => Plan::from_json(RuntimeDomain::Provisioning, json).map(drop),
            Self::OrchestrationPlan => {
                Plan::from_json(RuntimeDomain::Orchestration, json).map(drop)
            }
            Self::EvaluationPlan => Plan::from_json(RuntimeDomain::Evaluation, json).map(drop),
            Self::Snapshot => crate::json::read::<Snapshot>(json).map(drop),
            Self::Envelope => Envelope::from_json(json).map(drop),
            Self::Manifest => Manifest::from_json(json).map(drop),
            Self::Receipt => Receipt::from_json(json).map(drop),
            Self::Status => Status::from_json(json).map(drop),
        }
    }
}
