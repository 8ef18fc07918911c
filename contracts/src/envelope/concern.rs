//! The twelve things that an envelope must account for, and the terms in which it does.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::term::vocabulary;

vocabulary! {
    /// One aspect of a range.
    #[non_exhaustive]
    Concern {
        ComputeSubstrate = "compute-substrate",
        OperatingSystem = "operating-system",
        Topology = "topology",
        Architecture = "architecture",
        Image = "image",
        ResourceAllocation = "resource-allocation",
        Network = "network",
        ContentPlacement = "content-placement",
        AccountPlacement = "account-placement",
        FeatureBinding = "feature-binding",
        Service = "service",
        Acl = "acl",
    }
}

impl Concern {
    /// Whether a range can still run when this is only recorded.
    pub const fn can_be_described(self) -> bool {
        !matches!(
            self,
            Self::ComputeSubstrate | Self::Topology | Self::Architecture | Self::Network
        )
    }
}

vocabulary! {
    /// Who vouches for an observation, from the weakest to the strongest.
    Strength {
        None = "none",
        Driver = "driver-reported",
        Daemon = "daemon-observed",
        Guest = "guest-observed",
    }
}

vocabulary! {
    /// What a backend does about a concern.
    #[non_exhaustive]
    Disposition {
        Realized = "realized",
        Transformed = "transformed",
        DescriptorOnly = "descriptor-only",
        Unsupported = "unsupported",
    }
}

vocabulary! {
    /// A way in which what is realized may differ from what was written.
    #[non_exhaustive]
    Transformation {
        BoundedNormalization = "bounded-normalization",
        DefaultSubstitution = "default-substitution",
        DescriptorSubstitution = "descriptor-substitution",
        ImageSubstitution = "image-substitution",
        ServiceSynthesis = "service-synthesis",
    }
}

/// An envelope's claim about one concern.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Disclosure {
    /// The concern.
    pub concern: Concern,
    /// What is done about it.
    pub disposition: Disposition,
    /// How well it is observed. An apply succeeds only if it is verified this well.
    pub observation_strength: Strength,
    /// How it is done.
    pub mechanism: Option<String>,
    /// How the result may differ from the request.
    #[serde(default)]
    pub transformations: Vec<Transformation>,
}

impl Disclosure {
    /// It is realized as written.
    pub fn realized(concern: Concern, observation_strength: Strength, mechanism: &str) -> Self {
        let disposition = Disposition::Realized;
        let mechanism = Some(mechanism.to_owned());
        Self { concern, disposition, observation_strength, mechanism, transformations: Vec::new() }
    }

    /// It is realized, but for these differences.
    #[must_use]
    pub fn transformed(self, transformations: &[Transformation]) -> Self {
        Self {
            disposition: Disposition::Transformed,
            transformations: transformations.to_vec(),
            ..self
        }
    }

    /// It is recorded and not realized.
    pub fn described(concern: Concern) -> Self {
        Self {
            disposition: Disposition::DescriptorOnly,
            ..Self::realized(concern, Strength::Driver, "snapshot-record")
        }
    }

    /// A plan that needs it is refused.
    pub fn unsupported(concern: Concern) -> Self {
        Self {
            disposition: Disposition::Unsupported,
            mechanism: None,
            ..Self::realized(concern, Strength::None, "")
        }
    }
}
