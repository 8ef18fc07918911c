//! The backend. It implements the runtime's traits in [`crate::lifecycle`].

use plumbline_contracts::Envelope;
use plumbline_fabric::subprocess::require_root;
use plumbline_runtime::Context;

use crate::doctor::Finding;
use crate::driver::Driver;
use crate::error::Result;
use crate::lifecycle::call::Call;
use crate::lifecycle::preflight;
use crate::range::Range;

/// Runs ranges on this computer, with the driver `D` for their machines.
#[derive(Clone, Debug)]
pub struct Host<D> {
    pub(crate) driver: D,
    pub(crate) envelope: Envelope,
}

impl<D: Driver> Host<D> {
    /// The backend that claims `envelope`. Making it needs no root, no daemon and no folder.
    pub fn new(driver: D, envelope: Envelope) -> Self {
        Self { driver, envelope }
    }

    /// What the host has and lacks, each fault with its remedy. It blocks, and changes no range.
    pub fn doctor(&self) -> Vec<Finding> {
        preflight::examine(&self.driver)
    }

    pub(crate) fn call<'a>(&'a self, context: &'a Context) -> Result<Call<'a, D>> {
        require_root(D::NAME)?;
        let state = &self.driver.settings().state;
        let range = Range::new(D::LAYOUT, state, &context.state, &context.range);
        Ok(Call { driver: &self.driver, context, range })
    }
}
