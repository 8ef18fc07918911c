//! What a server's store says.

use plumbline_contracts::{Envelope, Manifest, RangeName, Snapshot};
use plumbline_exercise::Briefing;
use plumbline_runtime::{AuditEntry, Checkpoint, Variables, async_trait};
use plumbline_service::view::{OperationView, RangeView, StatusView};
use plumbline_service::{Reads, Result};

use super::Client;

#[async_trait]
impl Reads for Client {
    async fn ranges(&self) -> Result<Vec<RangeView>> {
        Client::ranges(self).await
    }

    async fn status(&self, range: &RangeName) -> Result<StatusView> {
        self.get(Some(range), "status").await
    }

    async fn snapshot(&self, range: &RangeName) -> Result<Snapshot> {
        // RAES's route gives an empty snapshot for a range that does not exist, and this one fails.
        self.checkpoints(range).await?;
        self.get(Some(range), "snapshot").await
    }

    async fn checkpoints(&self, range: &RangeName) -> Result<Vec<Checkpoint>> {
        self.get(Some(range), "checkpoints").await
    }

    async fn briefings(&self, range: &RangeName) -> Result<Vec<Briefing>> {
        self.get(Some(range), "briefings").await
    }

    async fn variables(&self, range: &RangeName) -> Result<Variables> {
        self.get(Some(range), "variables").await
    }

    async fn operations(&self, range: &RangeName, limit: u32) -> Result<Vec<OperationView>> {
        self.get(Some(range), &format!("operations?limit={limit}")).await
    }

    async fn audit(&self, range: Option<&RangeName>, limit: u32) -> Result<Vec<AuditEntry>> {
        let log = if range.is_some() { "audit" } else { "audit-log" };
        self.get(range, &format!("{log}?limit={limit}")).await
    }

    async fn manifest(&self, range: Option<&RangeName>) -> Result<Manifest> {
        self.get(range, "manifest").await
    }

    async fn envelope(&self, range: Option<&RangeName>) -> Result<Envelope> {
        self.get(range, "envelope").await
    }
}
