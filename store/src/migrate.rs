//! Brings a database to this release's format. SQLite's `user_version` counts the migrations that it has had.

use plumbline_runtime::fault;
use sqlx::{AssertSqlSafe, Connection, SqliteConnection};

/// A new one needs a store of its own under `cli/tests/formats/`.
pub(crate) const MIGRATIONS: [&str; 1] = [concat!(
    include_str!("../migrations/0001_ranges.sql"),
    include_str!("../migrations/0001_ledger.sql")
)];

/// Runs those of `migrations` that the database has not had, all or none, and returns the format that it had.
pub(crate) async fn migrate(
    connection: &mut SqliteConnection,
    migrations: &[&str],
) -> sqlx::Result<usize> {
    let format = format_of(connection).await?;
    if format >= migrations.len() {
        return Ok(format);
    }
    let point = |moment| fault::point(moment, "migrate the store").map_err(std::io::Error::from);
    point("before")?;
    let mut transaction = connection.begin_with("BEGIN IMMEDIATE").await?;
    // Another process may have got here first.
    let format = format_of(&mut transaction).await?;
    for (done, migration) in migrations.iter().enumerate().skip(format) {
        let script = format!("{migration}\nPRAGMA user_version = {};", done + 1);
        sqlx::raw_sql(AssertSqlSafe(script)).execute(&mut *transaction).await?;
    }
    point("during")?;
    transaction.commit().await?;
    point("after")?;
    Ok(format)
}

pub(crate) async fn format_of(connection: &mut SqliteConnection) -> sqlx::Result<usize> {
    let version: u32 = sqlx::query_scalar("PRAGMA user_version").fetch_one(connection).await?;
    Ok(version as usize)
}

#[cfg(test)]
mod tests {
    use super::*;

    const FIRST: &str = "CREATE TABLE t (n INTEGER); INSERT INTO t VALUES (1);";
    const DOUBLE: &str = "UPDATE t SET n = n * 2;";

    async fn at_format_one() -> SqliteConnection {
        let mut connection = SqliteConnection::connect("sqlite::memory:").await.unwrap();
        assert_eq!(migrate(&mut connection, &[FIRST]).await.unwrap(), 0);
        connection
    }

    async fn format_and_value(connection: &mut SqliteConnection) -> (usize, i64) {
        let value =
            sqlx::query_scalar("SELECT n FROM t").fetch_one(&mut *connection).await.unwrap();
        (format_of(connection).await.unwrap(), value)
    }

    #[tokio::test]
    async fn each_missing_migration_runs_once_and_in_order() {
        let mut connection = at_format_one().await;
        for _ in 0..2 {
            migrate(&mut connection, &[FIRST, "UPDATE t SET n = n + 2;", DOUBLE]).await.unwrap();
            assert_eq!(format_and_value(&mut connection).await, (3, 6));
        }
    }

    #[tokio::test]
    async fn a_migration_that_fails_undoes_those_before_it() {
        let mut connection = at_format_one().await;
        migrate(&mut connection, &[FIRST, DOUBLE, "UPDATE missing SET n = 0;"]).await.unwrap_err();
        assert_eq!(format_and_value(&mut connection).await, (1, 1));
    }
}
