//! Runs SQLite's migrations on PostgreSQL, in its own words, with those that only it has.

use plumbline_runtime::fault;
use sqlx::{AssertSqlSafe, Connection, PgConnection};

use crate::migrate::MIGRATIONS;

pub(super) const RANDOM_ID: &str = "replace(gen_random_uuid()::text, '-', '')";

/// What each migration adds here.
const ADDITIONS: [&str; MIGRATIONS.len()] =
    [include_str!("../../migrations/0001_hosts.postgres.sql")];

/// SQLite's words and PostgreSQL's, in the order that they are replaced in. Text sorts by its bytes in both.
const WORDS: [(&str, &str); 6] = [
    ("INTEGER PRIMARY KEY", "BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY"),
    ("INTEGER", "BIGINT"),
    ("TEXT", "TEXT COLLATE \"C\""),
    ("BLOB", "BYTEA"),
    (") STRICT;", ");"),
    ("lower(hex(randomblob(16)))", RANDOM_ID),
];

async fn format_of(connection: &mut PgConnection) -> sqlx::Result<usize> {
    // The catalogue is read as a table, so that what another process has just made is seen.
    let made = "SELECT EXISTS (SELECT FROM pg_tables WHERE tablename = 'format' AND schemaname = current_schema())";
    if !sqlx::query_scalar(made).fetch_one(&mut *connection).await? {
        return Ok(0);
    }
    let select = sqlx::query_scalar::<_, i64>("SELECT migrations FROM format");
    usize::try_from(select.fetch_one(connection).await?).map_err(sqlx::Error::decode)
}

/// Runs the migrations that the database has not had, all or none, and returns the format that it had.
pub(super) async fn migrate(connection: &mut PgConnection) -> sqlx::Result<usize> {
    let format = format_of(connection).await?;
    if format >= MIGRATIONS.len() {
        return Ok(format);
    }
    let point = |moment| fault::point(moment, "migrate the store").map_err(std::io::Error::from);
    point("before")?;
    let mut transaction = connection.begin().await?;
    sqlx::raw_sql("SELECT pg_advisory_xact_lock(0, 0)").execute(&mut *transaction).await?;
    // Another process may have got here first.
    let format = format_of(&mut transaction).await?;
    for (done, (shared, own)) in MIGRATIONS.iter().zip(ADDITIONS).enumerate().skip(format) {
        let shared = WORDS.iter().fold((*shared).to_owned(), |it, (from, to)| it.replace(from, to));
        let script = format!("{shared}\n{own}\nUPDATE format SET migrations = {};", done + 1);
        sqlx::raw_sql(AssertSqlSafe(script)).execute(&mut *transaction).await?;
    }
    point("during")?;
    transaction.commit().await?;
    point("after")?;
    Ok(format)
}
