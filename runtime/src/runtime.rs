//! A store, and the folder beside it that holds each range's key and source files.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use plumbline_admission::Baseline;
use plumbline_contracts::{InstanceName, OperationId, RangeName};

use crate::{Context, Error, Lock, Monitor, Progress, Range, Store};

const LOCK_POLL: Duration = Duration::from_millis(50);

/// The ranges of one store. Cloning it is cheap.
#[derive(Clone)]
pub struct Runtime {
    store: Arc<dyn Store>,
    pub(crate) folder: PathBuf,
    pub(crate) actor: String,
    pub(crate) ticket: Option<crate::Ticket>,
    lease: Option<OperationId>,
}

pub(crate) fn now() -> String {
    format!("{:.3}", jiff::Timestamp::now())
}

pub(crate) fn require_instance(accepted: &Baseline, wanted: &InstanceName) -> Result<(), Error> {
    let instances = &accepted.blueprint()?.instances;
    if instances.contains_key(wanted) {
        return Ok(());
    }
    let known = instances.keys().take(20).map(ToString::to_string).collect();
    Err(Error::NoSuchInstance { wanted: wanted.clone(), known })
}

impl Runtime {
    /// A runtime that keeps its files under `folder`, and journals its operations as those of `actor`.
    pub fn new(store: Arc<dyn Store>, folder: impl Into<PathBuf>, actor: &str) -> Self {
        Self { store, folder: folder.into(), actor: actor.to_owned(), ticket: None, lease: None }
    }

    /// Its store.
    pub fn store(&self) -> &dyn Store {
        &*self.store
    }

    /// Locks a range, which need not exist, waiting for any command that holds it.
    ///
    /// An operation that a dead process left running is marked indeterminate. Nothing is applied again.
    pub async fn open(&self, name: &RangeName, monitor: &Monitor) -> Result<Range, Error> {
        let lock = self.lock(name, monitor).await?;
        Range::load(self.clone(), self.context(name, monitor), lock).await
    }

    /// A range's accepted state, checked again. It takes no lock, so it answers while an operation runs.
    pub async fn accepted(&self, name: &RangeName) -> Result<Baseline, Error> {
        let read =
            async || self.store.record(name).await?.ok_or_else(|| Error::NoSuchRange(name.clone()));
        let mut record = read().await?;
        loop {
            let (contents, since) = (self.store.contents(name).await?, read().await?);
            // A commit between the reads may have moved the range to another envelope.
            if since.setup == record.setup {
                return Ok(Baseline::new(contents.stored, record.setup.envelope)?);
            }
            record = since;
        }
    }

    /// The same runtime, for whoever holds `lease` on a pool's copy, or none.
    #[must_use]
    pub fn with_lease(&self, lease: Option<OperationId>) -> Self {
        Self { lease, ..self.clone() }
    }

    /// The context for reaching into `instance` through a backend's [`Access`](crate::Access).
    ///
    /// With `enter`, the range is first marked as entered: from then on a guest's word may be a participant's.
    /// A leased copy is reached only [with its lease](Self::with_lease).
    pub async fn reach(
        &self,
        name: &RangeName,
        instance: &InstanceName,
        enter: bool,
        monitor: &Monitor,
    ) -> Result<Context, Error> {
        require_instance(&self.accepted(name).await?, instance)?;
        // A lease is granted under the lock, and never on a copy that has been entered.
        let could_be_leased = self.lease.is_none() && self.pool_with(name).await?.is_some();
        let _lock = if could_be_leased { Some(self.lock(name, monitor).await?) } else { None };
        self.require_lease(name).await?;
        if enter {
            self.store.enter(name).await?;
            // That may have waited for the store.
            self.require_lease(name).await?;
        }
        Ok(self.context(name, monitor))
    }

    /// Passes if this runtime has the lease that runs on `range`, or if neither has one.
    pub async fn require_lease(&self, range: &RangeName) -> Result<(), Error> {
        match (self.lease_on(range).await?, &self.lease) {
            (running, held) if running == *held => Ok(()),
            (_, None) => Err(Error::Leased(range.clone())),
            (_, Some(_)) => Err(Error::NoSuchLease),
        }
    }

    pub(crate) async fn require_no_lease(&self, range: &RangeName) -> Result<(), Error> {
        self.with_lease(None).require_lease(range).await
    }

    pub(crate) fn folder_of(&self, range: &RangeName) -> PathBuf {
        self.folder.join(range.as_str())
    }

    fn context(&self, range: &RangeName, monitor: &Monitor) -> Context {
        let (state, blobs) = (self.store.state_id().clone(), self.folder_of(range).join("blobs"));
        Context { state, range: range.clone(), blobs, entered: false, monitor: monitor.clone() }
    }

    async fn lock(&self, name: &RangeName, monitor: &Monitor) -> Result<Lock, Error> {
        let mut waiting = false;
        loop {
            if let Some(lock) = self.store.try_lock(name).await? {
                return Ok(lock);
            }
            if !std::mem::replace(&mut waiting, true) {
                monitor.report(Progress::Message(format!(
                    "waiting for another command on `{name}` to end"
                )));
            }
            if tokio::time::timeout(LOCK_POLL, monitor.cancelled()).await.is_ok() {
                return Err(Error::Cancelled);
            }
        }
    }
}
