//! Runs statements on PostgreSQL.

use sqlx::postgres::{PgArguments, PgRow};
use sqlx::{AssertSqlSafe, Column, PgPool, Postgres, Row as _, TypeInfo};

use super::transaction::Transaction;
use crate::error::Result;
use crate::sql::data::{Query, Row, Value, query};

pub(crate) async fn begin(pool: &PgPool, scope: Option<&str>) -> Result<Transaction> {
    let mut transaction = Transaction::begin(pool).await?;
    let lock = match scope {
        None => query("SELECT pg_advisory_xact_lock(0, 0)"),
        Some(scope) => query(
            "SELECT pg_advisory_xact_lock_shared(0, 0), pg_advisory_xact_lock(1, hashtext($1))",
        )
        .bind(scope),
    };
    execute(lock, &mut transaction).await?;
    Ok(transaction)
}

/// Runs `statement` in a transaction of its own, which takes no lock.
pub(crate) async fn alone<T>(
    pool: &PgPool,
    statement: impl AsyncFnOnce(&mut Transaction) -> Result<T>,
) -> Result<T> {
    let mut transaction = Transaction::begin(pool).await?;
    let outcome = statement(&mut transaction).await?;
    transaction.commit().await?;
    Ok(outcome)
}

pub(crate) async fn execute(query: Query, on: &mut Transaction) -> Result<u64> {
    Ok(on.run(async |it| bound(query).execute(it).await).await?.rows_affected())
}

pub(crate) async fn fetch_all(query: Query, on: &mut Transaction) -> Result<Vec<Row>> {
    on.run(async |it| bound(query).fetch_all(it).await).await?.iter().map(copied).collect()
}

fn bound(Query { sql, values }: Query) -> sqlx::query::Query<'static, Postgres, PgArguments> {
    let unnamed = sqlx::query(AssertSqlSafe(sql)).persistent(false);
    values.into_iter().fold(unnamed, |query, value| match value {
        Value::Int(it) => query.bind(it),
        Value::Text(it) => query.bind(it),
        Value::Bytes(it) => query.bind(it),
    })
}

fn copied(row: &PgRow) -> Result<Row> {
    let cell = |column: &sqlx::postgres::PgColumn| {
        let value = match column.type_info().name() {
            "INT8" => Value::Int(row.try_get(column.ordinal())?),
            "BYTEA" => Value::Bytes(row.try_get(column.ordinal())?),
            _ => Value::Text(row.try_get(column.ordinal())?),
        };
        Ok((column.name().to_owned(), value))
    };
    row.columns().iter().map(cell).collect::<Result<_>>().map(Row)
}
