//! Moves a host's SQLite store into PostgreSQL. Its ranges keep running, since the host keeps its state id.
//!
//! The folder is tied to the database first, which shuts SQLite's users out. Then one transaction copies
//! every row, and last the file is set aside. A move that is cut short can be run again.

use std::fs;
use std::path::Path;

use plumbline_admission::Baseline;
use plumbline_runtime::{Store, StoreError, fault};
use rusqlite::{Connection, OpenFlags};

use crate::SqlStore;
use crate::error::{Error, Result};
use crate::fence::memory_mib;
use crate::sql::{Pool, Query, Transaction, query};

/// How many rows of a table are in memory at once.
const BATCH: u32 = 64;

/// What a move carried over.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct Moved {
    /// How many ranges exist.
    pub ranges: usize,
    /// Where the SQLite database is now. Nothing reads it again.
    pub kept_at: std::path::PathBuf,
}

impl SqlStore {
    /// Moves the SQLite store in `folder` into the PostgreSQL store at `url`, beside what other hosts keep there.
    ///
    /// If a range's or a token's name is taken there, or the SQLite store is in use, nothing changes.
    pub async fn move_in(url: &str, folder: &Path) -> Result<Moved, StoreError> {
        let file = folder.join(Self::FILE);
        let tie = folder.join(Self::HOST_FILE);
        if !file.exists() {
            return Err(StoreError::new(format!("{} has no SQLite store", folder.display())));
        }
        let to = Self::oversee(url).await?;
        let from = Self::open_sqlite(folder).await?;
        let host = from.state_id.clone();
        from.close().await;
        if super::tie(folder, &to.state_id, &host)? != host {
            let reason =
                "belongs to another host than the SQLite store beside it; move one of them away";
            return Err(StoreError::new(format!("{} {reason}", tie.display())));
        }
        let is_moved = async || {
            let mut transaction = to.pool.begin(None).await?;
            let select = query("SELECT host FROM moved WHERE host = $1").bind(host.as_str());
            Ok(select.fetch_optional(&mut transaction).await?.is_some())
        };
        if !to.attempt("look for the store", is_moved()).await?
            && let Err(error) = to.copy(folder).await
        {
            // While it is unknown whether the copy was committed, the folder stays tied, and running the move again settles it.
            if !to.attempt("look for the store", is_moved()).await? {
                drop(fs::remove_file(tie));
            }
            return Err(error);
        }
        let kept_at = file.with_added_extension("moved");
        let renamed = fault::around("set the SQLite store aside", || fs::rename(&file, &kept_at));
        renamed.map_err(|cause| {
            StoreError::caused(format!("cannot rename {}; try again", file.display()), cause)
        })?;
        let ranges =
            Self { folder: Some(folder.to_owned()), state_id: host, ..to }.ranges().await?;
        Ok(Moved { ranges: ranges.len(), kept_at })
    }

    async fn copy(&self, folder: &Path) -> Result<(), StoreError> {
        require_unused(&folder.join(Self::FILE)).map_err(|cause| {
            let advice = "stop every command and server that uses it, then try again";
            StoreError::caused(format!("cannot move the SQLite store: {advice}"), cause)
        })?;
        let from = Self::open_sqlite(folder).await?;
        let copied = self.copy_from(&from).await;
        from.close().await;
        copied
    }

    async fn copy_from(&self, from: &Self) -> Result<(), StoreError> {
        let mut placements = Vec::new();
        for record in from.ranges().await? {
            let state =
                Baseline::new(from.contents(&record.name).await?.stored, record.setup.envelope);
            // A state that cannot be read is carried over as it is, and fails in the same way there.
            let held = state.as_ref().map_or(0, memory_mib);
            let insert =
                query("INSERT INTO placements (range_name, host, held_mib) VALUES ($1, $2, $3)");
            placements.push(insert.bind(&record.name).bind(&from.state_id).bind(held));
        }
        self.write("move the store", async {
            let mut transaction = self.pool.begin(None).await?;
            // In the order of their making, so that a row comes after what it refers to.
            let tables = query(
                "SELECT name FROM sqlite_schema WHERE type = 'table' AND name != 'identity' ORDER BY rowid",
            );
            for table in tables.fetch_all(&from.readers).await? {
                copy_table(&from.readers, &table.parsed::<String>("name")?, &mut transaction).await?;
            }
            for insert in placements {
                insert.execute(&mut transaction).await.map_err(taken)?;
            }
            let insert = query("INSERT INTO moved VALUES ($1)").bind(&from.state_id);
            insert.execute(&mut transaction).await?;
            transaction.commit().await
        })
        .await
    }
}

/// SQLite gives up its write-ahead log only when nobody else has the database open.
fn require_unused(file: &Path) -> Result<()> {
    let connection = Connection::open_with_flags(file, OpenFlags::SQLITE_OPEN_READ_WRITE)?;
    Ok(connection.pragma_update(None, "journal_mode", "DELETE")?)
}

async fn copy_table(from: &Pool, table: &str, to: &mut Transaction) -> Result<()> {
    // PostgreSQL numbers the rows anew, in the same order.
    let columns = query("SELECT name FROM pragma_table_info($1) WHERE name != 'sequence'");
    let columns = columns.bind(table).fetch_all(from).await?;
    let columns = columns.iter().map(|it| it.parsed("name")).collect::<Result<Vec<String>>>()?;
    let marks: Vec<_> = (1..=columns.len()).map(|number| format!("${number}")).collect();
    let columns = columns.join(", ");
    let marks = marks.join(", ");
    let select = format!(
        "SELECT {columns}, rowid AS position FROM {table} WHERE rowid > $1 ORDER BY rowid LIMIT {BATCH}"
    );
    let mut position = 0;
    loop {
        let rows = query(&select).bind(position).fetch_all(from).await?;
        let Some(last) = rows.last() else { return Ok(()) };
        position = last.count("position")?;
        for mut row in rows {
            row.0.pop();
            let insert = query(format!("INSERT INTO {table} ({columns}) VALUES ({marks})"));
            let insert = row.0.into_iter().map(|(_, value)| value).fold(insert, Query::bind);
            insert.execute(&mut *to).await.map_err(taken)?;
        }
    }
}

fn taken(error: Error) -> Error {
    let Some(violation) = error.duplicate() else { return error };
    Error::Refused(format!(
        "a name in its `{}` is taken in PostgreSQL, so nothing was moved: {}",
        violation.table().unwrap_or_default(),
        violation.detail().unwrap_or_default()
    ))
}
