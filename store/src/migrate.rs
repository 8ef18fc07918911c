//! Brings a database to this release's format. SQLite's `user_version` counts the migrations that it has had.

use plumbline_runtime::fault;
use rusqlite::{Connection, Transaction, TransactionBehavior};

use crate::error::Result;

/// A new one needs a store of its own under `cli/tests/formats/`.
pub(crate) const MIGRATIONS: [&str; 2] = [
    concat!(
        include_str!("../migrations/0001_ranges.sql"),
        include_str!("../migrations/0001_ledger.sql")
    ),
    include_str!("../migrations/0002_seats.sql"),
];

/// Runs those of `migrations` that the database has not had, all or none, and returns the format that it had.
pub(crate) fn migrate(connection: &Connection, migrations: &[&str]) -> Result<usize> {
    let format = format_of(connection)?;
    if format >= migrations.len() {
        return Ok(format);
    }
    let point = |moment| fault::point(moment, "migrate the store").map_err(std::io::Error::from);
    point("before")?;
    let transaction = Transaction::new_unchecked(connection, TransactionBehavior::Immediate)?;
    // Another process may have got here first.
    let format = format_of(&transaction)?;
    for (done, migration) in migrations.iter().enumerate().skip(format) {
        let script = format!("{migration}\nPRAGMA user_version = {};", done + 1);
        transaction.execute_batch(&script)?;
    }
    point("during")?;
    transaction.commit()?;
    point("after")?;
    Ok(format)
}

pub(crate) fn format_of(connection: &Connection) -> Result<usize> {
    let version: u32 = connection.pragma_query_value(None, "user_version", |row| row.get(0))?;
    Ok(version as usize)
}

#[cfg(test)]
mod tests {
    use super::*;

    const FIRST: &str = "CREATE TABLE t (n INTEGER); INSERT INTO t VALUES (1);";
    const DOUBLE: &str = "UPDATE t SET n = n * 2;";

    fn at_format_one() -> Connection {
        let connection = Connection::open_in_memory().unwrap();
        assert_eq!(migrate(&connection, &[FIRST]).unwrap(), 0);
        connection
    }

    fn format_and_value(connection: &Connection) -> (usize, i64) {
        let value = connection.query_one("SELECT n FROM t", [], |row| row.get(0)).unwrap();
        (format_of(connection).unwrap(), value)
    }

    #[test]
    fn each_missing_migration_runs_once_and_in_order() {
        let connection = at_format_one();
        for _ in 0..2 {
            migrate(&connection, &[FIRST, "UPDATE t SET n = n + 2;", DOUBLE]).unwrap();
            assert_eq!(format_and_value(&connection), (3, 6));
        }
    }

    #[test]
    fn a_migration_that_fails_undoes_those_before_it() {
        let connection = at_format_one();
        migrate(&connection, &[FIRST, DOUBLE, "UPDATE missing SET n = 0;"]).unwrap_err();
        assert_eq!(format_and_value(&connection), (1, 1));
    }
}
