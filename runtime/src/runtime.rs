//! A store, and the folder beside it that holds each range's key and source files.

use std::net::IpAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use plumbline_admission::Baseline;
use plumbline_contracts::{Digest, InstanceName, OperationId, RangeName};

use crate::machines::require_on;
use crate::machines::{MachineCache, Machines};
use crate::{BackendError, Context, Error, Lock, Monitor, Progress, Store, detach};

const LOCK_POLL: Duration = Duration::from_millis(50);

/// The ranges of one store. Cloning it is cheap.
#[derive(Clone)]
pub struct Runtime {
    store: Arc<dyn Store>,
    pub(crate) folder: PathBuf,
    pub(crate) actor: String,
    pub(crate) ticket: Option<crate::Ticket>,
    /// The one token that it takes, and the hash of its text, if it is private.
    pub(crate) private: Option<Arc<(crate::Token, Digest)>>,
    lease: Option<OperationId>,
    machines: Arc<MachineCache>,
    pub(crate) readers: crate::run::Readers,
}

impl Runtime {
    /// A runtime that keeps its files under `folder`, and journals its operations as those of `actor`.
    pub fn new(store: Arc<dyn Store>, folder: impl Into<PathBuf>, actor: &str) -> Self {
        Self {
            store,
            folder: folder.into(),
            actor: actor.to_owned(),
            ticket: None,
            private: None,
            lease: None,
            machines: Arc::default(),
            readers: Default::default(),
        }
    }

    /// Its store.
    pub fn store(&self) -> &dyn Store {
        &*self.store
    }

    /// The record of a range that must exist.
    pub async fn record(&self, name: &RangeName) -> Result<crate::Record, Error> {
        self.store.record(name).await?.ok_or_else(|| Error::NoSuchRange(name.clone()))
    }

    /// A range's accepted state, checked again. It takes no lock, so it answers while an operation runs.
    pub async fn accepted(&self, name: &RangeName) -> Result<Baseline, Error> {
        Ok(self.setup_and_accepted(name).await?.1)
    }

    pub(crate) async fn setup_and_accepted(
        &self,
        name: &RangeName,
    ) -> Result<(crate::Setup, Baseline), Error> {
        let mut record = self.record(name).await?;
        loop {
            let contents = self.store.contents(name).await?;
            let since = self.record(name).await?;
            // A commit between the reads may have moved the range to another envelope.
            if since.setup == record.setup {
                let accepted = Baseline::new(contents.stored, record.setup.envelope)?;
                return Ok((since.setup, accepted.with_stopped(record.setup.stopped)));
            }
            record = since;
        }
    }

    /// The first address of one of a range's machines, if it has any. It fails if there is no such machine.
    pub async fn address_of(
        &self,
        name: &RangeName,
        instance: &InstanceName,
    ) -> Result<Option<IpAddr>, Error> {
        let revision = self.record(name).await?.revision;
        if let Some(machines) = self.machines.get(name, revision) {
            return machines.find(instance);
        }
        let runtime = self.clone();
        let range = name.clone();
        let loaded = detach(async move || {
            let accepted = runtime.accepted(&range).await?;
            Ok::<_, Error>(Arc::new(Machines::of(accepted.blueprint()?)))
        });
        let machines = loaded
            .await
            .map_err(|cause| BackendError::caused("cannot load the range", cause))??;
        self.machines.insert(name.clone(), revision, Arc::clone(&machines));
        machines.find(instance)
    }

    /// The digest of the last provisioning plan that was committed to a range.
    pub async fn last_plan(&self, name: &RangeName) -> Result<Option<Digest>, Error> {
        const PAGE: u32 = 100;
        let mut page = self.store.journal(name, PAGE).await?;
        while let Some(oldest) = page.last() {
            if let Some(entry) = page.iter().find(|entry| entry.committed_a_plan()) {
                return Ok(entry.plan().cloned());
            }
            page = self.store.journal_before(name, &oldest.status.operation_id, PAGE).await?;
        }
        Ok(None)
    }

    /// The same runtime, for whoever holds `lease` on a pool's copy, or none.
    #[must_use]
    pub fn with_lease(&self, lease: Option<OperationId>) -> Self {
        Self { lease, ..self.clone() }
    }

    /// The context for reaching into `instance` through a backend's [`Access`](crate::Access).
    ///
    /// With `enter`, the range is first marked as entered: from then on, checks made inside it could be faked.
    /// A leased copy is reached only [with its lease](Self::with_lease).
    pub async fn reach(
        &self,
        name: &RangeName,
        instance: &InstanceName,
        enter: bool,
        monitor: &Monitor,
    ) -> Result<Context, Error> {
        match self.address_of(name, instance).await {
            // A failed apply may have kept a machine that was never accepted. The backend knows.
            Err(Error::NoSuchInstance { .. }) if self.has_kept_a_failure(name).await? => {}
            found => drop(found?),
        }
        // A lease is granted under the lock, and never on a copy that has been entered.
        let could_be_leased = self.lease.is_none() && self.pool_with(name).await?.is_some();
        let _lock = if could_be_leased { Some(self.lock(name, monitor).await?) } else { None };
        self.require_lease(name).await?;
        if enter {
            require_on(name, &self.record(name).await?.setup.stopped, Some(instance))?;
            self.store.enter(name).await?;
            // That may have waited for the store.
            self.require_lease(name).await?;
        }
        Ok(self.context(name, monitor))
    }

    async fn has_kept_a_failure(&self, name: &RangeName) -> Result<bool, Error> {
        let record = self.record(name).await?;
        if record.setup.is_unfinished_fork {
            return Err(Error::UnfinishedFork(name.clone()));
        }
        Ok(record.unsettled == Some(crate::Ending::Abandoned))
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

    pub(crate) fn context(&self, range: &RangeName, monitor: &Monitor) -> Context {
        let state = self.store.state_id().clone();
        let blobs = self.folder_of(range).join("blobs");
        Context {
            state,
            range: range.clone(),
            blobs,
            entered: false,
            disk_parts: None,
            stopped: Default::default(),
            monitor: monitor.clone(),
        }
    }

    pub(crate) async fn lock(&self, name: &RangeName, monitor: &Monitor) -> Result<Lock, Error> {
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
