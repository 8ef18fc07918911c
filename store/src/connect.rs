//! Opens the database: one connection that writes, and a few that read while it does.

use std::fs::{DirBuilder, File};
use std::io::ErrorKind;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::Path;
use std::sync::Arc;

use plumbline_contracts::Fix;
use plumbline_runtime::StoreError;
use rusqlite::ffi::{SQLITE_FULL, SQLITE_IOERR_SHMSIZE};
use rusqlite::{ErrorCode, OpenFlags};

use crate::error::Error;
use crate::migrate::{MIGRATIONS, format_of, migrate};
use crate::reserve;
use crate::sqlite::Connections;

pub(crate) const FILE: &str = plumbline_runtime::DATABASE_FILE;
const READERS: u32 = 4;
/// Erased rows are overwritten, so that nothing of a destroyed range lingers in free pages.
const WRITING: &str =
    "PRAGMA synchronous = FULL; PRAGMA secure_delete = ON; PRAGMA foreign_keys = ON;";

const DAMAGED: &str =
    " (it is damaged: restore a backup, or move it away and prune what its ranges left)";
const RESERVE_FREED: &str =
    " (the disk is full: the store has freed enough room to destroy a range)";
const FULL: &str = " (the disk is full: make room, then try again)";

/// The error for a failure to do `what`, with what to do next where that is known.
pub(crate) fn failure(folder: &Path, what: &str, cause: Error) -> StoreError {
    let code = cause.sqlite().map(|it| it.code);
    let is_damaged = matches!(code, Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase));
    let (advice, fix) = if is_damaged {
        (DAMAGED, Some(Fix::Prune))
    } else if !is_disk_full(&cause) {
        ("", None)
    } else if reserve::release(folder) {
        (RESERVE_FREED, Some(Fix::UseReserve))
    } else {
        (FULL, None)
    };
    let message = format!("cannot {what} in {}{advice}", folder.join(FILE).display());
    let error = StoreError::caused(message, cause);
    match fix {
        Some(fix) => error.fixed_by(fix),
        None => error,
    }
}

fn is_disk_full(error: &Error) -> bool {
    let code = error.sqlite().map(|it| it.extended_code);
    matches!(code, Some(SQLITE_FULL | SQLITE_IOERR_SHMSIZE))
        || matches!(error, Error::Io(error) if error.kind() == ErrorKind::StorageFull)
}

/// The writer and the readers.
pub(crate) async fn connect(
    folder: &Path,
) -> Result<(Arc<Connections>, Arc<Connections>), StoreError> {
    let path = folder.join(FILE);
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
    // A connection that can write may fold the log into the database, so one that cannot looks first.
    // Whatever stops this one is met again, and reported, by the next.
    let peek = async {
        let reader = Connections::new(&path, OpenFlags::SQLITE_OPEN_READ_ONLY, "", 1);
        reader.take().await?.run(format_of).await
    };
    refuse_newer(peek.await.unwrap_or_default())?;
    create(folder, &path).map_err(|cause| failed(cause.into()))?;

    let pool =
        |pragmas, most| Connections::new(&path, OpenFlags::SQLITE_OPEN_READ_WRITE, pragmas, most);
    let writer = pool(WRITING, 1);
    let mut connection = writer.take().await.map_err(failed)?;
    let found = connection.run(format_of).await.map_err(failed)?;
    refuse_newer(found)?;
    let write_ahead = connection.run(|it| Ok(it.pragma_update(None, "journal_mode", "WAL")?));
    write_ahead.await.map_err(failed)?;
    refuse_newer(connection.run(|it| migrate(it, &MIGRATIONS)).await.map_err(failed)?)?;
    if found == 0 {
        reserve::keep(folder);
    }
    Ok((writer, pool("PRAGMA query_only = ON", READERS)))
}

fn create(folder: &Path, database: &Path) -> std::io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder.join("locks"))?;
    // Closing any handle on a database drops this process's locks on it, so one that exists is not opened here.
    match File::options().write(true).create_new(true).mode(0o600).open(database) {
        Err(error) if error.kind() != ErrorKind::AlreadyExists => Err(error),
        _ => Ok(()),
    }
}
