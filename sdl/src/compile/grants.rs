//! The terms of one authority row, from what the author wrote or left out.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use plumbline_contracts::authority::{
    Bound, Grant, Kind, Mode, Provenance, Scope, Source, ValueDomain,
};
use serde_json::{Value, json};

use super::Result;
use crate::realization::{Closure, Realization};
use crate::schema::{NODE, Shape};
use crate::tree::Node;

/// The scopes of a scenario, by pointer and then by namespace.
pub(super) struct Scopes<'a> {
    realization: &'a Realization,
    positions: HashMap<&'a str, HashMap<&'a str, usize>>,
}

impl<'a> Scopes<'a> {
    pub(super) fn new(realization: &'a Realization) -> Self {
        let mut positions: HashMap<&str, HashMap<&str, usize>> = HashMap::new();
        for (position, (place, _)) in realization.scopes.iter().enumerate() {
            positions.entry(&place.pointer).or_default().insert(&place.namespace, position);
        }
        Self { realization, positions }
    }

    /// The narrowest scope over a node's field that takes a side, or else the narrowest of all.
    fn governing(&self, node: &str, path: &str) -> Option<usize> {
        let pointer = match self.positions.len() {
            0 => return None,
            1 => String::new(), // Only defaults.
            _ => format!("/nodes/{node}/{}", path.replace('.', "/")),
        };
        let by_pointer = prefixes(&pointer, '/').filter_map(|prefix| self.positions.get(prefix));
        let mut applicable = by_pointer.flat_map(|by_namespace| {
            let namespaces = prefixes(node, '.').skip(1).chain([""]);
            namespaces.filter_map(|namespace| by_namespace.get(namespace).copied())
        });
        let takes_a_side =
            |position: &usize| self.realization.scopes[*position].1 != Closure::Unspecified;
        let narrowest = applicable.next()?;
        Some(narrowest)
            .filter(takes_a_side)
            .or_else(|| applicable.find(takes_a_side))
            .or(Some(narrowest))
    }
}

/// The text, then what is left of it each time that its last part is cut off.
fn prefixes(text: &str, separator: char) -> impl Iterator<Item = &str> {
    std::iter::successors(Some(text), move |text| Some(text.rsplit_once(separator)?.0))
}

/// What decides an authored row: the value, and which list of allowed values if it is a variable's.
type Authored<'a> = (Option<&'a str>, Option<*const Node>);

/// The grants of one kind. Each is made once and shared, since making one costs a digest.
pub(super) struct Grants<'a> {
    kind: &'static Kind,
    scopes: &'a Scopes<'a>,
    ungoverned: Arc<Grant>,
    governed: HashMap<usize, Arc<Grant>>,
    authored: HashMap<Authored<'a>, Arc<Grant>>,
    inventory: Arc<Grant>,
}

impl<'a> Grants<'a> {
    pub(super) fn new(kind: &'static Kind, scopes: &'a Scopes<'a>) -> Self {
        Self {
            kind,
            scopes,
            ungoverned: Grant::omitted(kind, Mode::Closed, Source::LegacyDefault, Scope::None)
                .into(),
            governed: HashMap::new(),
            authored: HashMap::new(),
            inventory: Grant::authored(kind, Mode::Exact).into(),
        }
    }

    pub(super) fn omitted(&mut self, node: &str) -> &Arc<Grant> {
        let Some(position) = self.scopes.governing(node, self.kind.authored_path) else {
            return &self.ungoverned;
        };
        self.governed.entry(position).or_insert_with(|| {
            let (place, closure) = &self.scopes.realization.scopes[position];
            let (mode, source) = match closure {
                Closure::Closed => (Mode::Closed, Source::AuthoredScope),
                Closure::Open => (Mode::Open, Source::AuthoredScope),
                Closure::Unspecified => (Mode::Closed, Source::ApparatusDefault),
            };
            Grant::omitted(self.kind, mode, source, Scope::At(place.reference())).into()
        })
    }

    pub(super) fn authored(&mut self, value: &'a Node) -> Result<&Arc<Grant>> {
        if self.kind.is_inventory() {
            return Ok(&self.inventory);
        }
        let allowed = value.substitution.as_ref().map(|substitution| &*substitution.allowed);
        let key = (value.text(), allowed.map(<[Node]>::as_ptr));
        if !self.authored.contains_key(&key) {
            self.authored.insert(key, grant(self.kind, value.text(), allowed)?.into());
        }
        Ok(&self.authored[&key])
    }
}

fn grant(kind: &Kind, text: Option<&str>, allowed: Option<&[Node]>) -> Result<Grant> {
    let value = Value::from(text);
    let mut grant = match allowed {
        Some(allowed) => from_variable(kind, &value, allowed)?,
        None if kind.name == "os-family" && value == "other" => {
            let root = json!({"kind": "knowledge", "origin": "author", "presence": "required", "state": "unknown"});
            Grant::authored(kind, Mode::Open).with_document(root, &value)?
        }
        None => Grant::literal(kind, &value)?,
    };
    if text.is_none_or(str::is_empty) {
        grant.verification_scope = None;
    }
    Ok(grant)
}

/// RAES takes some bounds from a backend's manifest. Here they come from the scenario alone.
fn from_variable(kind: &Kind, value: &Value, allowed: &[Node]) -> Result<Grant> {
    let mut grant = Grant::authored(kind, Mode::Constrained);
    grant.source = Source::ProcessorDerived;
    grant.provenance = Provenance::ProcessorDerived;
    if allowed.is_empty() {
        grant.bounds.push(Bound::whole(ValueDomain::Enum { values: vec![value.clone()] }));
        return Ok(grant);
    }
    let choice = NODE.field(kind.authored_path).map(|field| field.shape);
    let spelt = |text| match choice {
        Some(Shape::Choice(choice)) => {
            choice.term(text).map_or(str::to_lowercase(text), String::from)
        }
        _ => text.to_owned(),
    };
    let mut seen = HashSet::new();
    let terms =
        allowed.iter().filter_map(Node::typed).map(spelt).filter(|term| seen.insert(term.clone()));
    let domain = ValueDomain::Enum { values: terms.map(Value::from).collect() };
    let root =
        json!({"domain": domain, "kind": "domain", "origin": "processor", "presence": "required"});
    grant.bounds.push(Bound::whole(domain));
    Ok(grant.with_document(root, value)?)
}
