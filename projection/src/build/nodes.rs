//! Compute nodes, and the instances that each becomes.

use std::collections::HashMap;
use std::sync::Arc;

use plumbline_contracts::extension::NodeExtension;
use plumbline_contracts::net::{Protocol, RuleAction};
use plumbline_contracts::{Address, Concern, Fix, InstanceName, SecretId, printable};

use super::names::{Claims, hostname, instance_names};
use super::{Builder, Settings};
use crate::limits::MAX_INSTANCES;
use crate::spec::{NodePayload, ServiceSpec, stated};
use crate::{
    Allocations, Boot, Environment, Fault, FaultKind, Instance, Node, NoteKind, Os, Placement,
    Service,
};

const MIB: u64 = 1 << 20;
const DEFAULT_SIZE: (u64, u64) = (512, 1);
const COUNT: &str = "/spec/infrastructure/count";

/// A node's RAM in whole MiB, and its CPUs.
pub(crate) fn size(node: &NodePayload, settings: &Settings) -> (u64, u64) {
    match &node.spec.node.resources {
        Some(resources) if settings.realizes(Concern::ResourceAllocation) => {
            (resources.ram.div_ceil(MIB), resources.cpu)
        }
        _ => DEFAULT_SIZE,
    }
}

impl Builder<'_> {
    pub(super) fn instances(
        &mut self,
        mut placements: HashMap<Address, Vec<Placement>>,
        allocations: &Allocations,
    ) {
        let reading = self.reading;
        let mut total = 0_u64;
        let mut hostnames = HashMap::new();
        let claims = Claims::of(reading);
        let mut links = Vec::new();
        for (address, (payload, after)) in &reading.nodes {
            total = total.saturating_add(payload.count.unwrap_or(1));
            if total > MAX_INSTANCES {
                let message =
                    format_args!("the range would have more than {MAX_INSTANCES} instances");
                let hint = "lower a `count`, or split the scenario";
                self.refuse::<()>(address, COUNT, message, hint);
                return;
            }
            if payload.count == Some(0) {
                let message = "a node needs at least one instance";
                self.refuse::<()>(address, COUNT, message, "remove the node instead");
            }
            let placed = placements.remove(address).unwrap_or_default();
            let mut node = self.node(address, payload, after, placed);
            self.inventory(payload, &mut node);
            let node = Arc::new(node);
            self.check_names(&node);
            self.note_commands(&node);
            let names: Vec<_> = instance_names(payload)
                .map_while(|name| self.instance(&name, &node, &claims, &mut hostnames))
                .collect();
            links.extend(self.links(address, payload, &names));
        }
        self.connect(&links, allocations);
        self.find_routers();
        self.check_routing();
        self.check_resolvers();
        self.check_more_names();
        self.blueprint.route();
        self.blueprint.choose_lookups();
        self.blueprint.look_up_more_names();
    }

    fn instance(
        &mut self,
        name: &str,
        node: &Arc<Node>,
        claims: &Claims,
        hostnames: &mut HashMap<String, Address>,
    ) -> Option<InstanceName> {
        let address = &node.address;
        let written = node.names.as_ref().and_then(|names| names.hostname.as_ref());
        let hostname = match written {
            Some(written) => written.clone(),
            None if node.names.is_some() => claims.hostname(name),
            None => hostname(name),
        };
        let name = match InstanceName::new(name) {
            Ok(name) if written.is_some() => name,
            Ok(name) if hostname.len() <= 63 && hostname != "localhost" => name,
            Ok(_) => {
                let message = format_args!("`{hostname}` cannot be a host name");
                return self.refuse(address, "/name", message, "rename the node");
            }
            Err(error) => return self.refuse(address, "/name", error, "rename the node"),
        };
        // Machines may share a host name that was written out, but not their own names.
        let unique =
            if written.is_some() { name.as_str().to_ascii_lowercase() } else { hostname.clone() };
        if let Some(other) = hostnames.insert(unique.clone(), address.clone()) {
            let message = format_args!(
                "two machines would be called `{unique}`: one of this node and one of {other}"
            );
            return self.refuse(address, "/name", message, "rename one of the nodes");
        }
        let instance = Instance {
            name: name.clone(),
            hostname,
            node: Arc::clone(node),
            nics: Vec::new(),
            lookups: Vec::new(),
            routes: Vec::new(),
            pinned: Arc::default(),
            network_owner: None,
            manages_its_network: false,
            is_router: false,
        };
        self.blueprint.instances.insert(name.clone(), instance);
        Some(name)
    }

    fn node(
        &mut self,
        address: &Address,
        payload: &NodePayload,
        after: &[Address],
        placements: Vec<Placement>,
    ) -> Node {
        let boot = self.boot(address, payload).unwrap_or(Boot::Appliance);
        let (memory_mib, cpus) = self.size(address, payload);
        let rules = self.rules(address, &payload.spec.infrastructure.acls);
        if !rules.is_empty() && rules.iter().all(|rule| rule.action == RuleAction::Allow) {
            let text = "its rules block nothing, because none of them is a `deny`";
            self.note(NoteKind::Warning, address, text);
        }
        let mut os = payload.os();
        if os != Os::default()
            && !self.realizes(Concern::OperatingSystem, address, "its operating system")
        {
            os = Os::default();
        }
        if payload.domain_topology.is_some() {
            self.note(NoteKind::OnlyDescribed, address, "its place in an identity domain");
        }
        let workload = self.workload(address, &payload.extension, after);
        let after = after.iter().filter(|other| self.reading.nodes.contains_key(*other));
        let extension = &payload.extension;
        Node {
            address: address.clone(),
            memory_mib,
            cpus,
            os,
            architecture: stated(&payload.architecture),
            after: after.cloned().collect(),
            services: self.services(address, &payload.spec.node.services, &boot),
            listeners: Vec::new(),
            http_routes: Vec::new(),
            boot,
            rules,
            placements,
            workload: workload.map(Box::new),
            environment: self.environment(address, extension).map(Box::new),
            depends_on: extension.depends_on.clone(),
            privileges: extension.privileges.clone(),
            names: extension.names.clone(),
            ports: self.ports(address, &extension.ports),
            network_of: extension.network_of.clone(),
            binds: extension.binds.clone(),
            routing: extension.routing.clone(),
            hooks: extension.hooks.clone(),
        }
    }

    fn environment(&self, address: &Address, extension: &NodeExtension) -> Option<Environment> {
        if extension.environment.is_empty() {
            return None;
        }
        let secret = SecretId::of(address, SecretId::ENVIRONMENT);
        let fingerprint = self.inputs.secrets.get(&secret).cloned();
        Some(Environment {
            names: extension.environment.keys().cloned().collect(),
            secret: Some(secret),
            fingerprint,
            ..Environment::default()
        })
    }

    pub(super) fn boots_an_image(&self, payload: &NodePayload) -> bool {
        payload.spec.node.source.is_some() && self.settings.realizes(Concern::Image)
    }

    fn boot(&mut self, address: &Address, payload: &NodePayload) -> Option<Boot> {
        let source = payload.spec.node.source.as_ref()?;
        if !self.realizes(Concern::Image, address, "its image; the appliance boots instead") {
            return None;
        }
        if source.build.is_some() {
            self.note(NoteKind::OnlyDescribed, address, "how its image is built");
        }
        let Some(digest) = self.inputs.images.get(address) else {
            let name = match source.version() {
                Some(version) => format!("{}@{version}", source.name),
                None => source.name.clone(),
            };
            let message = format_args!("there is no image `{name}`");
            let hint = "add an image with that name on the host that runs the range";
            let fault =
                Fault::new(FaultKind::Unavailable, address, "/spec/node/source", message, hint);
            self.faults.push(fault.fixed_by(Fix::AddImage(printable(&name))));
            return None;
        };
        self.check_pinned_image(address, source, digest);
        Some(Boot::Image { name: source.name.clone(), digest: digest.clone() })
    }

    fn size(&mut self, address: &Address, payload: &NodePayload) -> (u64, u32) {
        let (memory_mib, cpus) = size(payload, self.settings);
        match &payload.spec.node.resources {
            None => {
                self.note(NoteKind::Substituted, address, "no `resources`, so 512 MiB and one CPU")
            }
            Some(resources) if resources.ram < MIB => {
                let ram = resources.ram;
                let message = format_args!("{ram} bytes of RAM is too little to boot");
                let hint = format_args!("add a unit, as in `{ram} MiB`");
                self.refuse::<()>(address, "/spec/node/resources/ram", message, hint);
            }
            Some(resources) => {
                let what = "its RAM and CPUs; it gets 512 MiB and one CPU";
                let is_realized = self.realizes(Concern::ResourceAllocation, address, what);
                if is_realized && resources.ram % MIB != 0 {
                    let text = format!("RAM is rounded up to {memory_mib} MiB");
                    self.note(NoteKind::Substituted, address, &text);
                }
            }
        }
        let usable = u32::try_from(cpus).ok().filter(|&cpus| cpus > 0).or_else(|| {
            let message = format_args!("a machine cannot have {cpus} CPUs");
            let hint = "give it a small number, at least 1";
            self.refuse(address, "/spec/node/resources/cpu", message, hint)
        });
        (memory_mib, usable.unwrap_or(1))
    }

    fn services(&mut self, address: &Address, specs: &[ServiceSpec], boot: &Boot) -> Vec<Service> {
        if specs.is_empty() || !self.realizes(Concern::Service, address, "its services") {
            return Vec::new();
        }
        if *boot == Boot::Appliance {
            let text = "stand-ins listen for its services, because it has no image";
            self.note(NoteKind::Substituted, address, text);
        }
        let services = specs.iter().enumerate().filter_map(|(i, spec)| {
            let pointer = format!("/spec/node/services/{i}");
            let protocol = match spec.protocol.to_ascii_lowercase().as_str() {
                _ if spec.port == 0 => {
                    self.refuse(address, &pointer, "there is no port 0", "use 1 to 65535")
                }
                "" | "tcp" => Some(Protocol::Tcp),
                "udp" => Some(Protocol::Udp),
                other => {
                    let pointer = format!("{pointer}/protocol");
                    let message = format_args!("a service cannot use the protocol `{other}`");
                    let hint = "use `tcp` or `udp`";
                    self.unsupported(address, &pointer, message, hint, Concern::Service)
                }
            };
            Some(Service { name: spec.name.clone(), protocol: protocol?, port: spec.port })
        });
        services.collect()
    }
}
