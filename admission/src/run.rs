//! V1 to V5: admits the results of a run, which must be what its log bears out.

use std::sync::Arc;

use plumbline_contracts::participants::Participants;
use plumbline_contracts::{Address, RuntimeDomain};
use plumbline_exercise::{Definition, Flaw, Invalid, Judge, Results, Unsound, plan_digest};

use crate::borne_out::{require_borne_out, violation};
use crate::{AdmittedSnapshot, Baseline, Refusal, Rule, Violation};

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
