//! Resources, their types, and the runtime domains that own them.

use crate::term::vocabulary;
use crate::{Address, Payload};

vocabulary! {
    /// Which runtime owns an entry. A plan changes only the entries and carriers of its own domain.
    RuntimeDomain {
        Provisioning = "provisioning",
        Orchestration = "orchestration",
        Evaluation = "evaluation",
    }
}

impl RuntimeDomain {
    /// The first segment of this domain's addresses, with its dot.
    pub const fn address_prefix(self) -> &'static str {
        match self {
            Self::Provisioning => "provision.",
            Self::Orchestration => "orchestration.",
            Self::Evaluation => "evaluation.",
        }
    }
}

vocabulary! {
    /// The kind of thing at an address.
    #[non_exhaustive]
    ResourceType {
        Network = "network",
        Node = "node",
        FeatureBinding = "feature-binding",
        ContentPlacement = "content-placement",
        AccountPlacement = "account-placement",
        DomainControllerPlacement = "domain-controller-placement",
        GeneratedArtifact = "generated-artifact",
        PersistentVolume = "persistent-volume",
        Inject = "inject",
        InjectBinding = "inject-binding",
        Event = "event",
        Script = "script",
        Story = "story",
        Workflow = "workflow",
        ConditionBinding = "condition-binding",
        Proposition = "proposition",
        Assertion = "assertion",
        Objective = "objective",
    }
}

impl ResourceType {
    /// The domain whose plans may name this type.
    pub const fn domain(self) -> RuntimeDomain {
        match self {
            Self::Network
            | Self::Node
            | Self::FeatureBinding
            | Self::ContentPlacement
            | Self::AccountPlacement
            | Self::DomainControllerPlacement
            | Self::GeneratedArtifact
            | Self::PersistentVolume => RuntimeDomain::Provisioning,
            Self::Inject
            | Self::InjectBinding
            | Self::Event
            | Self::Script
            | Self::Story
            | Self::Workflow => RuntimeDomain::Orchestration,
            Self::ConditionBinding | Self::Proposition | Self::Assertion | Self::Objective => {
                RuntimeDomain::Evaluation
            }
        }
    }
}

/// One thing that should exist. Operations and snapshot entries each hold one.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Resource {
    /// Where it stands.
    pub address: Address,
    /// What it is.
    pub resource_type: ResourceType,
    /// What RAES says of it, defaults included.
    pub payload: Payload,
    /// What must exist first.
    pub ordering_dependencies: Vec<Address>,
    /// What makes it an update by changing.
    pub refresh_dependencies: Vec<Address>,
}

impl Resource {
    /// A resource that depends on nothing.
    pub fn new(address: Address, resource_type: ResourceType, payload: Payload) -> Self {
        Self {
            address,
            resource_type,
            payload,
            ordering_dependencies: Vec::new(),
            refresh_dependencies: Vec::new(),
        }
    }

    /// Sets both dependency lists.
    #[must_use]
    pub fn after(mut self, dependencies: Vec<Address>) -> Self {
        self.refresh_dependencies.clone_from(&dependencies);
        self.ordering_dependencies = dependencies;
        self
    }
}
