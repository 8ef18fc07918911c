//! Goes through everything that a scenario declares, under each name that it has.

use plumbline_contracts::Digest;
use serde_json::json;

use super::{Declarations, Declared, Purpose, is_support};
use crate::document::{Document, is_section, nested_entities};
use crate::schema::{SCENARIO, Section, section};
use crate::tree::{Entry, Node};

/// The sections whose declarations have an address, and what that starts with. Nodes do too.
const ADDRESSES: &[(Section, &str)] = &[
    (section::CONTENT, "provision.content"),
    (section::ACCOUNTS, "provision.account"),
    (section::ARTIFACTS, "provision.generated-artifact"),
    (section::VOLUMES, "provision.persistent-volume"),
    (section::CONDITIONS, "template.condition"),
    (section::FEATURES, "template.feature"),
    (section::ACTIONS, "participant.action-contract"),
    (section::BOUNDARIES, "participant.observation-boundary"),
    (section::BEHAVIORS, "participant.behavior-specification"),
];

/// The lists in a node's `runtime` whose items go by their id in a scope even on the way to a part.
const KEYED_LISTS: &[&str] = &[
    "forwarding_agents",
    "database_services",
    "datastore_services",
    "orchestration_authorities",
    "app_authorizations",
];

/// A family, its members, and theirs.
const RUNTIME_DEPTH: usize = 3;

pub(super) fn all(document: &Document, found: &mut Declarations<'_>) {
    let sections = SCENARIO.fields.iter().filter(|field| is_section(field)).map(|it| it.name);
    for section in sections.filter(|section| *section != "outcome_interpretation_rules") {
        for entry in document.section(section) {
            declaration(document, section, entry, found);
        }
    }
    for team in document.section(section::ENTITIES) {
        for (name, _) in nested_entities(std::slice::from_ref(team)) {
            let path = name[team.key.len()..].replace('.', "/entities/");
            let member = Declared {
                section: section::ENTITIES,
                in_full: format!("entities.{name}"),
                address: None,
                scope: format!("/entities/{}{path}", team.key),
            };
            for spelling in [&name, &member.in_full] {
                found.offer(spelling, |purpose| purpose != Purpose::Place, || member.clone());
            }
        }
    }
    let section = "forwarding_agents";
    let list = Declared { section, in_full: String::new(), address: None, scope: String::new() };
    for agent in document.root().items_of(section) {
        let Some(id) = agent.text_of("forwarding_agent_id") else { continue };
        let in_full = format!("{section}.{id}");
        let declared = || Declared { in_full: in_full.clone(), ..list.item(section, id) };
        found.offer(&in_full, |purpose| purpose != Purpose::Place, declared);
    }
}

fn declaration(document: &Document, section: Section, entry: &Entry, found: &mut Declarations<'_>) {
    let name = &*entry.key;
    let node_type = || document.find(section::NODES, name)?.node.text_of("type");
    let prefix = match section {
        section::NODES | section::INFRASTRUCTURE if node_type() == Some("switch") => {
            Some("provision.network")
        }
        section::NODES | section::INFRASTRUCTURE => Some("provision.node"),
        _ => ADDRESSES.iter().find(|(it, _)| *it == section).map(|(_, prefix)| *prefix),
    };
    let own = Declared {
        section,
        in_full: format!("{section}.{name}"),
        address: prefix.map(|prefix| format!("{prefix}.{name}")),
        scope: format!("/{section}/{name}"),
    };
    let fits = |purpose| match purpose {
        Purpose::Subject | Purpose::Target => !is_support(section),
        Purpose::Anchor => true,
        Purpose::Place => match section {
            section::NODES => node_type() != Some("switch"),
            section::INFRASTRUCTURE => node_type() == Some("switch"),
            _ => section == section::CONTENT,
        },
    };
    found.offer(&own.in_full, fits, || own.clone());
    // An infrastructure entry has its node's name, which would make every node's ambiguous.
    let is_bare = |purpose| section != section::INFRASTRUCTURE || purpose == Purpose::Place;
    found.offer(name, |purpose| fits(purpose) && is_bare(purpose), || own.clone());
    match section {
        section::NODES => {
            named_items(&own, &entry.node, "services", found);
            if let Some(runtime) = entry.node.get("runtime") {
                inventory(&own.member("runtime"), runtime, RUNTIME_DEPTH, found);
            }
        }
        section::INFRASTRUCTURE => named_items(&own, &entry.node, "acls", found),
        section::CONTENT => named_items(&own, &entry.node, "items", found),
        section::BEHAVIORS => behavior(&own, &entry.node, found),
        _ => {}
    }
}

fn named_items(owner: &Declared, fields: &Node, list: &str, found: &mut Declarations<'_>) {
    for name in fields.items_of(list).iter().filter_map(|item| item.filled("name")?.node.text()) {
        let declared = || {
            let part = match list {
                "services" => Some("service"),
                "items" => Some("items"),
                _ => None,
            };
            let address = owner.address.as_ref().zip(part);
            let address = address.map(|(owner, part)| format!("{owner}.{part}.{name}"));
            Declared { address, ..owner.item(list, name) }
        };
        let fits = |purpose| purpose != Purpose::Place || list != "acls";
        found.offer(&format!("{}.{list}.{name}", owner.in_full), fits, declared);
        let is_bare = |purpose| list == "items" || list == "services" && purpose == Purpose::Place;
        found.offer(name, is_bare, declared);
    }
}

/// The items of the lists in `fields` that have an id, such as `application_id` in `applications`.
fn inventory(owner: &Declared, fields: &Node, depth: usize, found: &mut Declarations<'_>) {
    for list in fields.entries() {
        for (position, item) in list.node.items().iter().enumerate() {
            let Some(id) = id_of(&list.key, item) else { continue };
            let mut own = owner.item(&list.key, id);
            found.offer(&own.in_full, |purpose| purpose != Purpose::Place, || own.clone());
            if depth < RUNTIME_DEPTH || !KEYED_LISTS.contains(&&*list.key) {
                own.scope = format!("{}/{}/{position}", owner.scope, list.key);
            }
            if depth > 1 {
                inventory(&own, item, depth - 1, found);
            }
        }
    }
}

fn id_of<'n>(list: &str, item: &'n Node) -> Option<&'n str> {
    let singular = match list {
        "realized_children" => "workload".into(),
        "content_sets" => "content".into(),
        "mailboxes" | "aliases" => list.strip_suffix("es")?.into(),
        "match_rules" => "match".into(),
        _ if list.ends_with("ies") => format!("{}y", list.strip_suffix("ies")?),
        _ => list.strip_suffix('s')?.to_owned(),
    };
    let last_word = singular.rsplit('_').next()?;
    item.text_of(&format!("{singular}_id")).or_else(|| item.text_of(&format!("{last_word}_id")))
}

fn behavior(owner: &Declared, fields: &Node, found: &mut Declarations<'_>) {
    for affordance in fields.entries_of("tool_affordances") {
        let own = owner.member("tool_affordances").member(&affordance.key);
        found.offer(&own.in_full, |purpose| purpose == Purpose::Anchor, || own.clone());
    }
    for delivery in fields.entries_of("participant_inject_deliveries") {
        let mut own = owner.member("participant_inject_deliveries").member(&delivery.key);
        let prefix = owner.address.as_ref();
        own.address = prefix.map(|it| format!("{it}.inject-delivery.{}", delivery.key));
        found.offer(&own.in_full, |purpose| purpose != Purpose::Place, || own.clone());
    }
}

impl Declared {
    fn member(&self, key: &str) -> Self {
        Self {
            section: self.section,
            in_full: format!("{}.{key}", self.in_full),
            address: None,
            scope: format!("{}/{key}", self.scope),
        }
    }

    fn item(&self, list: &str, name: &str) -> Self {
        let list = self.member(list);
        let key = Digest::of(json!([name]).to_string());
        Self { scope: format!("{}/@{key}", list.scope), ..list.member(name) }
    }
}
