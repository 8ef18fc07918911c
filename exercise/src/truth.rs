//! The four truth values, and how they combine.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Why something is unknown, in RAES's words.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, strum::Display)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Reason {
    /// The probe could not be run, or gave nonsense.
    #[strum(to_string = "a probe is broken")]
    ProbeFailure,
    /// There is no reading with a value.
    #[strum(to_string = "no probe gave a value")]
    MissingEvidence,
    /// The last value is too old.
    #[strum(to_string = "no probe gave a fresh value")]
    StaleEvidence,
    /// Output was cut off, or nothing was read for a while.
    #[strum(to_string = "part of the evidence is missing")]
    PartialEvidence,
    /// Two probes of one subject disagree.
    #[strum(to_string = "its probes disagree")]
    ConflictingEvidence,
}

/// What is known of a proposition or an assertion.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum TruthValue {
    /// Readings show that it holds.
    True,
    /// Readings show that it does not.
    False,
    /// There is no usable evidence.
    Unknown,
    /// No probe could decide it.
    Unsupported,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Truth {
    Decided(bool),
    Unknown(Reason),
    Unsupported,
}

impl Truth {
    pub(crate) const TRUE: Self = Self::Decided(true);
    pub(crate) const FALSE: Self = Self::Decided(false);

    pub(crate) fn negated_if(self, negative: bool) -> Self {
        match self {
            Self::Decided(holds) => Self::Decided(holds != negative),
            undecided => undecided,
        }
    }

    /// Whether at least `needed` of `truths` are true.
    pub(crate) fn at_least(needed: usize, truths: &[Self]) -> Self {
        let count = |wanted: Self| truths.iter().filter(|truth| **truth == wanted).count();
        if count(Self::TRUE) >= needed {
            Self::TRUE
        } else if truths.len() - count(Self::FALSE) < needed {
            Self::FALSE
        } else {
            let reason = truths.iter().find_map(|truth| truth.reason());
            match reason {
                Some(reason) if count(Self::Unsupported) == 0 => Self::Unknown(reason),
                _ => Self::Unsupported,
            }
        }
    }

    pub(crate) fn value(self) -> TruthValue {
        match self {
            Self::Decided(true) => TruthValue::True,
            Self::Decided(false) => TruthValue::False,
            Self::Unknown(_) => TruthValue::Unknown,
            Self::Unsupported => TruthValue::Unsupported,
        }
    }

    pub(crate) fn reason(self) -> Option<Reason> {
        match self {
            Self::Unknown(reason) => Some(reason),
            _ => None,
        }
    }
}
