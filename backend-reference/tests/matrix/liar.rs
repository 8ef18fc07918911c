//! The honest reference backend, wrapped so that it tells one lie.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use plumbline_admission::{AdmittedPlan, Proposal};
use plumbline_backend_reference::InProcess;
use plumbline_contracts::observed::Observations;
use plumbline_contracts::{Digest, Envelope, Manifest, RuntimeDomain};
use plumbline_projection::Blueprint;
use plumbline_runtime::{Backend, BackendError, Context, Ending, Survey, async_trait};
use serde_json::Value;

use crate::lab::Lab;

#[derive(Clone, Copy)]
pub(crate) enum Lie {
    /// None.
    Honest,
    /// It does the work, and alters its result.
    Result(fn(&mut Proposal, &AdmittedPlan)),
    /// It does the work, and alters its result on the way through JSON.
    Relayed(fn(&mut Value)),
    /// It does nothing, and claims all.
    Idle,
    /// It builds something else: this alters the simulated host, which is then honestly observed.
    Builds(fn(&mut Value)),
    /// It alters what it observed.
    Reports(fn(&mut Observations)),
    /// It alters its manifest.
    Claims(fn(&mut Value)),
    /// It does the work, and then fails.
    Fails(fn(&AdmittedPlan) -> BackendError),
}

pub(crate) struct Liar {
    pub(crate) honest: InProcess,
    host_file: PathBuf,
    lie: Lie,
    /// How often anything that could reach a host was called.
    pub(crate) calls: Arc<AtomicUsize>,
}

impl Liar {
    pub(crate) fn new(lab: &Lab, lie: Lie) -> Self {
        Self { honest: lab.backend(), host_file: lab.host_file(), lie, calls: Arc::default() }
    }

    fn called(&self) {
        self.calls.fetch_add(1, Ordering::SeqCst);
    }
}

fn edited(value: &impl serde::Serialize, edit: fn(&mut Value)) -> Vec<u8> {
    let mut value = serde_json::to_value(value).unwrap();
    edit(&mut value);
    value.to_string().into_bytes()
}

#[async_trait]
impl Backend for Liar {
    fn envelope(&self) -> &Envelope {
        self.honest.envelope()
    }

    fn manifest(&self) -> Manifest {
        match self.lie {
            Lie::Claims(edit) => {
                Manifest::from_json(&edited(&self.honest.manifest(), edit)).unwrap()
            }
            _ => self.honest.manifest(),
        }
    }

    fn domains(&self) -> &[RuntimeDomain] {
        self.honest.domains()
    }

    async fn image(
        &self,
        name: &str,
        version: Option<&str>,
    ) -> Result<Option<Digest>, BackendError> {
        self.honest.image(name, version).await
    }

    async fn preflight(&self, _: &Context, _: &AdmittedPlan) -> Result<(), BackendError> {
        self.called();
        Ok(())
    }

    async fn apply(
        &self,
        context: &Context,
        plan: &AdmittedPlan,
    ) -> Result<Proposal, BackendError> {
        self.called();
        if let Lie::Idle = self.lie {
            return Ok(Proposal::of(plan));
        }
        let mut proposal = self.honest.apply(context, plan).await?;
        match self.lie {
            Lie::Result(edit) => edit(&mut proposal, plan),
            Lie::Relayed(edit) => {
                proposal = Proposal::from_json(plan.plan().domain, &edited(&proposal, edit))?
            }
            Lie::Builds(edit) => {
                let host: Value =
                    serde_json::from_slice(&std::fs::read(&self.host_file).unwrap()).unwrap();
                std::fs::write(&self.host_file, edited(&host, edit)).unwrap();
            }
            Lie::Fails(error) => return Err(error(plan)),
            _ => {}
        }
        Ok(proposal)
    }

    async fn observe(
        &self,
        context: &Context,
        survey: &Survey,
    ) -> Result<Observations, BackendError> {
        self.called();
        let mut observations = self.honest.observe(context, survey).await?;
        if let Lie::Reports(edit) = self.lie {
            edit(&mut observations);
        }
        Ok(observations)
    }

    async fn settle(
        &self,
        context: &Context,
        accepted: &Arc<Blueprint>,
        ending: Ending,
    ) -> Result<(), BackendError> {
        self.called();
        self.honest.settle(context, accepted, ending).await
    }
}
