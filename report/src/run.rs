//! What a report says of a range's exercise, and of its last run.

use plumbline_admission::Baseline;
use plumbline_contracts::Digest;
use plumbline_exercise::{Results, RunResult, RunState, RunSummary, Standing, plan_digest};
use plumbline_runtime::{Error, Record, Runtime};
use serde::{Deserialize, Serialize};

/// What is signed of a run. It has nothing that a guest has written.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct RunFindings {
    #[serde(flatten)]
    pub(crate) summary: RunSummary,
    pub(crate) objectives: Vec<Verdict>,
    /// Whether the range has been reset or built again since, so that the run says nothing of it as it is now.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) reset_since: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Verdict {
    pub(crate) name: String,
    pub(crate) standing: Standing,
}

pub(crate) struct LastRun {
    pub(crate) findings: RunFindings,
    pub(crate) result: RunResult,
    pub(crate) log: Digest,
}

impl LastRun {
    /// The last run of the plan that the range has now, if there has been one.
    pub(crate) async fn of(
        runtime: &Runtime,
        record: &Record,
        accepted: &Baseline,
    ) -> Result<Option<Self>, Error> {
        let stored = accepted.stored();
        let plan = plan_digest(&stored.snapshot, &stored.inputs)?;
        let runs = runtime.runs(&record.name).await?;
        let Some(last) = runs.iter().find(|run| run.plan == plan) else { return Ok(None) };
        let mut run = runtime.run(&record.name, Some(last.number)).await?;
        let required = record.setup.participants.starting_assertions();
        if run.definition.participants.starting_assertions() != required {
            return Ok(None);
        }
        let reset_since = match Results::of(&stored.snapshot).are_of_run(last.number) {
            Some(are_its_own) => !are_its_own,
            // It has nothing to judge. A run itself commits twice: at its start and at its end.
            None => record.revision > last.revision + 2,
        };
        let summary = &mut run.result.summary;
        if summary.state == RunState::Completed && !reset_since {
            let log = runtime.judge_of_run(&record.name, last.number).await?;
            if accepted.admit_run(&log, Results::of(&stored.snapshot)).is_err() {
                summary.state = RunState::Failed;
                summary.reason = Some("the snapshot does not have the results of its log".into());
                summary.ok = false;
            }
        }
        let findings = RunFindings { reset_since, ..RunFindings::of(&run.result) };
        Ok(Some(Self { findings, result: run.result, log: run.log }))
    }
}

impl RunFindings {
    pub(crate) fn of(result: &RunResult) -> Self {
        let verdicts = result.objectives.iter();
        let verdicts = verdicts.map(|it| Verdict { name: it.name.clone(), standing: it.standing });
        Self { summary: result.summary.clone(), objectives: verdicts.collect(), reset_since: false }
    }

    /// Whether it ran to its end on the range as planned, and could judge every objective that it came to.
    pub(crate) fn is_conclusive(&self) -> bool {
        self.summary.state == RunState::Completed
            && !self.summary.drifted
            && !self.reset_since
            && self.objectives.iter().all(|it| it.standing != Standing::Undecided)
    }

    /// Such as `Run 2 completed: 1 of 3 objectives passed.`
    pub(crate) fn headline(&self) -> String {
        let RunSummary { number, state, passed, total, .. } = &self.summary;
        let state = match state {
            RunState::Completed | RunState::Failed => state.to_string(),
            RunState::Running => "was still running".to_owned(),
            _ => format!("was {state}"),
        };
        let objectives = if *total == 1 { "objective" } else { "objectives" };
        format!("Run {number} {state}: {passed} of {total} {objectives} passed.")
    }

    /// A sentence for each reason to trust it less.
    pub(crate) fn doubts(&self) -> Vec<&'static str> {
        let all = [
            (self.reset_since, "The range has been reset or rebuilt since this run."),
            (self.summary.drifted, "The range had drifted when this run began."),
            (self.summary.entered, "Users had access to the machines, so readings could be faked."),
        ];
        all.into_iter().filter(|(holds, _)| *holds).map(|(_, doubt)| doubt).collect()
    }
}

pub(crate) const NOT_RUN: &str = "The exercise has not been run as it is planned now.";
