//! Opens the database at a URL, or says what stands in the way.

use plumbline_contracts::StateId;
use plumbline_runtime::StoreError;
use sqlx::postgres::PgConnectOptions;

use super::{schema, transaction};
use crate::SqlStore;
use crate::error::Error;
use crate::sql::{Pool, query};
use crate::store::identity;

const CANNOT_OPEN: &str = "cannot open the store in PostgreSQL";
const WITHOUT_OPTIONS: &str =
    "take `options` out of the URL and `PGOPTIONS`, and use `ALTER ROLE ... SET` instead";

/// Words of PgBouncer's refusals, which all have one error code, and what to do about each.
const ADVICE: [(&str, &str); 2] = [
    ("statement pooling mode", "set the pooler's `pool_mode` to `transaction` or `session`"),
    ("unsupported startup parameter", WITHOUT_OPTIONS),
];

fn failed(cause: Error) -> StoreError {
    let said = cause.to_string();
    match ADVICE.iter().find(|(words, _)| said.contains(words)) {
        Some((_, advice)) => StoreError::caused(format!("{CANNOT_OPEN} ({advice})"), cause),
        None => StoreError::caused(CANNOT_OPEN, cause),
    }
}

/// Makes or migrates the store as needed. With its connections comes what tells it from every other.
pub(super) async fn open(url: &str) -> Result<(Pool, StateId), StoreError> {
    // The URL may hold a password, so no message repeats it.
    let known = ["postgres://", "postgresql://"].iter().any(|scheme| url.starts_with(scheme));
    let options = match url.parse::<PgConnectOptions>() {
        Ok(options) if known => options,
        _ => {
            return Err(StoreError::new(
                "write the database's address like postgres://USER@HOST/NAME",
            ));
        }
    };
    let names_schema = options.get_options().is_some_and(|it| it.contains("search_path"));
    let connections = transaction::connect(options).await.map_err(failed)?;
    let pool = Pool::Postgres(connections.clone());
    if names_schema {
        require_search_path(&pool).await?;
    }
    let format = schema::migrate(&connections).await.map_err(failed)?;
    if format > SqlStore::FORMAT {
        return Err(StoreError::new(format!(
            "{CANNOT_OPEN}: it has format {format}, from a newer plumbline; use that release"
        )));
    }
    let database = identity(&pool).await.map_err(failed)?;
    Ok((pool, database))
}

/// A pooler can be told to drop `options`. A second, empty store would then be made in another schema.
async fn require_search_path(pool: &Pool) -> Result<(), StoreError> {
    let set = query(
        "SELECT FROM pg_settings WHERE name = 'search_path' AND source IN ('client', 'session')",
    );
    match set.fetch_optional(pool).await.map_err(failed)? {
        Some(_) => Ok(()),
        None => Err(StoreError::new(format!(
            "{CANNOT_OPEN}: a pooler has dropped the `search_path` that was asked for; {WITHOUT_OPTIONS}"
        ))),
    }
}
