//! `realization-envelope-v1`: what one configuration of a backend can build, and how well it checks each part.
//!
//! An [`Envelope`] comes only from [`Envelope::seal`] or from decoding, and both check every invariant.

mod concern;
mod configuration;
mod described;
mod expression;
mod invariants;
mod version;

pub use concern::{Concern, Disclosure, Disposition, Strength, Transformation};
pub use configuration::{Bounds, Configuration, OperatingSystem, terms};
pub use described::{Described, Part};
use expression::Expression;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use self::version::{EnvelopeContract, EnvelopeVersion};
use crate::{ContractError, Digest, canonical};

/// The part of an envelope that manifests, plans and snapshots carry. Two are the same only if all of it is.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct EnvelopeIdentity {
    #[serde(default)]
    contract_id: EnvelopeContract,
    #[serde(default)]
    schema_version: EnvelopeVersion,
    /// The envelope's name.
    pub envelope_id: String,
    /// The digest of the whole envelope.
    pub digest: Digest,
    /// The digest of its configuration.
    pub configuration_digest: Digest,
}

/// What one configuration of a backend can realize, and how well it observes each concern.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Body {
    #[serde(default)]
    schema_version: EnvelopeVersion,
    #[serde(default)]
    contract_id: EnvelopeContract,
    id: String,
    expression: Expression,
    configuration: Configuration,
    #[schemars(length(equal = 12))]
    concerns: Vec<Disclosure>,
    digest: Digest,
}

impl Body {
    /// The digest of the configuration, and that of the envelope with the first in place.
    fn digests(&self) -> Result<(Digest, Digest), ContractError> {
        let without = |mut value: Value, key: &str| {
            value.as_object_mut().map(|members| members.remove(key));
            Digest::of(canonical::python(value))
        };
        let mut whole = serde_json::to_value(self)?;
        let configuration = without(whole["configuration"].clone(), "configuration_digest");
        whole["configuration"]["configuration_digest"] = configuration.as_str().into();
        Ok((configuration, without(whole, "digest")))
    }

    fn with_digests(mut self) -> Result<Envelope, ContractError> {
        (self.configuration.configuration_digest, self.digest) = self.digests()?;
        Envelope::try_from(self)
    }
}

/// What one configuration of a backend can realize, and how well it observes each concern.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "Body")]
pub struct Envelope(Body);

impl TryFrom<Body> for Envelope {
    type Error = ContractError;

    fn try_from(body: Body) -> Result<Self, ContractError> {
        invariants::check(&body.id, &body.configuration, &body.concerns)
            .map_err(ContractError::Invalid)?;
        let (configuration, whole) = body.digests()?;
        if configuration != body.configuration.configuration_digest || whole != body.digest {
            return Err(ContractError::invalid(
                "the envelope's digests do not match its content, so it was edited",
            ));
        }
        Ok(Self(body))
    }
}

impl Envelope {
    /// Checks the invariants and computes both digests.
    ///
    /// By convention `id` is `BACKEND.MODE.vN`; its first word starts the codes of admission's refusals.
    pub fn seal(
        id: &str,
        configuration: Configuration,
        concerns: Vec<Disclosure>,
    ) -> Result<Self, ContractError> {
        Body {
            schema_version: EnvelopeVersion::V1,
            contract_id: EnvelopeContract::V1,
            id: id.to_owned(),
            expression: Expression::empty(format!("{id}.expression")),
            configuration,
            concerns,
            digest: Digest::of(""),
        }
        .with_digests()
    }

    /// Decodes an envelope, and tells a field that is unknown from one that is missing or wrong.
    pub fn from_json(json: &[u8]) -> Result<Self, ContractError> {
        crate::json::read::<Body>(json)?.try_into()
    }

    /// The envelope in which these concerns or parts are recorded and not realized.
    ///
    /// Only a concern that a range can run without may be given: see [`Concern::can_be_described`].
    pub fn describing_only(
        &self,
        choices: impl IntoIterator<Item = impl Into<Described>>,
    ) -> Result<Self, ContractError> {
        let mut body = self.0.clone();
        for choice in choices {
            let concern = match choice.into() {
                Described::Concern(concern) => concern,
                Described::Part(part) => {
                    body.configuration.accept(part);
                    continue;
                }
            };
            if !concern.can_be_described() {
                return Err(Described::refusal(format_args!(
                    "`{concern}` cannot be describe-only, since every range needs it"
                )));
            }
            body.configuration.widen(concern);
            for disclosure in
                body.concerns.iter_mut().filter(|disclosure| disclosure.concern == concern)
            {
                // The contract lets the operating system be only realized or unsupported.
                *disclosure = match concern {
                    Concern::OperatingSystem => Disclosure::unsupported(concern),
                    _ => Disclosure::described(concern),
                };
            }
        }
        body.with_digests()
    }

    /// Its name.
    pub fn id(&self) -> &str {
        &self.0.id
    }

    /// The first word of its name, such as `libvirt-backend`.
    pub fn backend(&self) -> &str {
        self.id().split('.').next().unwrap_or_default()
    }

    /// What plans, snapshots and manifests carry of it.
    pub fn identity(&self) -> EnvelopeIdentity {
        EnvelopeIdentity {
            contract_id: self.0.contract_id,
            schema_version: self.0.schema_version,
            envelope_id: self.0.id.clone(),
            digest: self.0.digest.clone(),
            configuration_digest: self.0.configuration.configuration_digest.clone(),
        }
    }

    /// What it supports.
    pub fn configuration(&self) -> &Configuration {
        &self.0.configuration
    }

    /// What it claims for one concern.
    pub fn disclosure(&self, concern: Concern) -> &Disclosure {
        let found = self.0.concerns.iter().find(|disclosure| disclosure.concern == concern);
        found.expect("an envelope has every concern")
    }

    /// What its nodes run on, such as `virtual-machine`.
    pub fn substrate(&self) -> &str {
        self.disclosure(Concern::ComputeSubstrate).mechanism.as_deref().unwrap_or_default()
    }

    /// Whether its backend only simulates a range, so that no machine runs.
    pub fn is_simulation(&self) -> bool {
        self.configuration().mode == terms::SIMULATION_MODE
    }

    /// Whether its machines share the host's kernel.
    pub fn runs_containers(&self) -> bool {
        self.substrate() == "operating-system-container"
    }

    pub(crate) fn runs_virtual_machines(&self) -> bool {
        self.substrate() == "virtual-machine"
    }

    /// Whether it accepts a concern in a plan without realizing it.
    pub fn only_describes(&self, concern: Concern) -> bool {
        match self.disclosure(concern).disposition {
            Disposition::DescriptorOnly => true,
            Disposition::Unsupported => concern == Concern::OperatingSystem,
            _ => false,
        }
    }

    /// Whether it accepts a plan that has this part, which is then only recorded.
    pub fn describes(&self, part: Part) -> bool {
        self.configuration().accepts(part)
    }

    /// Whether its expression limits scenarios beyond what its configuration does.
    pub fn has_expression(&self) -> bool {
        !self.0.expression.is_empty()
    }
}
