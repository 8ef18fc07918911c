//! From what probes gave to the truth of assertions.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use plumbline_contracts::Address;

use super::timeline::shortened;
use super::{Checked, Judge};
use crate::log::{Answer, Exit, Reading};
use crate::model::{Predicate, name_of};
use crate::truth::Truth;
use crate::{Millis, MomentKind, Reason, Tone};

/// From here up, a status says that the probe timed out, was not found or was killed.
const BROKEN: u8 = 124;
/// How many changes all conditions keep together, for the snapshot's history.
const MOST_CHANGES: usize = 20_000;

/// What is known of one condition.
#[derive(Debug, Default)]
pub(crate) struct Probe {
    pub(crate) count: u64,
    /// When its last reading began and ended, whether that counted or not.
    pub(crate) last: Option<(Millis, Millis)>,
    pub(crate) sample: Option<Sample>,
    /// Its newest changes of [`Sample::passed`].
    pub(crate) changes: VecDeque<(Millis, Option<bool>)>,
}

/// A reading that counts.
#[derive(Debug)]
pub(crate) struct Sample {
    pub(crate) value: Value,
    pub(crate) at: Millis,
    pub(crate) passed: Option<bool>,
    pub(crate) detail: String,
}

/// What a proposition's predicate says of a reading.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Value {
    pub(crate) started: Millis,
    pub(crate) line: u64,
    pub(crate) holds: Result<bool, Reason>,
}

/// An assertion's truth at one time.
#[derive(Clone, Debug)]
pub(crate) struct Evaluation {
    pub(crate) truth: Truth,
    pub(crate) at: Millis,
    /// The conditions that were looked at, and the lines of their readings.
    pub(crate) evidence: Vec<(Address, u64)>,
}

impl Evaluation {
    pub(crate) fn lines(&self) -> impl Iterator<Item = u64> {
        self.evidence.iter().map(|(_, line)| *line)
    }
}

struct Meaning {
    holds: Result<bool, Reason>,
    passed: bool,
    detail: String,
}

impl Meaning {
    fn unknown(reason: Reason, detail: String) -> Self {
        Self { holds: Err(reason), passed: false, detail }
    }

    fn of(answer: &Answer, predicate: Option<&Predicate>) -> Self {
        let of_output = predicate.filter(|predicate| predicate.reads_output());
        match (answer, of_output) {
            (Answer::Failed(cause), _) => Self::unknown(Reason::ProbeFailure, cause.clone()),
            (Answer::Withheld { holds: Some(holds) }, Some(_)) => {
                Self { holds: Ok(*holds), passed: true, detail: "(a secret)".to_owned() }
            }
            (Answer::Withheld { .. }, _) => Self::unknown(
                Reason::ProbeFailure,
                "its output is secret, and of no use".to_owned(),
            ),
            (Answer::Exited(exit), _) if exit.status >= BROKEN => {
                Self::unknown(Reason::ProbeFailure, ending_of(exit))
            }
            (Answer::Exited(exit), Some(_)) if exit.status != 0 => {
                Self::unknown(Reason::MissingEvidence, ending_of(exit))
            }
            (Answer::Exited(exit), Some(_)) if exit.truncated => {
                Self::unknown(Reason::PartialEvidence, "its output is too long".to_owned())
            }
            (Answer::Exited(Exit { output, .. }), Some(predicate)) => {
                match predicate.holds_of_output(output, None) {
                    Some(holds) => Self { holds: Ok(holds), passed: true, detail: output.clone() },
                    None => Self::unknown(Reason::ProbeFailure, format!("not a number: {output}")),
                }
            }
            (Answer::Exited(exit), None) => {
                let denies = !exit.truncated && matches!(exit.output.trim(), "0" | "false");
                let flag = exit.status == 0 && !denies;
                let holds = predicate.map_or(flag, |predicate| predicate.holds_of_flag(flag));
                Self { holds: Ok(holds), passed: flag, detail: flag.to_string() }
            }
        }
    }
}

/// How a program that did not exit 0 ended.
pub(super) fn ending_of(exit: &Exit) -> String {
    let how = match exit.status {
        BROKEN => "timed out".to_owned(),
        status => format!("exit status {status}"),
    };
    match [&exit.errors, &exit.output].into_iter().find(|text| !text.trim().is_empty()) {
        Some(text) => format!("{how}: {}", text.trim()),
        None => how,
    }
}

impl Judge {
    pub(super) fn take_reading(&mut self, reading: &Reading) -> Checked {
        let Reading { condition: address, started, answer, .. } = reading;
        let exercise = Arc::clone(&self.exercise);
        let condition = self.planned(&exercise.conditions, address)?;
        let previous = self.probes[address].last.map_or(0, |(_, ended)| ended);
        self.in_turn((previous..=self.at).contains(started), address, "overlaps another reading")?;
        let most_changes = (MOST_CHANGES / self.probes.len()).max(1);
        let probe = self.probes.entry(address.clone()).or_default();
        probe.count += 1;
        probe.last = Some((*started, self.at));
        let exited_0 =
            matches!(answer, Answer::Withheld { .. } | Answer::Exited(Exit { status: 0, .. }));
        if *started < condition.start_period && !exited_0 {
            return Ok(());
        }
        let Meaning { holds, passed, detail } =
            Meaning::of(answer, exercise.predicate_of(condition));
        let passed = holds.is_ok().then_some(passed);
        let detail = shortened(&detail);
        let before = probe.sample.take();
        if before.as_ref().is_none_or(|before| before.passed != passed) {
            if probe.changes.len() == most_changes {
                probe.changes.pop_front();
            }
            probe.changes.push_back((self.at, passed));
        }
        let is_news =
            before.is_none_or(|before| before.value.holds != holds || before.detail != detail);
        let value = Value { started: *started, line: self.line, holds };
        probe.sample = Some(Sample { value, at: self.at, passed, detail: detail.clone() });
        if is_news {
            // Only an assertion says whether it is good that a probe is true.
            let (what, detail, tone) = match passed {
                Some(_) => (&*detail, "", Tone::Plain),
                None => ("unknown", &*detail, Tone::Unknown),
            };
            self.note(MomentKind::Reading, name_of(address), what, detail, tone);
        }
        if let Some(proposition) = &condition.proposition {
            self.watch(proposition, address, value);
        }
        Ok(())
    }

    /// Whether `condition` has been read, beginning no sooner than `since`.
    pub(crate) fn is_fresh(&self, condition: &Address, since: Millis) -> bool {
        self.probes[condition].last.is_some_and(|(started, _)| started >= since)
    }

    /// The same, by a reading that counts.
    pub(crate) fn has_counted(&self, condition: &Address, since: Millis) -> bool {
        self.probes[condition].sample.as_ref().is_some_and(|it| it.value.started >= since)
    }

    /// The truth of `assertion`, by the newest readings that began no sooner than `since`.
    pub(crate) fn evaluate(&self, assertion: &Address, since: Millis) -> Evaluation {
        self.evaluate_with(assertion, since, |probe| {
            Some(self.probes[probe].sample.as_ref()?.value)
        })
    }

    /// The same, by the values that `of` has for its probes.
    pub(super) fn evaluate_with(
        &self,
        assertion: &Address,
        since: Millis,
        of: impl Fn(&Address) -> Option<Value>,
    ) -> Evaluation {
        let assertion = &self.exercise.assertions[assertion];
        let proposition = &self.exercise.propositions[&assertion.proposition];
        let mut evidence = BTreeMap::new();
        let mut holds = |probe: &Address| match of(probe) {
            None => Err(Reason::MissingEvidence),
            Some(value) if value.started < since => Err(Reason::StaleEvidence),
            Some(value) => {
                evidence.insert(probe.clone(), value.line);
                value.holds
            }
        };
        let mut truth = Truth::Unsupported;
        if proposition.is_observed {
            let subjects = proposition.subjects.iter();
            let truths: Vec<_> =
                subjects.map(|probes| agreed(probes.iter().map(&mut holds))).collect();
            truth = Truth::at_least(proposition.needed, &truths);
        }
        let truth = truth.negated_if(assertion.is_negative);
        Evaluation { truth, at: self.at, evidence: evidence.into_iter().collect() }
    }

    /// Whether each of `assertions` is true, by readings that began no sooner than `since`.
    pub(crate) fn all_hold(&self, assertions: &[Address], since: Millis) -> bool {
        assertions.iter().all(|assertion| self.evaluate(assertion, since).truth == Truth::TRUE)
    }

    /// Keeps the truth of `assertions` as it is now, since something was decided by it. Says which are not true.
    pub(super) fn rely_on(&mut self, assertions: &[Address], since: Millis) -> Vec<String> {
        let mut doubts = Vec::new();
        for assertion in assertions {
            let evaluation = self.evaluate(assertion, since);
            doubts.extend(doubt(assertion, evaluation.truth));
            self.evaluations.insert(assertion.clone(), evaluation);
        }
        doubts
    }

    /// The truth of `assertion` when something last depended on it, or else now.
    pub(crate) fn last_evaluation(&self, assertion: &Address) -> Evaluation {
        match self.evaluations.get(assertion) {
            Some(evaluation) => evaluation.clone(),
            None if self.exercise.assertions[assertion].is_invariant() => self.watched(assertion),
            None => self.evaluate(assertion, 0),
        }
    }
}

/// What the probes of one subject say together.
fn agreed(values: impl Iterator<Item = Result<bool, Reason>>) -> Truth {
    match values.collect::<Result<Vec<_>, _>>().as_deref() {
        Err(reason) => Truth::Unknown(*reason),
        Ok([]) => Truth::Unknown(Reason::MissingEvidence),
        Ok([first, rest @ ..]) if rest.iter().all(|it| it == first) => Truth::Decided(*first),
        Ok(_) => Truth::Unknown(Reason::ConflictingEvidence),
    }
}

/// What there is to say of an assertion that is not true.
pub(super) fn doubt(assertion: &Address, truth: Truth) -> Option<String> {
    let name = name_of(assertion);
    match truth {
        Truth::TRUE => None,
        Truth::Unknown(reason) => Some(format!("`{name}` is unknown: {reason}")),
        _ => Some(format!("`{name}` is {}", truth.value())),
    }
}
