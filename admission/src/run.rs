//! V1 to V5: admits the results of a run, which must be what its log bears out.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::sync::Arc;

use plumbline_contracts::participants::Participants;
use plumbline_contracts::snapshot::Carrier;
use plumbline_contracts::{Address, RuntimeDomain};
use plumbline_exercise::{Definition, Flaw, Invalid, Judge, Results, Unsound, plan_digest};
use serde_json::Value;

use crate::{AdmittedSnapshot, Baseline, Refusal, Rule, Violation};

fn violation(rule: Rule, address: impl Display, message: impl Display) -> Violation {
    Violation::new(rule, "runtime.backend-contract-invalid", address, message)
}

impl From<Unsound> for Refusal {
    fn from(unsound: Unsound) -> Self {
        let rule = match unsound.flaw {
            Flaw::NoReading => Rule::V1,
            Flaw::StepsPending => Rule::V2,
            Flaw::TooManyAttempts => Rule::V3,
            Flaw::OtherPlan => Rule::V4,
            Flaw::OutOfTurn => Rule::V5,
        };
        violation(rule, &unsound.address, &unsound).into()
    }
}

impl From<Invalid> for Refusal {
    fn from(invalid: Invalid) -> Self {
        let message = format_args!("this {}", invalid.fault);
        Violation::new(Rule::P6, "runtime.exercise-invalid", &invalid.address, message).into()
    }
}

impl Baseline {
    /// The range's exercise, for these `participants`. It may be empty.
    pub fn exercise(&self, participants: Participants) -> Result<Definition, Refusal> {
        let blueprint = self.blueprint()?;
        let instances = |node: &Address| blueprint.instances_of(node);
        let resources = self.stored().snapshot.entries.values().map(|entry| &entry.resource);
        Ok(Definition::of(resources, instances, participants)?)
    }

    /// Holds the `claimed` results of a run against a judge who has read its `log` as it is stored.
    pub fn admit_run(&self, log: &Judge, claimed: Results) -> Result<AdmittedSnapshot, Refusal> {
        self.is_what_was_run(log)?;
        require_borne_out(&claimed, &log.results())?;
        let mut stored = self.stored().clone();
        claimed.put_into(&mut stored.snapshot);
        Ok(AdmittedSnapshot::of_results(Self { stored: Arc::new(stored), ..self.clone() }))
    }

    fn is_what_was_run(&self, log: &Judge) -> Result<(), Refusal> {
        let header = log.header();
        let stored = self.stored();
        let own = self.exercise(header.definition.participants.clone())?;
        let digest = plan_digest(&stored.snapshot, &stored.inputs).ok();
        if digest.as_ref() == Some(&header.plan) && own == header.definition {
            return Ok(());
        }
        let message = format_args!("run {} is of another plan than the range has", header.number);
        Err(violation(Rule::V4, crate::rule::plan_address(RuntimeDomain::Evaluation), message)
            .into())
    }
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
