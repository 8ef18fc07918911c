//! The simulation, behind a gate that can hold an apply up or make it fail.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use plumbline_admission::{AdmittedPlan, Proposal};
use plumbline_backend_reference::InProcess;
use plumbline_contracts::observed::Observations;
use plumbline_contracts::{Digest, Envelope, InstanceName, RuntimeDomain};
use plumbline_projection::Blueprint;
use plumbline_runtime::{
    Access, Backend, BackendError, Command, Context, Ending, Progress, Resets, Streams, Survey,
    async_trait,
};
use tokio::sync::watch;

pub(crate) struct Gate {
    simulation: InProcess,
    /// While it is true, an apply waits once it has built the range.
    pub(crate) shut: watch::Sender<bool>,
    pub(crate) broken: AtomicBool,
    /// What every image's digest is made from.
    pub(crate) image: AtomicUsize,
    /// How many programs and copies have got into a machine.
    pub(crate) entries: AtomicUsize,
    /// How often a range has been observed.
    pub(crate) observations: AtomicUsize,
    /// While it is true, an observation waits too.
    pub(crate) blind: watch::Sender<bool>,
    applies: watch::Sender<usize>,
}

impl Gate {
    pub(crate) fn new(simulation: InProcess) -> Self {
        let (shut, broken, image, entries, observations, blind, applies) = Default::default();
        Self { simulation, shut, broken, image, entries, observations, blind, applies }
    }

    /// How many applies have come to it.
    pub(crate) fn applies(&self) -> usize {
        *self.applies.borrow()
    }

    pub(crate) async fn until_applies(&self, count: usize) {
        self.applies.subscribe().wait_for(|applies| *applies >= count).await.unwrap();
    }
}

/// Waits until `shut` is false, and then takes a blocking thread for a moment, as real backends do.
async fn pass(shut: &watch::Sender<bool>, context: &Context) -> Result<(), BackendError> {
    let mut shut = shut.subscribe();
    tokio::select! {
        biased;
        () = async { drop(shut.wait_for(|shut| !shut).await) } => {}
        () = context.monitor.cancelled() => return Err(BackendError::cancelled()),
    }
    tokio::task::spawn_blocking(|| ()).await.map_err(|it| BackendError::caused("no thread", it))
}

#[async_trait]
impl Backend for Gate {
    fn envelope(&self) -> &Envelope {
        self.simulation.envelope()
    }

    fn domains(&self) -> &[RuntimeDomain] {
        self.simulation.domains()
    }

    async fn image(&self, _: &str, _: Option<&str>) -> Result<Option<Digest>, BackendError> {
        Ok(Some(Digest::of(self.image.load(Ordering::SeqCst).to_string())))
    }

    async fn apply(
        &self,
        context: &Context,
        plan: &AdmittedPlan,
    ) -> Result<Proposal, BackendError> {
        let proposal = self.simulation.apply(context, plan).await?;
        context.monitor.report(Progress::Message("at the gate".to_owned()));
        self.applies.send_modify(|applies| *applies += 1);
        let passed = pass(&self.shut, context).await;
        match self.broken.load(Ordering::SeqCst) {
            true => Err(BackendError::new("the host is out of room")),
            false => passed.map(|()| proposal),
        }
    }

    async fn observe(
        &self,
        context: &Context,
        survey: &Survey,
    ) -> Result<Observations, BackendError> {
        self.observations.fetch_add(1, Ordering::SeqCst);
        pass(&self.blind, context).await?;
        self.simulation.observe(context, survey).await
    }

    async fn settle(
        &self,
        context: &Context,
        accepted: &Arc<Blueprint>,
        ending: Ending,
    ) -> Result<(), BackendError> {
        self.simulation.settle(context, accepted, ending).await
    }

    fn resets(&self) -> Option<&dyn Resets> {
        self.simulation.resets()
    }

    fn access(&self) -> Option<&dyn Access> {
        Some(self)
    }
}

/// Its machines take anything, and never finish giving a file.
#[async_trait]
impl Access for Gate {
    async fn exec(
        &self,
        _: &Context,
        _: &InstanceName,
        _: &Command,
        _: Streams<'_>,
    ) -> Result<u8, BackendError> {
        self.entries.fetch_add(1, Ordering::SeqCst);
        Ok(0)
    }

    async fn copy_in(
        &self,
        _: &Context,
        _: &InstanceName,
        _: &Path,
        _: &str,
    ) -> Result<(), BackendError> {
        self.entries.fetch_add(1, Ordering::SeqCst);
        Ok(())
    }

    async fn copy_out(
        &self,
        _: &Context,
        _: &InstanceName,
        _: &str,
        _: &Path,
    ) -> Result<(), BackendError> {
        self.entries.fetch_add(1, Ordering::SeqCst);
        std::future::pending().await
    }
}
