//! What an operator may agree to have recorded and not built.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::Concern;
use crate::ContractError;
use crate::term::vocabulary;

vocabulary! {
    /// Something within a concern that plumbline can only describe, while it builds the rest of that concern.
    #[non_exhaustive]
    Part {
        Runtime = "runtime",
        IdentityDomain = "identity-domain",
    }
}

/// One word of the `describe-only` setting.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub enum Described {
    /// Nothing of this concern is built.
    Concern(Concern),
    /// Only what cannot be built is left out.
    Part(Part),
}

impl Described {
    /// Every word that the setting takes.
    pub fn choices() -> impl Iterator<Item = Self> {
        let concerns = Concern::ALL.iter().copied().filter(|concern| concern.can_be_described());
        concerns.map(Self::Concern).chain(Part::ALL.iter().copied().map(Self::Part))
    }

    pub(super) fn refusal(problem: impl fmt::Display) -> ContractError {
        let choices: Vec<_> = Self::choices().map(String::from).collect();
        ContractError::invalid(format!("{problem}; choose from {}", choices.join(", ")))
    }
}

impl From<Concern> for Described {
    fn from(concern: Concern) -> Self {
        Self::Concern(concern)
    }
}

impl From<Part> for Described {
    fn from(part: Part) -> Self {
        Self::Part(part)
    }
}

impl From<Described> for String {
    fn from(described: Described) -> Self {
        described.to_string()
    }
}

impl TryFrom<String> for Described {
    type Error = ContractError;

    fn try_from(word: String) -> Result<Self, ContractError> {
        let known = word.parse().map(Self::Concern).or_else(|_| word.parse().map(Self::Part));
        known.map_err(|_| Self::refusal(format_args!("`{word}` is unknown")))
    }
}

impl fmt::Display for Described {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Concern(concern) => concern.fmt(f),
            Self::Part(part) => part.fmt(f),
        }
    }
}
