//! The readings that count for an assertion of one objective: those within its window.

use std::collections::BTreeMap;
use std::time::Duration;

use plumbline_contracts::Address;

use super::readings::Value;
use super::{Evaluation, Judge, Period};
use crate::truth::Truth;
use crate::{Exercise, Millis, Reason};

/// By proposition.
pub(super) type Watches = BTreeMap<Address, Vec<Watch>>;

/// An assertion over one objective's window. An invariant that no objective uses is watched over the whole run.
#[derive(Debug)]
pub(super) struct Watch {
    assertion: Address,
    objective: Option<Address>,
    /// Each probe's newest value in the window. The first one after its close is the last.
    values: BTreeMap<Address, Value>,
    /// An invariant's values from before each of its probes had one.
    early: Vec<(Address, Value)>,
    worst: Option<Evaluation>,
}

pub(super) fn of(exercise: &Exercise) -> Watches {
    let mut users: BTreeMap<&Address, Vec<Option<Address>>> = BTreeMap::new();
    for (address, objective) in &exercise.objectives {
        for assertion in &objective.assertions {
            users.entry(assertion).or_default().push(Some(address.clone()));
        }
    }
    let mut watches = Watches::new();
    for (address, assertion) in &exercise.assertions {
        let unused = if assertion.is_invariant() { vec![None] } else { Vec::new() };
        for objective in users.remove(address).unwrap_or(unused) {
            watches.entry(assertion.proposition.clone()).or_default().push(Watch {
                assertion: address.clone(),
                objective,
                values: BTreeMap::new(),
                early: Vec::new(),
                worst: None,
            });
        }
    }
    watches
}

impl Watch {
    /// One false makes an invariant false for good, and one unknown keeps it from being true.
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

    fn evaluate(&self, judge: &Judge, since: Millis) -> Evaluation {
        judge.evaluate_with(&self.assertion, since, |probe| self.values.get(probe).copied())
    }

    /// Holds each early value to the invariant, beside those that the other probes have now.
    fn catch_up(&mut self, judge: &Judge) {
        for (early, value) in std::mem::take(&mut self.early) {
            let of = |probe: &Address| {
                if *probe == early { Some(value) } else { self.values.get(probe).copied() }
            };
            self.add(judge.evaluate_with(&self.assertion, 0, of));
        }
    }

    fn take(&mut self, judge: &Judge, probe: &Address, value: Value) {
        let Some((opens, closes)) = judge.bounds_of(self) else { return };
        if value.started < opens || self.values.get(probe).is_some_and(|it| it.started >= closes) {
            return;
        }
        self.values.insert(probe.clone(), value);
        if value.started >= closes || !judge.exercise.assertions[&self.assertion].is_invariant() {
            return;
        }
        let evaluation = self.evaluate(judge, opens);
        if judge.exercise.conditions_of(&self.assertion).all(|it| self.values.contains_key(it)) {
            self.catch_up(judge);
            self.add(evaluation);
        } else if evaluation.truth.reason().is_none() {
            self.add(evaluation);
        } else if !self.early.iter().any(|(it, early)| it == probe && early.holds == value.holds) {
            self.early.push((probe.clone(), value));
        }
    }
}

impl Judge {
    /// When the window of `watch` opened and when it closes, if it takes readings now.
    fn bounds_of(&self, watch: &Watch) -> Option<(Millis, Millis)> {
        let Some(objective) = &watch.objective else { return Some((0, Millis::MAX)) };
        match self.period(objective) {
            _ if self.is_final(objective) => None,
            Period::Always => Some((0, Millis::MAX)),
            Period::Timed { opens, closes } if opens <= self.at => Some((opens, closes)),
            _ => None,
        }
    }

    /// Has `change` go over the watches of `proposition`. An invariant that it breaks takes back an early pass.
    fn each_watch(&mut self, proposition: &Address, mut change: impl FnMut(&mut Watch, &Self)) {
        let Some(mut watches) = self.watches.get_mut(proposition).map(std::mem::take) else {
            return;
        };
        for watch in &mut watches {
            let before = watch.worst.as_ref().map(|worst| worst.truth);
            change(watch, self);
            if let (Some(worst), Some(objective)) = (&watch.worst, &watch.objective)
                && worst.truth != Truth::TRUE
                && before != Some(worst.truth)
            {
                self.evaluations.insert(watch.assertion.clone(), worst.clone());
                self.withdraw_early_pass(objective);
            }
        }
        self.watches.insert(proposition.clone(), watches);
    }

    pub(super) fn watch(&mut self, proposition: &Address, probe: &Address, value: Value) {
        self.each_watch(proposition, |watch, judge| watch.take(judge, probe, value));
    }

    /// The truth of an `assertion` of `objective`, for somebody who `asked` then.
    pub(super) fn evaluate_for(
        &mut self,
        objective: &Address,
        assertion: &Address,
        asked: Millis,
    ) -> Evaluation {
        let declared = &self.exercise.assertions[assertion];
        let is_invariant = declared.is_invariant();
        let mut found = None;
        self.each_watch(&declared.proposition.clone(), |watch, judge| {
            if watch.assertion != *assertion || watch.objective.as_ref() != Some(objective) {
                return;
            }
            let mut evaluation = watch.evaluate(judge, asked);
            if is_invariant {
                watch.catch_up(judge);
                watch.add(evaluation.clone());
                evaluation = watch.worst.clone().unwrap_or(evaluation);
            }
            found = Some(evaluation);
        });
        found.expect("each assertion of an objective has a watch")
    }

    /// An invariant cannot be true over a `gap` that is longer than its probes would have left anyway.
    pub(super) fn doubt_invariants(&mut self, gap: Duration) {
        for proposition in self.watches.keys().cloned().collect::<Vec<_>>() {
            self.each_watch(&proposition, |watch, judge| {
                let exercise = &judge.exercise;
                let mut probes =
                    exercise.conditions_of(&watch.assertion).map(|it| &exercise.conditions[it]);
                if exercise.assertions[&watch.assertion].is_invariant()
                    && judge.bounds_of(watch).is_some()
                    && probes.any(|it| gap > Duration::from_millis(it.interval) + it.timeout)
                {
                    let truth = Truth::Unknown(Reason::PartialEvidence);
                    watch.add(Evaluation { truth, at: judge.at, evidence: Vec::new() });
                }
            });
        }
    }

    /// An invariant that no objective has been judged by yet.
    pub(super) fn watched(&self, assertion: &Address) -> Evaluation {
        let watches = &self.watches[&self.exercise.assertions[assertion].proposition];
        let mut own = watches.iter().filter(|watch| watch.assertion == *assertion);
        let worst = own.find_map(|watch| watch.worst.clone());
        worst.unwrap_or_else(|| self.evaluate_with(assertion, 0, |_| None))
    }
}
