//! Why resources cannot become a plan or a blueprint.

use std::fmt;

use plumbline_contracts::{Address, Fix, printable};

/// Whose fault it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum FaultKind {
    /// A payload is not what its type demands.
    Malformed,
    /// No host could build what is written.
    Unbuildable,
    /// It could be built, with an image, a source file or an ability that is not here.
    Unavailable,
}

/// One reason, with the place and a way out.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}; {hint}")]
#[non_exhaustive]
pub struct Fault {
    /// Whose fault it is.
    pub kind: FaultKind,
    /// The resource.
    pub address: Address,
    /// A JSON Pointer into its payload.
    pub pointer: String,
    /// What is wrong. It is safe to print.
    pub message: String,
    /// What to do about it.
    pub hint: String,
    /// Boxed, to keep results small.
    fix: Option<Box<Fix>>,
}

impl Fault {
    /// A fault whose texts are escaped for a terminal.
    pub fn new(
        kind: FaultKind,
        address: &Address,
        pointer: impl Into<String>,
        message: impl fmt::Display,
        hint: impl fmt::Display,
    ) -> Self {
        let message = printable(&message.to_string());
        let hint = printable(&hint.to_string());
        Self { kind, address: address.clone(), pointer: pointer.into(), message, hint, fix: None }
    }

    /// Names the action or setting that gets past it.
    #[must_use]
    pub fn fixed_by(self, fix: Fix) -> Self {
        Self { fix: Some(Box::new(fix)), ..self }
    }

    /// The action or setting that the hint speaks of.
    pub fn fix(&self) -> Option<&Fix> {
        self.fix.as_deref()
    }
}
