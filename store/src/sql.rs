//! One way to run a statement on either database. A value is a whole number, text or bytes; a flag is 0 or 1.

pub(crate) mod data;

use std::sync::Arc;

pub(crate) use data::{Query, Row, json, query};

use crate::error::{Error, Result};
#[cfg(feature = "postgres")]
use crate::postgres::{driver, transaction};
use crate::sqlite::{Connections, PooledConnection};

/// Connections to one database.
#[derive(Clone, Debug)]
pub(crate) enum Pool {
    Sqlite(Arc<Connections>),
    #[cfg(feature = "postgres")]
    Postgres(sqlx::PgPool),
}

/// It is rolled back if it is dropped.
pub(crate) enum Transaction {
    Sqlite(PooledConnection),
    #[cfg(feature = "postgres")]
    Postgres(transaction::Transaction),
}

impl Pool {
    /// A transaction that runs beside no other that writes. With a `scope`, those of other scopes may run.
    pub(crate) async fn begin(&self, scope: Option<&str>) -> Result<Transaction> {
        match (self, scope) {
            (Self::Sqlite(pool), _) => {
                let mut connection = pool.take().await?;
                connection.execute(&query("BEGIN IMMEDIATE")).await?;
                Ok(Transaction::Sqlite(connection))
            }
            #[cfg(feature = "postgres")]
            (Self::Postgres(pool), scope) => {
                driver::begin(pool, scope).await.map(Transaction::Postgres)
            }
        }
    }

    pub(crate) async fn close(&self) {
        match self {
            Self::Sqlite(pool) => pool.close().await,
            #[cfg(feature = "postgres")]
            Self::Postgres(pool) => pool.close().await,
        }
    }
}

impl Transaction {
    pub(crate) async fn commit(self) -> Result<()> {
        match self {
            Self::Sqlite(mut connection) => connection.execute(&query("COMMIT")).await.map(drop),
            #[cfg(feature = "postgres")]
            Self::Postgres(transaction) => transaction.commit().await,
        }
    }
}

/// Where a statement runs.
pub(crate) enum On<'a> {
    Pool(&'a Pool),
    Transaction(&'a mut Transaction),
}

impl<'a> From<&'a Pool> for On<'a> {
    fn from(pool: &'a Pool) -> Self {
        Self::Pool(pool)
    }
}

impl<'a> From<&'a mut Transaction> for On<'a> {
    fn from(transaction: &'a mut Transaction) -> Self {
        Self::Transaction(transaction)
    }
}

/// Calls `$method` of whichever database `$on` is of.
macro_rules! run {
    ($query:ident, $on:ident, $method:ident) => {
        match $on.into() {
            On::Pool(Pool::Sqlite(it)) => it.take().await?.$method(&$query).await,
            On::Transaction(Transaction::Sqlite(it)) => it.$method(&$query).await,
            #[cfg(feature = "postgres")]
            On::Pool(Pool::Postgres(it)) => {
                driver::alone(it, async |it| driver::$method($query, it).await).await
            }
            #[cfg(feature = "postgres")]
            On::Transaction(Transaction::Postgres(it)) => driver::$method($query, it).await,
        }
    };
}

impl Query {
    /// Returns how many rows it changed.
    pub(crate) async fn execute(self, on: impl Into<On<'_>>) -> Result<u64> {
        run!(self, on, execute)
    }

    pub(crate) async fn fetch_all(self, on: impl Into<On<'_>>) -> Result<Vec<Row>> {
        run!(self, on, fetch_all)
    }

    pub(crate) async fn fetch_optional(self, on: impl Into<On<'_>>) -> Result<Option<Row>> {
        Ok(self.fetch_all(on).await?.pop())
    }

    pub(crate) async fn fetch_one(self, on: impl Into<On<'_>>) -> Result<Row> {
        self.fetch_optional(on).await?.ok_or(Error::NoRow)
    }
}
