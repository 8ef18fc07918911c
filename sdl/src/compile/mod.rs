//! Writes a valid document as the resources that RAES 8.1.0 makes of it.

mod authority;
mod evaluation;
pub(crate) mod evidence;
mod grants;
mod json;
mod nodes;
mod participants;
mod placements;
mod stateful;
mod timetable;
mod workflows;

use std::collections::HashSet;
use std::hash::Hash;

use plumbline_contracts::{
    Address, ContractError, InvalidId, Payload, Resource, ResourceSet, ResourceType, RuntimeDomain,
};
use serde_json::Value;

use crate::declarations::Declarations;
use crate::document::Document;
use crate::limits::{self, Limit};
use crate::report::{Reporter, code};
use crate::rules::DomainTopology;
use crate::schema::{Section, section};
use crate::tree::{Entry, Node, Span};

/// What the addresses of an exercise start with.
mod prefix {
    pub(super) const CONDITION: &str = "evaluation.condition";
    pub(super) const PROPOSITION: &str = "evaluation.proposition";
    pub(super) const ASSERTION: &str = "evaluation.assertion";
    pub(super) const OBJECTIVE: &str = "evaluation.objective";
    pub(super) const INJECT: &str = "orchestration.inject";
    pub(super) const INJECT_BINDING: &str = "orchestration.inject-binding";
    pub(super) const EVENT: &str = "orchestration.event";
    pub(super) const SCRIPT: &str = "orchestration.script";
    pub(super) const STORY: &str = "orchestration.story";
    pub(super) const WORKFLOW: &str = "orchestration.workflow";
}

/// What can still go wrong once every rule has passed.
enum CompileError {
    Limit(Limit),
    Address(InvalidId),
    Collision(Address),
    Payload(ContractError),
}

type Result<T> = std::result::Result<T, CompileError>;

struct Compiler<'a> {
    document: &'a Document,
    topology: &'a DomainTopology<'a>,
    declarations: &'a Declarations<'a>,
    set: ResourceSet,
    /// Addresses made of two names, which imports can make equal.
    joined_addresses: HashSet<Address>,
    bytes: usize,
    /// The declaration being written, to blame for a fault.
    current: Span,
}

pub(crate) fn compile(
    document: &Document,
    topology: &DomainTopology<'_>,
    declarations: &Declarations<'_>,
    report: &mut Reporter,
) -> Option<ResourceSet> {
    let mut set = ResourceSet::default();
    set.name = document.root().text_of("name").unwrap_or_default().into();
    let unmet = evidence::unmet(document);
    set.not_executed = document.not_executed(unmet.is_some());
    set.remarks.extend(unmet);
    set.participants = participants::of(document);
    let current = document.root().span;
    let mut compiler = Compiler {
        document,
        topology,
        declarations,
        set,
        joined_addresses: HashSet::new(),
        bytes: 0,
        current,
    };
    let Err(fault) = compiler.run() else { return Some(compiler.set) };
    let span = compiler.current;
    match fault {
        CompileError::Limit(limit) => report.over(limit, span),
        CompileError::Address(error) => {
            let hint = "an address has up to 2048 characters; use shorter namespaces";
            report.error(code::LIMIT, span, error.to_string(), hint);
        }
        CompileError::Collision(address) => {
            let message = format!("two resources would have the address `{address}`");
            report.error(code::CONFLICT, span, message, "rename a namespace or a node");
        }
        CompileError::Payload(error) => {
            report.error(code::VALUE, span, error.to_string(), "put quotes round it")
        }
    }
    None
}

impl<'a> Compiler<'a> {
    fn run(&mut self) -> Result<()> {
        self.each(section::NODES, Self::node)?;
        self.each(section::CONTENT, Self::content)?;
        self.each(section::ACCOUNTS, Self::account)?;
        self.domain_controllers()?;
        self.artifacts()?;
        self.each(section::VOLUMES, Self::volume)?;
        self.evaluation()?;
        self.timetable()?;
        self.each(section::WORKFLOWS, Self::workflow)?;
        self.observation_demands()?;
        self.authority()?;
        self.constraints()
    }

    fn each(
        &mut self,
        section: Section,
        mut write: impl FnMut(&mut Self, &'a Entry) -> Result<()>,
    ) -> Result<()> {
        for declaration in self.document.section(section) {
            self.begin(declaration)?;
            write(self, declaration)?;
        }
        Ok(())
    }

    /// A payload is a tree for a moment, and defaults make that many times larger than its YAML.
    fn begin(&mut self, declaration: &Entry) -> Result<()> {
        self.current = declaration.key_span;
        if parts(&declaration.node) > limits::PARTS {
            Err(CompileError::Limit(Limit::Parts))
        } else {
            Ok(())
        }
    }

    /// Adds a resource whose two lists of dependencies are the same.
    fn add(
        &mut self,
        address: Address,
        kind: ResourceType,
        payload: &Value,
        dependencies: Vec<Address>,
    ) -> Result<()> {
        let dependencies = distinct(dependencies);
        self.push(Resource::new(address, kind, Payload::new(payload)?).after(dependencies))
    }

    /// Adds a resource of the exercise, whose two lists of dependencies may differ.
    fn add_refreshed(
        &mut self,
        address: Address,
        kind: ResourceType,
        payload: &Value,
        ordering: Vec<Address>,
        refresh: Vec<Address>,
    ) -> Result<()> {
        let mut resource = Resource::new(address, kind, Payload::new(payload)?);
        resource.ordering_dependencies = ordering;
        resource.refresh_dependencies = distinct(refresh);
        self.push(resource)
    }

    fn push(&mut self, resource: Resource) -> Result<()> {
        let dependencies = resource.ordering_dependencies.iter();
        let named: usize = dependencies.map(|d| d.as_str().len() + limits::DEPENDENCY_BYTES).sum();
        self.spend(resource.payload.as_str().len() + named)?;
        let is_joined = matches!(
            resource.resource_type,
            ResourceType::FeatureBinding
                | ResourceType::DomainControllerPlacement
                | ResourceType::ConditionBinding
                | ResourceType::InjectBinding
        );
        if is_joined && !self.joined_addresses.insert(resource.address.clone()) {
            return Err(CompileError::Collision(resource.address));
        }
        match resource.resource_type.domain() {
            RuntimeDomain::Provisioning => self.set.resources.push(resource),
            _ => self.set.exercise.push(resource),
        }
        Ok(())
    }

    fn spend(&mut self, bytes: usize) -> Result<()> {
        self.bytes += bytes;
        if self.bytes > limits::PAYLOADS {
            Err(CompileError::Limit(Limit::Payloads))
        } else {
            Ok(())
        }
    }

    /// The address of a node or a switch.
    fn node_address(&self, name: &str) -> Result<Address> {
        let is_switch = self.document.find(section::NODES, name).is_some_and(is_switch);
        address(if is_switch { "network" } else { "node" }, &[name])
    }
}

fn is_switch(node: &Entry) -> bool {
    node.node.text_of("type") == Some("switch")
}

fn address(kind: &str, names: &[&str]) -> Result<Address> {
    under(&format!("provision.{kind}"), &names.join("."))
}

fn under(prefix: &str, name: &str) -> Result<Address> {
    Address::new(format!("{prefix}.{name}")).map_err(CompileError::Address)
}

/// The address of each of `names`, once.
fn all_under<'n>(prefix: &str, names: impl IntoIterator<Item = &'n str>) -> Result<Vec<Address>> {
    distinct(names.into_iter().collect()).into_iter().map(|name| under(prefix, name)).collect()
}

/// Keeps the first of each.
fn distinct<T: Clone + Eq + Hash>(mut items: Vec<T>) -> Vec<T> {
    if items.len() > 1 {
        let mut seen = HashSet::new();
        items.retain(|item| seen.insert(item.clone()));
    }
    items
}

fn parts(node: &Node) -> usize {
    let own = usize::from(matches!(node.value, crate::tree::Value::Map(_)));
    let children = node.items().iter().chain(node.entries().iter().map(|entry| &entry.node));
    own + children.map(parts).sum::<usize>()
}

/// The text of a field, or of nothing.
fn text<'a>(node: &'a Node, field: &str) -> &'a str {
    node.text_of(field).unwrap_or_default()
}

fn texts<'a>(node: &'a Node, field: &str) -> impl Iterator<Item = &'a str> + use<'a> {
    node.items_of(field).iter().filter_map(Node::text)
}

impl From<ContractError> for CompileError {
    fn from(error: ContractError) -> Self {
        Self::Payload(error)
    }
}
