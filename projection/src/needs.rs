//! What a range needs from outside its plan: abilities of a backend, images, source files and generated values.

use std::collections::BTreeSet;

use plumbline_contracts::envelope::terms;
use plumbline_contracts::{Address, Concern, SecretId};

use crate::build::{hostname, instance_names, size};
use crate::bundle::Generator;
use crate::spec::{AccountSpec, ArtifactSpec, NodePayload, Reading, Source, stated};
use crate::{BundlePart, Os, Settings};

/// An ability that an envelope must claim.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Need<'a> {
    /// A node type.
    NodeType(&'a str),
    /// An operating system.
    Os(Os),
    /// An architecture.
    Architecture(&'a str),
    /// This much RAM for one node.
    MemoryMib(u64),
    /// This many CPUs for one node.
    Cpus(u64),
    /// A content type.
    ContentType(&'a str),
    /// An account feature.
    AccountFeature(&'static str),
    /// An identity domain's profile.
    DomainProfile(&'a str),
    /// Any support for this concern.
    Concern(Concern),
}

/// Something that a resource names, and that must be pinned in the plan's inputs.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Reference<'a> {
    /// An image.
    Image {
        /// Its name.
        name: &'a str,
        /// Its version, unless any will do.
        version: Option<&'a str>,
    },
    /// A file or a folder under `sources/`.
    Source(&'a str),
}

/// Values to generate once, and keep in the vault.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Artifact {
    /// Its resource.
    pub address: Address,
    /// How it is made.
    pub generator: Generator,
    /// Whether any update of its resource makes it anew.
    pub regenerate_on_change: bool,
    /// Whether no two runs may share its value.
    pub for_one_run: bool,
    /// Its parts.
    pub outputs: Vec<ArtifactOutput>,
}

/// One part of an [`Artifact`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ArtifactOutput {
    /// Its name.
    pub name: String,
    /// The part that its name selects.
    pub part: BundlePart,
    /// Whether anybody may read it.
    pub public: bool,
    /// Where the vault keeps it.
    pub secret: SecretId,
}

impl Source {
    pub(crate) fn version(&self) -> Option<&str> {
        Some(self.version.as_str()).filter(|version| !matches!(*version, "" | "*"))
    }
}

impl NodePayload {
    pub(crate) fn has_inventory(&self) -> bool {
        self.spec.node.runtime.is_some() || !self.network_namespace_target.is_empty()
    }

    pub(crate) fn is_linux(&self) -> bool {
        matches!(self.os_family.as_str(), "" | "linux")
    }

    pub(crate) fn os(&self) -> Os {
        Os {
            family: stated(&self.os_family),
            distribution: stated(&self.os_distribution),
            version: stated(&self.os_version),
        }
    }
}

impl AccountSpec {
    fn features(&self) -> impl Iterator<Item = &'static str> {
        let used = [
            ("groups", !self.groups.is_empty()),
            ("shell", !self.shell.is_empty()),
            ("home", !self.home.is_empty()),
            ("mail", !self.mail.is_empty()),
            ("spn", !self.spn.is_empty()),
            ("disabled", self.disabled),
            ("auth_method", !matches!(self.auth_method.as_str(), "" | "password")),
            ("credential_bindings", !self.credential_bindings.is_empty()),
        ];
        used.into_iter().filter_map(|(feature, used)| used.then_some(feature))
    }
}

impl Reading {
    /// What each resource needs of an envelope.
    pub fn needs(&self, settings: &Settings) -> Vec<(&Address, Need<'_>)> {
        let mut needs = Vec::new();
        for (address, network) in &self.networks {
            needs.push((address, Need::NodeType(&network.node_kind)));
            if !network.spec.infrastructure.acls.is_empty() {
                needs.push((address, Need::Concern(Concern::Acl)));
            }
        }
        for (address, (node, _)) in &self.nodes {
            needs.extend(node_needs(node, settings).map(|need| (address, need)));
        }
        for (address, _) in &self.features {
            needs.push((address, Need::Concern(Concern::FeatureBinding)));
        }
        for (address, content) in &self.contents {
            needs.push((address, Need::ContentType(&content.spec.r#type)));
            if content.service_materialization.is_some() {
                needs.push((address, Need::ContentType(terms::SERVICE_MATERIALIZATION)));
            }
        }
        for (address, account) in &self.accounts {
            needs.push((address, Need::Concern(Concern::AccountPlacement)));
            for feature in account.spec.features() {
                needs.push((address, Need::AccountFeature(feature)));
            }
            if let Some(domain) = &account.domain_topology {
                needs.push((address, Need::DomainProfile(&domain.profile)));
            }
        }
        for (address, controller) in &self.controllers {
            let profile = controller.domain_topology.as_ref().map_or("", |domain| &domain.profile);
            needs.push((address, Need::DomainProfile(profile)));
        }
        for address in self.artifacts.keys() {
            needs.push((address, Need::ContentType(terms::GENERATED_ARTIFACT)));
        }
        for address in self.volumes.keys() {
            needs.push((address, Need::ContentType(terms::PERSISTENT_VOLUME)));
        }
        needs
    }

    /// The images and source files to pin. What is only described needs none.
    pub fn references(&self, settings: &Settings) -> Vec<(&Address, Reference<'_>)> {
        let mut references = Vec::new();
        if settings.realizes(Concern::Image) {
            references.extend(self.nodes.iter().filter_map(|(address, (node, _))| {
                let source = node.spec.node.source.as_ref()?;
                Some((address, Reference::Image { name: &source.name, version: source.version() }))
            }));
        }
        if settings.realizes(Concern::ContentPlacement) {
            references.extend(self.contents.iter().filter_map(|(address, content)| {
                Some((address, Reference::Source(&content.spec.source.as_ref()?.name)))
            }));
        }
        if settings.realizes(Concern::FeatureBinding) {
            references.extend(self.features.iter().filter_map(|(address, feature)| {
                Some((address, Reference::Source(&feature.spec.template.source.as_ref()?.name)))
            }));
        }
        references
    }

    /// Whether the node at `address` has a `runtime` inventory.
    pub fn has_inventory(&self, address: &Address) -> bool {
        self.nodes.get(address).is_some_and(|(node, _)| node.has_inventory())
    }

    /// The content placements that stand for mounts.
    pub fn binds(&self) -> BTreeSet<&Address> {
        self.nodes.values().flat_map(|(node, _)| node.extension.binds.keys()).collect()
    }

    /// The values to generate. The blueprint refuses one that cannot be.
    pub fn artifacts(&self, settings: &Settings) -> Vec<Artifact> {
        if !settings.realizes(Concern::ContentPlacement) {
            return Vec::new();
        }
        let artifacts = self.artifacts.iter().filter_map(|(address, artifact)| {
            let generator = self.generator(&artifact.spec)?;
            let outputs = artifact.spec.outputs.iter().map(|output| {
                Some(ArtifactOutput {
                    name: output.name.clone(),
                    part: generator.part(&output.name).ok()?,
                    public: output.sensitivity == "public",
                    secret: SecretId::of(address, &output.name),
                })
            });
            let outputs = outputs.collect::<Option<_>>()?;
            Some(Artifact {
                address: address.clone(),
                generator,
                regenerate_on_change: artifact.spec.lifecycle == "regenerate_on_change",
                for_one_run: artifact.spec.is_for_one_run(),
                outputs,
            })
        });
        artifacts.collect()
    }

    pub(crate) fn generator(&self, spec: &ArtifactSpec) -> Option<Generator> {
        Some(match spec.generator.as_str()? {
            "certificate_bundle" => {
                let targets = spec.consumers.iter().map(|it| it.target_address.as_str());
                let nodes = targets.filter_map(|target| self.nodes.get(target));
                let names = nodes.flat_map(|(node, _)| instance_names(node));
                Generator::Certificates(names.map(|name| hostname(&name)).collect())
            }
            "ssh_key_bundle" => Generator::SshKeys,
            "random_value" => Generator::Random(spec.random_value.clone()?),
            _ => return None,
        })
    }
}

fn node_needs<'a>(node: &'a NodePayload, settings: &Settings) -> impl Iterator<Item = Need<'a>> {
    let fields = &node.spec.node;
    let (memory_mib, cpus) = size(node, settings);
    let needs = [
        Some(Need::NodeType(&node.node_kind)),
        Some(node.os()).filter(|os| *os != Os::default()).map(Need::Os),
        (!node.architecture.is_empty()).then_some(Need::Architecture(&node.architecture)),
        Some(Need::MemoryMib(memory_mib)),
        Some(Need::Cpus(cpus)),
        fields.resources.as_ref().map(|_| Need::Concern(Concern::ResourceAllocation)),
        fields.source.as_ref().map(|_| Need::Concern(Concern::Image)),
        fields.services.first().map(|_| Need::Concern(Concern::Service)),
        node.spec.infrastructure.acls.first().map(|_| Need::Concern(Concern::Acl)),
        node.domain_topology.as_ref().map(|domain| Need::DomainProfile(&domain.profile)),
    ];
    needs.into_iter().flatten()
}
