//! Writes a plan, for the wire or for its digests. Both stream, so neither holds the expanded plan.

use std::collections::BTreeMap;

use serde::ser::{Error as _, SerializeMap};
use serde::{Serialize, Serializer};
use serde_json::Value;
use serde_json::value::RawValue;

use super::{Operation, Plan};
use crate::authority::Rows;
use crate::canonical::Form;
use crate::{ContractError, Digest, RuntimeDomain};

/// A member of a plan or of an operation. Members are gathered in a sorted map, which is canonical order.
#[derive(Serialize)]
#[serde(untagged)]
enum Member<'a> {
    Tree(Box<RawValue>),
    Operations(Operations<'a>),
    Authority(Rows<'a>),
}

fn members(plan: &Plan, form: Form) -> Result<BTreeMap<&str, Member<'_>>, ContractError> {
    let mut trees = vec![("observation_demands", form.tree(&plan.observation_demands)?)];
    trees.push(("diagnostics", Form::Wire.tree(&plan.diagnostics)?));
    let mut members =
        BTreeMap::from([("operations", Member::Operations(Operations(&plan.operations, form)))]);
    if plan.domain == RuntimeDomain::Provisioning {
        members.insert("realization_authority", Member::Authority(Rows(&plan.authority, form)));
        trees.push(("realization_constraints", form.tree(&plan.constraints)?));
        trees.push(("realization_envelope", form.tree(&plan.envelope)?));
    } else {
        trees.push(("startup_order", form.tree(&plan.startup_order)?));
    }
    if plan.domain != RuntimeDomain::Orchestration {
        trees.push(("run_id", form.tree(&plan.run_id)?));
        trees.push(("instantiation_id", form.tree(&plan.instantiation_id)?));
    }
    if plan.domain == RuntimeDomain::Provisioning || plan.operation_id.is_some() {
        trees.push(("operation_id", form.tree(&plan.operation_id)?));
    }
    for (name, value) in &plan.extensions {
        trees.push((name, form.tree(value)?));
    }
    trees.retain(|(_, tree)| form == Form::Wire || tree.get() != "null");
    members.extend(trees.into_iter().map(|(name, tree)| (name, Member::Tree(tree))));
    Ok(members)
}

struct Operations<'a>(&'a [Operation], Form);

impl Serialize for Operations<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.0.iter().map(|operation| Step(operation, self.1)))
    }
}

struct Step<'a>(&'a Operation, Form);

impl Serialize for Step<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Self(Operation { action, resource, extensions }, form) = self;
        let extension = |map: &mut S::SerializeMap, name: &'static str| {
            let tree = extensions.get(name).map(|value: &Value| form.tree(value)).transpose();
            Form::Hashed.nullable(map, name, tree.map_err(S::Error::custom)?)
        };
        // The keys are in canonical order.
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("action", action)?;
        map.serialize_entry("address", &resource.address)?;
        extension(&mut map, "execution_policy")?;
        extension(&mut map, "execution_policy_scopes")?;
        map.serialize_entry("ordering_dependencies", &resource.ordering_dependencies)?;
        map.serialize_entry("payload", &resource.payload)?;
        extension(&mut map, "profile_bindings")?;
        map.serialize_entry("refresh_dependencies", &resource.refresh_dependencies)?;
        map.serialize_entry("resource_type", &resource.resource_type)?;
        map.end()
    }
}

impl Serialize for Plan {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        members(self, Form::Wire).map_err(S::Error::custom)?.serialize(serializer)
    }
}

impl Plan {
    /// RAES's `provisioning_plan_digest`: the hash of the plan alone.
    pub fn content_digest(&self) -> Result<Digest, ContractError> {
        Digest::of_stream(&members(self, Form::Hashed)?)
    }

    /// RAES's `runtime_plan_digest`, which is what a planner authorizes.
    pub fn runtime_digest(&self) -> Result<Digest, ContractError> {
        #[derive(Serialize)]
        struct Hashed<T> {
            domain: RuntimeDomain,
            plan: T,
        }
        Digest::of_stream(&Hashed { domain: self.domain, plan: members(self, Form::Hashed)? })
    }

    /// The `request_commitment` of a receipt. Redact the plan first: the result is public.
    pub fn request_commitment(&self) -> Result<Digest, ContractError> {
        #[derive(Serialize)]
        struct Hashed<T> {
            base_snapshot: (),
            domain: String,
            request: T,
        }
        let domain = format!("raes.runtime.control-plane.{}.request-commitment/v1", self.domain);
        let request = members(self, Form::Hashed)?;
        Digest::of_stream(&Hashed { base_snapshot: (), domain, request })
    }
}
