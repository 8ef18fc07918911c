//! What a backend tells planners if exercises can be run on its machines.

use serde_json::{Map, Value, json};

use super::{Manifest, owned};

const EVIDENCE_CONTRACT: &str = "experiment-evidence-record-v1";

fn object(value: Value) -> Option<Map<String, Value>> {
    value.as_object().cloned()
}

impl Manifest {
    /// The same, for a backend that takes evaluation and orchestration plans, and has machines to run them on.
    #[must_use]
    pub fn with_exercises(mut self) -> Self {
        let name = |part: &str| format!("{}-{part}", self.identity.name);
        self.capabilities.evaluator = object(json!({
            "name": name("evaluator"),
            "supported_sections": ["assertions", "conditions", "objectives", "propositions"],
            "supports_scoring": false,
            "supports_objectives": true,
            "supported_predicate_families": ["boolean", "number", "presence", "string"],
            "supported_quantifiers": ["all", "any", "at_least"],
            "supported_truth_outcomes": ["false", "true", "unknown", "unsupported"],
            "supported_evidence_channels": ["log"],
            "supported_time_domains": ["scenario_time"],
            "preserves_binding_provenance": true,
            "supports_deferred_expected_comparison": true,
        }));
        self.capabilities.orchestrator = object(json!({
            "name": name("orchestrator"),
            "supported_sections": ["events", "injects", "scripts", "stories", "workflows"],
            "supports_workflows": true,
            "supports_assertion_refs": true,
            "supports_inject_bindings": true,
            "supported_workflow_features": [
                "call", "cancellation", "compensation", "decision", "failure-transitions",
                "parallel-barrier", "retry", "switch", "timeouts",
            ],
            "supported_workflow_state_predicates": ["attempt-counts", "outcome-matching"],
        }));
        self.capabilities.observation = object(json!({
            "name": name("run-log"),
            "supported_capture_kinds": ["log"],
            "supported_channel_kinds": ["backend-log"],
            "supported_evidence_contracts": [EVIDENCE_CONTRACT],
            "supported_media_types": ["application/json"],
            "supported_sealing_modes": ["digest"],
            "supports_redaction": false,
            "supports_loss_disclosure": true,
            "capture_offers": [readings()],
            "constraints": {"format": "readings are lines of a run's log, and no separate records are written"},
        }));
        self.supported_contract_versions.extend(owned(&[
            "evaluation-plan-v1",
            "evaluation-result-envelope-v1",
            "evaluation-history-event-stream-v1",
            "proposition-truth-result-v1",
            "orchestration-plan-v1",
            "workflow-result-envelope-v1",
            "workflow-history-event-stream-v1",
            EVIDENCE_CONTRACT,
        ]));
        self
    }

    /// Whether it claims that exercises can be run.
    pub fn has_exercises(&self) -> bool {
        self.capabilities.evaluator.is_some()
    }
}

/// The readings of conditions, unredacted, under the digest of the log.
fn readings() -> Value {
    json!({
        "offer_id": "readings",
        "offer_version": "1",
        "output_contract": EVIDENCE_CONTRACT,
        "field_selectors": [""],
        "artifact_roles": ["*"],
        "media_types": ["application/json"],
        "capture_kind": "log",
        "source_classes": ["*"],
        "source_refs": ["*"],
        "scopes": ["*"],
        "channel_kinds": ["backend-log"],
        "window_kinds": ["assertion_evaluation"],
        "integrity_modes": ["checksum"],
        "sensitivity": "plain",
        "availability": "available",
        "fidelity": "complete",
        "disclosure": "full",
        "retention_policy_refs": ["run_lifetime"],
        "export_policy": "not-required",
        "redaction_policy": null,
    })
}
