//! Entities and agents, which yield no resource.

use std::collections::BTreeMap;

use plumbline_contracts::participants::{Agent, Entity, Login, Participants};

use super::{prefix, text, texts, under};
use crate::document::{Document, nested_entities};
use crate::schema::section;
use crate::tree::Node;

pub(super) fn of(document: &Document) -> Participants {
    let mut participants = Participants::default();
    let teams = document.section(section::ENTITIES);
    let all = teams.iter().map(|it| (it.key.to_string(), &it.node)).chain(nested_entities(teams));
    participants.entities = all.map(|(name, fields)| (name, entity(fields))).collect();
    for declared in document.section(section::AGENTS) {
        let agent = agent(document, &declared.node, &participants.entities);
        participants.agents.insert(declared.key.to_string(), agent);
    }
    participants
}

fn entity(fields: &Node) -> Entity {
    let mut entity = Entity::default();
    entity.description = text(fields, "description").into();
    entity.role = fields.text_of("role").map(Into::into);
    entity.mission = text(fields, "mission").into();
    for fact in fields.entries_of("facts") {
        entity.facts.insert(fact.key.to_string(), fact.node.text().unwrap_or_default().into());
    }
    entity
}

fn agent(document: &Document, fields: &Node, entities: &BTreeMap<String, Entity>) -> Agent {
    let owned = |owner, field| texts(owner, field).map(String::from).collect();
    let mut agent = Agent::default();
    agent.description = text(fields, "description").into();
    agent.affiliations = owned(fields, "affiliations");
    agent.role = match (fields.text_of("role"), &agent.affiliations[..]) {
        (Some(role), _) => Some(role.into()),
        (None, [only]) => entities.get(only).and_then(|entity| entity.role.clone()),
        (None, _) => None,
    };
    for name in texts(fields, "starting_accounts") {
        let Some(account) = document.find(section::ACCOUNTS, name) else { continue };
        let username = text(&account.node, "username").into();
        agent.starting_accounts.push(Login { username, node: text(&account.node, "node").into() });
    }
    agent.allowed_subnets = owned(fields, "allowed_subnets");
    if let Some(knowledge) = fields.get("initial_knowledge") {
        agent.initial_knowledge.hosts = owned(knowledge, "hosts");
        agent.initial_knowledge.subnets = owned(knowledge, "subnets");
        agent.initial_knowledge.services = owned(knowledge, "services");
        agent.initial_knowledge.accounts = owned(knowledge, "accounts");
    }
    // A name that makes no address is refused when its assertion is written.
    let assertions = texts(fields, "starting_assertions");
    agent.starting_assertions =
        assertions.filter_map(|name| under(prefix::ASSERTION, name).ok()).collect();
    agent
}
