//! An exercise as RAES's plans state it, with the little that it needs to know of the range.

use std::collections::BTreeMap;

use plumbline_contracts::participants::Participants;
use plumbline_contracts::{
    Address, ContractError, Digest, Entry, Inputs, InstanceName, Resource, ResourceType,
    RuntimeDomain, Snapshot,
};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Invalid;

/// All that a run is told. A log starts with it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Definition {
    /// The evaluation and orchestration resources.
    pub entries: Vec<Entry>,
    /// The node that is or holds each subject of a proposition, where one does.
    pub holders: BTreeMap<String, Address>,
    /// The user of each binding that has a role.
    pub users: BTreeMap<Address, String>,
    /// The machines of each node that has a binding.
    pub instances: BTreeMap<Address, Vec<InstanceName>>,
    /// Who takes part.
    pub participants: Participants,
}

impl Definition {
    /// The exercise among `resources`, which are those of all three domains. `instances` names a node's machines.
    pub fn of<'a>(
        resources: impl IntoIterator<Item = &'a Resource>,
        instances: impl Fn(&Address) -> Vec<InstanceName>,
        participants: Participants,
    ) -> Result<Self, Invalid> {
        let all: BTreeMap<&str, &Resource> =
            resources.into_iter().map(|it| (it.address.as_str(), it)).collect();
        let mut definition = Self { participants, ..Self::default() };
        for resource in all.values() {
            if resource.resource_type.domain() == RuntimeDomain::Provisioning {
                continue;
            }
            definition.entries.push(Entry::new(Resource::clone(resource), "applied"));
            let payload = resource.payload.to_value();
            let subjects = payload["subject_addresses"].as_array().into_iter().flatten();
            for subject in subjects.filter_map(Value::as_str) {
                definition.holders.extend(holder(&all, subject).map(|it| (subject.into(), it)));
            }
            if let Some(node) = payload["node_address"].as_str() {
                let missing = format!("is bound to {node}, which is missing");
                let node = all.get(node).ok_or_else(|| Invalid::new(&resource.address, missing))?;
                definition.instances.insert(node.address.clone(), instances(&node.address));
                let user = user(resource, payload["role_name"].as_str(), node)?;
                definition.users.extend(user.map(|user| (resource.address.clone(), user)));
            }
        }
        Ok(definition)
    }

    /// Whether there is nothing to run.
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// The payloads of one type.
    pub(super) fn read<T: DeserializeOwned>(
        &self,
        kind: ResourceType,
    ) -> Result<BTreeMap<Address, T>, Invalid> {
        let resources = self.entries.iter().map(|entry| &entry.resource);
        let decode = |resource: &Resource| match serde_json::from_value(resource.payload.to_value())
        {
            Ok(payload) => Ok((resource.address.clone(), payload)),
            Err(error) => {
                Err(Invalid::new(&resource.address, format_args!("cannot be read: {error}")))
            }
        };
        resources.filter(|resource| resource.resource_type == kind).map(decode).collect()
    }
}

fn holder(all: &BTreeMap<&str, &Resource>, subject: &str) -> Option<Address> {
    let Some(resource) = all.get(subject) else {
        // A service is no resource, and its address goes on from its node's.
        let mut prefixes =
            subject.rmatch_indices('.').filter_map(|(at, _)| all.get(&subject[..at]));
        return prefixes
            .find(|it| it.resource_type == ResourceType::Node)
            .map(|it| it.address.clone());
    };
    if resource.resource_type == ResourceType::Node {
        return Some(resource.address.clone());
    }
    let payload = resource.payload.to_value();
    let node = payload["target_address"].as_str().or(payload["node_address"].as_str())?;
    all.get(node).map(|node| node.address.clone())
}

/// A role that cannot be found must not mean root.
fn user(
    binding: &Resource,
    role: Option<&str>,
    node: &Resource,
) -> Result<Option<String>, Invalid> {
    let Some(role) = role.filter(|role| !role.is_empty()) else { return Ok(None) };
    match node.payload.to_value()["spec"]["node"]["roles"][role]["username"].as_str() {
        Some(user) => Ok(Some(user.to_owned())),
        None => {
            let fault = format_args!("has the role `{role}`, which its node lacks");
            Err(Invalid::new(&binding.address, fault))
        }
    }
}

/// What a run is tied to: every resource of a range, and the files and images that they name.
///
/// Results, checkpoints and restarts move a range's revision, and leave this as it is.
pub fn plan_digest(snapshot: &Snapshot, inputs: &Inputs) -> Result<Digest, ContractError> {
    let mut text = inputs.digest()?.to_string();
    for (address, entry) in &snapshot.entries {
        text.extend([address.as_str(), Digest::of(entry.resource.payload.as_str()).as_str()]);
    }
    Ok(Digest::of(text))
}
