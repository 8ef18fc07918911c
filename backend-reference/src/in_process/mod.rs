//! The in-process driver. Applying changes a simulated host in a file, and observing reads that file back.

mod build;
mod dns;
mod envelope;
mod episodes;
mod leftovers;
mod names;
mod observe;
mod simulated;
mod workload;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use plumbline_admission::{AdmittedPlan, Proposal};
use plumbline_contracts::observed::Observations;
use plumbline_contracts::{
    Action, ContractError, Described, Diagnostic, Digest, Envelope, RangeName, RuntimeDomain,
    Severity,
};
use plumbline_projection::{Blueprint, Impact};
use plumbline_runtime::{Backend, BackendError, Context, Ending, Resets, Survey, async_trait};
use simulated::SimulatedHost;

/// A backend that runs nothing, and always says so.
#[derive(Clone, Debug)]
pub struct InProcess {
    folder: PathBuf,
    envelope: Envelope,
    boot: Duration,
}

impl InProcess {
    /// A simulation that keeps each range's host as a file in `folder`.
    pub fn new(folder: impl Into<PathBuf>) -> Self {
        Self { folder: folder.into(), envelope: envelope::governed(), boot: Duration::ZERO }
    }

    /// The same, with an apply that makes a machine taking this long.
    #[must_use]
    pub fn booting_for(self, boot: Duration) -> Self {
        Self { boot, ..self }
    }

    /// The same, with these concerns recorded and not simulated.
    pub fn describing_only(
        self,
        concerns: impl IntoIterator<Item = impl Into<Described>>,
    ) -> Result<Self, ContractError> {
        Ok(Self { envelope: self.envelope.describing_only(concerns)?, ..self })
    }

    fn file(&self, context: &Context) -> PathBuf {
        self.file_of(&context.range)
    }

    fn file_of(&self, range: &RangeName) -> PathBuf {
        self.folder.join(format!("{range}.json"))
    }
}

#[async_trait]
impl Backend for InProcess {
    fn envelope(&self) -> &Envelope {
        &self.envelope
    }

    fn domains(&self) -> &[RuntimeDomain] {
        RuntimeDomain::ALL
    }

    fn adopts_unbound_plans(&self) -> bool {
        true
    }

    /// The simulated host has every image, and each name and version is a different one.
    async fn image(
        &self,
        name: &str,
        version: Option<&str>,
    ) -> Result<Option<Digest>, BackendError> {
        Ok(Some(Digest::of(format!("simulated {name} {}", version.unwrap_or("*")))))
    }

    async fn apply(
        &self,
        context: &Context,
        plan: &AdmittedPlan,
    ) -> Result<Proposal, BackendError> {
        let mut proposal = Proposal::of(plan);
        let domain = plan.plan().domain;
        let remark = |code, message| {
            Diagnostic::new(Severity::Info, code, format!("runtime.apply.{domain}"), message)
        };
        if domain == RuntimeDomain::Provisioning {
            let mut host = SimulatedHost::load(&self.file(context))?;
            host.converge(plan, &context.blobs)?;
            SimulatedHost::set_aside(&self.file(context))?;
            host.save(&self.file(context))?;
            if !self.boot.is_zero() && plan.impacts().values().any(|it| *it == Impact::Create) {
                let cancelled = tokio::time::timeout(self.boot, context.monitor.cancelled());
                if cancelled.await.is_ok() {
                    return Err(BackendError::cancelled());
                }
            }
            proposal.diagnostics.push(remark(
                "reference-backend.simulation",
                "this is a simulation: no machine runs".to_owned(),
            ));
            return Ok(proposal);
        }
        for operation in plan.plan().operations.iter().filter(|it| it.action != Action::Delete) {
            if let Some(entry) = proposal.snapshot.entries.get_mut(operation.address()) {
                entry.status = "running".to_owned();
            }
        }
        let message =
            format!("{domain} entries are only recorded as running: nothing executes them");
        proposal.diagnostics.push(remark("reference-backend.only-recorded", message));
        Ok(proposal)
    }

    async fn observe(
        &self,
        context: &Context,
        survey: &Survey,
    ) -> Result<Observations, BackendError> {
        Ok(SimulatedHost::load(&self.file(context))?.observe(survey))
    }

    async fn settle(
        &self,
        context: &Context,
        accepted: &Arc<Blueprint>,
        ending: Ending,
    ) -> Result<(), BackendError> {
        SimulatedHost::settle(&self.file(context), ending)?;
        // A committed apply has already removed all that its blueprint lacks.
        if ending == Ending::Committed && !accepted.is_empty() {
            return Ok(());
        }
        let mut host = SimulatedHost::load(&self.file(context))?;
        host.sweep(accepted);
        host.save(&self.file(context))
    }

    fn stops_machines(&self) -> bool {
        true
    }

    fn resets(&self) -> Option<&dyn Resets> {
        Some(self)
    }
}
