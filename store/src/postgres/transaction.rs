//! Connections to PostgreSQL, each lent for one transaction, with a deadline on every exchange.
//!
//! A pooler may give each transaction another server connection. So every statement runs in a transaction,
//! and nothing outlives that: no setting, no lock and no prepared statement.

use std::time::Duration;

use sqlx::pool::PoolConnection;
use sqlx::postgres::{PgConnectOptions, PgPoolOptions};
use sqlx::{AssertSqlSafe, ConnectOptions, Connection, PgConnection, PgPool, Postgres};
use tokio::time::timeout;

use crate::error::{Error, Result};

/// No connection is held while a backend works, so a few serve many operations.
const CONNECTIONS: u32 = 4;
const CONNECT_WITHIN: Duration = Duration::from_secs(30);
/// Short enough that one call can find every idle connection dead, and still open another.
const PING_WITHIN: Duration = Duration::from_secs(5);
/// PostgreSQL ends the transaction of a process that has stopped, whose locks would hold everybody up.
const LONGEST_PAUSE: Duration = Duration::from_secs(15);
/// A statement may wait for a lock that each connection of a stopped process gets in turn.
const LONGEST_STATEMENT: Duration = LONGEST_PAUSE.saturating_mul(CONNECTIONS + 1);
/// A server that is there has ended the statement by then, and said why.
const ANSWER_WITHIN: Duration = LONGEST_STATEMENT.saturating_add(PING_WITHIN);

/// Fails unless a connection can be made now.
pub(super) async fn connect(options: PgConnectOptions) -> Result<PgPool> {
    // PgBouncer refuses a client that sets `extra_float_digits`, and the store has no floats.
    let options =
        options.application_name("plumbline").extra_float_digits(None).disable_statement_logging();
    // A pool would try until its time is up, and then hide why.
    let first = timeout(CONNECT_WITHIN, async { options.connect().await?.close().await });
    first.await.map_err(|_| Error::NoConnection(CONNECT_WITHIN))??;
    let pool = PgPoolOptions::new()
        .max_connections(CONNECTIONS)
        .acquire_timeout(CONNECT_WITHIN)
        .test_before_acquire(false)
        .before_acquire(|connection, _| Box::pin(ping(connection)));
    Ok(pool.connect_lazy_with(options))
}

async fn ping(connection: &mut PgConnection) -> sqlx::Result<bool> {
    timeout(PING_WITHIN, connection.ping()).await.map_err(std::io::Error::from)??;
    Ok(true)
}

/// It is rolled back if it is dropped. That of sqlx would then wait for a silent server without end.
pub(crate) struct Transaction {
    /// None once the server has failed to answer.
    connection: Option<PoolConnection<Postgres>>,
    is_committed: bool,
}

impl Transaction {
    pub(super) async fn begin(pool: &PgPool) -> Result<Self> {
        let connection = pool.acquire().await.map_err(|error| match error {
            sqlx::Error::PoolTimedOut => Error::NoConnection(CONNECT_WITHIN),
            error => error.into(),
        })?;
        let mut transaction = Self { connection: Some(connection), is_committed: false };
        // At a stricter level the snapshot is taken before a lock is granted, and misses what its last holder wrote.
        let begin = format!(
            "BEGIN ISOLATION LEVEL READ COMMITTED;
             SET LOCAL idle_in_transaction_session_timeout = {};
             SET LOCAL statement_timeout = {}",
            LONGEST_PAUSE.as_millis(),
            LONGEST_STATEMENT.as_millis()
        );
        transaction.script(begin).await?;
        Ok(transaction)
    }

    /// Gives up the connection if `exchange` does not end in time.
    pub(super) async fn run<T>(
        &mut self,
        exchange: impl AsyncFnOnce(&mut PgConnection) -> sqlx::Result<T>,
    ) -> Result<T> {
        let connection = self.connection.as_mut().ok_or(Error::NoAnswer(ANSWER_WITHIN))?;
        let Ok(answer) = timeout(ANSWER_WITHIN, exchange(connection)).await else {
            drop(self.connection.take().map(PoolConnection::detach));
            return Err(Error::NoAnswer(ANSWER_WITHIN));
        };
        Ok(answer?)
    }

    /// Runs statements that hold nothing that came from outside.
    pub(super) async fn script(&mut self, sql: String) -> Result<()> {
        self.run(async |it| sqlx::raw_sql(AssertSqlSafe(sql)).execute(it).await).await.map(drop)
    }

    pub(crate) async fn commit(mut self) -> Result<()> {
        self.script("COMMIT".to_owned()).await?;
        self.is_committed = true;
        Ok(())
    }
}

impl Drop for Transaction {
    fn drop(&mut self) {
        if let Some(connection) = self.connection.take() {
            tokio::spawn(release(connection, self.is_committed));
        }
    }
}

/// Gives `connection` back to its pool, or closes it and frees its place there.
async fn release(mut connection: PoolConnection<Postgres>, is_committed: bool) {
    if !is_committed {
        let rollback = sqlx::raw_sql("ROLLBACK").execute(&mut *connection);
        if !matches!(timeout(ANSWER_WITHIN, rollback).await, Ok(Ok(_))) {
            drop(connection.detach());
            return;
        }
    }
    // Dropping the connection would do the same, with a ping that has no deadline.
    let _ = timeout(PING_WITHIN, connection.return_to_pool()).await;
}
