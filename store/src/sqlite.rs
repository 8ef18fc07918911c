//! The store of one machine: a SQLite database and a lock file per range, in one private folder.

use std::collections::BTreeSet;
use std::fs::{DirBuilder, File};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use plumbline_contracts::operation::Status;
use plumbline_contracts::{Address, RangeName, StateId};
use plumbline_runtime::{
    Commit, Contents, Intent, Journalled, Lock, Record, Setup, Store, StoreError, Verification,
    async_trait,
};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use sqlx::sqlite::{SqliteConnectOptions, SqlitePoolOptions, SqliteRow, SqliteSynchronous};
use sqlx::{Row, SqliteConnection, SqlitePool, query, query_scalar};

use crate::lock::FileLock;
use crate::migrate::migrate;

/// How long a write waits for another process's. A commit of the largest range takes well under this.
const BUSY_TIMEOUT: Duration = Duration::from_secs(120);

/// A [`Store`] in a folder.
#[derive(Debug)]
pub struct SqliteStore {
    pool: SqlitePool,
    folder: PathBuf,
    state_id: StateId,
}

fn json(value: &impl Serialize) -> sqlx::Result<String> {
    serde_json::to_string(value).map_err(|error| sqlx::Error::Encode(error.into()))
}

fn column<T: DeserializeOwned>(row: &SqliteRow, name: &str) -> sqlx::Result<T> {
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
    Ok(record)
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

    /// Opens the store in `folder`, making or migrating it as needed. One from a newer release is refused untouched.
    pub async fn open(folder: &Path) -> Result<Self, StoreError> {
        let path = folder.join(Self::FILE);
        let message = || format!("cannot open the store {}", path.display());
        let create = || {
            DirBuilder::new().recursive(true).mode(0o700).create(folder.join("locks"))?;
            // Closing any handle on a database drops this process's locks on it, so one that exists is not opened here.
            match File::options().write(true).create_new(true).mode(0o600).open(&path) {
                Err(error) if error.kind() != std::io::ErrorKind::AlreadyExists => Err(error),
                _ => Ok(()),
            }
        };
        create().map_err(|cause| StoreError::caused(message(), cause))?;
        // Erased rows are overwritten, so that a destroyed range's sealed secrets do not linger in free pages.
        let options = SqliteConnectOptions::new()
            .filename(&path)
            .synchronous(SqliteSynchronous::Full)
            .busy_timeout(BUSY_TIMEOUT)
            .pragma("secure_delete", "FAST");
        let connect = async {
            let pool = SqlitePoolOptions::new()
                .max_connections(1)
                .test_before_acquire(false)
                .acquire_timeout(BUSY_TIMEOUT);
            let pool = pool.connect_with(options).await?;
            let newer = migrate(&mut *pool.acquire().await?).await?;
            Ok::<_, sqlx::Error>((pool, newer))
        };
        let (pool, newer) = connect.await.map_err(|cause| StoreError::caused(message(), cause))?;
        if let Some(format) = newer {
            return Err(StoreError::new(format!(
                "{}: it has format {format}, from a newer plumbline; use that release",
                message()
            )));
        }
        let state_id: String = query_scalar("SELECT state_id FROM identity")
            .fetch_one(&pool)
            .await
            .map_err(|cause| StoreError::caused(message(), cause))?;
        let state_id =
            StateId::new(state_id).map_err(|cause| StoreError::caused(message(), cause))?;
        Ok(Self { pool, folder: folder.to_owned(), state_id })
    }

    async fn attempt<T>(
        &self,
        what: &str,
        work: impl Future<Output = sqlx::Result<T>>,
    ) -> Result<T, StoreError> {
        work.await.map_err(|cause| {
            StoreError::caused(
                format!("cannot {what} in {}", self.folder.join(Self::FILE).display()),
                cause,
            )
        })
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
        let rows = query("SELECT * FROM ranges WHERE live ORDER BY name").fetch_all(&self.pool);
        self.attempt("list the ranges", async { rows.await?.iter().map(record).collect() }).await
    }

    async fn record(&self, range: &RangeName) -> Result<Option<Record>, StoreError> {
        let row = query("SELECT * FROM ranges WHERE live AND name = $1")
            .bind(range.as_str())
            .fetch_optional(&self.pool);
        self.attempt("read the range", async { row.await?.as_ref().map(record).transpose() }).await
    }

    async fn contents(&self, range: &RangeName) -> Result<Contents, StoreError> {
        self.attempt("read the range's state", async {
            let mut contents = Contents::default();
            let row = query("SELECT * FROM states WHERE range_name = $1")
                .bind(range.as_str())
                .fetch_optional(&self.pool)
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
        self.attempt("journal the operation", async {
            let mut transaction = self.pool.begin_with("BEGIN IMMEDIATE").await?;
            let row = query(
                "INSERT INTO ranges VALUES ($1, TRUE, 0, $2, FALSE, '[]', NULL)
                 ON CONFLICT (name) DO UPDATE SET live = TRUE, setup = CASE WHEN live THEN setup ELSE excluded.setup END
                 RETURNING suspects",
            );
            let row = row.bind(range.as_str()).bind(json(setup)?).fetch_one(&mut *transaction).await?;
            let earlier: BTreeSet<Address> = column(&row, "suspects")?;
            let suspects = json(&earlier.union(&intent.touched).collect::<Vec<_>>())?;
            query("UPDATE ranges SET suspects = $1 WHERE name = $2").bind(suspects).bind(range.as_str()).execute(&mut *transaction).await?;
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
        self.attempt("commit the range's new state", async {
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
            query("REPLACE INTO states VALUES ($1, $2, $3, $4, $5)")
                .bind(range.as_str())
                .bind(json(&stored.snapshot)?)
                .bind(json(&stored.inputs)?)
                .bind(json(&stored.allocations)?)
                .bind(commit.sealed_secrets)
                .execute(&mut *transaction)
                .await?;
            end(&mut transaction, commit.status, None).await?;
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
        self.attempt("end the operation", async {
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
        self.attempt("record the verification", async {
            observed(&mut *self.pool.acquire().await?, range, verification).await
        })
        .await
    }

    async fn enter(&self, range: &RangeName) -> Result<(), StoreError> {
        let update =
            query("UPDATE ranges SET entered = TRUE WHERE live AND NOT entered AND name = $1")
                .bind(range.as_str());
        self.attempt("mark the range as entered", update.execute(&self.pool)).await.map(drop)
    }

    async fn vacate(&self, range: &RangeName) -> Result<(), StoreError> {
        self.attempt("forget the range", async {
            let mut transaction = self.pool.begin_with("BEGIN IMMEDIATE").await?;
            query("DELETE FROM states WHERE range_name = $1").bind(range.as_str()).execute(&mut *transaction).await?;
            query("UPDATE ranges SET live = FALSE, entered = FALSE, suspects = '[]', verification = NULL WHERE name = $1")
                .bind(range.as_str())
                .execute(&mut *transaction)
                .await?;
            transaction.commit().await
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
            rows.fetch_all(&self.pool).await?.iter().map(entry).collect()
        })
        .await
    }
}
