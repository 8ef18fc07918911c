//! The store in PostgreSQL. This file ties a state folder to one database.

pub(crate) mod driver;
mod hosts;
mod import;
mod opening;
mod orders;
mod placing;
mod schema;
pub(crate) mod transaction;

use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

pub use hosts::{Host, HostReport};
pub use import::Moved;
pub use orders::{OrderRecord, Taken};
use plumbline_contracts::{Fix, StateId};
use plumbline_runtime::StoreError;
use tempfile::NamedTempFile;

use crate::SqlStore;
use crate::sql::query;

/// Ties `folder` to `database` as the host `fresh`, unless it is tied already. Returns the host that it is.
fn tie(folder: &Path, database: &StateId, fresh: &StateId) -> Result<StateId, StoreError> {
    let path = folder.join(SqlStore::HOST_FILE);
    let read = || {
        DirBuilder::new().recursive(true).mode(0o700).create(folder.join("locks"))?;
        if !path.try_exists()? {
            publish(folder, &path, &format!("{fresh} {database}\n"))?;
        }
        let text = fs::read_to_string(&path)?;
        let ids = text.trim_end().split_once(' ');
        let ids = ids.and_then(|(host, tied)| Some((StateId::new(host).ok()?, tied.to_owned())));
        ids.ok_or_else(|| io::Error::other("it is damaged; restore it from a backup"))
    };
    let (host, tied) = read()
        .map_err(|cause| StoreError::caused(format!("cannot use {}", path.display()), cause))?;
    if tied != database.as_str() {
        let message = format!(
            "the ranges of {} are recorded in another database; use that database, or another state folder",
            folder.display()
        );
        return Err(StoreError::new(message).fixed_by(Fix::SetDatabase));
    }
    Ok(host)
}

/// It never replaces a file, so processes that start at once agree on one.
fn publish(folder: &Path, path: &Path, text: &str) -> io::Result<()> {
    let mut file = NamedTempFile::new_in(folder)?;
    file.write_all(text.as_bytes())?;
    file.as_file().sync_all()?;
    match file.persist_noclobber(path) {
        Err(failed) if failed.error.kind() != ErrorKind::AlreadyExists => Err(failed.error),
        _ => File::open(folder)?.sync_all(),
    }
}

impl SqlStore {
    /// Opens the PostgreSQL store at `url` for the host whose state folder is `folder`, making or migrating it as needed.
    ///
    /// It sees and changes that host's ranges alone. Tokens and the audit log are every host's.
    pub async fn connect(url: &str, folder: &Path) -> Result<Self, StoreError> {
        if folder.join(Self::FILE).exists() {
            let message = format!(
                "{} has a SQLite store; move it into PostgreSQL first, or use another state folder",
                folder.display()
            );
            return Err(StoreError::new(message).fixed_by(Fix::MoveStore));
        }
        let store = Self::oversee(url).await?;
        let fresh = async {
            let select = query("SELECT replace(gen_random_uuid()::text, '-', '') AS id");
            select.fetch_one(&store.pool).await?.parsed("id")
        };
        let state_id = tie(folder, &store.state_id, &store.attempt("name the host", fresh).await?)?;
        Ok(Self { folder: Some(folder.to_owned()), state_id, ..store })
    }

    /// Opens the PostgreSQL store at `url` for no host. It sees every range, and can lock and change none.
    pub async fn oversee(url: &str) -> Result<Self, StoreError> {
        let (pool, state_id) = opening::open(url).await?;
        Ok(Self { readers: pool.clone(), pool, folder: None, state_id })
    }
}
