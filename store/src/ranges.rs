//! Accepted state and the operation journal.

use std::collections::BTreeSet;
use std::sync::{Mutex, PoisonError};

use plumbline_contracts::operation::Status;
use plumbline_contracts::{Address, OperationId, RangeName, RuntimeDomain, StateId};
use plumbline_runtime::{
    Checkpoint, Commit, Contents, Ending, Intent, Journalled, Lock, Record, Setup, Store,
    StoreError, Verification, async_trait, fault,
};
use serde_json::Value;

use crate::error::{Error, Result};
use crate::journal::{add_operation, end, journalled};
use crate::lock::FileLock;
use crate::retention::trim_journal;
use crate::sql::{Query, Row, Transaction, json, query};
use crate::{SqlStore, reserve};

/// Reading a setup hashes its envelope, and a server reads the same one many times for each request.
fn setup(row: &Row) -> Result<Setup> {
    static LAST: Mutex<Option<(String, Setup)>> = Mutex::new(None);
    let text = row.optional_text("setup")?.unwrap_or_default();
    let mut last = LAST.lock().unwrap_or_else(PoisonError::into_inner);
    match &*last {
        Some((known, setup)) if known == text => Ok(setup.clone()),
        _ => Ok(last.insert((text.to_owned(), row.json("setup")?)).1.clone()),
    }
}

pub(crate) fn record(row: &Row) -> Result<Record> {
    let mut record = Record::new(row.parsed("name")?, setup(row)?);
    (record.revision, record.entered) = (row.count("revision")?, row.flag("entered")?);
    (record.suspects, record.verification) = (row.json("suspects")?, row.json("verification")?);
    (record.unsettled, record.checkpoints) = (row.json("unsettled")?, row.json("checkpoints")?);
    Ok(record)
}

/// Only provisioning touches a host, so only it leaves something to settle.
async fn leave_unsettled(
    transaction: &mut Transaction,
    range: &RangeName,
    status: &Status,
    ending: Ending,
) -> Result<()> {
    if status.domain != RuntimeDomain::Provisioning {
        return Ok(());
    }
    let update = query("UPDATE ranges SET unsettled = $1 WHERE name = $2");
    update.bind(json(&ending)?).bind(range).execute(transaction).await.map(drop)
}

fn observed(range: &RangeName, verification: &Verification) -> Result<Query> {
    let update = query("UPDATE ranges SET verification = $1, suspects = $2 WHERE name = $3");
    Ok(update.bind(json(verification)?).bind(json(&verification.failed)?).bind(range))
}

/// Forgets all of a range but its journal and its revision.
pub(crate) async fn forget(transaction: &mut Transaction, range: &RangeName) -> Result<()> {
    let delete = query("DELETE FROM states WHERE range_name = $1");
    delete.bind(range).execute(&mut *transaction).await?;
    let update = query(
        "UPDATE ranges SET live = 0, entered = 0, suspects = '[]', verification = NULL,
             unsettled = NULL, checkpoints = '[]'
         WHERE name = $1",
    );
    update.bind(range).execute(transaction).await.map(drop)
}

impl SqlStore {
    /// Makes one change to a range.
    async fn change(
        &self,
        what: &str,
        range: &RangeName,
        statement: Result<Query>,
    ) -> Result<(), StoreError> {
        self.write(what, async {
            let mut transaction = self.begin_on_own(range).await?;
            statement?.execute(&mut transaction).await?;
            transaction.commit().await
        })
        .await
    }
}

#[async_trait]
impl Store for SqlStore {
    fn state_id(&self) -> &StateId {
        &self.state_id
    }

    async fn try_lock(&self, range: &RangeName) -> Result<Option<Lock>, StoreError> {
        // A range is on one host, and only that host may change it, so a lock on that host is enough.
        let Some(folder) = &self.folder else { return Ok(None) };
        let path = folder.join("locks").join(range.as_str());
        let lock = FileLock::try_take(path.clone()).map_err(|cause| {
            StoreError::caused(format!("cannot lock {}", path.display()), cause)
        })?;
        Ok(lock.map(|lock| Box::new(lock) as Lock))
    }

    async fn ranges(&self) -> Result<Vec<Record>, StoreError> {
        if self.is_shared() {
            return self.attempt("list the ranges", self.placed_records()).await;
        }
        let select = query("SELECT * FROM ranges WHERE live = 1 ORDER BY name");
        self.read_all("list the ranges", select, record).await
    }

    async fn record(&self, range: &RangeName) -> Result<Option<Record>, StoreError> {
        if self.is_shared() {
            return self.attempt("read the range", self.placed_record(range)).await;
        }
        let select = query("SELECT * FROM ranges WHERE live = 1 AND name = $1").bind(range);
        self.read_one("read the range", select, record).await
    }

    async fn contents(&self, range: &RangeName) -> Result<Contents, StoreError> {
        self.attempt("read the range's state", async {
            let mut contents = Contents::default();
            let select = query("SELECT * FROM states WHERE range_name = $1").bind(range);
            if let Some(row) = select.fetch_optional(&self.readers).await? {
                contents.stored.snapshot = row.json("snapshot")?;
                contents.stored.inputs = row.json("inputs")?;
                contents.stored.allocations = row.json("allocations")?;
                contents.sealed_secrets = row.bytes("sealed_secrets")?;
            }
            Ok(contents)
        })
        .await
    }

    async fn begin(
        &self,
        range: &RangeName,
        setup: &Setup,
        status: &Status,
        intent: &Intent,
    ) -> Result<(), StoreError> {
        self.write("journal the operation", async {
            let mut transaction = self.begin_taking(range, status, intent).await?;
            let upsert = query(
                "INSERT INTO ranges (name, live, revision, setup, entered, suspects, checkpoints, clearing)
                 VALUES ($1, 1, 0, $2, 0, '[]', '[]', 1)
                 ON CONFLICT (name) DO UPDATE SET live = 1, clearing = 1,
                     setup = CASE WHEN ranges.live = 1 THEN ranges.setup ELSE excluded.setup END
                 RETURNING suspects",
            );
            let row = upsert.bind(range).bind(json(setup)?).fetch_one(&mut transaction);
            let mut suspects: BTreeSet<Address> = row.await?.json("suspects")?;
            suspects.extend(intent.touched.iter().cloned());
            let update = query("UPDATE ranges SET suspects = $1 WHERE name = $2");
            update.bind(json(&suspects)?).bind(range).execute(&mut transaction).await?;
            leave_unsettled(&mut transaction, range, status, Ending::Abandoned).await?;
            add_operation(range, status, intent, "")?.execute(&mut transaction).await?;
            trim_journal(&mut transaction, range).await?;
            transaction.commit().await
        })
        .await
    }

    async fn commit(&self, range: &RangeName, commit: Commit<'_>) -> Result<(), StoreError> {
        self.write("commit the range's new state", async {
            let stored = commit.admitted.state().stored();
            let mut transaction = self.begin_on_own(range).await?;
            let moved = query(
                "UPDATE ranges SET revision = revision + 1, setup = $1, checkpoints = $2,
                     entered = CASE WHEN $3 = 1 THEN 1 WHEN $4 = 1 AND clearing = 1 THEN 0 ELSE entered END
                 WHERE live = 1 AND name = $5 AND revision = $6",
            )
            .bind(json(commit.setup)?)
            .bind(json(&commit.checkpoints)?)
            .bind(commit.entered == Some(true))
            .bind(commit.entered == Some(false))
            .bind(range)
            .bind(commit.follows);
            if moved.execute(&mut transaction).await? == 0 {
                let reason = "the range changed while the operation ran";
                return Err(Error::Refused(reason.to_owned()));
            }
            let delete = query("DELETE FROM states WHERE range_name = $1");
            delete.bind(range).execute(&mut transaction).await?;
            query("INSERT INTO states VALUES ($1, $2, $3, $4, $5)")
                .bind(range)
                .bind(json(&stored.snapshot)?)
                .bind(json(&stored.inputs)?)
                .bind(json(&stored.allocations)?)
                .bind(commit.sealed_secrets)
                .execute(&mut transaction)
                .await?;
            fault::point("during", "commit the range's new state").map_err(std::io::Error::from)?;
            end(&mut transaction, commit.status, None).await?;
            leave_unsettled(&mut transaction, range, commit.status, Ending::Committed).await?;
            if let Some(verification) = commit.verification {
                observed(range, verification)?.execute(&mut transaction).await?;
            }
            self.account(&mut transaction, range, Some(commit.admitted.state())).await?;
            transaction.commit().await
        })
        .await
    }

    async fn end(
        &self,
        range: &RangeName,
        status: &Status,
        partial: Option<&Value>,
    ) -> Result<(), StoreError> {
        self.write("end the operation", async {
            let mut transaction = self.begin_on_own(range).await?;
            end(&mut transaction, status, partial).await?;
            transaction.commit().await
        })
        .await
    }

    async fn observed(
        &self,
        range: &RangeName,
        verification: &Verification,
    ) -> Result<(), StoreError> {
        self.change("record the verification", range, observed(range, verification)).await
    }

    async fn settled(&self, range: &RangeName) -> Result<(), StoreError> {
        let update = query("UPDATE ranges SET unsettled = NULL WHERE name = $1");
        self.change("record the clean-up", range, Ok(update.bind(range))).await?;
        self.sqlite_folder().into_iter().for_each(reserve::keep);
        Ok(())
    }

    async fn enter(&self, range: &RangeName) -> Result<(), StoreError> {
        let update = query(
            "UPDATE ranges SET entered = 1, clearing = 0
             WHERE live = 1 AND (clearing = 1 OR entered = 0) AND name = $1",
        );
        self.change("mark the range as entered", range, Ok(update.bind(range))).await
    }

    async fn set_checkpoints(
        &self,
        range: &RangeName,
        checkpoints: &[Checkpoint],
    ) -> Result<(), StoreError> {
        let update = query("UPDATE ranges SET checkpoints = $1 WHERE live = 1 AND name = $2");
        let update = json(checkpoints).map(|list| update.bind(list).bind(range));
        self.change("record the checkpoints", range, update).await
    }

    async fn forget(&self, range: &RangeName) -> Result<(), StoreError> {
        self.write("forget the range", async {
            let mut transaction = self.begin_on_own(range).await?;
            forget(&mut transaction, range).await?;
            self.account(&mut transaction, range, None).await?;
            transaction.commit().await?;
            self.sqlite_folder().into_iter().for_each(reserve::keep);
            Ok(())
        })
        .await
    }

    async fn journal(&self, range: &RangeName, limit: u32) -> Result<Vec<Journalled>, StoreError> {
        let select =
            query("SELECT * FROM operations WHERE range_name = $1 ORDER BY sequence DESC LIMIT $2");
        self.read_all("read the journal", select.bind(range).bind(limit), journalled).await
    }

    async fn journal_before(
        &self,
        range: &RangeName,
        id: &OperationId,
        limit: u32,
    ) -> Result<Vec<Journalled>, StoreError> {
        let select = query(
            "SELECT * FROM operations
             WHERE range_name = $1 AND sequence < (SELECT sequence FROM operations WHERE id = $2)
             ORDER BY sequence DESC LIMIT $3",
        );
        self.read_all("read the journal", select.bind(range).bind(id).bind(limit), journalled).await
    }
}
