//! Runs SQLite's migrations on PostgreSQL, in its own words, with those that only it has.

use plumbline_runtime::fault;
use sqlx::PgPool;

use super::driver;
use super::transaction::Transaction;
use crate::error::{Error, Result};
use crate::migrate::MIGRATIONS;
use crate::sql::query;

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

async fn format_of(transaction: &mut Transaction) -> Result<usize> {
    // The catalogue is read as a table, so that what another process has just made is seen.
    let made =
        query("SELECT FROM pg_tables WHERE tablename = 'format' AND schemaname = current_schema()");
    if driver::fetch_all(made, transaction).await?.is_empty() {
        return Ok(0);
    }
    let rows = driver::fetch_all(query("SELECT migrations FROM format"), transaction).await?;
    let format = rows.first().ok_or(Error::NoRow)?.count("migrations")?;
    usize::try_from(format).map_err(|cause| Error::unreadable("migrations", cause))
}

/// Runs the migrations that the database has not had, all or none, and returns the format that it had.
pub(super) async fn migrate(pool: &PgPool) -> Result<usize> {
    let format = driver::alone(pool, format_of).await?;
    if format >= MIGRATIONS.len() {
        return Ok(format);
    }
    let point = |moment| fault::point(moment, "migrate the store").map_err(std::io::Error::from);
    point("before")?;
    let mut transaction = driver::begin(pool, None).await?;
    // Another process may have got here first.
    let format = format_of(&mut transaction).await?;
    for (done, (shared, own)) in MIGRATIONS.iter().zip(ADDITIONS).enumerate().skip(format) {
        let shared = WORDS.iter().fold((*shared).to_owned(), |it, (from, to)| it.replace(from, to));
        let script = format!("{shared}\n{own}\nUPDATE format SET migrations = {};", done + 1);
        transaction.script(script).await?;
    }
    point("during")?;
    transaction.commit().await?;
    point("after")?;
    Ok(format)
}
