//! The store of one machine: a SQLite database and a lock file per range, in one private folder.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use plumbline_contracts::operation::Status;
use plumbline_contracts::{Address, RangeName, RuntimeDomain, StateId};
use plumbline_runtime::{
    Checkpoint, Commit, Contents, Ending, Intent, Journalled, Lock, Record, Setup, Store,
    StoreError, Verification, async_trait, fault,
};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use sqlx::sqlite::SqliteRow;
use sqlx::{Row, SqliteConnection, SqlitePool, query, query_scalar};

use crate::connect::{connect, failure};
use crate::lock::FileLock;
use crate::migrate::MIGRATIONS;
use crate::reserve;

/// A [`Store`] in a folder.
#[derive(Debug)]
pub struct SqliteStore {
    /// The one connection that writes.
    pub(crate) pool: SqlitePool,
    pub(crate) readers: SqlitePool,
    folder: PathBuf,
    state_id: StateId,
}

pub(crate) fn json(value: &impl Serialize) -> sqlx::Result<String> {
    serde_json::to_string(value).map_err(|error| sqlx::Error::Encode(error.into()))
}

pub(crate) fn column<T: DeserializeOwned>(row: &SqliteRow, name: &str) -> sqlx::Result<T> {
    let text: Option<&str> = row.try_get(name)?;
    serde_json::from_str(text.unwrap_or("null"))
        .map_err(|error| sqlx::Error::ColumnDecode { index: name.to_owned(), source: error.into() })
}

fn record(row: &SqliteRow) -> sqlx::Result<Record> {
    let name = RangeName::new(row.try_get::<&str, _>("name")?).map_err(sqlx::Error::decode)?;
    let mut record = Record::new(name, column(row, "setup")?);
    (record.revision, record.entered) = (row.try_get("revision")?, row.try_get("entered")?);
    (record.suspects, record.verification) =
        (column(row, "suspects")?, column(row, "verification")?);
    record.unsettled = column(row, "unsettled")?;
    record.checkpoints = column(row, "checkpoints")?;
    Ok(record)
}

/// Only provisioning touches a host, so only it leaves something to settle.
async fn leave_unsettled(
    connection: &mut SqliteConnection,
    range: &RangeName,
    status: &Status,
    ending: Ending,
) -> sqlx::Result<()> {
    if status.domain != RuntimeDomain::Provisioning {
        return Ok(());
    }
    let update = query("UPDATE ranges SET unsettled = $1 WHERE name = $2");
    update.bind(json(&ending)?).bind(range.as_str()).execute(connection).await.map(drop)
}

async fn end(
    connection: &mut SqliteConnection,
    status: &Status,
    partial: Option<&Value>,
) -> sqlx::Result<()> {
    query("UPDATE operations SET status = $1, partial = $2 WHERE id = $3 RETURNING id")
        .bind(json(status)?)
        .bind(partial.map(json).transpose()?)
        .bind(status.operation_id.as_str())
        .fetch_one(connection)
        .await
        .map(drop)
}

async fn observed(
    connection: &mut SqliteConnection,
    range: &RangeName,
    verification: &Verification,
) -> sqlx::Result<()> {
    query("UPDATE ranges SET verification = $1, suspects = $2 WHERE name = $3")
        .bind(json(verification)?)
        .bind(json(&verification.failed)?)
        .bind(range.as_str())
        .execute(connection)
        .await
        .map(drop)
}

impl SqliteStore {
    /// The database's name in its folder.
    pub const FILE: &'static str = "plumbline.db";

    /// The format that this release writes. It opens every earlier one.
    pub const FORMAT: usize = MIGRATIONS.len();

    /// Opens the store in `folder`, making or migrating it as needed. One from a newer release is refused untouched.
    pub async fn open(folder: &Path) -> Result<Self, StoreError> {
        let (pool, readers) = connect(folder).await?;
        let identity = async {
            let id: String = query_scalar("SELECT state_id FROM identity").fetch_one(&pool).await?;
            StateId::new(id).map_err(sqlx::Error::decode)
        };
        let state_id = identity.await.map_err(|cause| failure(folder, "open the store", cause))?;
        Ok(Self { pool, readers, folder: folder.to_owned(), state_id })
    }

    /// Waits for what is under way, and leaves all of the store in its one file unless another process has it open.
    pub async fn close(&self) {
        self.readers.close().await;
        self.pool.close().await;
    }

    pub(crate) async fn attempt<T>(
        &self,
        what: &str,
        work: impl Future<Output = sqlx::Result<T>>,
    ) -> Result<T, StoreError> {
        work.await.map_err(|cause| failure(&self.folder, what, cause))
    }

    /// [`Self::attempt`], for work that writes.
    pub(crate) async fn write<T>(
        &self,
        what: &str,
        work: impl Future<Output = sqlx::Result<T>>,
    ) -> Result<T, StoreError> {
        fault::around_async(what, self.attempt(what, work)).await
    }
}

#[async_trait]
impl Store for SqliteStore {
    fn state_id(&self) -> &StateId {
        &self.state_id
    }

    async fn try_lock(&self, range: &RangeName) -> Result<Option<Lock>, StoreError> {
        let path = self.folder.join("locks").join(range.as_str());
        let lock = FileLock::try_take(path.clone()).map_err(|cause| {
            StoreError::caused(format!("cannot lock {}", path.display()), cause)
        })?;
        Ok(lock.map(|lock| Box::new(lock) as Lock))
    }

    async fn ranges(&self) -> Result<Vec<Record>, StoreError> {
        let rows = query("SELECT * FROM ranges WHERE live ORDER BY name").fetch_all(&self.readers);
        self.attempt("list the ranges", async { rows.await?.iter().map(record).collect() }).await
    }

    async fn record(&self, range: &RangeName) -> Result<Option<Record>, StoreError> {
        let row = query("SELECT * FROM ranges WHERE live AND name = $1")
            .bind(range.as_str())
            .fetch_optional(&self.readers);
        self.attempt("read the range", async { row.await?.as_ref().map(record).transpose() }).await
    }

    async fn contents(&self, range: &RangeName) -> Result<Contents, StoreError> {
        self.attempt("read the range's state", async {
            let mut contents = Contents::default();
            let row = query("SELECT * FROM states WHERE range_name = $1")
                .bind(range.as_str())
                .fetch_optional(&self.readers)
                .await?;
            if let Some(row) = row {
                contents.stored.snapshot = column(&row, "snapshot")?;
                contents.stored.inputs = column(&row, "inputs")?;
                contents.stored.allocations = column(&row, "allocations")?;
                contents.sealed_secrets = row.try_get("sealed_secrets")?;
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
            let mut transaction = self.pool.begin_with("BEGIN IMMEDIATE").await?;
            let row = query(
                "INSERT INTO ranges VALUES ($1, TRUE, 0, $2, FALSE, '[]', NULL, NULL, '[]', TRUE)
                 ON CONFLICT (name) DO UPDATE SET live = TRUE, clearing = TRUE, setup = CASE WHEN live THEN setup ELSE excluded.setup END
                 RETURNING suspects",
            );
            let row = row.bind(range.as_str()).bind(json(setup)?).fetch_one(&mut *transaction).await?;
            let earlier: BTreeSet<Address> = column(&row, "suspects")?;
            let suspects = json(&earlier.union(&intent.touched).collect::<Vec<_>>())?;
            query("UPDATE ranges SET suspects = $1 WHERE name = $2").bind(suspects).bind(range.as_str()).execute(&mut *transaction).await?;
            leave_unsettled(&mut transaction, range, status, Ending::Abandoned).await?;
            query("INSERT INTO operations (id, range_name, status, intent) VALUES ($1, $2, $3, $4)")
                .bind(status.operation_id.as_str())
                .bind(range.as_str())
                .bind(json(status)?)
                .bind(json(intent)?)
                .execute(&mut *transaction)
                .await?;
            transaction.commit().await
        })
        .await
    }

    async fn commit(&self, range: &RangeName, commit: Commit<'_>) -> Result<(), StoreError> {
        self.write("commit the range's new state", async {
            let stored = commit.admitted.state().stored();
            let mut transaction = self.pool.begin_with("BEGIN IMMEDIATE").await?;
            let moved = query("UPDATE ranges SET revision = revision + 1, setup = $1 WHERE live AND name = $2 AND revision = $3")
                .bind(json(commit.setup)?)
                .bind(range.as_str())
                .bind(i64::try_from(commit.follows).map_err(sqlx::Error::decode)?)
                .execute(&mut *transaction)
                .await?;
            if moved.rows_affected() == 0 {
                return Err(sqlx::Error::InvalidArgument("the range changed while the operation ran".to_owned()));
            }
            query("UPDATE ranges SET checkpoints = $1, entered = $2 OR (entered AND NOT ($3 AND clearing)) WHERE name = $4")
                .bind(json(&commit.checkpoints)?)
                .bind(commit.entered == Some(true))
                .bind(commit.entered == Some(false))
                .bind(range.as_str())
                .execute(&mut *transaction)
                .await?;
            query("REPLACE INTO states VALUES ($1, $2, $3, $4, $5)")
                .bind(range.as_str())
                .bind(json(&stored.snapshot)?)
                .bind(json(&stored.inputs)?)
                .bind(json(&stored.allocations)?)
                .bind(commit.sealed_secrets)
                .execute(&mut *transaction)
                .await?;
            fault::point("during", "commit the range's new state").map_err(std::io::Error::from)?;
            end(&mut transaction, commit.status, None).await?;
            leave_unsettled(&mut transaction, range, commit.status, Ending::Committed).await?;
            if let Some(verification) = commit.verification {
                observed(&mut transaction, range, verification).await?;
            }
            transaction.commit().await
        })
        .await
    }

    async fn end(
        &self,
        _: &RangeName,
        status: &Status,
        partial: Option<&Value>,
    ) -> Result<(), StoreError> {
        self.write("end the operation", async {
            let mut transaction = self.pool.begin_with("BEGIN IMMEDIATE").await?;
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
        self.write("record the verification", async {
            observed(&mut *self.pool.acquire().await?, range, verification).await
        })
        .await
    }

    async fn settled(&self, range: &RangeName) -> Result<(), StoreError> {
        let update =
            query("UPDATE ranges SET unsettled = NULL WHERE name = $1").bind(range.as_str());
        self.write("record the clean-up", update.execute(&self.pool)).await.map(drop)
    }

    async fn enter(&self, range: &RangeName) -> Result<(), StoreError> {
        let update =
            query("UPDATE ranges SET entered = TRUE, clearing = FALSE WHERE live AND (clearing OR NOT entered) AND name = $1")
                .bind(range.as_str());
        self.write("mark the range as entered", update.execute(&self.pool)).await.map(drop)
    }

    async fn set_checkpoints(
        &self,
        range: &RangeName,
        checkpoints: &[Checkpoint],
    ) -> Result<(), StoreError> {
        self.write("record the checkpoints", async {
            let update = query("UPDATE ranges SET checkpoints = $1 WHERE live AND name = $2");
            update
                .bind(json(&checkpoints)?)
                .bind(range.as_str())
                .execute(&self.pool)
                .await
                .map(drop)
        })
        .await
    }

    async fn vacate(&self, range: &RangeName) -> Result<(), StoreError> {
        self.write("forget the range", async {
            let mut transaction = self.pool.begin_with("BEGIN IMMEDIATE").await?;
            query("DELETE FROM states WHERE range_name = $1").bind(range.as_str()).execute(&mut *transaction).await?;
            query("UPDATE ranges SET live = FALSE, entered = FALSE, suspects = '[]', verification = NULL, unsettled = NULL, checkpoints = '[]' WHERE name = $1")
                .bind(range.as_str())
                .execute(&mut *transaction)
                .await?;
            transaction.commit().await?;
            reserve::keep(&self.folder);
            Ok(())
        })
        .await
    }

    async fn journal(&self, range: &RangeName, limit: u32) -> Result<Vec<Journalled>, StoreError> {
        let rows =
            query("SELECT * FROM operations WHERE range_name = $1 ORDER BY sequence DESC LIMIT $2")
                .bind(range.as_str())
                .bind(limit);
        let entry = |row: &SqliteRow| {
            let mut entry = Journalled::new(column(row, "status")?, column(row, "intent")?);
            entry.partial = column(row, "partial")?;
            Ok(entry)
        };
        self.attempt("read the journal", async {
            rows.fetch_all(&self.readers).await?.iter().map(entry).collect()
        })
        .await
    }
}
