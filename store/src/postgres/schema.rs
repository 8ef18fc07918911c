//! Brings a PostgreSQL database to this release's format.

use plumbline_runtime::fault;
use sqlx::PgPool;

use super::driver;
use super::transaction::Transaction;
use crate::error::{Error, Result};

use crate::sql::query;

/// One for each of SQLite's, so that a format means the same in both.
const MIGRATIONS: [&str; crate::migrate::MIGRATIONS.len()] = [
    concat!(
        include_str!("../../migrations/0001_shared.postgres.sql"),
        include_str!("../../migrations/0001_hosts.postgres.sql")
    ),
    include_str!("../../migrations/0002_seats.postgres.sql"),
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
    for (done, migration) in MIGRATIONS.iter().enumerate().skip(format) {
        let script = format!("{migration}\nUPDATE format SET migrations = {};", done + 1);
        transaction.script(script).await?;
    }
    point("during")?;
    transaction.commit().await?;
    point("after")?;
    Ok(format)
}
