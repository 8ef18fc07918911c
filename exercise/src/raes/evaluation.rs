//! `evaluation_results`, `evaluation_history` and `proposition_truth_results`.

use jiff::Timestamp;
use plumbline_contracts::snapshot::Carrier;
use plumbline_contracts::{Address, Digest, ResourceType};
use serde_json::{Value, json};

use super::Results;
use crate::model::name_of;
use crate::truth::Truth;
use crate::{Judge, Millis, Standing};

/// RAES's `failed` means that something could not be judged.
#[derive(Clone, Copy)]
enum Status {
    Pending,
    Running,
    Ready(bool),
    Failed,
}

impl Status {
    fn of_reading(passed: Option<bool>) -> Self {
        passed.map_or(Self::Failed, Self::Ready)
    }

    fn of(standing: Standing) -> Self {
        match standing {
            Standing::Open => Self::Running,
            Standing::Blocked => Self::Pending,
            Standing::Passed => Self::Ready(true),
            Standing::Missed => Self::Ready(false),
            Standing::Undecided => Self::Failed,
        }
    }

    /// Adds it to `record`.
    fn on(self, mut record: Value) -> Value {
        record["status"] = json!(match self {
            Self::Pending => "pending",
            Self::Running => "running",
            Self::Ready(_) => "ready",
            Self::Failed => "failed",
        });
        if let Self::Ready(passed) = self {
            record["passed"] = json!(passed);
        }
        record
    }

    fn event(self, time: &str) -> Value {
        let kind = match self {
            Self::Pending | Self::Running => "evaluation_updated",
            Self::Ready(_) => "evaluation_ready",
            Self::Failed => "evaluation_failed",
        };
        self.on(json!({"event_type": kind, "timestamp": time}))
    }

    fn started(self, time: &str) -> Value {
        self.on(json!({"event_type": "evaluation_started", "timestamp": time}))
    }

    fn result(self, kind: ResourceType, run: &str, time: &str) -> Value {
        self.on(json!({
            "state_schema_version": "evaluation-result-state/v1",
            "resource_type": kind,
            "run_id": run,
            "observed_at": time,
            "updated_at": time,
        }))
    }
}

pub(super) fn add_pending(
    results: &mut Results,
    address: &Address,
    kind: ResourceType,
    time: Timestamp,
) {
    let time = time.to_string();
    results.add(Carrier::EvaluationResults, address, Status::Pending.result(kind, "none", &time));
    results.add(Carrier::EvaluationHistory, address, vec![Status::Pending.started(&time)]);
}

pub(super) fn add(results: &mut Results, judge: &Judge) {
    let mut add = |address: &Address,
                   kind,
                   mut changes: Vec<(Millis, Status)>,
                   at,
                   detail: &str,
                   lines: Vec<u64>| {
        if changes.is_empty() && judge.ending.is_some() {
            changes.push((judge.at, Status::Failed));
        }
        let (changed, status) = changes.last().copied().unwrap_or((0, Status::Running));
        let mut result = status.result(kind, &judge.run_id(), &judge.stamp(changed.max(at)));
        result["evidence_refs"] = json!(judge.references(lines));
        if !detail.is_empty() {
            result["detail"] = json!(detail);
        }
        let mut history = vec![Status::Running.started(&judge.stamp(0))];
        history.extend(changes.into_iter().map(|(at, status)| status.event(&judge.stamp(at))));
        results.add(Carrier::EvaluationResults, address, result);
        results.add(Carrier::EvaluationHistory, address, history);
    };
    for (address, probe) in &judge.probes {
        let changes = probe.changes.iter().map(|(at, passed)| (*at, Status::of_reading(*passed)));
        let at = probe.sample.as_ref().map_or(0, |sample| sample.at);
        let lines = probe.sample.iter().map(|sample| sample.value.line).collect();
        // What a guest printed stays in the log: more people may read a snapshot.
        add(address, ResourceType::ConditionBinding, changes.collect(), at, "", lines);
    }
    for (address, verdict) in &judge.verdicts {
        let changes = verdict.history.iter().map(|(at, standing)| (*at, Status::of(*standing)));
        let at = verdict.judgement.as_ref().map_or(0, |judgement| judgement.at);
        let lines = verdict.judgement.iter().flat_map(|it| it.evidence.clone()).collect();
        add(
            address,
            ResourceType::Objective,
            changes.collect(),
            at,
            &judge.grounds(address),
            lines,
        );
    }
    for address in judge.exercise.assertions.keys() {
        results.add(Carrier::PropositionTruthResults, address, truth_result(judge, address));
    }
}

fn truth_result(judge: &Judge, address: &Address) -> Value {
    let assertion = &judge.exercise.assertions[address];
    let proposition = &assertion.proposition;
    let evaluation = judge.last_evaluation(address);
    let is_observed = judge.exercise.propositions[proposition].is_observed;
    let mut result = json!({
        "schema_version": "proposition-truth-result/v1",
        "result_id": format!("{}/{}", judge.run_id(), name_of(address)),
        "proposition_address": proposition,
        "assertion_address": address,
        "assertion_polarity": if assertion.is_negative { "negative" } else { "positive" },
        "evaluation_basis": if is_observed { "observed_state" } else { "declared_state" },
        "proposition_outcome": evaluation.truth.negated_if(assertion.is_negative).value(),
        "assertion_outcome": evaluation.truth.value(),
        "evidence_refs": judge.references(evaluation.lines()),
    });
    match (evaluation.truth, evaluation.evidence.first()) {
        (Truth::Unknown(reason), _) => result["indeterminacy_reason"] = json!(reason),
        (Truth::Decided(holds), Some((condition, _))) => {
            let entries = &judge.header().definition.entries;
            let probe = entries.iter().find(|entry| entry.resource.address == *condition);
            result["probe_binding"] = json!({
                "binding_id": condition,
                "implementation_id": "plumbline-command-probe",
                "implementation_version": "1",
                "artifact_digest": probe.map(|entry| Digest::of(entry.resource.payload.as_str())),
                "backend_manifest_ref": judge.header().backend,
                "proposition_address": proposition,
                "capability_refs": ["command-probe"],
            });
            result["temporal_context"] = json!({
                "boundary_ref": format!("{}/{}", judge.run_id(), judge.stamp(evaluation.at)),
                "time_domain": "scenario_time",
                "clock_authority": "plumbline-host",
            });
            // It was only sampled.
            if holds && assertion.is_invariant() {
                result["loss_disclosures"] =
                    json!([{"kind": "lossy", "within_admissible_bound": true}]);
            }
        }
        _ => result["unsupported_capability_refs"] = json!(["declared-state"]),
    }
    result
}
