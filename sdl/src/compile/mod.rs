//! Writes a valid document as the resources that RAES 8.1.0 makes of it.

mod authority;
mod grants;
mod json;
mod nodes;
mod placements;
mod stateful;

use std::collections::HashSet;

use plumbline_contracts::{
    Address, ContractError, InvalidId, Payload, Resource, ResourceSet, ResourceType,
};
use serde_json::Value;

use crate::document::Document;
use crate::limits::{self, Limit};
use crate::report::{Reporter, code};
use crate::rules::DomainTopology;
use crate::schema::{Section, section};
use crate::tree::{Entry, Node, Span};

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
    report: &mut Reporter,
) -> Option<ResourceSet> {
    let mut set = ResourceSet::default();
    set.name = document.root().text_of("name").unwrap_or_default().into();
    set.not_executed = document.not_executed();
    let current = document.root().span;
    let mut compiler =
        Compiler { document, topology, set, joined_addresses: HashSet::new(), bytes: 0, current };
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
        mut dependencies: Vec<Address>,
    ) -> Result<()> {
        if dependencies.len() > 1 {
            let mut seen = HashSet::new();
            dependencies.retain(|address| seen.insert(address.clone()));
        }
        self.push(Resource::new(address, kind, Payload::new(payload)?).after(dependencies))
    }

    fn push(&mut self, resource: Resource) -> Result<()> {
        let dependencies = resource.ordering_dependencies.iter();
        let named: usize = dependencies.map(|d| d.as_str().len() + limits::DEPENDENCY_BYTES).sum();
        self.spend(resource.payload.as_str().len() + named)?;
        let is_joined = matches!(
            resource.resource_type,
            ResourceType::FeatureBinding | ResourceType::DomainControllerPlacement
        );
        if is_joined && !self.joined_addresses.insert(resource.address.clone()) {
            return Err(CompileError::Collision(resource.address));
        }
        self.set.resources.push(resource);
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
    let text = format!("provision.{kind}.{}", names.join("."));
    Address::new(text).map_err(CompileError::Address)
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
