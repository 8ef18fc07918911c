//! Rules for conditions, propositions and objectives.

use std::collections::HashSet;

use super::{Rules, exercise_operations};
use crate::look_alike;
use crate::report::{code, quoted};
use crate::schema::section;
use crate::tree::{Entry, Node, Value};

/// Whether a field is there, and not null.
pub(super) fn is_given(owner: &Node, field: &str) -> bool {
    owner.get(field).is_some_and(|value| !value.is_null())
}

/// The declarations of which more is known than that they are wrong.
pub(super) fn readable(declarations: &[Entry]) -> impl Iterator<Item = &Entry> {
    declarations.iter().filter(|declaration| !declaration.node.is_invalid())
}

impl Rules<'_, '_> {
    pub(super) fn evaluation(&mut self) {
        let document = self.document;
        readable(document.section(section::CONDITIONS)).for_each(|it| self.condition(it));
        readable(document.section(section::PROPOSITIONS)).for_each(|it| self.proposition(it));
        let agents = document.section(section::AGENTS).iter();
        let allowed = agents.flat_map(|agent| {
            let actions = agent.node.items_of("actions").iter().filter_map(Node::text);
            actions.map(|action| (&*agent.key, action))
        });
        let allowed: HashSet<(&str, &str)> = allowed.collect();
        for objective in readable(document.section(section::OBJECTIVES)) {
            self.objective(objective);
            self.actions(&objective.node, &allowed);
        }
    }

    fn condition(&mut self, condition: &Entry) {
        let fields = &condition.node;
        let span = condition.key_span;
        // The command would fail, and a probe that fails reads as false.
        if let Some(found) = fields.text_of("command").and_then(look_alike) {
            let message = format!("this command has {found}");
            let hint = "a shell takes it for plain text; retype it, unless that is meant";
            self.report.warn(code::SPELLING, fields.span_of("command"), message, hint);
        }
        match ["command", "interval", "source"].map(|field| is_given(fields, field)) {
            [true, _, true] => {
                let message = "a condition has `command` or `source`, not both";
                self.conflict(fields.span_of("source"), message, "remove one");
            }
            [true, false, false] => {
                let hint = "add the seconds between two readings, as in `interval: 15`";
                self.missing(span, "a condition with `command` needs `interval`", hint);
            }
            [false, true, true] => {
                let message = "only a condition with `command` has `interval`";
                self.conflict(fields.span_of("interval"), message, "remove it");
            }
            [false, _, false] => {
                self.missing(span, "a condition needs `command` or `source`", "add one of them");
            }
            _ => {}
        }
    }

    fn proposition(&mut self, proposition: &Entry) {
        let fields = &proposition.node;
        let basis = fields.text_of("basis");
        if basis == Some("observed_state") && fields.filled("evidence_requirements").is_none() {
            let message = "a proposition about observed state needs `evidence_requirements`";
            let hint = "list one that is declared under `evidence_requirements`";
            self.missing(proposition.key_span, message, hint);
        }
        self.threshold(fields, "quantifier", "subjects");
        let Some(predicate) = fields.get("predicate") else { return };
        if predicate.text_of("kind") == Some("string") && !predicate.has_errors() {
            self.operand(predicate);
        }
        if basis == Some("declared_state") && predicate.get("expected_from").is_some() {
            let message = "a generated value can only be compared with observed state";
            let hint = "write `basis: observed_state`";
            self.conflict(predicate.span_of("expected_from"), message, hint);
        }
    }

    fn operand(&mut self, predicate: &Node) {
        if is_given(predicate, "expected") == is_given(predicate, "expected_from") {
            let message = "a `string` predicate has one of `expected` and `expected_from`";
            return self.conflict(predicate.span, message, "write exactly one of them");
        }
        let wants_a_list = matches!(predicate.text_of("operator"), Some("in" | "not_in"));
        let expected = predicate.get("expected").map(|expected| &expected.value);
        let span = predicate.span_of("expected");
        if wants_a_list && predicate.items_of("expected").is_empty() {
            let message = "`in` and `not_in` need a list in `expected`";
            self.conflict(span, message, "write it like `expected: [one, two]`");
        } else if !wants_a_list && matches!(expected, Some(Value::List(_))) {
            let message = "only `in` and `not_in` take a list";
            self.conflict(span, message, "write `operator: in`, or one value");
        }
    }

    /// `threshold` goes with `at_least` in the field `mode`, and counts the items of `list`.
    fn threshold(&mut self, owner: &Node, mode: &str, list: &str) {
        let Some(term) = owner.text_or(mode, "") else { return };
        let span = owner.span_of("threshold");
        match (term == "at_least", is_given(owner, "threshold")) {
            (true, false) => {
                let hint = "add it, as in `threshold: 2`";
                self.missing(owner.span_of(mode), "`at_least` needs `threshold`", hint);
            }
            (false, true) => {
                let hint = format!("write `{mode}: at_least`, or remove it");
                self.conflict(span, "only `at_least` has a `threshold`", hint);
            }
            (true, true) if !owner.get(list).is_none_or(Node::has_errors) => {
                let items: HashSet<_> = owner.items_of(list).iter().map(Node::text).collect();
                let count = i64::try_from(items.len()).unwrap_or(i64::MAX);
                if owner.get("threshold").and_then(Node::integer) > Some(count) {
                    let message = format!("the threshold cannot be met, as `{list}` has {count}");
                    self.conflict(span, message, "lower it");
                }
            }
            _ => {}
        }
    }

    fn objective(&mut self, objective: &Entry) {
        let fields = &objective.node;
        if !is_given(fields, "owner") && !is_given(fields, "assigned_participant") {
            let message = "an objective needs `owner` or `assigned_participant`";
            self.missing(objective.key_span, message, "name an entity, an agent or both");
        }
        let Some(success) = fields.get("success") else { return };
        self.threshold(success, "mode", "assertions");
        for reference in success.items_of("assertions") {
            if self.role_of(reference) == Some("precondition") {
                let message = format!("{} is a precondition", self.report.quote(reference));
                let hint = "an objective takes only a `postcondition` or an `invariant`";
                self.conflict(reference.span, message, hint);
            }
        }
    }

    fn actions(&mut self, objective: &Node, allowed: &HashSet<(&str, &str)>) {
        let agent = self.document.follow(objective, "assigned_participant", section::AGENTS);
        let Some(agent) = agent.filter(|agent| !agent.node.is_invalid()) else { return };
        for action in objective.items_of("actions") {
            if action.text().is_some_and(|name| !allowed.contains(&(&*agent.key, name))) {
                let message = format!("{} does not have this action", quoted(&agent.key));
                let hint = "add it to the agent's `actions`";
                self.report.error(code::REFERENCE, action.span, message, hint);
            }
        }
    }

    fn role_of(&self, assertion: &Node) -> Option<&str> {
        self.document.find(section::ASSERTIONS, assertion.text()?)?.node.text_of("role")
    }

    /// Refuses each of `assertions` that is not a precondition. `user` is what lists them.
    pub(super) fn expect_preconditions(&mut self, assertions: &[Node], user: &str) {
        for reference in assertions {
            if self.role_of(reference).is_some_and(|role| role != "precondition") {
                let message = format!("{} is not a precondition", self.report.quote(reference));
                let hint = format!("{user} takes only assertions with `role: precondition`");
                self.conflict(reference.span, message, hint);
            }
        }
    }

    /// It would change how an exercise is run, so it can be left aside only if there is none.
    pub(super) fn execution_policy(&mut self) {
        let Some(policy) = self.document.root().filled("execution_policy") else { return };
        if exercise_operations(self.document).next().is_some() {
            let message = "`execution_policy` is not supported in a scenario with an exercise";
            let hint = "remove it: a run would ignore it, and would not be as written";
            self.report.error(code::UNSUPPORTED, policy.key_span, message, hint);
        }
    }
}
