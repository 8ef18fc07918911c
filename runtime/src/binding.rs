//! A backend, with the settings that make it again.

use std::sync::Arc;

use plumbline_admission::Target;
use plumbline_contracts::{Envelope, Manifest};
use serde_json::Value;

use crate::{Backend, Error};

/// A backend whose manifest has been held against its envelope, with the settings that make it again.
#[derive(Clone)]
pub struct Binding {
    pub(crate) backend: Arc<dyn Backend>,
    pub(crate) target: Target,
    pub(crate) settings: Value,
}

impl Binding {
    /// Checks `backend`. The `settings` are stored with each range that it builds, and are never read here.
    pub fn new(backend: Arc<dyn Backend>, settings: Value) -> Result<Self, Error> {
        let target =
            Target::new(backend.envelope().clone(), &backend.manifest(), backend.domains())?;
        Ok(Self { backend, target, settings })
    }

    /// The backend.
    pub fn backend(&self) -> &dyn Backend {
        &*self.backend
    }

    /// The same backend under the envelope that a range was built with, which a later release may have changed.
    pub(crate) fn under(&self, envelope: &Envelope) -> Result<Self, Error> {
        if envelope.backend() != self.backend.envelope().backend() {
            // Another backend would find nothing of the range, and call that a clean teardown.
            return Ok(self.clone());
        }
        let target = Target::new(
            envelope.clone(),
            &Manifest::derive(envelope, "recorded"),
            self.backend.domains(),
        )?;
        Ok(Self { target, ..self.clone() })
    }
}
