//! Invariants over their windows, and the verdicts of objectives.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use plumbline_contracts::Address;

use super::readings::doubt;
use super::{Checked, Evaluation, Flaw, Judge, Period};
use crate::model::name_of;
use crate::truth::Truth;
use crate::{Exercise, Millis, MomentKind, Reason, Standing, Tone};

#[derive(Debug)]
pub(crate) struct Verdicts {
    pub(crate) objectives: BTreeMap<Address, Verdict>,
    /// By proposition.
    watches: BTreeMap<Address, Vec<Watch>>,
}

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

/// An invariant, over one objective's window or, if none uses it, over the run.
#[derive(Debug)]
struct Watch {
    assertion: Address,
    objective: Option<Address>,
    worst: Option<Evaluation>,
}

impl Watch {
    /// One false makes it false for good, and one unknown keeps it from being true.
    fn add(&mut self, evaluation: Evaluation) {
        let is_worse = match self.worst.as_ref().map(|worst| worst.truth) {
            None | Some(Truth::TRUE) => true,
            Some(Truth::FALSE) => false,
            Some(_) => evaluation.truth == Truth::FALSE,
        };
        if is_worse {
            self.worst = Some(evaluation);
        }
    }
}

impl Verdicts {
    pub(super) fn new(exercise: &Exercise) -> Self {
        let mut users: BTreeMap<&Address, Vec<Option<Address>>> = BTreeMap::new();
        let mut objectives = BTreeMap::new();
        for (address, objective) in &exercise.objectives {
            for assertion in &objective.assertions {
                users.entry(assertion).or_default().push(Some(address.clone()));
            }
            let verdict =
                Verdict { standing: Standing::Open, judgement: None, history: Vec::new() };
            objectives.insert(address.clone(), verdict);
        }
        let mut watches: BTreeMap<Address, Vec<Watch>> = BTreeMap::new();
        for (address, assertion) in exercise.assertions.iter().filter(|it| it.1.is_invariant()) {
            for objective in users.remove(address).unwrap_or(vec![None]) {
                let watch = Watch { assertion: address.clone(), objective, worst: None };
                watches.entry(assertion.proposition.clone()).or_default().push(watch);
            }
        }
        Self { objectives, watches }
    }
}

impl Judge {
    pub(crate) fn has_passed(&self, objective: &Address) -> bool {
        self.verdicts.objectives[objective].standing == Standing::Passed
    }

    pub(crate) fn judgement(&self, objective: &Address) -> Option<&Judgement> {
        self.verdicts.objectives[objective].judgement.as_ref()
    }

    pub(crate) fn is_final(&self, objective: &Address) -> bool {
        self.judgement(objective).is_some_and(|judgement| judgement.is_final)
    }

    /// Since when `watch` counts readings, if it does now.
    fn watching_since(&self, watch: &Watch) -> Option<Millis> {
        let Some(objective) = &watch.objective else { return Some(0) };
        match self.period(objective) {
            _ if self.is_final(objective) => None,
            Period::Always => Some(0),
            Period::Timed { opens, .. } if opens <= self.at => Some(opens),
            _ => None,
        }
    }

    /// Holds the invariants of `proposition` to a reading of it that began at `started`.
    pub(super) fn watch(&mut self, proposition: &Address, started: Millis, is_unknown: bool) {
        let Some(mut watches) = self.verdicts.watches.get_mut(proposition).map(std::mem::take)
        else {
            return;
        };
        for watch in &mut watches {
            let Some(since) = self.watching_since(watch).filter(|since| started >= *since) else {
                continue;
            };
            let evaluation = self.evaluate(&watch.assertion, since);
            let mut samples =
                self.exercise.conditions_of(&watch.assertion).map(|it| &self.probes[it].sample);
            // Another probe's first reading in the window may simply not be due yet.
            let is_whole =
                samples.all(|it| it.as_ref().is_some_and(|sample| sample.started >= since));
            if evaluation.truth.reason().is_none() || is_whole || is_unknown {
                watch.add(evaluation);
            }
        }
        self.verdicts.watches.insert(proposition.clone(), watches);
    }

    /// An invariant cannot be true over a `gap` that is longer than its probes would have left anyway.
    pub(super) fn doubt_invariants(&mut self, gap: Duration) {
        let mut watches = std::mem::take(&mut self.verdicts.watches);
        for watch in watches.values_mut().flatten() {
            let conditions = self.exercise.conditions_of(&watch.assertion);
            let mut conditions = conditions.map(|it| &self.exercise.conditions[it]);
            let was_missed =
                conditions.any(|it| gap > Duration::from_millis(it.interval) + it.timeout);
            if was_missed && self.watching_since(watch).is_some() {
                let truth = Truth::Unknown(Reason::PartialEvidence);
                watch.add(Evaluation { truth, at: self.at, evidence: Vec::new() });
            }
        }
        self.verdicts.watches = watches;
    }

    /// An invariant that no objective has been judged by yet.
    pub(super) fn watched(&self, assertion: &Address) -> Evaluation {
        let watches = &self.verdicts.watches[&self.exercise.assertions[assertion].proposition];
        let mut own = watches.iter().filter(|watch| watch.assertion == *assertion);
        own.find_map(|watch| watch.worst.clone()).unwrap_or_else(|| {
            let truth = match self.evaluate(assertion, 0).truth {
                Truth::Unsupported => Truth::Unsupported,
                _ => Truth::Unknown(Reason::MissingEvidence),
            };
            Evaluation { truth, at: self.at, evidence: Vec::new() }
        })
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
        let (mut truths, mut doubts, mut evidence) = (Vec::new(), Vec::new(), Vec::new());
        for assertion in &objective.assertions {
            let mut evaluation = self.evaluate(assertion, asked);
            let watches =
                self.verdicts.watches.get_mut(&exercise.assertions[assertion].proposition);
            let is_own = |it: &&mut Watch| {
                it.assertion == *assertion && it.objective.as_ref() == Some(address)
            };
            if let Some(watch) = watches.into_iter().flatten().find(is_own) {
                watch.add(evaluation.clone());
                evaluation = watch.worst.clone().unwrap_or(evaluation);
            }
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
        self.verdicts
            .objectives
            .entry(objective.clone())
            .and_modify(|it| it.judgement = Some(judgement));
        self.restate(vec![objective.clone()]);
    }

    /// Brings the standing of `objectives` up to date, and that of what depends on them.
    fn restate(&mut self, mut objectives: Vec<Address>) {
        let exercise = Arc::clone(&self.exercise);
        while let Some(address) = objectives.pop() {
            let objective = &exercise.objectives[&address];
            let standing = match self.judgement(&address).map(|judgement| judgement.truth) {
                None if self.ending.is_none() => Standing::Open,
                _ if !objective.depends_on.iter().all(|it| self.has_passed(it)) => {
                    Standing::Blocked
                }
                Some(Truth::TRUE) => Standing::Passed,
                Some(Truth::FALSE) => Standing::Missed,
                _ => Standing::Undecided,
            };
            let verdict = self.verdicts.objectives.get_mut(&address);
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
        match (self.verdicts.objectives[objective].standing, self.judgement(objective)) {
            (Standing::Open | Standing::Passed, _) => String::new(),
            (Standing::Blocked, _) => {
                let unmet = self.exercise.objectives[objective]
                    .depends_on
                    .iter()
                    .filter(|it| !self.has_passed(it));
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
        for (address, objective) in &self.exercise.objectives {
            let is_blocked = !objective.depends_on.iter().all(|it| self.has_passed(it));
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

    /// At the end, nothing is open. A pass that was waiting for its window to close is no pass.
    pub(super) fn close_objectives(&mut self) {
        for verdict in self.verdicts.objectives.values_mut() {
            verdict.judgement.take_if(|it| !it.is_final && it.truth == Truth::TRUE);
        }
        self.restate(self.exercise.objectives.keys().rev().cloned().collect());
    }
}
