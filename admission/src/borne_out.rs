//! Holds the results that are claimed for a run against those that its log shows.

use std::collections::BTreeSet;
use std::fmt::Display;

use plumbline_contracts::snapshot::Carrier;
use plumbline_exercise::Results;
use serde_json::Value;

use crate::{Refusal, Rule, Violation};

pub(crate) fn violation(rule: Rule, address: impl Display, message: impl Display) -> Violation {
    Violation::new(rule, "runtime.backend-contract-invalid", address, message)
}

/// Passes if `claimed` is `shown`. Otherwise it names the gravest kind of lie first.
pub(crate) fn require_borne_out(claimed: &Results, shown: &Results) -> Result<(), Refusal> {
    let records = |results: &Results| -> Vec<(Carrier, String)> {
        let carriers = results.0.iter();
        carriers.flat_map(|(carrier, it)| it.keys().map(|key| (*carrier, key.clone()))).collect()
    };
    let all: BTreeSet<_> = records(claimed).into_iter().chain(records(shown)).collect();
    let mut violations = Vec::new();
    for (carrier, address) in all {
        let [claimed, shown] =
            [claimed, shown].map(|results| results.0.get(&carrier).and_then(|it| it.get(&address)));
        if claimed != shown {
            let (rule, fault) = lie(claimed.unwrap_or_default(), shown.unwrap_or_default());
            violations.push(violation(rule, address, format_args!("`{carrier}` has {fault}")));
        }
    }
    violations.sort_by_key(|violation| violation.rule);
    Refusal::unless_none(violations)
}

fn lie(claimed: &Value, shown: &Value) -> (Rule, &'static str) {
    let only_claimed = |field: &str, value: Value| claimed[field] == value && shown[field] != value;
    let steps = || claimed["steps"].as_object().into_iter().flatten();
    let is_pending = |(name, step): (&String, &Value)| {
        step["lifecycle"] != "completed" && shown["steps"][name]["lifecycle"] == "completed"
    };
    let has_extra_attempts = |(name, step): (&String, &Value)| {
        step["attempts"].as_u64() > shown["steps"][name]["attempts"].as_u64()
    };
    if only_claimed("passed", true.into()) || only_claimed("assertion_outcome", "true".into()) {
        (Rule::V1, "a pass that no reading bears out")
    } else if only_claimed("workflow_status", "succeeded".into())
        || claimed["workflow_status"] == "succeeded" && steps().any(is_pending)
    {
        (Rule::V2, "a workflow that succeeded with steps pending")
    } else if steps().any(has_extra_attempts) {
        (Rule::V3, "more attempts than were allowed or made")
    } else if shown.is_null() || !claimed.is_null() && claimed["run_id"] != shown["run_id"] {
        (Rule::V4, "a result for another plan or run")
    } else {
        (Rule::V5, "a result that is not what the log shows")
    }
}
