//! Payloads as types. An unknown field is refused, since it would ask for something that nobody builds.

use std::collections::BTreeMap;

use plumbline_contracts::extension::{NodeExtension, SwitchExtension};
use plumbline_contracts::{Address, Digest, Resource, ResourceType};
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::Value;

use crate::{Fault, FaultKind, order};

/// Declares a payload struct: the fields that are read, then those that only name or describe.
macro_rules! payload {
    ($name:ident { $($(#[$meta:meta])* $field:ident: $type:ty,)* } ignoring [$($ignored:ident),*]) => {
        #[derive(Debug, Default, Deserialize)]
        #[serde(deny_unknown_fields, default)]
        pub(crate) struct $name {
            $($(#[$meta])* pub(crate) $field: $type,)*
            $(#[allow(dead_code, reason = "known, so not refused")] $ignored: IgnoredAny,)*
        }
    };
}

payload!(NodePayload {
    name: String,
    node_kind: String,
    os_family: String,
    os_distribution: String,
    os_version: String,
    architecture: String,
    count: Option<u64>,
    network_namespace_target: String,
    domain_topology: Option<DomainTopology>,
    spec: NodeSpec,
    #[serde(rename = "x-plumbline")]
    extension: Box<NodeExtension>,
} ignoring [node_name]);

payload!(SwitchPayload {
    name: String,
    node_kind: String,
    spec: NodeSpec,
    #[serde(rename = "x-plumbline")]
    extension: SwitchExtension,
} ignoring [
    node_name, os_family, os_distribution, os_version, architecture, count, network_namespace_target, domain_topology
]);

payload!(NodeSpec { node: NodeFields, infrastructure: Infrastructure, } ignoring []);

payload!(NodeFields {
    source: Option<Source>,
    resources: Option<Resources>,
    services: Vec<ServiceSpec>,
    runtime: Option<Value>,
} ignoring [
    r#type, description, os, os_distribution, os_version, architecture, features, conditions, injects, roles, asset_value,
    endpoint_persona
]);

payload!(Source {
    name: String,
    version: String,
    build: Option<IgnoredAny>,
    artifact_requirement: Option<Requirement>,
} ignoring []);

/// Only a pinned digest is read. The rest is reported as described.
#[derive(Debug, Deserialize)]
pub(crate) struct Requirement {
    pub(crate) exact_artifact: Option<Pin>,
}

#[derive(Debug, Deserialize)]
pub(crate) struct Pin {
    pub(crate) digest: Digest,
}

payload!(Resources { ram: u64, cpu: u64, } ignoring []);

payload!(ServiceSpec { name: String, protocol: String, port: u16, } ignoring [description]);

payload!(Infrastructure {
    links: Vec<String>,
    properties: Option<Properties>,
    acls: Vec<Acl>,
} ignoring [count, dependencies, description]);

#[derive(Debug, Deserialize)]
#[serde(untagged, expecting = "`cidr` and `gateway`, or a list of addresses")]
pub(crate) enum Properties {
    Addresses(Vec<BTreeMap<String, String>>),
    Subnet(SubnetSpec),
}

payload!(SubnetSpec { cidr: String, gateway: String, internal: bool, } ignoring []);

payload!(Acl {
    name: String,
    direction: String,
    from_net: String,
    to_net: String,
    protocol: String,
    ports: Vec<u16>,
    action: String,
} ignoring [description]);

/// Identity domains are only ever described, so nothing but the profile is read.
#[derive(Debug, Deserialize)]
pub(crate) struct DomainTopology {
    pub(crate) profile: String,
}

payload!(ControllerPayload { domain_topology: Option<DomainTopology>, } ignoring [name, target_address, spec]);

payload!(FeaturePayload {
    name: String,
    node_address: String,
    spec: FeatureSpec,
} ignoring [feature_name, node_name, role_name, template_address]);

payload!(FeatureSpec { template: Template, } ignoring [binding]);

payload!(Template {
    r#type: String,
    source: Option<Source>,
    destination: String,
    environment: Vec<IgnoredAny>,
} ignoring [name, dependencies, description]);

payload!(ContentPayload {
    name: String,
    target_address: String,
    service_materialization: Option<IgnoredAny>,
    spec: ContentSpec,
} ignoring [content_name, target_node]);

payload!(ContentSpec {
    r#type: String,
    path: String,
    destination: String,
    /// A string, or the mark that redaction leaves.
    text: Value,
    text_from: Option<TextFrom>,
    source: Option<Source>,
    items: Vec<IgnoredAny>,
    sensitive: bool,
    format: String,
} ignoring [target, description, tags, service_materialization]);

payload!(TextFrom { generated_artifact: String, output: String, } ignoring []);

payload!(AccountPayload {
    target_address: String,
    domain_topology: Option<DomainTopology>,
    spec: AccountSpec,
} ignoring [name, account_name, node_name]);

payload!(AccountSpec {
    username: String,
    groups: Vec<String>,
    auth_method: String,
    credential_bindings: Vec<Binding>,
    disabled: bool,
    mail: String,
    spn: String,
    shell: String,
    home: String,
} ignoring [node, password_strength, description, domain_ref]);

payload!(Binding {
    credential_id: String,
    auth_method: String,
    /// Untyped, so that no decoding error can quote it.
    material: Value,
} ignoring [purpose]);

payload!(ArtifactPayload { name: String, spec: ArtifactSpec, } ignoring []);

payload!(ArtifactSpec {
    generator: Value,
    lifecycle: String,
    regeneration_scope: Option<String>,
    random_value: Option<Value>,
    outputs: Vec<Output>,
    consumers: Vec<Consumer>,
    environment_consumers: Vec<IgnoredAny>,
} ignoring [provenance, ordering_dependencies, refresh_dependencies, content_consumers]);

payload!(Output { name: String, path: String, sensitivity: String, disposition: String, } ignoring []);

payload!(Consumer {
    target_address: String,
    mount_destination: String,
    access_mode: String,
    selected_outputs: Vec<String>,
} ignoring [node, delivery_mode]);

payload!(VolumePayload { spec: VolumeSpec, } ignoring [name]);

payload!(VolumeSpec {
    lifecycle: String,
    consumers: Vec<Consumer>,
} ignoring [access_mode, ordering_dependencies, refresh_dependencies]);

/// A plan's provisioning resources, decoded once. All that projection knows of a range comes from here.
#[derive(Debug, Default)]
pub struct Reading {
    pub(crate) networks: BTreeMap<Address, Box<SwitchPayload>>,
    pub(crate) nodes: BTreeMap<Address, (Box<NodePayload>, Vec<Address>)>,
    /// In dependency order.
    pub(crate) features: Vec<(Address, FeaturePayload)>,
    pub(crate) contents: BTreeMap<Address, Box<ContentPayload>>,
    pub(crate) accounts: BTreeMap<Address, Box<AccountPayload>>,
    pub(crate) controllers: BTreeMap<Address, ControllerPayload>,
    pub(crate) artifacts: BTreeMap<Address, ArtifactPayload>,
    pub(crate) volumes: BTreeMap<Address, VolumePayload>,
}

impl Reading {
    /// Decodes `resources`. Their order does not matter, nor whether they are redacted.
    pub fn of<'a>(resources: impl IntoIterator<Item = &'a Resource>) -> Result<Self, Vec<Fault>> {
        let mut reading = Self::default();
        let (features, others): (Vec<_>, Vec<_>) = resources
            .into_iter()
            .partition(|resource| resource.resource_type == ResourceType::FeatureBinding);
        let features = order(features, |resource| resource).map_err(|fault| vec![fault])?;
        let resources = others.into_iter().chain(features);
        let faults: Vec<_> = resources.filter_map(|it| reading.add(it).err()).collect();
        if faults.is_empty() { Ok(reading) } else { Err(faults) }
    }

    fn add(&mut self, resource: &Resource) -> Result<(), Fault> {
        let address = || resource.address.clone();
        match resource.resource_type {
            ResourceType::Network => insert(&mut self.networks, resource)?,
            ResourceType::Node => {
                let after = resource.ordering_dependencies.clone();
                self.nodes.insert(address(), (decode(resource)?, after));
            }
            ResourceType::FeatureBinding => self.features.push((address(), decode(resource)?)),
            ResourceType::ContentPlacement => insert(&mut self.contents, resource)?,
            ResourceType::AccountPlacement => insert(&mut self.accounts, resource)?,
            ResourceType::DomainControllerPlacement => insert(&mut self.controllers, resource)?,
            ResourceType::GeneratedArtifact => insert(&mut self.artifacts, resource)?,
            ResourceType::PersistentVolume => insert(&mut self.volumes, resource)?,
            other => {
                let message = format_args!("`{other}` is not a provisioning resource");
                return Err(malformed(resource, message));
            }
        }
        Ok(())
    }
}

fn insert<T: DeserializeOwned>(map: &mut BTreeMap<Address, T>, it: &Resource) -> Result<(), Fault> {
    map.insert(it.address.clone(), decode(it)?);
    Ok(())
}

/// A payload spells a field that was left out as empty text.
pub(crate) fn stated(text: &str) -> Option<String> {
    if text.is_empty() { None } else { Some(text.to_owned()) }
}

fn decode<T: DeserializeOwned>(resource: &Resource) -> Result<T, Fault> {
    serde_json::from_str(resource.payload.as_str()).map_err(|error| {
        // It may quote a value of any length.
        let cause = error.to_string();
        malformed(resource, format_args!("the payload cannot be read: {cause:.1000}"))
    })
}

fn malformed(resource: &Resource, message: std::fmt::Arguments<'_>) -> Fault {
    let hint = "make the plan again from its scenario; only the format of RAES 8.1 is read";
    Fault::new(FaultKind::Malformed, &resource.address, "", message, hint)
}

impl ArtifactSpec {
    pub(crate) fn is_for_one_run(&self) -> bool {
        self.regeneration_scope.as_ref().is_some_and(|scope| scope != "once")
    }
}
