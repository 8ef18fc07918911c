//! Why a document is refused, and what the checks of documents share.

use std::collections::BTreeSet;
use std::fmt::Display;

/// Why a document is not an instance of its contract.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ContractError {
    /// It has a field that the contract lacks.
    #[error("{0}")]
    UnknownField(serde_json::Error),
    /// It is not JSON, or a field is missing or has the wrong type.
    #[error("{0}")]
    Malformed(serde_json::Error),
    /// It is well formed, and breaks an invariant.
    #[error("{0}")]
    Invalid(String),
    /// It would take too much memory for its size.
    #[error(
        "the document has so many small values that reading it would take over 10 times its size in \
         memory; leave out what is not needed, or split it"
    )]
    TooDense,
}

impl ContractError {
    pub(crate) fn invalid(fault: impl Into<String>) -> Self {
        Self::Invalid(fault.into())
    }
}

impl From<serde_json::Error> for ContractError {
    fn from(error: serde_json::Error) -> Self {
        // serde has no type for this case, only its fixed wording.
        if error.to_string().starts_with("unknown field") {
            Self::UnknownField(error)
        } else {
            Self::Malformed(error)
        }
    }
}

pub(crate) fn require(holds: bool, fault: impl Display) -> Result<(), String> {
    if holds { Ok(()) } else { Err(fault.to_string()) }
}

pub(crate) fn distinct<T: Ord>(items: &[T]) -> bool {
    items.iter().collect::<BTreeSet<_>>().len() == items.len()
}

/// Whether `text` is one or more lower-case letters and digits.
pub fn is_word(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|b| b.is_ascii_lowercase() || b.is_ascii_digit())
}
