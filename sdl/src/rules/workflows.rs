//! Rules for a workflow's steps, each taken by itself. `flow` has those for the paths between them.

use std::collections::HashMap;

use super::Rules;
use super::evaluation::readable;
use crate::limits::{self, Limit};
use crate::report::{code, one_of, quoted};
use crate::schema::section;
use crate::tree::{Entry, Node};

/// Each type of step, with the fields that it needs and those that it may have.
const FIELDS: &[(&str, &[&str], &[&str])] = &[
    (
        "objective",
        &["objective", "on_success"],
        &["on_failure", "compensate_with", "procedure_ref"],
    ),
    ("retry", &["objective", "max_attempts", "on_success"], &["on_exhausted", "procedure_ref"]),
    ("call", &["workflow", "on_success"], &["on_failure", "compensate_with"]),
    ("parallel", &["branches", "join"], &["on_failure"]),
    ("join", &["next"], &[]),
    ("decision", &["when", "then", "else"], &[]),
    ("switch", &["cases", "default"], &[]),
    ("end", &[], &[]),
];

/// The fields that hand a step to a participant.
const FOR_PARTICIPANTS: &[&str] = &[
    "scaffold_refs",
    "allowed_action_families",
    "tool_affordance_refs",
    "capability_refs",
    "fact_binding_refs",
];

/// The outcomes that a step of this type can have.
pub(crate) fn outcomes_of(step: &Node) -> &'static [&'static str] {
    match step.text_of("type") {
        Some("objective" | "call" | "parallel") => &["succeeded", "failed"],
        Some("retry") => &["succeeded", "exhausted"],
        _ => &[],
    }
}

/// The names of the steps that may come next. A parallel leads to its join only through its branches.
pub(crate) fn exits(step: &Node) -> impl Iterator<Item = &Node> {
    let cases = step.items_of("cases").iter().filter_map(|case| case.get("next"));
    let fields = ["on_success", "on_failure", "on_exhausted", "then", "else", "default", "next"];
    let named = fields.into_iter().filter_map(|field| Some(&step.filled(field)?.node));
    step.items_of("branches").iter().chain(cases).chain(named)
}

/// The `when` of a decision, or that of each case of a switch.
pub(crate) fn predicates(step: &Node) -> impl Iterator<Item = &Node> {
    let owners = std::iter::once(step).chain(step.items_of("cases"));
    owners.filter_map(|owner| owner.get("when")).filter(|when| !when.is_null())
}

/// A workflow's steps, and the position of each name among them.
pub(super) struct Steps<'a> {
    pub all: &'a [Entry],
    positions: HashMap<&'a str, usize>,
}

impl Steps<'_> {
    pub(super) fn position(&self, name: &Node) -> Option<usize> {
        self.positions.get(name.text()?).copied()
    }
}

impl<'a> Rules<'a, '_> {
    pub(super) fn workflows(&mut self) {
        let workflows = self.document.section(section::WORKFLOWS);
        for workflow in readable(workflows) {
            self.workflow(workflow);
        }
        let compensations = |workflow: &'a Entry| {
            let steps = workflow.node.entries_of("steps").iter();
            steps.filter_map(|step| step.node.get("compensate_with"))
        };
        let compensating = workflows.iter().filter(|it| compensations(it).next().is_some());
        let compensating: std::collections::HashSet<_> = compensating.map(|it| &*it.key).collect();
        for name in workflows.iter().flat_map(compensations) {
            if name.text().is_some_and(|name| compensating.contains(name)) {
                let message = format!("{} has a `compensate_with` itself", self.report.quote(name));
                self.conflict(name.span, message, "a workflow that compensates cannot have one");
            }
        }
    }

    fn workflow(&mut self, workflow: &'a Entry) {
        let fields = &workflow.node;
        let all = fields.entries_of("steps");
        if all.len() > limits::STEPS {
            return self.report.over(Limit::Steps, workflow.key_span);
        }
        if let Some(policy) = fields.get("compensation")
            && policy.text_of("mode") == Some("automatic")
            && policy.filled("on").is_none()
        {
            let hint = "list any of `failed`, `cancelled` and `timed_out`";
            self.missing(policy.span_of("mode"), "automatic compensation needs `on`", hint);
        }
        if all.is_empty() {
            return;
        }
        let steps = Steps { all, positions: all.iter().map(|it| &*it.key).zip(0..).collect() };
        let errors = self.report.error_count();
        let start = fields.get("start").and_then(|name| self.step_named(name, &steps));
        for step in readable(all) {
            self.fields_of_step(step);
            self.mode(&step.node);
            for name in exits(&step.node).chain(step.node.filled("join").map(|it| &it.node)) {
                self.step_named(name, &steps);
            }
            predicates(&step.node).for_each(|when| self.when(when, &steps));
        }
        // One wrong name would also show as a step that nothing reaches.
        let is_whole = errors == self.report.error_count() && !fields.has_errors();
        if let Some(start) = start
            && is_whole
            && !self.report.is_full()
        {
            self.flow(&steps, start);
        }
    }

    fn step_named(&mut self, name: &Node, steps: &Steps<'_>) -> Option<usize> {
        let position = steps.position(name);
        if position.is_none() {
            let names = steps.all.iter().map(|step| &*step.key);
            let hint = self.report.suggest(name.text()?, names, "add it to the workflow's `steps`");
            let message = format!("this workflow has no step {}", self.report.quote(name));
            self.report.error(code::REFERENCE, name.span, message, hint);
        }
        position
    }

    fn fields_of_step(&mut self, step: &Entry) {
        let fields = &step.node;
        let kind = fields.text_of("type");
        let Some((kind, needed, optional)) = FIELDS.iter().find(|(it, ..)| Some(*it) == kind)
        else {
            return;
        };
        let is_written = |field: &str| match field {
            "when" => fields.get(field).is_some_and(|when| !when.is_null()),
            _ => fields.filled(field).is_some(),
        };
        for field in needed.iter().filter(|field| !is_written(field)) {
            let message = format!("a step of type `{kind}` needs `{field}`");
            self.missing(step.key_span, message, format!("add `{field}: ...`"));
        }
        let own = || ["type", "description"].iter().chain(*needed).chain(*optional).copied();
        for entry in fields.entries().iter().filter(|it| is_written(&it.key)) {
            let field = &*entry.key;
            let is_checked_elsewhere =
                field == "execution_mode" || FOR_PARTICIPANTS.contains(&field);
            if !is_checked_elsewhere && !entry.node.is_invalid() && !own().any(|it| it == field) {
                let message = format!("a step of type `{kind}` has no `{field}`");
                self.conflict(entry.key_span, message, format!("it takes {}", one_of(own())));
            }
        }
        if let [only] = fields.items_of("branches") {
            self.conflict(only.span, "a parallel step needs two branches or more", "add another");
        }
    }

    fn mode(&mut self, step: &Node) {
        let hint = "no agent is driven here; remove it, and the step judges its objective";
        if step.text_or("execution_mode", "scripted").is_some_and(|mode| mode != "scripted") {
            let message = "only `scripted` steps are supported";
            self.report.error(code::UNSUPPORTED, step.span_of("execution_mode"), message, hint);
        }
        for entry in FOR_PARTICIPANTS.iter().filter_map(|field| step.filled(field)) {
            let message = format!("`{}` is not supported", entry.key);
            self.report.error(code::UNSUPPORTED, entry.key_span, message, hint);
        }
        if let Some(action) = self.document.follow(step, "procedure_ref", section::ACTIONS)
            && action.node.text_of("behavioral_granularity") != Some("procedure")
        {
            let message = format!("{} is not a procedure", quoted(&action.key));
            let hint = "give it `behavioral_granularity: procedure`";
            self.conflict(step.span_of("procedure_ref"), message, hint);
        }
    }

    fn when(&mut self, when: &Node, steps: &Steps<'_>) {
        if !when.is_invalid() && when.entries().iter().all(|entry| entry.node.is_empty()) {
            let hint = "list `assertions`, `objectives` or `steps`";
            self.missing(when.span, "`when` needs something to test", hint);
        }
        self.expect_preconditions(when.items_of("assertions"), "`when`");
        for test in when.items_of("steps") {
            let Some(position) = test.get("step").and_then(|name| self.step_named(name, steps))
            else {
                continue;
            };
            let step = &steps.all[position];
            let possible = outcomes_of(&step.node);
            let name = quoted(&step.key);
            if step.node.text_of("type").is_none() {
                continue;
            }
            if possible.is_empty() {
                let hint = "name a step of type `objective`, `retry`, `call` or `parallel`";
                self.conflict(test.span_of("step"), format!("{name} has no outcome"), hint);
                continue;
            }
            for outcome in test.items_of("outcomes") {
                if outcome.text().is_some_and(|outcome| !possible.contains(&outcome)) {
                    let hint = format!("use {}", one_of(possible.iter().copied()));
                    self.conflict(outcome.span, format!("{name} cannot have this outcome"), hint);
                }
            }
        }
    }
}
