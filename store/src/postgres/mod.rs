//! Connects to PostgreSQL, and ties a state folder to one database.

pub(crate) mod driver;
mod hosts;
mod import;
mod orders;
mod placing;
mod schema;

use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;
use std::time::Duration;

pub use hosts::{Host, HostReport};
pub use import::Moved;
pub use orders::{OrderRecord, Taken};
use plumbline_contracts::StateId;
use plumbline_runtime::StoreError;
use sqlx::postgres::{PgConnectOptions, PgPoolOptions};
use sqlx::{ConnectOptions, Connection};

use crate::SqlStore;
use crate::error::Error;
use crate::sql::{Pool, query};
use crate::store::identity;

/// No connection is held while a backend works, so a few serve many operations.
const CONNECTIONS: u32 = 4;
const WAIT: Duration = Duration::from_secs(30);
/// PostgreSQL ends the transaction of a process that has stopped, whose locks would hold everybody up.
const LONGEST_PAUSE: &str = "15s";

async fn pool(url: &str) -> Result<(Pool, StateId), StoreError> {
    // The URL may hold a password, so no message repeats it.
    let known = ["postgres://", "postgresql://"].iter().any(|scheme| url.starts_with(scheme));
    let options = url.parse::<PgConnectOptions>().ok().filter(|_| known).ok_or_else(|| {
        StoreError::new("write the database's address like postgres://USER@HOST/NAME")
    })?;
    let options = options
        .application_name("plumbline")
        .options([("idle_in_transaction_session_timeout", LONGEST_PAUSE)])
        .disable_statement_logging();
    let failed = |cause: Error| StoreError::caused("cannot open the store in PostgreSQL", cause);
    // A pool would try until its time is up, and then hide why.
    let first = tokio::time::timeout(WAIT, options.connect()).await;
    let mut first =
        first.unwrap_or(Err(sqlx::Error::PoolTimedOut)).map_err(|it| failed(it.into()))?;
    let format = schema::migrate(&mut first).await.map_err(|it| failed(it.into()))?;
    first.close().await.map_err(|it| failed(it.into()))?;
    if format > SqlStore::FORMAT {
        return Err(StoreError::new(format!(
            "cannot open the store in PostgreSQL: it has format {format}, from a newer plumbline; use that release"
        )));
    }
    let pool = PgPoolOptions::new().max_connections(CONNECTIONS).acquire_timeout(WAIT);
    let pool = Pool::Postgres(pool.connect_lazy_with(options));
    let database = identity(&pool).await.map_err(failed)?;
    Ok((pool, database))
}

/// Ties `folder` to `database` as the host `fresh`, unless it is tied already. Returns the host that it is.
fn tie(folder: &Path, database: &StateId, fresh: &StateId) -> Result<StateId, StoreError> {
    let path = folder.join(SqlStore::HOST_FILE);
    let read = || {
        DirBuilder::new().recursive(true).mode(0o700).create(folder.join("locks"))?;
        if !path.try_exists()? {
            publish(folder, &path, fresh, &format!("{fresh} {database}\n"))?;
        }
        let text = fs::read_to_string(&path)?;
        let ids = text.trim_end().split_once(' ');
        let ids = ids.and_then(|(host, tied)| Some((StateId::new(host).ok()?, tied.to_owned())));
        ids.ok_or_else(|| io::Error::other("it is damaged; restore it from a backup"))
    };
    let (host, tied) = read()
        .map_err(|cause| StoreError::caused(format!("cannot use {}", path.display()), cause))?;
    if tied != database.as_str() {
        return Err(StoreError::new(format!(
            "the ranges of {} are recorded in another database; pass that one, or another `--state`",
            folder.display()
        )));
    }
    Ok(host)
}

/// A link never replaces a file, so processes that start at once agree on one.
fn publish(folder: &Path, path: &Path, unique: &StateId, text: &str) -> io::Result<()> {
    let draft = path.with_added_extension(unique.as_str());
    let mut file = File::create(&draft)?;
    let written = file.write_all(text.as_bytes()).and_then(|()| file.sync_all());
    let linked = written.and_then(|()| fs::hard_link(&draft, path));
    fs::remove_file(&draft)?;
    match linked {
        Err(error) if error.kind() != ErrorKind::AlreadyExists => Err(error),
        _ => File::open(folder)?.sync_all(),
    }
}

impl SqlStore {
    /// Opens the PostgreSQL store at `url` for the host whose state folder is `folder`, making or migrating it as needed.
    ///
    /// It sees and changes that host's ranges alone. Tokens and the audit log are every host's.
    pub async fn connect(url: &str, folder: &Path) -> Result<Self, StoreError> {
        if folder.join(Self::FILE).exists() {
            return Err(StoreError::new(format!(
                "{} has a SQLite store; move it in with `plumbline move-store`, or pass another `--state`",
                folder.display()
            )));
        }
        let store = Self::oversee(url).await?;
        let fresh = async {
            let select = query(format!("SELECT {} AS id", schema::RANDOM_ID));
            select.fetch_one(&store.pool).await?.parsed("id")
        };
        let state_id = tie(folder, &store.state_id, &store.attempt("name the host", fresh).await?)?;
        Ok(Self { folder: Some(folder.to_owned()), state_id, ..store })
    }

    /// Opens the PostgreSQL store at `url` for no host. It sees every range, and can lock and change none.
    pub async fn oversee(url: &str) -> Result<Self, StoreError> {
        let (pool, state_id) = pool(url).await?;
        Ok(Self { readers: pool.clone(), pool, folder: None, state_id })
    }
}
