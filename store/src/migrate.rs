//! Brings a database to this release's format. SQLite's `user_version` counts the migrations that it has had.

use sqlx::{AssertSqlSafe, Connection, SqliteConnection};

const MIGRATIONS: [&str; 1] = [include_str!("../migrations/0001_ranges.sql")];

/// Returns the format that the database has if it is newer than ours. Such a database is left untouched.
pub(crate) async fn migrate(connection: &mut SqliteConnection) -> sqlx::Result<Option<usize>> {
    let mut format = format_of(connection).await?;
    if format < MIGRATIONS.len() {
        let mut transaction = connection.begin_with("BEGIN IMMEDIATE").await?;
        // Another process may have got here first.
        format = format_of(&mut transaction).await?;
        for (done, migration) in MIGRATIONS.iter().enumerate().skip(format) {
            let script = format!("{migration}\nPRAGMA user_version = {};", done + 1);
            sqlx::raw_sql(AssertSqlSafe(script)).execute(&mut *transaction).await?;
        }
        transaction.commit().await?;
    }
    Ok((format > MIGRATIONS.len()).then_some(format))
}

async fn format_of(connection: &mut SqliteConnection) -> sqlx::Result<usize> {
    let version: u32 = sqlx::query_scalar("PRAGMA user_version").fetch_one(connection).await?;
    Ok(version as usize)
}
