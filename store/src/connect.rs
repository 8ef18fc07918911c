//! Opens the database: one connection that writes, and a few that read while it does.

use std::fs::{DirBuilder, File};
use std::io::ErrorKind;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::Path;
use std::time::{Duration, Instant};

use plumbline_runtime::StoreError;
use sqlx::sqlite::{SqliteConnectOptions, SqlitePoolOptions, SqliteSynchronous};
use sqlx::{Connection, SqliteConnection, SqlitePool};

use crate::migrate::{MIGRATIONS, format_of, migrate};
use crate::{SqlStore, reserve};

/// How long a write waits for another process's. A commit of the largest range takes well under this.
const BUSY_TIMEOUT: Duration = Duration::from_secs(120);
const READERS: u32 = 4;

const SQLITE_BUSY: i32 = 5;
const SQLITE_CORRUPT: i32 = 11;
const SQLITE_NOTADB: i32 = 26;

/// SQLite's extended result code, whose low byte is the primary one.
pub(crate) fn code(error: &sqlx::Error) -> Option<i32> {
    error.as_database_error()?.code()?.parse().ok()
}

fn primary_code(error: &sqlx::Error) -> Option<i32> {
    code(error).map(|code| code & 0xff)
}

/// The error for a failure to do `what`, with what to do next where that is known.
pub(crate) fn failure(folder: &Path, what: &str, cause: sqlx::Error) -> StoreError {
    let advice = match primary_code(&cause) {
        Some(SQLITE_CORRUPT | SQLITE_NOTADB) => {
            " (it is damaged: restore a backup, or move it away and run `plumbline prune`)"
        }
        _ => reserve::release_if_full(folder, &cause),
    };
    let path = folder.join(SqlStore::FILE);
    StoreError::caused(format!("cannot {what} in {}{advice}", path.display()), cause)
}

/// The writer and the readers.
pub(crate) async fn connect(folder: &Path) -> Result<(SqlitePool, SqlitePool), StoreError> {
    let path = folder.join(SqlStore::FILE);
    let failed = |cause| failure(folder, "open the store", cause);
    let refuse_newer = |format: usize| {
        if format <= MIGRATIONS.len() {
            return Ok(());
        }
        Err(StoreError::new(format!(
            "cannot open the store {}: it has format {format}, from a newer plumbline; use that release",
            path.display()
        )))
    };
    let options = SqliteConnectOptions::new().filename(&path).busy_timeout(BUSY_TIMEOUT);
    // A connection that can write may fold the log into the database, so one that cannot looks first.
    // Whatever stops this one is met again, and reported, by the next.
    refuse_newer(peek(options.clone().read_only(true)).await.unwrap_or_default())?;
    create(folder, &path).map_err(|cause| failed(cause.into()))?;

    let pool = || SqlitePoolOptions::new().test_before_acquire(false).acquire_timeout(BUSY_TIMEOUT);
    // Erased rows are overwritten, so that a destroyed range's sealed secrets do not linger in free pages.
    let writing =
        options.clone().synchronous(SqliteSynchronous::Full).pragma("secure_delete", "FAST");
    let writer = pool().max_connections(1).connect_with(writing).await.map_err(failed)?;
    let mut connection = writer.acquire().await.map_err(failed)?;
    let found = format_of(&mut connection).await.map_err(failed)?;
    refuse_newer(found)?;
    write_ahead(&mut connection).await.map_err(failed)?;
    refuse_newer(migrate(&mut connection, &MIGRATIONS).await.map_err(failed)?)?;
    if found == 0 {
        reserve::keep(folder);
    }
    let readers =
        pool().max_connections(READERS).connect_lazy_with(options.pragma("query_only", "ON"));
    Ok((writer, readers))
}

async fn peek(options: SqliteConnectOptions) -> sqlx::Result<usize> {
    let mut connection = SqliteConnection::connect_with(&options).await?;
    let format = format_of(&mut connection).await;
    connection.close().await.and(format)
}

fn create(folder: &Path, database: &Path) -> std::io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder.join("locks"))?;
    // Closing any handle on a database drops this process's locks on it, so one that exists is not opened here.
    match File::options().write(true).create_new(true).mode(0o600).open(database) {
        Err(error) if error.kind() != ErrorKind::AlreadyExists => Err(error),
        _ => Ok(()),
    }
}

/// SQLite does not wait for other connections when it changes its journal mode, so this does.
async fn write_ahead(connection: &mut SqliteConnection) -> sqlx::Result<()> {
    let started = Instant::now();
    loop {
        match sqlx::query("PRAGMA journal_mode = WAL").execute(&mut *connection).await {
            Err(error)
                if primary_code(&error) == Some(SQLITE_BUSY)
                    && started.elapsed() < BUSY_TIMEOUT =>
            {
                tokio::time::sleep(Duration::from_millis(5)).await;
            }
            outcome => return outcome.map(drop),
        }
    }
}
