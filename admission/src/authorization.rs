//! P5: a plan that arrives over a network is the one that a planner authorized, for the state at hand.

use plumbline_contracts::{Digest, Plan};
use serde::{Deserialize, Serialize};

use crate::rule::plan_address;
use crate::{Refusal, Rule, Violation};

/// What an authorization is bound to.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Terms {
    /// A fingerprint of the whole plan, its secrets too.
    pub plan: Digest,
    /// A fingerprint of the images, source files and secrets that it names.
    pub inputs: Digest,
    /// How many commits the range has had.
    pub revision: u64,
}

impl Terms {
    /// The code of a plan that is not the one authorized.
    pub const MISMATCH: &'static str = "runtime.plan-authorization-mismatch";
    /// The code of a plan that was authorized against another revision.
    pub const STALE: &'static str = "runtime.plan-authorization-stale";

    /// Terms of these three parts.
    pub fn new(plan: Digest, inputs: Digest, revision: u64) -> Self {
        Self { plan, inputs, revision }
    }

    /// Holds these terms, on which `plan` is submitted, against those that a planner `granted`.
    ///
    /// A plan that asks for nothing needs no authorization.
    pub fn require(&self, plan: &Plan, granted: Option<&Self>) -> Result<(), Refusal> {
        let (code, message) = match granted.filter(|granted| granted.plan == self.plan) {
            Some(granted) if granted == self => return Ok(()),
            _ if plan.operations.is_empty() && plan.observation_demands.is_empty() => return Ok(()),
            None => (Self::MISMATCH, "no planner has authorized this plan; plan again".to_owned()),
            Some(granted) if granted.revision != self.revision => (
                Self::STALE,
                format!(
                    "the plan was authorized at revision {}, and the range is at {}; plan again",
                    granted.revision, self.revision
                ),
            ),
            Some(_) => (
                Self::MISMATCH,
                "an image, a source file or a secret has changed since the plan was authorized; plan again"
                    .to_owned(),
            ),
        };
        Err(Violation::new(Rule::P5, code, plan_address(plan.domain), message).into())
    }
}
