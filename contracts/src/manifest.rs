//! `backend-manifest-v2`. A manifest's capabilities are derived from an envelope, never written beside it.

mod exercises;
mod inventories;

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::authority::VerificationScope;
use crate::envelope::{OperatingSystem, terms};
use crate::error::{distinct, is_word, require};
use crate::term::vocabulary;
use crate::{Concern, ContractError, Envelope, EnvelopeIdentity, Strength};

const ENVELOPE_CONTRACT: &str = "realization-envelope-v1";

vocabulary! {
    /// The version of this contract.
    #[derive(Default)]
    ManifestVersion {
        #[default]
        V2 = "backend-manifest/v2",
    }
}

vocabulary! {
    /// The loosest authority that a backend can work under.
    #[non_exhaustive]
    SupportMode {
        ExactOnly = "exact-only",
        Constrained = "constrained",
        OpenRealization = "open-realization",
    }
}

/// What a backend tells a planner about itself.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Manifest {
    #[serde(default)]
    schema_version: ManifestVersion,
    identity: Identity,
    #[schemars(length(min = 1))]
    supported_contract_versions: Vec<String>,
    compatibility: Compatibility,
    #[schemars(length(min = 1))]
    realization_support: Vec<Support>,
    #[schemars(length(min = 1))]
    concept_bindings: Vec<ConceptBinding>,
    #[serde(default)]
    constraints: BTreeMap<String, String>,
    capabilities: Capabilities,
    /// The envelope that it was derived from.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub realization_envelope: Option<EnvelopeIdentity>,
    #[serde(skip_serializing_if = "Option::is_none")]
    configuration_registry: Option<Map<String, Value>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    domain_profile_context_digest: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    execution_policy: Option<Map<String, Value>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Identity {
    name: String,
    version: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Compatibility {
    #[schemars(length(min = 1))]
    processors: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct ConceptBinding {
    scope: String,
    family: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Support {
    domain: String,
    support_mode: SupportMode,
    #[serde(default)]
    supported_constraint_kinds: Vec<String>,
    #[serde(default)]
    supported_exact_requirement_kinds: Vec<String>,
    #[schemars(length(min = 1))]
    disclosure_kinds: Vec<String>,
    #[serde(default)]
    observation_capabilities: BTreeMap<String, ObservationCapability>,
    #[serde(default)]
    constraints: BTreeMap<String, String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    artifact_mechanisms: Vec<Value>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    process_resource_limits: Vec<Value>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct ObservationCapability {
    verification_scope: VerificationScope,
    observation_strength: Strength,
}

/// Components other than the provisioner are carried as written.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Capabilities {
    provisioner: Provisioner,
    orchestrator: Option<Map<String, Value>>,
    evaluator: Option<Map<String, Value>>,
    participant_runtime: Option<Map<String, Value>>,
    observation: Option<Map<String, Value>>,
    cleanup: Option<Map<String, Value>>,
    recovery_observation: Option<Map<String, Value>>,
    time: Option<Map<String, Value>>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
struct Provisioner {
    name: String,
    supported_node_types: Vec<String>,
    supported_os_families: Vec<String>,
    supported_node_architectures: Vec<String>,
    operating_systems: Vec<OperatingSystem>,
    supported_content_types: Vec<String>,
    supported_account_features: Vec<String>,
    supported_domain_profiles: Vec<Value>,
    supported_service_materialization_profiles: Vec<Value>,
    supported_generated_artifact_kinds: Vec<Value>,
    supported_generated_artifact_delivery_modes: Vec<String>,
    supported_regeneration_scopes: Vec<String>,
    supports_acls: bool,
    supports_accounts: bool,
    supports_generated_artifacts: bool,
    supports_persistent_volumes: bool,
    max_total_nodes: Option<u64>,
    constraints: BTreeMap<String, String>,
}

fn owned<T: for<'a> From<&'a str>>(terms: &[&str]) -> Vec<T> {
    terms.iter().map(|&term| term.into()).collect()
}

impl Provisioner {
    fn of(envelope: &Envelope) -> Self {
        let configuration = envelope.configuration();
        let places = |term: &str| {
            configuration.supported_content_types.iter().any(|supported| supported == term)
        };
        let profiles = configuration.supported_domain_profiles.iter().cloned();
        let mut provisioner = Self {
            name: format!("plumbline-{}-provisioner", envelope.backend()),
            supported_node_types: configuration.supported_node_types.clone(),
            supported_os_families: configuration.supported_os_families.clone(),
            supported_node_architectures: vec![configuration.architecture.clone()],
            operating_systems: configuration.operating_systems.clone(),
            supported_content_types: configuration.supported_content_types.clone(),
            supported_account_features: configuration.supported_account_features.clone(),
            supported_domain_profiles: profiles.map(Value::from).collect(),
            supports_acls: configuration.supports_acls,
            supports_accounts: !configuration.supported_account_features.is_empty(),
            supports_generated_artifacts: places(terms::GENERATED_ARTIFACT),
            supports_persistent_volumes: places(terms::PERSISTENT_VOLUME),
            ..Self::default()
        };
        if provisioner.supports_generated_artifacts {
            provisioner.supported_generated_artifact_kinds =
                owned(&["certificate_bundle", "random_value", "ssh_key_bundle"]);
            provisioner.supported_generated_artifact_delivery_modes = owned(&["mount"]);
            provisioner.supported_regeneration_scopes = owned(&["once"]);
        }
        provisioner
    }
}

fn is_family(name: &str) -> bool {
    name.starts_with(|c: char| c.is_ascii_lowercase()) && name.split('-').all(is_word)
}

impl Support {
    fn check(&self) -> Result<(), String> {
        require(!self.disclosure_kinds.is_empty(), "`disclosure_kinds` is empty")?;
        let is_constrainable = !self.supported_constraint_kinds.is_empty();
        require(
            is_constrainable || !self.supported_exact_requirement_kinds.is_empty(),
            "an item of `realization_support` supports no kind of requirement",
        )?;
        require(
            !(is_constrainable && self.support_mode == SupportMode::ExactOnly),
            "`exact-only` support cannot list `supported_constraint_kinds`",
        )
    }

    fn of(envelope: &Envelope) -> Self {
        let mut observation_capabilities = BTreeMap::new();
        for concern in [Concern::ComputeSubstrate, Concern::OperatingSystem] {
            let observation_strength = envelope.disclosure(concern).observation_strength;
            if observation_strength != Strength::None {
                let verification_scope = VerificationScope::Presence;
                let capability = ObservationCapability { verification_scope, observation_strength };
                observation_capabilities.insert(concern.to_string(), capability);
            }
        }
        let mut exact_kinds = vec!["declared-capability-match"];
        for kind in inventories::read_back(envelope) {
            let capability = ObservationCapability {
                verification_scope: VerificationScope::Configuration,
                observation_strength: Strength::Guest,
            };
            observation_capabilities.insert(kind.to_owned(), capability);
            exact_kinds.push(kind);
        }
        Self {
            domain: "runtime-realization".to_owned(),
            support_mode: SupportMode::Constrained,
            supported_constraint_kinds: owned(&[
                "compute-substrate",
                "content-type",
                "node-architecture",
                "node-type",
                "os-distribution",
                "os-family",
                "os-version",
            ]),
            supported_exact_requirement_kinds: owned(&exact_kinds),
            disclosure_kinds: owned(&[
                "backend-manifest-v2",
                "operation-status-v1",
                "runtime-snapshot-v1",
            ]),
            observation_capabilities,
            constraints: BTreeMap::new(),
            artifact_mechanisms: Vec::new(),
            process_resource_limits: Vec::new(),
        }
    }
}

impl Manifest {
    /// The manifest of a backend, in this version, under `envelope`.
    pub fn derive(envelope: &Envelope, version: &str) -> Self {
        let bindings = [("supported_node_types", "assets"), ("supported_os_families", "assets")];
        let bind = |(field, family): (&str, &str)| ConceptBinding {
            scope: format!("capabilities.provisioner.{field}"),
            family: family.to_owned(),
        };
        Self {
            schema_version: ManifestVersion::V2,
            identity: Identity {
                name: format!("plumbline-{}", envelope.backend()),
                version: version.to_owned(),
            },
            supported_contract_versions: owned(&[
                "backend-manifest-v2",
                ENVELOPE_CONTRACT,
                "provisioning-plan-v1",
                "operation-receipt-v1",
                "operation-status-v1",
                "runtime-snapshot-v1",
            ]),
            compatibility: Compatibility { processors: owned(&["raes-reference-processor"]) },
            realization_support: vec![Support::of(envelope)],
            concept_bindings: bindings.map(bind).into(),
            constraints: BTreeMap::new(),
            capabilities: Capabilities {
                provisioner: Provisioner::of(envelope),
                ..Capabilities::default()
            },
            realization_envelope: Some(envelope.identity()),
            configuration_registry: None,
            domain_profile_context_digest: None,
            execution_policy: None,
        }
    }

    /// Whether it names `envelope` and claims exactly what follows from it, with or without exercises.
    pub fn is_derived_from(&self, envelope: &Envelope) -> bool {
        let derived = Self::derive(envelope, &self.identity.version);
        *self == if self.has_exercises() { derived.with_exercises() } else { derived }
    }

    /// The form that `raes processor plan --manifest` takes, which may not name an envelope.
    #[must_use]
    pub fn without_envelope(mut self) -> Self {
        self.realization_envelope = None;
        self.supported_contract_versions.retain(|contract| contract != ENVELOPE_CONTRACT);
        self
    }

    /// Decodes a manifest and checks it.
    pub fn from_json(json: &[u8]) -> Result<Self, ContractError> {
        let manifest: Self = crate::json::read(json)?;
        manifest.check().map_err(ContractError::Invalid)?;
        Ok(manifest)
    }

    fn check(&self) -> Result<(), String> {
        let provisioner = &self.capabilities.provisioner;
        let names = [&self.identity.name, &self.identity.version, &provisioner.name];
        let are_named = names.iter().all(|name| !name.is_empty());
        require(are_named, "the backend and its provisioner need a name and a version")?;
        let lists = [
            ("supported_contract_versions", &self.supported_contract_versions),
            ("compatibility.processors", &self.compatibility.processors),
            ("supported_node_types", &provisioner.supported_node_types),
            ("supported_os_families", &provisioner.supported_os_families),
        ];
        for (name, list) in lists {
            let is_sound = !list.is_empty() && distinct(list);
            require(is_sound, format_args!("`{name}` is empty or repeats a term"))?;
        }
        let scopes: Vec<_> = self.concept_bindings.iter().map(|binding| &binding.scope).collect();
        let has_scopes = !scopes.is_empty() && distinct(&scopes);
        require(has_scopes, "`concept_bindings` is empty or repeats a scope")?;
        let are_families = self.concept_bindings.iter().all(|binding| is_family(&binding.family));
        require(are_families, "a concept family is lower-case words joined by hyphens")?;
        require(!self.realization_support.is_empty(), "`realization_support` is empty")?;
        self.realization_support.iter().try_for_each(Support::check)?;
        require(
            self.realization_envelope.is_some()
                == self.supported_contract_versions.iter().any(|c| c == ENVELOPE_CONTRACT),
            "a manifest names an envelope exactly when it supports the envelope contract",
        )
    }
}
