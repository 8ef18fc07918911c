//! `runtime-snapshot-v1`: the state of a range. A decoded one is only a claim until admission has judged it.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::{Error as _, MapAccess, Visitor};
use serde::ser::{SerializeMap, SerializeStruct};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::{Map, Value, json};

use crate::authority::{Mode, Provenance};
use crate::term::vocabulary;
use crate::{Address, EnvelopeIdentity, Payload, Resource, ResourceType, RuntimeDomain};

const VERSION: &str = "runtime-snapshot/v1";

vocabulary! {
    /// A part of a snapshot that is carried as written.
    #[non_exhaustive]
    Carrier {
        Metadata = "metadata",
        OrchestrationResults = "orchestration_results",
        OrchestrationHistory = "orchestration_history",
        EvaluationResults = "evaluation_results",
        EvaluationHistory = "evaluation_history",
        PropositionTruthResults = "proposition_truth_results",
        RealizationObservations = "realization_observations",
        MaterializationAttestations = "materialization_attestations",
        TimeModelState = "time_model_state",
        TimeManagementContexts = "time_management_contexts",
        ParticipantEpisodeResults = "participant_episode_results",
        ParticipantEpisodeHistory = "participant_episode_history",
        ParticipantEpisodeClosureRecords = "participant_episode_closure_records",
        ParticipantBehaviorHistory = "participant_behavior_history",
        ParticipantControlHistory = "participant_control_history",
        ParticipantCrossingHistory = "participant_crossing_history",
        ParticipantControlEvaluationHistory = "participant_control_evaluation_history",
        ParticipantOutcomeHistory = "participant_outcome_history",
        ParticipantAutonomousExecutionStates = "participant_autonomous_execution_states",
        ParticipantExecutionServices = "participant_execution_services",
        ParticipantResourceBudgetStates = "participant_resource_budget_states",
        ParticipantResourcePoolStates = "participant_resource_pool_states",
        ParticipantResourceBudgetEvents = "participant_resource_budget_events",
        MixedCompositionStates = "mixed_composition_states",
        MixedCompositionHistory = "mixed_composition_history",
        InformationStateHistory = "information_state_history",
        SharedStateRecords = "shared_state_records",
        SharedStateHistory = "shared_state_history",
        JointActionRecords = "joint_action_records",
    }
}

impl Carrier {
    /// The domain whose plans may change it, if any may.
    pub const fn owner(self) -> Option<RuntimeDomain> {
        match self {
            Self::OrchestrationResults | Self::OrchestrationHistory => {
                Some(RuntimeDomain::Orchestration)
            }
            Self::EvaluationResults | Self::EvaluationHistory | Self::PropositionTruthResults => {
                Some(RuntimeDomain::Evaluation)
            }
            _ => None,
        }
    }

    /// Its value when it holds nothing.
    pub fn empty(self) -> Value {
        match self {
            Self::RealizationObservations | Self::MaterializationAttestations => {
                Value::Array(Vec::new())
            }
            Self::TimeModelState => Value::Null,
            _ => Value::Object(Map::new()),
        }
    }

    /// Whether `value` has this carrier's outer shape.
    pub fn fits(self, value: &Value) -> bool {
        match self.empty() {
            Value::Array(_) => value.is_array(),
            Value::Null => value.is_null() || value.is_object(),
            _ => value.is_object(),
        }
    }
}

/// Whether each item has the fields that RAES requires of an observation.
fn are_observations(list: &Value) -> bool {
    const REQUIRED: [&str; 6] = [
        "address",
        "field_path",
        "domain",
        "requirement_kind",
        "verification_scope",
        "observation_strength",
    ];
    let is_complete = |item: &Value| REQUIRED.iter().all(|field| item[field].is_string());
    list.as_array().into_iter().flatten().all(is_complete)
}

/// One resource that exists.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(try_from = "SnapshotEntry")]
#[schemars(with = "SnapshotEntry")]
#[non_exhaustive]
pub struct Entry {
    /// Who owns it.
    pub domain: RuntimeDomain,
    /// What it is, with its secrets redacted.
    pub resource: Resource,
    /// A backend's word for it, such as `applied`. It plays no part in planning.
    pub status: String,
}

impl Entry {
    /// The entry of `resource`, under the domain of its type.
    pub fn new(resource: Resource, status: &str) -> Self {
        Self { domain: resource.resource_type.domain(), resource, status: status.to_owned() }
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct SnapshotEntry {
    address: Address,
    #[schemars(with = "RuntimeDomain")]
    domain: String,
    resource_type: ResourceType,
    #[serde(default)]
    payload: Payload,
    #[serde(default)]
    ordering_dependencies: Vec<Address>,
    #[serde(default)]
    refresh_dependencies: Vec<Address>,
    #[serde(default)]
    profile_bindings: Vec<Value>,
    status: Option<String>,
}

impl TryFrom<SnapshotEntry> for Entry {
    type Error = String;

    fn try_from(wire: SnapshotEntry) -> Result<Self, String> {
        let address = wire.address;
        let domain =
            wire.domain.parse().map_err(|_| format!("{address} has an unknown runtime domain"))?;
        if !wire.profile_bindings.is_empty() {
            return Err(format!("{address} has profile bindings, which are not supported"));
        }
        let mut resource = Resource::new(address, wire.resource_type, wire.payload);
        resource.ordering_dependencies = wire.ordering_dependencies;
        resource.refresh_dependencies = wire.refresh_dependencies;
        Ok(Self { domain, resource, status: wire.status.unwrap_or_else(|| "ready".to_owned()) })
    }
}

impl Serialize for Entry {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut entry = serializer.serialize_struct("Entry", 7)?;
        entry.serialize_field("address", &self.resource.address)?;
        entry.serialize_field("domain", &self.domain)?;
        entry.serialize_field("resource_type", &self.resource.resource_type)?;
        entry.serialize_field("payload", &self.resource.payload)?;
        entry.serialize_field("ordering_dependencies", &self.resource.ordering_dependencies)?;
        entry.serialize_field("refresh_dependencies", &self.resource.refresh_dependencies)?;
        entry.serialize_field("status", &self.status)?;
        entry.end()
    }
}

/// Who decided one realized value.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[allow(missing_docs, reason = "the fields are those of an authority row")]
pub struct ProvenanceRecord {
    pub address: Address,
    pub field_path: String,
    pub domain: String,
    pub requirement_kind: String,
    pub explicitness: Mode,
    pub provenance: Provenance,
    pub governing_scope: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub artifact_satisfaction: Option<Box<Value>>,
}

/// The state of a range.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Snapshot {
    /// What exists, by address.
    pub entries: BTreeMap<Address, Entry>,
    /// The envelope under which it was realized.
    pub envelope: Option<EnvelopeIdentity>,
    /// Who decided each realized value. Admission writes this, and no backend does.
    pub provenance: Vec<ProvenanceRecord>,
    /// The other carriers that hold something.
    pub carriers: BTreeMap<Carrier, Value>,
}

impl Snapshot {
    /// The resources of one domain, by address.
    pub fn resources(&self, domain: RuntimeDomain) -> impl Iterator<Item = &Resource> {
        let own = self.entries.values().filter(move |entry| entry.domain == domain);
        own.map(|entry| &entry.resource)
    }

    /// What `carrier` holds.
    pub fn carrier(&self, carrier: Carrier) -> Cow<'_, Value> {
        self.carriers.get(&carrier).map_or_else(|| Cow::Owned(carrier.empty()), Cow::Borrowed)
    }
}

impl Serialize for Snapshot {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("schema_version", VERSION)?;
        map.serialize_entry("entries", &self.entries)?;
        map.serialize_entry("realization_envelope", &self.envelope)?;
        map.serialize_entry("realization_provenance", &self.provenance)?;
        for &carrier in Carrier::ALL {
            map.serialize_entry(&carrier, &self.carrier(carrier))?;
        }
        map.end()
    }
}

impl<'de> Deserialize<'de> for Snapshot {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(SnapshotVisitor)
    }
}

struct SnapshotVisitor;

impl<'de> Visitor<'de> for SnapshotVisitor {
    type Value = Snapshot;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a runtime snapshot")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Snapshot, A::Error> {
        let mut snapshot = Snapshot::default();
        while let Some(key) = map.next_key::<String>()? {
            match key.as_str() {
                "schema_version" if map.next_value::<String>()? == VERSION => {}
                "schema_version" => {
                    return Err(A::Error::custom(format!("`schema_version` must be `{VERSION}`")));
                }
                "entries" => snapshot.entries = map.next_value()?,
                "realization_envelope" => snapshot.envelope = map.next_value()?,
                "realization_provenance" => snapshot.provenance = map.next_value()?,
                _ => {
                    let carrier: Carrier =
                        key.parse().map_err(|_| A::Error::unknown_field(&key, &[]))?;
                    let value: Value = map.next_value()?;
                    let is_observations = carrier == Carrier::RealizationObservations;
                    if !carrier.fits(&value) || is_observations && !are_observations(&value) {
                        return Err(A::Error::custom(format!("`{carrier}` has the wrong shape")));
                    }
                    if value != carrier.empty() {
                        snapshot.carriers.insert(carrier, value);
                    }
                }
            }
        }
        match snapshot.entries.iter().find(|(key, entry)| **key != entry.resource.address) {
            Some((key, _)) => {
                Err(A::Error::custom(format!("the entry under {key} has another address")))
            }
            None => Ok(snapshot),
        }
    }
}

impl JsonSchema for Snapshot {
    fn schema_name() -> Cow<'static, str> {
        "Snapshot".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        let mut properties = json!({
            "schema_version": {"const": VERSION},
            "entries": generator.subschema_for::<BTreeMap<Address, Entry>>(),
            "realization_envelope": generator.subschema_for::<Option<EnvelopeIdentity>>(),
            "realization_provenance": generator.subschema_for::<Vec<ProvenanceRecord>>(),
        });
        for carrier in Carrier::ALL {
            properties[carrier.as_str()] = match carrier.empty() {
                Value::Array(_) => json!({"type": "array"}),
                Value::Null => json!({"type": ["object", "null"]}),
                _ => json!({"type": "object"}),
            };
        }
        json_schema!({
            "description": "The state of a range.",
            "type": "object",
            "properties": properties,
            "additionalProperties": false,
        })
    }
}
