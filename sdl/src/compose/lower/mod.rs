//! Turns the model into a scenario's tree, has `compile` write the resources, and adds what RAES has no word for.

mod block;
mod networks;
mod places;
mod refusals;
mod storage;
mod workload;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::PathBuf;

pub(crate) use places::Places;
use plumbline_contracts::extension::{Condition, KEY, NodeExtension};
use plumbline_contracts::{Address, Digest, Payload, ResourceSet, is_identifier};
use serde_json::{Value as Json, json};
pub(super) use storage::source_name;

use super::{Project, model};
use crate::compile::compile;
use crate::declarations::Declarations;
use crate::document::Document;
use crate::limits::Budget;
use crate::module::Module;
use crate::report::{Reporter, code, quoted};
use crate::rules::DomainTopology;
use crate::schema::{Section, section};
use crate::tree::{Entry, Node, Span, Value};

/// One service on its way to a node.
struct Machine<'a> {
    name: &'a str,
    service: &'a Node,
    /// The last part of its address.
    key: String,
    address: Address,
    infrastructure: Json,
    extension: NodeExtension,
}

struct Lowering<'a, 'r> {
    root: &'a Node,
    /// The switches and nodes of `x-plumbline`.
    block: &'a Node,
    /// The node that is each switch's gateway, if one is.
    gateways: Vec<(String, String)>,
    report: &'r mut Reporter,
    /// The node of each service that runs.
    nodes: HashMap<&'a str, String>,
    switches: BTreeMap<&'a str, networks::Switch>,
    links: networks::Links<'a>,
    volumes: BTreeMap<String, storage::Volume>,
    binders: BTreeMap<PathBuf, Vec<storage::Binder>>,
    /// One mount or config may be written once, and go to every service.
    budget: Budget,
    /// The declarations of the scenario.
    sections: BTreeMap<Section, Vec<Entry>>,
    source_paths: BTreeMap<String, PathBuf>,
    /// Each remark, and the names that it is about.
    remarks: BTreeMap<String, Vec<String>>,
    places: Places,
}

pub(super) fn lower(project: &Project, report: &mut Reporter) -> Option<(ResourceSet, Places)> {
    let root = &project.model;
    let services = root.entries_of("services").iter();
    let (running, stopped): (Vec<_>, Vec<_>) =
        services.partition(|it| model::replicas(&it.node) > 0);
    let block = block::read(root, report);
    let mut lowering = Lowering {
        root,
        block: &block,
        gateways: Vec::new(),
        report,
        nodes: node_keys(&running),
        switches: BTreeMap::new(),
        links: networks::links(&running),
        volumes: BTreeMap::new(),
        binders: BTreeMap::new(),
        budget: Budget::default(),
        sections: BTreeMap::new(),
        source_paths: BTreeMap::new(),
        remarks: BTreeMap::new(),
        places: Places::new(root.span),
    };
    if running.is_empty() {
        let hint = "add one under `services`, or activate a profile";
        lowering.report.error(
            code::MISSING_FIELD,
            root.span_of("services"),
            "the project has no service to run",
            hint,
        );
    }
    for service in stopped {
        lowering.remark(&service.key, "no replicas, so no machine");
    }
    lowering.check_declarations();
    lowering.switches(&running);
    let mut extensions = HashMap::new();
    for service in running {
        if lowering.report.is_over_limit() {
            return None;
        }
        let machine = lowering.machine(service, &project.image_of(&service.key, &service.node));
        extensions.insert(machine.address, (machine.name, machine.extension));
    }
    lowering.warn_of_shared_binds();
    lowering.declare_volumes();
    let (mut set, places) = lowering.compile(project.name())?;
    for resource in &mut set.resources {
        let Some((name, extension)) = extensions.remove(&resource.address) else { continue };
        let mut payload = resource.payload.to_value();
        payload["name"] = name.into();
        payload["node_name"] = name.into();
        payload[KEY] = json!(extension);
        match Payload::new(&payload) {
            Ok(payload) => resource.payload = payload,
            Err(error) => {
                let span = places.locate(&resource.address, &[]);
                report.error(code::VALUE, span, error.to_string(), "use a smaller number");
            }
        }
    }
    (!report.has_errors()).then_some((set, places))
}

/// `name` if it can be part of an address and is free; otherwise something like it that is.
fn key_for(name: &str, is_taken: impl Fn(&str) -> bool) -> String {
    let plain = name.to_lowercase().replace('.', "-");
    if is_identifier(&plain) && !is_taken(&plain) { plain } else { hashed(name, name) }
}

/// An identifier that reads like `name`, and differs for each `identity`.
fn hashed(name: &str, identity: &str) -> String {
    let lower = name.to_lowercase();
    let words: Vec<_> =
        lower.split(|c: char| !c.is_ascii_alphanumeric()).filter(|it| !it.is_empty()).collect();

    let key = format!("{:.50}-{:.8}", words.join("-"), Digest::of(identity).hex());
    key.trim_start_matches('-').into()
}

fn node_keys<'a>(services: &[&'a Entry]) -> HashMap<&'a str, String> {
    let names = services.iter().map(|service| &*service.key);
    let mut taken: HashSet<String> = names.clone().map(str::to_owned).collect();
    let mut keys = HashMap::new();
    for name in names {
        let key = if is_identifier(name) {
            name.into()
        } else {
            key_for(name, |key| taken.contains(key))
        };
        taken.insert(key.clone());
        keys.insert(name, key);
    }
    keys
}

fn address(kind: &str, key: &str) -> Address {
    Address::new(format!("provision.{kind}.{key}")).expect("every key is an identifier")
}

impl<'a> Lowering<'a, '_> {
    fn machine(&mut self, entry: &'a Entry, image: &str) -> Machine<'a> {
        let service = &entry.node;
        let key = self.nodes[&*entry.key].clone();
        let mut machine = Machine {
            name: &entry.key,
            service,
            address: address("node", &key),
            key,
            infrastructure: json!({"count": model::replicas(service)}),
            extension: NodeExtension::default(),
        };
        self.places.add_service(&machine.address, entry);
        self.check_service(&machine);
        self.dependencies(&mut machine);
        self.workload(&mut machine);
        self.privileges(&mut machine);
        self.attach(&mut machine);
        self.storage(&mut machine);
        self.routing_and_hooks(&mut machine);
        let node = json!({"type": "compute", "source": {"name": image}, "resources": self.resources(&machine)});
        self.declare(section::NODES, &machine.key, entry.key_span, node);
        self.declare(
            section::INFRASTRUCTURE,
            &machine.key,
            entry.key_span,
            machine.infrastructure.take(),
        );
        machine
    }

    fn dependencies(&mut self, machine: &mut Machine<'_>) {
        let mut earlier = Vec::new();
        for dependency in model::dependencies(machine.service) {
            let Some(key) = self.nodes.get(dependency.name) else {
                self.remark(
                    machine.name,
                    format!("no wait for `{}`, which does not run", dependency.name),
                );
                continue;
            };
            let condition = match dependency.condition {
                "service_healthy" => Condition::Healthy,
                "service_completed_successfully" => Condition::Completed,
                _ => Condition::Started,
            };
            let other = address("node", key);
            self.places.add(
                &machine.address,
                &[KEY, "depends_on", other.as_str()],
                dependency.span,
            );
            machine.extension.depends_on.insert(other, condition);
            earlier.push(key.clone());
        }
        earlier.sort();
        machine.infrastructure["dependencies"] = earlier.into();
    }

    fn declare(&mut self, section: Section, key: &str, span: Span, fields: Json) {
        let entry = Entry::new(key, Node::empty_map(span).like(fields));
        if self.affords(entry.node.size(), span) {
            self.sections.entry(section).or_default().push(entry);
        }
    }

    fn affords(&mut self, (nodes, text): (usize, usize), span: Span) -> bool {
        self.budget.expand(nodes, text).map_err(|limit| self.report.over(limit, span)).is_ok()
    }

    fn remark(&mut self, subject: &str, text: impl Into<String>) {
        let subjects = self.remarks.entry(text.into()).or_default();
        if subjects.last().is_none_or(|last| last != subject) {
            subjects.push(subject.into());
        }
    }

    /// Reports something that Docker Compose would do, and that a range cannot.
    fn refuse(&mut self, span: Span, what: &str, reason: &str) {
        let hint = "remove it, here or with `!reset` in an override file";
        self.report.error(code::UNSUPPORTED, span, format!("{what} is refused: {reason}"), hint);
    }

    fn refuse_value(&mut self, key: &str, value: &Node, reason: &str) {
        let what = self
            .report
            .quote_text(&format!("{key}: {}", value.typed().unwrap_or_default()), value.span);
        self.refuse(value.span, &what, reason);
    }

    /// Reports a mistake. Returns `None`, for the caller that was to return a value.
    fn invalid<T>(&mut self, key: &str, value: &Node, hint: &str) -> Option<T> {
        let message = format!("{} cannot stand in {}", self.report.quote(value), quoted(key));
        self.report.error(code::VALUE, value.span, message, hint);
        None
    }

    fn compile(mut self, name: &str) -> Option<(ResourceSet, Places)> {
        let mut root = Node::empty_map(self.root.span).like(json!({"name": name}));
        let mut block = json!({"switches": {}});
        for (switch, node) in &self.gateways {
            block["switches"][switch]["gateway"] = node.as_str().into();
        }
        if let Some(domains) = self.domains() {
            block["egress"]["domains"] = domains.into();
        }
        root.set_json(KEY, block);
        if self.report.has_errors() {
            return None;
        }
        for (section, declarations) in self.sections {
            root.set(section, Node::new(Value::Map(declarations), root.span));
        }
        let document = Document::new(Module::of(root), self.report);
        let mut set =
            compile(&document, &DomainTopology::default(), &Declarations::default(), self.report)?;
        set.source_paths = self.source_paths;
        let remarks = self
            .remarks
            .into_iter()
            .map(|(text, subjects)| format!("{}: {text}", listed(&subjects)));
        set.remarks = remarks.map(|remark| plumbline_contracts::printable(&remark)).collect();
        set.remarks.sort();
        Some((set, self.places))
    }
}

fn listed(names: &[String]) -> String {
    const MOST: usize = 8;
    match names.split_at_checked(MOST) {
        Some((shown, rest)) if !rest.is_empty() => {
            format!("{} and {} more", shown.join(", "), rest.len())
        }
        _ => names.join(", "),
    }
}
