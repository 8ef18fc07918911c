//! Rules for `realization`: each scope and constraint is about something, and only once.

use std::collections::HashSet;

use super::Rules;
use crate::realization::{Place, Substrate};
use crate::report::{code, quoted};
use crate::schema::{SCENARIO, Shape, section};
use crate::tree::Node;

impl<'a> Rules<'a, '_> {
    pub(super) fn realization(&mut self) {
        let realization = self.document.realization();
        self.places(realization.scopes.iter().map(|(place, _)| place), "scopes");
        self.places(realization.constraints.iter().map(|(place, _)| place), "constraints");
        for (place, _) in &realization.scopes {
            if !self.exists(&place.pointer) {
                let message = format!("the scenario has nothing at {}", quoted(&place.pointer));
                let hint = "point at a declaration or a field, as in `/nodes/web/os`";
                self.report.error(code::REFERENCE, place.span, message, hint);
            }
        }
        for (place, substrate) in &realization.constraints {
            if let Substrate::Written(constraint) = substrate {
                self.constrained_node(place);
                self.posture(constraint);
            }
        }
    }

    fn places(&mut self, places: impl Iterator<Item = &'a Place>, plural: &str) {
        let mut seen = HashSet::new();
        for place in places {
            if !seen.insert((&place.namespace, &place.pointer)) {
                let message = format!("two {plural} have this `field_pointer`");
                self.report.error(code::REPEATED, place.span, message, "keep one");
            }
            if !self.document.has_namespace(&place.namespace) {
                let message = format!("no import has the namespace {}", quoted(&place.namespace));
                let hint = "correct `namespace`, or remove it";
                self.report.error(code::REFERENCE, place.span, message, hint);
            }
        }
    }

    fn exists(&self, pointer: &str) -> bool {
        let tokens: Vec<&str> = pointer.split('/').skip(1).collect();
        if let [section, name, rest @ ..] = &tokens[..]
            && let Some(Shape::Map(_, shape)) = SCENARIO.field(section).map(|field| field.shape)
        {
            return match self.document.find(section, name) {
                Some(declaration) => has_path(&declaration.node, *shape, rest),
                None => self.document.is_unread(section, name),
            };
        }
        has_path(self.document.root(), Shape::Record(&SCENARIO), &tokens)
    }

    fn constrained_node(&mut self, place: &Place) {
        let name = place.pointer.strip_prefix("/nodes/").unwrap_or_default();
        if self.document.find(section::NODES, name).is_some() {
            self.expect_type(name, place.span, "compute", "only a compute node has a substrate");
        } else if !self.document.is_unread(section::NODES, name) {
            let message = format!("{} is not a node", quoted(&place.pointer));
            let nodes = self.document.section(section::NODES).iter().map(|node| &*node.key);
            let hint = self.report.suggest(name, nodes, "write `/nodes/NAME`");
            self.report.error(code::REFERENCE, place.span, message, hint);
        }
    }

    fn posture(&mut self, constraint: &Node) {
        let domain = constraint.get("domain").filter(|domain| !domain.is_null());
        let choices =
            |domain: &Node| domain.items_of("values").len() + domain.items_of("allowed_refs").len();
        let (message, hint) = match (constraint.text_of("posture"), domain) {
            (Some("open"), Some(_)) => {
                ("an `open` constraint has no `domain`", "remove the domain")
            }
            (Some("exact" | "constrained"), None) => (
                "this posture needs a `domain`",
                "add it, as in `domain: {kind: exact, value: virtual-machine}`",
            ),
            (Some("exact"), Some(domain)) if choices(domain) > 1 => {
                ("an `exact` constraint allows one substrate", "write `posture: constrained`")
            }
            _ => return,
        };
        self.conflict(constraint.span_of("posture"), message, hint);
    }
}

/// A field that is left out exists, but nothing below it does.
fn has_path(node: &Node, shape: Shape, path: &[&str]) -> bool {
    let Some((token, rest)) = path.split_first() else { return true };
    if node.is_invalid() {
        return true;
    }
    let below =
        |child: Option<&Node>, shape| child.is_some_and(|child| has_path(child, shape, rest));
    match shape.of(node) {
        Shape::Record(record) => match (record.field(token), node.get(token)) {
            (Some(_), None) => rest.is_empty(),
            (Some(field), child) => below(child, field.shape),
            (None, _) => record.others.is_some(),
        },
        Shape::Map(_, value) => below(node.get(token), *value),
        Shape::Bindings(_) => below(node.get(token), Shape::Text),
        Shape::List(item) | Shape::Set(item) => {
            below(token.parse().ok().and_then(|index: usize| node.items().get(index)), *item)
        }
        Shape::Carried | Shape::Unread => true,
        _ => false,
    }
}
