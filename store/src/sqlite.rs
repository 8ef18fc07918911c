//! Runs statements on SQLite, on the caller's own thread.
//!
//! Handing each to a thread of the connection's costs several times what the statement does. So a caller is
//! held up for as long as a commit takes to reach the disk, but it never blocks on another connection's lock.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use rusqlite::types::{ToSqlOutput, ValueRef};
use rusqlite::{Connection, ErrorCode, OpenFlags, ToSql};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::error::{Error, Result};
use crate::sql::data::{Query, Row, Value};

/// How long a write waits for another process's. A commit of the largest range takes well under this.
const BUSY_TIMEOUT: Duration = Duration::from_secs(120);
const LONGEST_PAUSE: Duration = Duration::from_millis(20);
/// More than the store has.
const CACHED_STATEMENTS: usize = 96;

/// Up to some number of connections to one file, each opened when it is first needed.
#[derive(Debug)]
pub(crate) struct Connections {
    path: PathBuf,
    flags: OpenFlags,
    pragmas: &'static str,
    most: u32,
    permits: Arc<Semaphore>,
    idle: Mutex<Vec<Connection>>,
}

impl Connections {
    /// Each connection runs `pragmas` first. The file must exist.
    pub(crate) fn new(
        path: &Path,
        flags: OpenFlags,
        pragmas: &'static str,
        most: u32,
    ) -> Arc<Self> {
        // SQLite would read a relative path that starts with `file:` as an address.
        let path = Path::new(".").join(path);
        let flags = flags | OpenFlags::SQLITE_OPEN_NO_MUTEX;
        let permits = Arc::new(Semaphore::new(most as usize));
        Arc::new(Self { path, flags, pragmas, most, permits, idle: Mutex::default() })
    }

    fn idle(&self) -> MutexGuard<'_, Vec<Connection>> {
        self.idle.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) async fn take(self: &Arc<Self>) -> Result<PooledConnection> {
        let permit =
            tokio::time::timeout(BUSY_TIMEOUT, Arc::clone(&self.permits).acquire_owned()).await;
        let permit = permit.map_err(|_| Error::Queued)?.map_err(|_| Error::Closed)?;
        let idle = self.idle().pop();
        let connection = match idle {
            Some(connection) => connection,
            None => retry_while_busy(|| self.open()).await?,
        };
        Ok(PooledConnection {
            connection: Some(connection),
            pool: Arc::clone(self),
            _permit: permit,
        })
    }

    fn open(&self) -> Result<Connection> {
        let connection = Connection::open_with_flags(&self.path, self.flags)?;
        connection.busy_timeout(Duration::ZERO)?;
        connection.set_prepared_statement_cache_capacity(CACHED_STATEMENTS);
        connection.execute_batch(self.pragmas)?;
        Ok(connection)
    }

    /// Waits for the connections that are in use.
    pub(crate) async fn close(&self) {
        let _all = self.permits.acquire_many(self.most).await;
        self.permits.close();
        self.idle().clear();
    }
}

/// One connection. Dropping it rolls back what it has begun.
pub(crate) struct PooledConnection {
    connection: Option<Connection>,
    pool: Arc<Connections>,
    _permit: OwnedSemaphorePermit,
}

impl PooledConnection {
    /// Does `work`, which has no effect if it finds the database locked, as soon as it is not.
    pub(crate) async fn run<T>(&mut self, work: impl Fn(&Connection) -> Result<T>) -> Result<T> {
        let connection = self.connection.as_mut().expect("it is taken only when this is dropped");
        retry_while_busy(move || work(connection)).await
    }

    pub(crate) async fn execute(&mut self, query: &Query) -> Result<u64> {
        self.run(|connection| Ok(prepare(connection, query)?.raw_execute()? as u64)).await
    }

    pub(crate) async fn fetch_all(&mut self, query: &Query) -> Result<Vec<Row>> {
        self.run(|connection| {
            let mut statement = prepare(connection, query)?;
            let rows = statement.raw_query().mapped(|row| Ok(copied(row)));
            rows.map(|row| row?).collect()
        })
        .await
    }
}

impl Drop for PooledConnection {
    fn drop(&mut self) {
        // One that cannot roll back is closed, which does.
        let is_clean = |it: &Connection| it.is_autocommit() || it.execute_batch("ROLLBACK").is_ok();
        let connection = self.connection.take().filter(is_clean);
        self.pool.idle().extend(connection);
    }
}

async fn retry_while_busy<T>(mut work: impl FnMut() -> Result<T>) -> Result<T> {
    let started = Instant::now();
    let mut pause = Duration::from_millis(1);
    let is_busy =
        |error: &Error| error.sqlite().is_some_and(|it| it.code == ErrorCode::DatabaseBusy);
    loop {
        match work() {
            Err(error) if is_busy(&error) && started.elapsed() < BUSY_TIMEOUT => {}
            outcome => return outcome,
        }
        tokio::time::sleep(pause).await;
        pause = LONGEST_PAUSE.min(pause * 2);
    }
}

fn prepare<'a>(connection: &'a Connection, query: &Query) -> Result<rusqlite::CachedStatement<'a>> {
    let mut statement = connection.prepare_cached(&query.sql)?;
    // To SQLite `$2` is a name, and its place is where it first appears.
    for (value, number) in query.values.iter().zip(1..) {
        statement.raw_bind_parameter(format!("${number}").as_str(), value)?;
    }
    match statement.parameter_count() {
        wanted if wanted == query.values.len() => Ok(statement),
        wanted => Err(rusqlite::Error::InvalidParameterCount(query.values.len(), wanted).into()),
    }
}

impl ToSql for Value {
    fn to_sql(&self) -> rusqlite::Result<ToSqlOutput<'_>> {
        match self {
            Self::Int(it) => it.to_sql(),
            Self::Text(it) => it.to_sql(),
            Self::Bytes(it) => it.to_sql(),
        }
    }
}

fn copied(row: &rusqlite::Row<'_>) -> Result<Row> {
    let cell = |(index, column): (usize, rusqlite::Column<'_>)| {
        let value = match (row.get_ref(index)?, column.decl_type()) {
            (ValueRef::Integer(_), _) | (ValueRef::Null, Some("INTEGER")) => {
                Value::Int(row.get(index)?)
            }
            (ValueRef::Blob(_), _) | (ValueRef::Null, Some("BLOB")) => {
                Value::Bytes(row.get(index)?)
            }
            _ => Value::Text(row.get(index)?),
        };
        Ok((column.name().to_owned(), value))
    };
    row.as_ref().columns().enumerate().map(cell).collect::<Result<_>>().map(Row)
}
