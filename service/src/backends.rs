//! How the embedding program makes backends.

use plumbline_contracts::RangeName;
use plumbline_runtime::{BackendError, Binding, OperatorSecrets};
use serde_json::Value;

use crate::{Error, Result};

/// How the embedding program makes backends. Nothing that a remote caller sends reaches it.
pub trait Backends: Send + Sync + 'static {
    /// The backend for a range with these recorded settings, or for a new range.
    fn bind(&self, recorded: Option<&Value>) -> Result<Binding, BackendError>;

    /// The backend that a plan is made for. Unlike [`Self::bind`], it may change the recorded settings.
    fn bind_for_plan(&self, recorded: Option<&Value>) -> Result<Binding> {
        self.bind(recorded).map_err(Error::no_backend)
    }

    /// The operator's secrets that `range` may use. A remote caller's scenario chooses which to ask for.
    fn operator_secrets(
        &self,
        _range: &RangeName,
        _recorded: Option<&Value>,
    ) -> Option<OperatorSecrets> {
        None
    }
}

impl<F> Backends for F
where
    F: Fn(Option<&Value>) -> Result<Binding, BackendError> + Send + Sync + 'static,
{
    fn bind(&self, recorded: Option<&Value>) -> Result<Binding, BackendError> {
        self(recorded)
    }
}
