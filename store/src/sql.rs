//! One way to run a statement on either database. A value is a whole number, text or bytes; a flag is 0 or 1.

use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::error::{Error, Result};
#[cfg(feature = "postgres")]
use crate::postgres::{driver, transaction};
use crate::sqlite::{Connections, Held};

/// A value on its way to or from the database. PostgreSQL wants to know the type of a null too.
#[derive(Clone, Debug)]
pub(crate) enum Value {
    Int(Option<i64>),
    Text(Option<String>),
    Bytes(Option<Vec<u8>>),
}

macro_rules! values {
    ($($kind:ty: |$it:ident| $value:expr;)*) => {$(
        impl From<$kind> for Value {
            fn from($it: $kind) -> Self {
                $value
            }
        }
    )*};
}

values! {
    i64: |it| Self::Int(Some(it));
    u32: |it| Self::Int(Some(it.into()));
    // No count or size comes near the bound.
    u64: |it| Self::Int(Some(it.try_into().unwrap_or(i64::MAX)));
    Option<u64>: |it| it.map_or(Self::Int(None), Self::from);
    bool: |it| Self::Int(Some(it.into()));
    String: |it| Self::Text(Some(it));
    &str: |it| Self::Text(Some(it.to_owned()));
    Option<String>: |it| Self::Text(it);
    Option<&str>: |it| Self::Text(it.map(str::to_owned));
    &[u8]: |it| Self::Bytes(Some(it.to_vec()));
}

pub(crate) fn json(value: &(impl Serialize + ?Sized)) -> Result<String> {
    Ok(serde_json::to_string(value)?)
}

/// Connections to one database.
#[derive(Clone, Debug)]
pub(crate) enum Pool {
    Sqlite(Arc<Connections>),
    #[cfg(feature = "postgres")]
    Postgres(sqlx::PgPool),
}

/// It is rolled back if it is dropped.
pub(crate) enum Transaction {
    Sqlite(Held),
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

/// One statement, with the values of `$1`, `$2` and so on.
pub(crate) struct Query {
    pub(crate) sql: String,
    pub(crate) values: Vec<Value>,
}

/// `sql` holds nothing that came from outside: that is bound.
pub(crate) fn query(sql: impl Into<String>) -> Query {
    Query { sql: sql.into(), values: Vec::new() }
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
    pub(crate) fn bind(mut self, value: impl Into<Value>) -> Self {
        self.values.push(value.into());
        self
    }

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

/// Values by the names of their columns.
pub(crate) struct Row(pub(crate) Vec<(String, Value)>);

impl Row {
    fn value(&self, name: &str) -> Result<&Value> {
        let found = self.0.iter().find(|(column, _)| column == name);
        found.map(|(_, value)| value).ok_or_else(|| Error::unreadable(name, "there is none"))
    }

    pub(crate) fn count(&self, name: &str) -> Result<u64> {
        match self.value(name)? {
            Value::Int(Some(it)) => {
                u64::try_from(*it).map_err(|cause| Error::unreadable(name, cause))
            }
            _ => Err(Error::unreadable(name, "it is no number")),
        }
    }

    pub(crate) fn flag(&self, name: &str) -> Result<bool> {
        Ok(self.count(name)? != 0)
    }

    pub(crate) fn bytes(&self, name: &str) -> Result<Vec<u8>> {
        match self.value(name)? {
            Value::Bytes(Some(it)) => Ok(it.clone()),
            _ => Err(Error::unreadable(name, "it is no string of bytes")),
        }
    }

    pub(crate) fn optional_text(&self, name: &str) -> Result<Option<&str>> {
        match self.value(name)? {
            Value::Text(it) => Ok(it.as_deref()),
            _ => Err(Error::unreadable(name, "it is no text")),
        }
    }

    /// Text, as a name, an id or a digest.
    pub(crate) fn parsed<T: DeserializeOwned>(&self, name: &str) -> Result<T> {
        serde_json::from_value(self.optional_text(name)?.into())
            .map_err(|it| Error::unreadable(name, it))
    }

    /// Text that holds JSON. SQL's null is JSON's.
    pub(crate) fn json<T: DeserializeOwned>(&self, name: &str) -> Result<T> {
        let text = self.optional_text(name)?.unwrap_or("null");
        serde_json::from_str(text).map_err(|cause| Error::unreadable(name, cause))
    }
}
