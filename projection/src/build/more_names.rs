//! The names that `x-plumbline` gives a node, which every machine resolves.

use std::collections::{BTreeMap, HashMap};

use plumbline_contracts::Address;

use super::Builder;
use crate::obstacles::why_unresolvable;
use crate::{DOMAIN, Instance, NoteKind, is_domain_name};

const POINTER: &str = "/x-plumbline/routing/names";

/// The machines that have each name, by their node.
type Holders<'a> = HashMap<String, BTreeMap<&'a Address, &'a Instance>>;

impl Builder<'_> {
    pub(super) fn check_more_names(&mut self) {
        let instances = || self.blueprint.instances.values();
        let named = instances().filter(|it| !it.node.routing.names.is_empty());
        let named: BTreeMap<_, _> = named.map(|it| (&it.node.address, it)).collect();
        if named.is_empty() {
            return;
        }
        let mut holders = Holders::new();
        for instance in instances() {
            for name in all_names(instance) {
                holders.entry(bare(name)).or_default().insert(&instance.node.address, instance);
            }
        }
        let mut refusals = Vec::new();
        let mut notes = Vec::new();
        for (node, instance) in named {
            let names = &instance.node.routing.names;
            for name in names {
                let objection = objection(instance, name, &holders);
                refusals.extend(objection.map(|it| (node.clone(), name.clone(), it)));
            }
            let listed = Vec::from_iter(names.iter().map(String::as_str)).join(", ");
            notes.push((node.clone(), format!("it is also called {listed}")));
        }
        for (node, name, (why, hint)) in refusals {
            let message = format_args!("the node cannot be called `{name}`, since {why}");
            self.refuse::<()>(&node, &format!("{POINTER}/{name}"), message, hint);
        }
        for (node, text) in notes {
            self.note(NoteKind::Extension, &node, &text);
        }
    }
}

fn objection(instance: &Instance, name: &str, holders: &Holders) -> Option<(String, &'static str)> {
    const ANOTHER: &str = "choose another name";
    if !is_domain_name(name) || name.contains(|letter: char| letter.is_ascii_uppercase()) {
        return Some(("that is no DNS name in lower case".to_owned(), ANOTHER));
    }
    if name.rsplit('.').next() == Some("localhost") {
        return Some(("every machine has that name for itself".to_owned(), ANOTHER));
    }
    if let Some(why) = why_unresolvable(name) {
        return Some((why.to_owned(), ANOTHER));
    }
    if instance.switches().is_empty() {
        let hint = "connect it to a switch that has a subnet";
        return Some(("it has no planned address of its own".to_owned(), hint));
    }
    let mut all = holders[&bare(name)].iter();
    let (_, other) = all.find(|(node, _)| ***node != instance.node.address)?;
    Some((format!("`{}` has that name", other.name), ANOTHER))
}

fn all_names(instance: &Instance) -> impl Iterator<Item = &str> {
    let node = &instance.node;
    let aliases = node.names.iter().flat_map(|names| names.aliases.values().flatten());
    let written = aliases.chain(&node.routing.names).map(String::as_str);
    written.chain([instance.name.as_str(), instance.hostname.as_str()])
}

/// Each name also resolves in the range's domain.
fn bare(name: &str) -> String {
    let name = name.to_ascii_lowercase();
    name.strip_suffix(&format!(".{DOMAIN}")).unwrap_or(&name).to_owned()
}
