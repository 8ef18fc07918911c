//! How a backend fails.

use std::error::Error;
use std::io;
use std::path::Path;

use plumbline_admission::Refusal;
use plumbline_contracts::{Address, Fix, Snapshot};

/// A backend's failure.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
#[non_exhaustive]
pub struct BackendError {
    /// What failed, and what to do next. It may have several lines.
    pub message: String,
    /// Why.
    #[source]
    pub cause: Option<Box<dyn Error + Send + Sync>>,
    /// The resource that it failed on.
    pub address: Option<Address>,
    /// How far it got. This is kept with the operation, and never becomes state.
    pub partial: Option<Box<Snapshot>>,
    /// The action or setting that gets past it.
    pub fix: Option<Box<Fix>>,
    cancelled: bool,
}

impl BackendError {
    /// A failure with no further cause.
    pub fn new(message: impl Into<String>) -> Self {
        Self {
            message: message.into(),
            cause: None,
            address: None,
            partial: None,
            fix: None,
            cancelled: false,
        }
    }

    /// The call stopped because its [`Monitor`](crate::Monitor) asked it to, and nothing else went wrong.
    pub fn cancelled() -> Self {
        Self { cancelled: true, ..Self::new("cancelled") }
    }

    /// Whether it was made by [`Self::cancelled`].
    pub fn is_cancelled(&self) -> bool {
        self.cancelled
    }

    /// Names the action or setting that gets past it.
    #[must_use]
    pub fn fixed_by(self, fix: Fix) -> Self {
        Self { fix: Some(Box::new(fix)), ..self }
    }

    /// A failure that `cause` led to.
    pub fn caused(
        message: impl Into<String>,
        cause: impl Into<Box<dyn Error + Send + Sync>>,
    ) -> Self {
        Self { cause: Some(cause.into()), ..Self::new(message) }
    }

    pub(crate) fn file(verb: &str, path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::caused(format!("cannot {verb} {}", path.display()), cause)
    }

    /// Names the resource.
    #[must_use]
    pub fn at(self, address: &Address) -> Self {
        Self { address: Some(address.clone()), ..self }
    }
}

/// For a backend that relays a result from another process, when `Proposal::from_json` refuses it.
impl From<Refusal> for BackendError {
    fn from(refusal: Refusal) -> Self {
        Self::caused("the result was refused", refusal)
    }
}
