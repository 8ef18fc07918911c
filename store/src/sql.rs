//! One way to run a statement on either database. A value is a whole number, text or bytes; a flag is 0 or 1.

use serde::Serialize;
use serde::de::DeserializeOwned;
use sqlx::{AssertSqlSafe, Column, ColumnIndex, Decode, SqlitePool, Type, TypeInfo, ValueRef};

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

pub(crate) fn json(value: &(impl Serialize + ?Sized)) -> sqlx::Result<String> {
    serde_json::to_string(value).map_err(|error| sqlx::Error::Encode(error.into()))
}

/// Connections to one database.
#[derive(Clone, Debug)]
pub(crate) enum Pool {
    Sqlite(SqlitePool),
    #[cfg(feature = "postgres")]
    Postgres(sqlx::PgPool),
}

/// It is rolled back if it is dropped.
pub(crate) enum Transaction {
    Sqlite(sqlx::SqliteTransaction<'static>),
    #[cfg(feature = "postgres")]
    Postgres(sqlx::PgTransaction<'static>),
}

impl Pool {
    /// A transaction that runs beside no other that writes. With a `scope`, those of other scopes may run.
    pub(crate) async fn begin(&self, scope: Option<&str>) -> sqlx::Result<Transaction> {
        match (self, scope) {
            (Self::Sqlite(pool), _) => {
                pool.begin_with("BEGIN IMMEDIATE").await.map(Transaction::Sqlite)
            }
            #[cfg(feature = "postgres")]
            (Self::Postgres(pool), scope) => {
                let mut transaction = Transaction::Postgres(pool.begin().await?);
                let lock = match scope {
                    None => query("SELECT pg_advisory_xact_lock(0, 0)"),
                    Some(scope) => query(
                        "SELECT pg_advisory_xact_lock_shared(0, 0), pg_advisory_xact_lock(1, hashtext($1))",
                    )
                    .bind(scope),
                };
                lock.execute(&mut transaction).await?;
                Ok(transaction)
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
    pub(crate) async fn commit(self) -> sqlx::Result<()> {
        match self {
            Self::Sqlite(transaction) => transaction.commit().await,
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
    sql: String,
    values: Vec<Value>,
}

/// `sql` holds nothing that came from outside: that is bound.
pub(crate) fn query(sql: impl Into<String>) -> Query {
    Query { sql: sql.into(), values: Vec::new() }
}

/// Calls sqlx's `$method` on whichever database `$on` is of, and makes `$then` of the answer.
macro_rules! run {
    ($query:ident, $on:ident, $method:ident, |$answer:ident| $then:expr) => {
        match $on.into() {
            On::Pool(Pool::Sqlite(it)) => {
                let $answer = run!($query).$method(it).await?;
                $then
            }
            On::Transaction(Transaction::Sqlite(it)) => {
                let $answer = run!($query).$method(&mut **it).await?;
                $then
            }
            #[cfg(feature = "postgres")]
            On::Pool(Pool::Postgres(it)) => {
                let $answer = run!($query).$method(it).await?;
                $then
            }
            #[cfg(feature = "postgres")]
            On::Transaction(Transaction::Postgres(it)) => {
                let $answer = run!($query).$method(&mut **it).await?;
                $then
            }
        }
    };
    ($query:ident) => {
        $query.values.into_iter().fold(sqlx::query(AssertSqlSafe($query.sql)), |query, value| {
            match value {
                Value::Int(it) => query.bind(it),
                Value::Text(it) => query.bind(it),
                Value::Bytes(it) => query.bind(it),
            }
        })
    };
}

impl Query {
    pub(crate) fn bind(mut self, value: impl Into<Value>) -> Self {
        self.values.push(value.into());
        self
    }

    /// Returns how many rows it changed.
    pub(crate) async fn execute(self, on: impl Into<On<'_>>) -> sqlx::Result<u64> {
        run!(self, on, execute, |done| Ok(done.rows_affected()))
    }

    pub(crate) async fn fetch_all(self, on: impl Into<On<'_>>) -> sqlx::Result<Vec<Row>> {
        run!(self, on, fetch_all, |rows| copied(rows))
    }

    pub(crate) async fn fetch_optional(self, on: impl Into<On<'_>>) -> sqlx::Result<Option<Row>> {
        Ok(self.fetch_all(on).await?.pop())
    }

    pub(crate) async fn fetch_one(self, on: impl Into<On<'_>>) -> sqlx::Result<Row> {
        self.fetch_optional(on).await?.ok_or(sqlx::Error::RowNotFound)
    }
}

fn copied<R: sqlx::Row>(rows: Vec<R>) -> sqlx::Result<Vec<Row>>
where
    usize: ColumnIndex<R>,
    for<'r> Option<i64>: Decode<'r, R::Database> + Type<R::Database>,
    for<'r> Option<String>: Decode<'r, R::Database> + Type<R::Database>,
    for<'r> Option<Vec<u8>>: Decode<'r, R::Database> + Type<R::Database>,
{
    let cell = |row: &R, index: usize| {
        let value = match row.try_get_raw(index)?.type_info().name() {
            "INTEGER" | "INT8" => Value::Int(row.try_get(index)?),
            "BLOB" | "BYTEA" => Value::Bytes(row.try_get(index)?),
            _ => Value::Text(row.try_get(index)?),
        };
        Ok((row.column(index).name().to_owned(), value))
    };
    let copy = |row: R| (0..row.len()).map(|index| cell(&row, index)).collect::<sqlx::Result<_>>();
    rows.into_iter().map(|row| copy(row).map(Row)).collect()
}

/// Values by the names of their columns.
pub(crate) struct Row(pub(crate) Vec<(String, Value)>);

fn undecodable(name: &str, cause: impl Into<sqlx::error::BoxDynError>) -> sqlx::Error {
    sqlx::Error::ColumnDecode { index: name.to_owned(), source: cause.into() }
}

impl Row {
    fn value(&self, name: &str) -> sqlx::Result<&Value> {
        let found = self.0.iter().find(|(column, _)| column == name);
        found.map(|(_, value)| value).ok_or_else(|| sqlx::Error::ColumnNotFound(name.to_owned()))
    }

    pub(crate) fn count(&self, name: &str) -> sqlx::Result<u64> {
        match self.value(name)? {
            Value::Int(Some(it)) => u64::try_from(*it).map_err(|cause| undecodable(name, cause)),
            _ => Err(undecodable(name, "it is no number")),
        }
    }

    pub(crate) fn flag(&self, name: &str) -> sqlx::Result<bool> {
        Ok(self.count(name)? != 0)
    }

    pub(crate) fn bytes(&self, name: &str) -> sqlx::Result<Vec<u8>> {
        match self.value(name)? {
            Value::Bytes(Some(it)) => Ok(it.clone()),
            _ => Err(undecodable(name, "it is no string of bytes")),
        }
    }

    pub(crate) fn optional_text(&self, name: &str) -> sqlx::Result<Option<&str>> {
        match self.value(name)? {
            Value::Text(it) => Ok(it.as_deref()),
            _ => Err(undecodable(name, "it is no text")),
        }
    }

    /// Text, as a name, an id or a digest.
    pub(crate) fn parsed<T: DeserializeOwned>(&self, name: &str) -> sqlx::Result<T> {
        serde_json::from_value(self.optional_text(name)?.into()).map_err(|it| undecodable(name, it))
    }

    /// Text that holds JSON. SQL's null is JSON's.
    pub(crate) fn json<T: DeserializeOwned>(&self, name: &str) -> sqlx::Result<T> {
        let text = self.optional_text(name)?.unwrap_or("null");
        serde_json::from_str(text).map_err(|cause| undecodable(name, cause))
    }
}
