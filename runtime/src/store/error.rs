//! How a store fails.

use plumbline_contracts::Fix;

/// A store's failure.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct StoreError {
    message: String,
    #[source]
    cause: Option<Box<dyn std::error::Error + Send + Sync>>,
    fix: Option<Fix>,
}

impl StoreError {
    /// A failure with no further cause.
    pub fn new(message: impl Into<String>) -> Self {
        Self { message: message.into(), cause: None, fix: None }
    }

    /// A failure that `cause` led to.
    pub fn caused(
        message: impl Into<String>,
        cause: impl Into<Box<dyn std::error::Error + Send + Sync>>,
    ) -> Self {
        Self { message: message.into(), cause: Some(cause.into()), fix: None }
    }

    /// Names the action or setting that gets past it.
    #[must_use]
    pub fn fixed_by(self, fix: Fix) -> Self {
        Self { fix: Some(fix), ..self }
    }

    /// The action or setting that gets past it.
    pub fn fix(&self) -> Option<&Fix> {
        self.fix.as_ref()
    }
}
