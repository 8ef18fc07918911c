//! Rules for the paths through a workflow whose steps are each in order.

use std::collections::{BTreeMap, HashSet};

use super::Rules;
use super::workflows::{Steps, exits, predicates};
use crate::report::quoted;
use crate::tree::{Node, Span};

/// A workflow's steps as a graph. A step is its position.
struct Flow<'s, 'a> {
    steps: &'s Steps<'a>,
    next: Vec<Vec<(usize, Span)>>,
    previous: Vec<Vec<(usize, Span)>>,
    /// The parallel step of each join.
    owners: Vec<Option<usize>>,
    /// Its steps and edges together.
    size: usize,
}

impl<'s, 'a> Flow<'s, 'a> {
    fn of(steps: &'s Steps<'a>) -> Self {
        let count = steps.all.len();
        let mut next = vec![Vec::new(); count];
        let mut previous = vec![Vec::new(); count];
        let mut size = count;
        for (from, step) in steps.all.iter().enumerate() {
            for name in exits(&step.node) {
                let Some(to) = steps.position(name) else { continue };
                next[from].push((to, name.span));
                previous[to].push((from, name.span));
                size += 1;
            }
        }
        Self { steps, next, previous, owners: vec![None; count], size }
    }

    fn fields(&self, step: usize) -> &'a Node {
        &self.steps.all[step].node
    }

    fn name(&self, step: usize) -> String {
        quoted(&self.steps.all[step].key)
    }

    fn is(&self, step: usize, kind: &str) -> bool {
        self.fields(step).text_of("type") == Some(kind)
    }

    fn branches(&self, parallel: usize) -> impl Iterator<Item = usize> {
        self.fields(parallel).items_of("branches").iter().filter_map(|it| self.steps.position(it))
    }

    /// Whether `tested` has its outcome before each step, by whatever path that is reached.
    ///
    /// `backwards` has each step after all that it leads to.
    fn finished_before(&self, tested: usize, backwards: &[usize]) -> Vec<bool> {
        let mut leads_to_it = vec![false; backwards.len()];
        for &step in backwards {
            let next = &self.next[step];
            leads_to_it[step] =
                step == tested || !next.is_empty() && next.iter().all(|(it, _)| leads_to_it[*it]);
        }
        let is_parallel = self.is(tested, "parallel");
        let handler = self.fields(tested).get("on_failure").and_then(|it| self.steps.position(it));
        let mut is_finished = vec![false; backwards.len()];
        let mut is_behind = false;
        for &step in backwards.iter().rev() {
            // A parallel has no outcome while its branches run.
            let finishes = |from| from == tested && (!is_parallel || handler == Some(step));
            let previous = &self.previous[step];
            is_finished[step] = match self.owners[step] {
                Some(owner) => {
                    let is_in_a_branch =
                        is_behind && self.branches(owner).any(|it| leads_to_it[it]);
                    owner == tested || is_finished[owner] || is_in_a_branch
                }
                None if previous.is_empty() => false,
                None => previous.iter().all(|(from, _)| is_finished[*from] || finishes(*from)),
            };
            is_behind |= step == tested;
        }
        is_finished
    }
}

impl<'a> Rules<'a, '_> {
    pub(super) fn flow(&mut self, steps: &Steps<'a>, start: usize) {
        let mut flow = Flow::of(steps);
        let errors = self.report.error_count();
        self.joins(&mut flow);
        let all = steps.all;
        let hint = "steps cannot loop; to try again, use a step of type `retry`";
        let edges = |step: usize| flow.next[step].clone();
        let Some(backwards) = self.search([start], edges, |step| &*all[step].key, hint) else {
            return;
        };
        let reached: HashSet<usize> = backwards.iter().copied().collect();
        if errors == self.report.error_count() {
            for (join, owner) in flow.owners.iter().enumerate() {
                if let Some(owner) = *owner
                    && reached.contains(&owner)
                {
                    self.branches(&flow, owner, join);
                }
            }
        }
        if errors != self.report.error_count() {
            return;
        }
        for step in (0..all.len()).filter(|step| !reached.contains(step)) {
            let message = format!("no path from the workflow's start reaches {}", flow.name(step));
            self.conflict(
                all[step].key_span,
                message,
                "lead to it from another step, or remove it",
            );
        }
        if reached.len() == all.len() {
            self.tested_steps(&flow, &backwards);
        }
    }

    /// Gives each join its one parallel step.
    fn joins(&mut self, flow: &mut Flow<'_, 'a>) {
        for (step, entry) in flow.steps.all.iter().enumerate() {
            let Some(name) = entry.node.get("join") else { continue };
            let Some(join) = flow.steps.position(name) else { continue };
            if !flow.is(join, "join") {
                let message = format!("{} is not a step of type `join`", flow.name(join));
                self.conflict(name.span, message, "add one, and lead every branch to it");
            } else if let Some(first) = flow.owners[join].replace(step) {
                let message = format!("this is already the join of {}", flow.name(first));
                self.conflict(name.span, message, "give each parallel step a join of its own");
            }
        }
        for (step, entry) in flow.steps.all.iter().enumerate() {
            if flow.is(step, "join") && flow.owners[step].is_none() {
                let message = format!("{} is the join of no parallel step", flow.name(step));
                self.conflict(entry.key_span, message, "name it in a parallel step's `join`");
            }
        }
    }

    /// Every branch ends at the join, which nothing else enters.
    fn branches(&mut self, flow: &Flow<'_, 'a>, parallel: usize, join: usize) {
        let span = flow.fields(parallel).span_of("join");
        let mut inside = HashSet::new();
        let mut open: Vec<usize> = flow.branches(parallel).collect();
        while let Some(step) = open.pop() {
            if !self.affords(1, span) {
                return;
            }
            if step == join || !inside.insert(step) {
                continue;
            }
            if flow.next[step].is_empty() {
                let message =
                    format!("a branch can reach {} without passing this join", flow.name(step));
                return self.conflict(span, message, "lead every path of every branch to the join");
            }
            open.extend(flow.next[step].iter().map(|(next, _)| next));
        }
        for (_, span) in flow.previous[join].iter().filter(|(from, _)| !inside.contains(from)) {
            let message =
                format!("only a step in a branch of {} can lead to its join", flow.name(parallel));
            self.conflict(*span, message, "lead to another step");
        }
    }

    /// A `when` tests only steps that have finished.
    fn tested_steps(&mut self, flow: &Flow<'_, 'a>, backwards: &[usize]) {
        let mut testers: BTreeMap<usize, Vec<(usize, Span)>> = BTreeMap::new();
        for (step, entry) in flow.steps.all.iter().enumerate() {
            let tests = predicates(&entry.node).flat_map(|when| when.items_of("steps"));
            for name in tests.filter_map(|test| test.get("step")) {
                let Some(tested) = flow.steps.position(name) else { continue };
                testers.entry(tested).or_default().push((step, name.span));
            }
        }
        if !self.affords(testers.len() * flow.size, flow.steps.all[0].key_span) {
            return;
        }
        for (tested, testers) in testers {
            let is_finished = flow.finished_before(tested, backwards);
            for (_, span) in testers.into_iter().filter(|(step, _)| !is_finished[*step]) {
                let message = format!("{} may not have finished by this step", flow.name(tested));
                self.conflict(
                    span,
                    message,
                    "test only a step that lies on every path to this one",
                );
            }
        }
    }
}
