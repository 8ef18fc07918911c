//! What the store says. These take no lock, so they answer while an operation runs.

use plumbline_admission::Refusal;
use plumbline_contracts::{Envelope, Manifest, RangeName, Snapshot};
use plumbline_exercise::{Briefing, briefings};
use plumbline_runtime::{self as runtime, AuditEntry, Binding, Checkpoint, Variables, async_trait};

use super::state::Local;
use crate::view::{OperationView, RangeView, StatusView, Summary};
use crate::{Reads, Result};

#[async_trait]
impl Reads for Local {
    async fn ranges(&self) -> Result<Vec<RangeView>> {
        let mut views = Vec::new();
        for record in self.runtime.store().ranges().await? {
            if self.reaches(&record.name) {
                views.push(RangeView::of(&self.runtime, record).await?);
            }
        }
        Ok(views)
    }

    async fn status(&self, range: &RangeName) -> Result<StatusView> {
        Ok(StatusView::of(&self.runtime, range).await?)
    }

    async fn snapshot(&self, range: &RangeName) -> Result<Snapshot> {
        Ok(self.runtime.accepted(range).await?.stored().snapshot.clone())
    }

    async fn checkpoints(&self, range: &RangeName) -> Result<Vec<Checkpoint>> {
        Ok(self.runtime.record(range).await?.checkpoints)
    }

    async fn briefings(&self, range: &RangeName) -> Result<Vec<Briefing>> {
        let briefings = briefings(&self.runtime.exercise(range).await?);
        Ok(briefings.map_err(|invalid| runtime::Error::from(Refusal::from(invalid)))?)
    }

    async fn variables(&self, range: &RangeName) -> Result<Variables> {
        Ok(self.runtime.variables(range).await?)
    }

    async fn operations(&self, range: &RangeName, limit: u32) -> Result<Vec<OperationView>> {
        let journal = self.runtime.store().journal(range, limit).await?;
        Ok(journal.into_iter().map(OperationView::from).collect())
    }

    async fn audit(&self, range: Option<&RangeName>, limit: u32) -> Result<Vec<AuditEntry>> {
        Ok(self.runtime.store().audit(range, limit).await?)
    }

    async fn manifest(&self, range: Option<&RangeName>) -> Result<Manifest> {
        Ok(self.backend_for_plans(range).await?.backend().manifest())
    }

    async fn envelope(&self, range: Option<&RangeName>) -> Result<Envelope> {
        Ok(self.backend_for_plans(range).await?.backend().envelope().clone())
    }
}

impl Local {
    async fn backend_for_plans(&self, range: Option<&RangeName>) -> Result<Binding> {
        let record = match range {
            Some(range) => self.runtime.store().record(range).await?,
            None => None,
        };
        self.backends.bind_for_plan(record.as_ref().map(|record| &record.setup.settings))
    }

    /// Accepted state with its revision. As in RAES, a range that does not exist is empty.
    pub async fn snapshot_and_revision(&self, range: &RangeName) -> Result<(Snapshot, u64)> {
        let store = self.runtime.store();
        loop {
            let revision = store.revision(range).await?;
            let snapshot = match self.runtime.accepted(range).await {
                Err(runtime::Error::NoSuchRange(_)) => Snapshot::default(),
                accepted => accepted?.stored().snapshot.clone(),
            };
            if store.revision(range).await? == revision {
                return Ok((snapshot, revision));
            }
        }
    }

    /// RAES's operational summary, with the range's revision.
    pub async fn summary(&self, range: &RangeName) -> Result<(Summary, u64)> {
        let (snapshot, revision) = self.snapshot_and_revision(range).await?;
        Ok((Summary::of(self.runtime.store(), range, &snapshot).await?, revision))
    }
}
