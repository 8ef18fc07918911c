//! The `realization` sections of a scenario and its modules: what a backend may choose.

use std::collections::HashMap;

use crate::report::{Reporter, code, quoted};
use crate::schema::section;
use crate::tree::{Node, Span};

/// The substrate that the older `type: vm` asks for.
pub(crate) const VIRTUAL_MACHINE: &str = "virtual-machine";

#[derive(Default)]
pub(crate) struct Realization {
    pub scopes: Vec<(Place, Closure)>,
    pub constraints: Vec<(Place, Substrate)>,
}

/// The part of a scenario that a scope or a constraint is about.
pub(crate) struct Place {
    /// Dotted, and empty for the scenario itself.
    pub namespace: String,
    /// Empty for a default.
    pub pointer: String,
    pub span: Span,
}

/// Whether a backend may fill in what the author left out.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Closure {
    Closed,
    Open,
    Unspecified,
}

pub(crate) enum Substrate {
    /// An item of `realization.constraints`.
    Written(Node),
    /// What `type: vm` stands for.
    VirtualMachine,
}

impl Realization {
    /// Reads the section, and turns each `type: vm` into a compute node with a constraint.
    pub(crate) fn read(root: &mut Node, report: &mut Reporter) -> Self {
        let mut realization = Self::default();
        if let Some(section) = root.get("realization").filter(|section| !section.is_null()) {
            let default = Closure::of(section.text_of("default"));
            realization.scopes.push((Place::everywhere(section.span), default));
            for scope in section.items_of("scopes") {
                let closure = Closure::of(scope.text_of("posture"));
                realization.scopes.extend(Place::of(scope).map(|place| (place, closure)));
            }
            for constraint in section.items_of("constraints") {
                let substrate = Substrate::Written(constraint.clone());
                realization
                    .constraints
                    .extend(Place::of(constraint).map(|place| (place, substrate)));
            }
        }
        realization.migrate_virtual_machines(root, report);
        // RAES's own migration writes a `realization` section, which has a default.
        if realization.scopes.is_empty() && !realization.constraints.is_empty() {
            realization.scopes.push((Place::everywhere(root.span), Closure::Unspecified));
        }
        realization
    }

    fn migrate_virtual_machines(&mut self, root: &mut Node, report: &mut Reporter) {
        let written: HashMap<String, Span> =
            self.constraints.iter().map(|(place, _)| (place.pointer.clone(), place.span)).collect();
        let nodes = root.get_mut(section::NODES).map_or(&mut [][..], Node::entries_mut);
        for node in nodes {
            let Some(kind) = node.node.get_mut("type").filter(|kind| kind.text() == Some("vm"))
            else {
                continue;
            };
            kind.set_text("compute");
            let pointer = format!("/nodes/{}", node.key);
            if let Some(span) = written.get(&pointer) {
                let message =
                    format!("{} has `type: vm`, which is a constraint too", quoted(&node.key));
                report.error(code::CONFLICT, *span, message, "write `type: compute` there");
                continue;
            }
            let hint = "it is read as `type: compute` that must be a virtual machine; \
                        `raes sdl format` writes that out";
            let message = "`type: vm` belongs to an older SDL, and RAES refuses it";
            report.warn(code::LEGACY, kind.span, message, hint);
            let place = Place { namespace: String::new(), pointer, span: kind.span };
            self.constraints.push((place, Substrate::VirtualMachine));
        }
    }

    /// Adds a module's, under its namespace. `rename` maps a section and a name to the new name.
    pub(crate) fn join(
        &mut self,
        mut module: Self,
        namespace: &str,
        rename: impl Fn(&str, &str) -> Option<String>,
    ) {
        let scopes = module.scopes.iter_mut().map(|(place, _)| place);
        for place in scopes.chain(module.constraints.iter_mut().map(|(place, _)| place)) {
            let separator = if place.namespace.is_empty() { "" } else { "." };
            place.namespace = [namespace, separator, &place.namespace].concat();
            let mut tokens: Vec<&str> = place.pointer.split('/').collect();
            let Some(name) = tokens.get(2).and_then(|name| rename(tokens[1], name)) else {
                continue;
            };
            tokens[2] = &name;
            place.pointer = tokens.join("/");
        }
        self.scopes.append(&mut module.scopes);
        self.constraints.append(&mut module.constraints);
    }
}

impl Place {
    fn everywhere(span: Span) -> Self {
        Self { namespace: String::new(), pointer: String::new(), span }
    }

    fn of(item: &Node) -> Option<Self> {
        let parts: Vec<&str> = item.items_of("namespace").iter().filter_map(Node::text).collect();
        let pointer = item.text_of("field_pointer")?.into();
        Some(Self { namespace: parts.join("."), pointer, span: item.span_of("field_pointer") })
    }

    /// How a plan names this place.
    pub(crate) fn reference(&self) -> String {
        format!("{}#{}", self.namespace, if self.pointer.is_empty() { "/" } else { &self.pointer })
    }
}

impl Closure {
    fn of(posture: Option<&str>) -> Self {
        match posture {
            Some("closed") => Self::Closed,
            Some("open") => Self::Open,
            _ => Self::Unspecified,
        }
    }
}
