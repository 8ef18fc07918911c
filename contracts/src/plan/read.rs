//! Decodes the three plan contracts. Defaults are filled in, as RAES does before it hashes.

use std::collections::{BTreeMap, HashSet};
use std::fmt;

use schemars::JsonSchema;
use serde::de::{Error as _, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::{Map, Value};

use super::{Action, MAX_OPERATIONS, Operation, Plan};
use crate::authority::{Authority, SubstrateConstraint};
use crate::term::vocabulary;
use crate::{
    Address, ContractError, EnvelopeIdentity, Payload, Resource, ResourceType, RuntimeDomain,
};

type Object = Map<String, Value>;

vocabulary! {
    /// Whether a plan may be applied.
    #[derive(Default)]
    Purpose {
        #[default]
        Execution = "execution",
        Inspection = "inspection",
    }
}

/// One step of a plan.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct PlanOperation {
    action: Action,
    address: Address,
    resource_type: ResourceType,
    #[serde(default)]
    payload: Payload,
    #[serde(default)]
    ordering_dependencies: Vec<Address>,
    #[serde(default)]
    refresh_dependencies: Vec<Address>,
    execution_policy: Option<Object>,
    #[serde(default)]
    execution_policy_scopes: Vec<Object>,
    #[serde(default)]
    profile_bindings: Vec<Object>,
}

impl From<PlanOperation> for Operation {
    fn from(wire: PlanOperation) -> Self {
        let mut resource = Resource::new(wire.address, wire.resource_type, wire.payload);
        resource.ordering_dependencies = wire.ordering_dependencies;
        resource.refresh_dependencies = wire.refresh_dependencies;
        let extensions = those_set([
            ("execution_policy", wire.execution_policy.into()),
            ("execution_policy_scopes", wire.execution_policy_scopes.into()),
            ("profile_bindings", wire.profile_bindings.into()),
        ]);
        Self { action: wire.action, resource, extensions }
    }
}

fn those_set<const N: usize>(fields: [(&str, Value); N]) -> BTreeMap<String, Value> {
    let unset = |value: &Value| {
        value.is_null() || *value == false || value.as_array().is_some_and(Vec::is_empty)
    };
    let set = fields.into_iter().filter(|(_, value)| !unset(value));
    set.map(|(name, value)| (name.to_owned(), value)).collect()
}

/// Stops at the limit, so that an oversized plan is never held whole.
fn operations<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<Operation>, D::Error> {
    struct Bounded;

    impl<'de> Visitor<'de> for Bounded {
        type Value = Vec<Operation>;

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("a list of operations")
        }

        fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Self::Value, A::Error> {
            let mut operations = Vec::new();
            while let Some(operation) = items.next_element::<PlanOperation>()? {
                if operations.len() == MAX_OPERATIONS {
                    return Err(A::Error::custom(format!(
                        "a plan may hold at most {MAX_OPERATIONS} operations"
                    )));
                }
                operations.push(operation.into());
            }
            Ok(operations)
        }
    }

    deserializer.deserialize_seq(Bounded)
}

/// Declares a plan contract: the fields that all three share, and its own.
macro_rules! plan_contract {
    ($(#[$meta:meta])* $name:ident { $($own:tt)* }) => {
        $(#[$meta])*
        #[derive(Deserialize, JsonSchema)]
        #[serde(deny_unknown_fields)]
        pub(crate) struct $name {
            #[serde(default, deserialize_with = "operations")]
            #[schemars(with = "Vec<PlanOperation>")]
            operations: Vec<Operation>,
            #[serde(default)]
            diagnostics: Vec<Object>,
            #[serde(default)]
            observation_demands: Vec<Object>,
            operation_id: Option<String>,
            #[serde(default)]
            purpose: Purpose,
            materialization_source: Option<Object>,
            #[serde(default)]
            augmentation_scope_required: bool,
            $($own)*
        }

        impl $name {
            fn take_shared(&mut self, domain: RuntimeDomain) -> Plan {
                let mut plan = Plan::new(domain, std::mem::take(&mut self.operations));
                plan.diagnostics = self.diagnostics.drain(..).map(Value::Object).collect();
                plan.observation_demands = self.observation_demands.drain(..).map(Value::Object).collect();
                plan.operation_id = self.operation_id.take();
                plan.extensions = those_set([
                    ("purpose", (self.purpose != Purpose::Execution).then_some(self.purpose.as_str()).into()),
                    ("materialization_source", self.materialization_source.take().into()),
                    ("augmentation_scope_required", self.augmentation_scope_required.into()),
                ]);
                plan
            }
        }
    };
}

plan_contract! {
    /// What to create, update and delete so that a range matches its scenario.
    ProvisioningPlan {
        realization_authority: Authority,
        realization_envelope: Option<EnvelopeIdentity>,
        #[serde(default)]
        realization_constraints: Vec<SubstrateConstraint>,
        run_id: Option<String>,
        instantiation_id: Option<String>,
        preparation: Option<Object>,
        profile_authority: Option<Object>,
        inventory_attempt_id: Option<String>,
        #[serde(default)]
        inventory_refresh: bool,
    }
}

plan_contract! {
    /// A scenario's injects, events, scripts, stories and workflows.
    OrchestrationPlan {
        #[serde(default)]
        startup_order: Vec<Address>,
    }
}

plan_contract! {
    /// A scenario's conditions, propositions, assertions and objectives.
    EvaluationPlan {
        #[serde(default)]
        startup_order: Vec<Address>,
        run_id: Option<String>,
        instantiation_id: Option<String>,
    }
}

impl Plan {
    /// Decodes `domain`'s plan contract. It refuses unknown fields, and whatever [`Plan::check_form`] does.
    pub fn from_json(domain: RuntimeDomain, json: &[u8]) -> Result<Self, ContractError> {
        let plan = match domain {
            RuntimeDomain::Provisioning => {
                let mut wire: ProvisioningPlan = crate::json::read(json)?;
                let mut plan = wire.take_shared(domain);
                plan.authority = wire.realization_authority;
                plan.envelope = wire.realization_envelope;
                plan.constraints = wire.realization_constraints;
                plan.run_id = wire.run_id;
                plan.instantiation_id = wire.instantiation_id;
                plan.extensions.extend(those_set([
                    ("preparation", wire.preparation.into()),
                    ("profile_authority", wire.profile_authority.into()),
                    ("inventory_attempt_id", wire.inventory_attempt_id.into()),
                    ("inventory_refresh", wire.inventory_refresh.into()),
                ]));
                plan
            }
            RuntimeDomain::Orchestration => {
                let mut wire: OrchestrationPlan = crate::json::read(json)?;
                let plan = wire.take_shared(domain);
                Self { startup_order: wire.startup_order, ..plan }
            }
            RuntimeDomain::Evaluation => {
                let mut wire: EvaluationPlan = crate::json::read(json)?;
                let plan = wire.take_shared(domain);
                Self {
                    startup_order: wire.startup_order,
                    run_id: wire.run_id,
                    instantiation_id: wire.instantiation_id,
                    ..plan
                }
            }
        };
        match plan.check_form() {
            Ok(()) => Ok(plan),
            Err((address, fault)) => Err(ContractError::invalid(format!("{address} {fault}"))),
        }
    }

    /// Finds an address that is repeated, foreign to the plan's domain, or started without an operation.
    pub fn check_form(&self) -> Result<(), (&Address, &'static str)> {
        let mut seen = HashSet::with_capacity(self.operations.len());
        for Operation { resource: Resource { address, resource_type, .. }, .. } in &self.operations
        {
            let is_own = address.as_str().starts_with(self.domain.address_prefix());
            if !is_own || resource_type.domain() != self.domain {
                let fault = "has an address or a type that belongs to another kind of plan";
                return Err((address, fault));
            }
            if !seen.insert(address) {
                return Err((address, "has more than one operation"));
            }
        }
        match self.startup_order.iter().find(|address| !seen.remove(address)) {
            Some(address) => Err((address, "is started twice, or has no operation")),
            None => Ok(()),
        }
    }
}
