//! The verdicts of objectives.

use std::sync::Arc;

use plumbline_contracts::Address;

use super::readings::doubt;
use super::{Checked, Flaw, Judge, Period};
use crate::model::name_of;
use crate::truth::Truth;
use crate::{Millis, MomentKind, Reason, Standing, Tone};

#[derive(Debug)]
pub(crate) struct Verdict {
    pub(crate) standing: Standing,
    /// Its own last judgement, which counts only once its dependencies have passed.
    pub(crate) judgement: Option<Judgement>,
    pub(crate) history: Vec<(Millis, Standing)>,
}

#[derive(Debug)]
pub(crate) struct Judgement {
    pub(crate) asked: Millis,
    pub(crate) at: Millis,
    /// Whether nothing can change it.
    pub(crate) is_final: bool,
    truth: Truth,
    doubts: Vec<String>,
    pub(crate) evidence: Vec<u64>,
}

impl Verdict {
    pub(super) fn open() -> Self {
        Self { standing: Standing::Open, judgement: None, history: Vec::new() }
    }
}

impl Judge {
    pub(crate) fn has_passed(&self, objective: &Address) -> bool {
        self.verdicts[objective].standing == Standing::Passed
    }

    pub(crate) fn judgement(&self, objective: &Address) -> Option<&Judgement> {
        self.verdicts[objective].judgement.as_ref()
    }

    pub(crate) fn is_final(&self, objective: &Address) -> bool {
        self.judgement(objective).is_some_and(|judgement| judgement.is_final)
    }

    /// Whether it has passed for good.
    pub(crate) fn is_met(&self, objective: &Address) -> bool {
        self.has_passed(objective) && self.is_final(objective)
    }

    pub(crate) fn is_unblocked(&self, objective: &Address) -> bool {
        self.exercise.objectives[objective].depends_on.iter().all(|it| self.is_met(it))
    }

    pub(super) fn judge(&mut self, address: &Address, asked: Millis) -> Checked {
        let exercise = Arc::clone(&self.exercise);
        let objective = self.planned(&exercise.objectives, address)?;
        let is_new = self.clock.is_some_and(|clock| (clock..=self.at).contains(&asked))
            && !self.is_final(address);
        self.in_turn(is_new, address, "judges an objective out of turn")?;
        let has_invariants =
            objective.assertions.iter().any(|it| exercise.assertions[it].is_invariant());
        // What a pass settles, and whether any verdict does.
        let (pass_is_final, is_last) = match self.period(address) {
            Period::Always => (true, false),
            Period::Timed { closes, .. } if asked >= closes && !self.is_cancelling => (true, true),
            // An invariant may yet be broken before the window closes.
            Period::Timed { opens, .. } if asked >= opens && self.is_retried(address) => {
                (!has_invariants, false)
            }
            Period::Never => {
                let truth = Truth::Unknown(Reason::MissingEvidence);
                let doubts = vec!["its window never opened".to_owned()];
                let evidence = Vec::new();
                self.hand_down(
                    address,
                    Judgement { asked, at: self.at, is_final: true, truth, doubts, evidence },
                );
                return Ok(());
            }
            _ => {
                return Err(self.unsound(
                    Flaw::OutOfTurn,
                    address,
                    "judges an objective outside its window",
                ));
            }
        };
        let mut truths = Vec::new();
        let mut doubts = Vec::new();
        let mut evidence = Vec::new();
        for assertion in &objective.assertions {
            let evaluation = self.evaluate_for(address, assertion, asked);
            truths.push(evaluation.truth);
            doubts.extend(doubt(assertion, evaluation.truth));
            evidence.extend(evaluation.lines());
            self.evaluations.insert(assertion.clone(), evaluation);
        }
        evidence.sort_unstable();
        evidence.dedup();
        let truth = Truth::at_least(objective.needed, &truths);
        let is_final = is_last || pass_is_final && truth == Truth::TRUE;
        self.hand_down(
            address,
            Judgement { asked, at: self.at, is_final, truth, doubts, evidence },
        );
        Ok(())
    }

    fn hand_down(&mut self, objective: &Address, judgement: Judgement) {
        self.verdicts.entry(objective.clone()).and_modify(|it| it.judgement = Some(judgement));
        let mut affected = self.exercise.objectives[objective].dependents.clone();
        affected.push(objective.clone());
        self.restate(affected);
    }

    /// Takes back a pass that was waiting for its window to close.
    pub(super) fn withdraw_early_pass(&mut self, objective: &Address) {
        if let Some(verdict) = self.verdicts.get_mut(objective) {
            verdict.judgement.take_if(|it| !it.is_final && it.truth == Truth::TRUE);
        }
        self.restate(vec![objective.clone()]);
    }

    /// Brings the standing of `objectives` up to date, and that of what depends on them.
    fn restate(&mut self, mut objectives: Vec<Address>) {
        let exercise = Arc::clone(&self.exercise);
        while let Some(address) = objectives.pop() {
            let objective = &exercise.objectives[&address];
            let standing = match self.judgement(&address).map(|judgement| judgement.truth) {
                None if self.ending.is_none() => Standing::Open,
                _ if !self.is_unblocked(&address) => Standing::Blocked,
                Some(Truth::TRUE) => Standing::Passed,
                Some(Truth::FALSE) => Standing::Missed,
                _ => Standing::Undecided,
            };
            let verdict = self.verdicts.get_mut(&address);
            let Some(verdict) = verdict.filter(|verdict| verdict.standing != standing) else {
                continue;
            };
            verdict.standing = standing;
            verdict.history.push((self.at, standing));
            let tone = match standing {
                Standing::Passed => Tone::Good,
                Standing::Missed => Tone::Bad,
                _ => Tone::Unknown,
            };
            self.note(
                MomentKind::Objective,
                name_of(&address),
                standing,
                &self.grounds(&address),
                tone,
            );
            objectives.extend_from_slice(&objective.dependents);
        }
    }

    /// Why an objective has not passed.
    pub(crate) fn grounds(&self, objective: &Address) -> String {
        match (self.verdicts[objective].standing, self.judgement(objective)) {
            (Standing::Open | Standing::Passed, _) => String::new(),
            (Standing::Blocked, _) => {
                let unmet = self.exercise.objectives[objective]
                    .depends_on
                    .iter()
                    .filter(|it| !self.is_met(it));
                unmet
                    .map(|it| format!("`{}` has not passed", name_of(it)))
                    .collect::<Vec<_>>()
                    .join("; ")
            }
            (_, Some(judgement)) => judgement.doubts.join("; "),
            (_, None) => "the run ended before it was judged".to_owned(),
        }
    }

    /// Passes if each objective has had its last judgement, or depends on one that has not passed.
    pub(super) fn require_every_verdict(&self) -> Checked {
        for address in self.exercise.objectives.keys() {
            let is_blocked = !self.is_unblocked(address);
            let is_judged = self
                .judgement(address)
                .is_some_and(|it| it.is_final || Some(it.asked) >= self.finishing);
            self.in_turn(
                is_blocked || is_judged,
                address,
                "completes with an objective still to judge",
            )?;
        }
        Ok(())
    }

    /// At the end, nothing is open.
    pub(super) fn close_objectives(&mut self) {
        let exercise = Arc::clone(&self.exercise);
        exercise.objectives.keys().for_each(|objective| self.withdraw_early_pass(objective));
    }
}
