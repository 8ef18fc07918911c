//! Runs statements on PostgreSQL.

use sqlx::postgres::{PgArguments, PgRow};
use sqlx::{
    AssertSqlSafe, Column, PgExecutor, PgPool, PgTransaction, Postgres, Row as _, TypeInfo,
};

use crate::error::Result;
use crate::sql::{Query, Row, Value, query};

pub(crate) async fn begin(pool: &PgPool, scope: Option<&str>) -> Result<PgTransaction<'static>> {
    let mut transaction = pool.begin().await?;
    let lock = match scope {
        None => query("SELECT pg_advisory_xact_lock(0, 0)"),
        Some(scope) => query(
            "SELECT pg_advisory_xact_lock_shared(0, 0), pg_advisory_xact_lock(1, hashtext($1))",
        )
        .bind(scope),
    };
    execute(lock, &mut *transaction).await?;
    Ok(transaction)
}

pub(crate) async fn execute(query: Query, on: impl PgExecutor<'_>) -> Result<u64> {
    Ok(bound(query).execute(on).await?.rows_affected())
}

pub(crate) async fn fetch_all(query: Query, on: impl PgExecutor<'_>) -> Result<Vec<Row>> {
    bound(query).fetch_all(on).await?.iter().map(copied).collect()
}

fn bound(Query { sql, values }: Query) -> sqlx::query::Query<'static, Postgres, PgArguments> {
    values.into_iter().fold(sqlx::query(AssertSqlSafe(sql)), |query, value| match value {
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
