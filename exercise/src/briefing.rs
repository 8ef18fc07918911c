//! What each team and agent is told. It holds no credential, no probe's command and no expected value.

use std::collections::{BTreeMap, BTreeSet};

use plumbline_contracts::participants::{Agent, Entity, Knowledge, Login};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::model::Objective;
use crate::{Definition, Exercise, Invalid, name_of};

/// What one team or agent is told.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Briefing {
    /// Its name. A team's member is named `team.member`.
    pub name: String,
    /// Whether it is a team or an agent.
    pub kind: Briefed,
    /// `white`, `green`, `red` or `blue`.
    pub role: Option<String>,
    /// What the scenario says of it.
    pub description: String,
    /// The teams that it is or belongs to, each before its members.
    pub teams: Vec<Team>,
    /// What it is to achieve.
    pub objectives: Vec<Goal>,
    /// The accounts that it holds, without their credentials.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub accounts: Vec<Login>,
    /// What it knows of at the start.
    pub knowledge: Knowledge,
    /// The switches that it should keep to. Nothing enforces them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub allowed_subnets_not_enforced: Vec<String>,
}

/// Who a briefing is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "lowercase")]
pub enum Briefed {
    /// An entity.
    Team,
    /// An agent.
    Agent,
}

/// What one entity is told.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Team {
    /// Its name.
    pub name: String,
    /// What it is to do.
    pub mission: String,
    /// What it is told.
    pub facts: BTreeMap<String, String>,
}

/// An objective, without what decides it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Goal {
    /// Its name.
    pub name: String,
    /// What the scenario says of it.
    pub description: String,
}

/// A briefing for each team, and then for each agent.
///
/// Plans that were made elsewhere describe nobody, so whoever has an objective gets a briefing too.
pub fn briefings(definition: &Definition) -> Result<Vec<Briefing>, Invalid> {
    let exercise = Exercise::new(definition, 1.0)?;
    let mut entities = definition.participants.entities.clone();
    let mut agents = definition.participants.agents.clone();
    for objective in exercise.objectives.values() {
        if let Some(owner) = &objective.owner {
            entities.entry(owner.clone()).or_default();
        }
        if let Some(agent) = &objective.agent {
            agents.entry(agent.clone()).or_default();
        }
    }
    let cast = Cast { exercise: &exercise, entities: &entities };
    let teams = entities.iter().map(|(name, entity)| cast.team(name, entity));
    Ok(teams.chain(agents.into_iter().map(|(name, agent)| cast.agent(name, agent))).collect())
}

struct Cast<'a> {
    exercise: &'a Exercise,
    entities: &'a BTreeMap<String, Entity>,
}

impl Cast<'_> {
    fn team(&self, name: &str, entity: &Entity) -> Briefing {
        let teams = self.teams([name]);
        Briefing {
            name: name.to_owned(),
            kind: Briefed::Team,
            role: entity.role.clone(),
            description: entity.description.clone(),
            objectives: self.goals(|objective| is_owned_by(objective, &teams)),
            teams,
            accounts: Vec::new(),
            knowledge: Knowledge::default(),
            allowed_subnets_not_enforced: Vec::new(),
        }
    }

    fn agent(&self, name: String, agent: Agent) -> Briefing {
        let teams = self.teams(agent.affiliations.iter().map(String::as_str));
        let objectives = self.goals(|objective| match &objective.agent {
            Some(assigned) => *assigned == name,
            None => is_owned_by(objective, &teams),
        });
        Briefing {
            name,
            kind: Briefed::Agent,
            role: agent.role,
            description: agent.description,
            teams,
            objectives,
            accounts: agent.starting_accounts,
            knowledge: agent.initial_knowledge,
            allowed_subnets_not_enforced: agent.allowed_subnets,
        }
    }

    /// The entities with these `names`, and those that they are members of.
    fn teams<'n>(&self, names: impl IntoIterator<Item = &'n str>) -> Vec<Team> {
        let mut all = BTreeSet::new();
        for name in names {
            all.insert(name);
            all.extend(name.match_indices('.').map(|(at, _)| &name[..at]));
        }
        let team = |name: &str| {
            let Entity { mission, facts, .. } = self.entities.get(name)?.clone();
            Some(Team { name: name.to_owned(), mission, facts })
        };
        all.into_iter().filter_map(team).collect()
    }

    fn goals(&self, is_own: impl Fn(&Objective) -> bool) -> Vec<Goal> {
        let own = self.exercise.objectives.iter().filter(|(_, objective)| is_own(objective));
        own.map(|(address, objective)| Goal {
            name: name_of(address).to_owned(),
            description: objective.description.clone(),
        })
        .collect()
    }
}

fn is_owned_by(objective: &Objective, teams: &[Team]) -> bool {
    teams.iter().any(|team| objective.owner.as_ref() == Some(&team.name))
}

impl Briefing {
    /// Such as `blue team`.
    pub fn title(&self) -> String {
        match &self.role {
            Some(role) => format!("{role} {}", self.kind),
            None => self.kind.to_string(),
        }
    }

    /// Each heading that has something under it, with its items. They are the scenario's text, as it is.
    pub fn sections(&self) -> Vec<(&'static str, Vec<String>)> {
        let Knowledge { hosts, subnets, services, accounts, .. } = &self.knowledge;
        let teams = || self.teams.iter();
        let facts = teams().flat_map(|team| &team.facts);
        let goal = |goal: &Goal| match goal.description.trim() {
            "" => goal.name.clone(),
            description => format!("{}: {description}", goal.name),
        };
        let login = |login: &Login| format!("{} on {}", login.username, login.node);
        let others = teams().filter(|team| self.kind == Briefed::Agent || team.name != self.name);
        let mut sections = vec![
            ("About", vec![self.description.clone()]),
            ("Member of", others.map(|team| team.name.clone()).collect()),
            ("Mission", teams().map(|team| team.mission.clone()).collect()),
            ("Objectives", self.objectives.iter().map(goal).collect()),
            ("Facts", facts.map(|(name, fact)| format!("{name}: {fact}")).collect()),
            ("Accounts", self.accounts.iter().map(login).collect()),
            ("Known hosts", vec![hosts.join(", ")]),
            ("Known subnets", vec![subnets.join(", ")]),
            ("Known services", vec![services.join(", ")]),
            ("Known accounts", vec![accounts.join(", ")]),
            ("Allowed subnets (not enforced)", vec![self.allowed_subnets_not_enforced.join(", ")]),
        ];
        for (_, items) in &mut sections {
            items.retain(|item| !item.trim().is_empty());
        }
        sections.retain(|(_, items)| !items.is_empty());
        sections
    }
}
