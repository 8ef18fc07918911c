//! Tokens, authorizations, idempotency keys and the audit log, in the same database as accepted state.

use plumbline_contracts::operation::Status;
use plumbline_contracts::{Digest, OperationId, RangeName};
use plumbline_runtime::{
    AuditEntry, Authorization, Intent, Journalled, Ledger, StoreError, Tally, Token, async_trait,
};
use sqlx::sqlite::SqliteRow;
use sqlx::{Row, SqliteConnection, query, query_scalar};

use crate::SqliteStore;
use crate::sqlite::{column, json};

/// How long an authorization waits for its plan: a week, in seconds.
const LIFETIME: i64 = 7 * 24 * 60 * 60;
/// How many a range keeps. The oldest go first.
const MOST_AUTHORIZATIONS: i64 = 64;

fn journalled(row: &SqliteRow) -> sqlx::Result<Journalled> {
    let mut entry = Journalled::new(column(row, "status")?, column(row, "intent")?);
    entry.partial = column(row, "partial")?;
    Ok(entry)
}

fn revision_of(authorization: &Authorization) -> sqlx::Result<i64> {
    i64::try_from(authorization.terms.revision).map_err(sqlx::Error::decode)
}

async fn note(connection: &mut SqliteConnection, entry: &AuditEntry) -> sqlx::Result<()> {
    let insert = query("INSERT INTO audit (target, allowed, entry) VALUES ($1, $2, $3)");
    let insert = insert.bind(&entry.target).bind(entry.allowed).bind(json(entry)?);
    insert.execute(connection).await.map(drop)
}

#[async_trait]
impl Ledger for SqliteStore {
    async fn add_token(
        &self,
        token: &Token,
        hash: &Digest,
        entry: &AuditEntry,
    ) -> Result<bool, StoreError> {
        self.write("add the token", async {
            let mut transaction = self.pool.begin_with("BEGIN IMMEDIATE").await?;
            let insert =
                query("INSERT INTO tokens VALUES ($1, $2, $3, $4) ON CONFLICT (name) DO NOTHING");
            let insert = insert.bind(&token.name).bind(&token.id).bind(hash.as_str());
            let done = insert.bind(json(token)?).execute(&mut *transaction).await?;
            if done.rows_affected() == 1 {
                note(&mut transaction, entry).await?;
            }
            transaction.commit().await.map(|()| done.rows_affected() == 1)
        })
        .await
    }

    async fn remove_token(&self, name: &str, entry: &AuditEntry) -> Result<bool, StoreError> {
        self.write("revoke the token", async {
            let mut transaction = self.pool.begin_with("BEGIN IMMEDIATE").await?;
            let delete = query("DELETE FROM tokens WHERE name = $1").bind(name);
            let done = delete.execute(&mut *transaction).await?;
            if done.rows_affected() == 1 {
                note(&mut transaction, entry).await?;
            }
            transaction.commit().await.map(|()| done.rows_affected() == 1)
        })
        .await
    }

    async fn token(&self, id: &str) -> Result<Option<(Token, Digest)>, StoreError> {
        self.attempt("read the token", async {
            let row = query("SELECT token, hash FROM tokens WHERE id = $1").bind(id);
            let Some(row) = row.fetch_optional(&self.readers).await? else { return Ok(None) };
            let hash = Digest::new(row.try_get::<&str, _>("hash")?).map_err(sqlx::Error::decode)?;
            Ok(Some((column(&row, "token")?, hash)))
        })
        .await
    }

    async fn tokens(&self) -> Result<Vec<Token>, StoreError> {
        self.attempt("list the tokens", async {
            let rows = query("SELECT token FROM tokens ORDER BY name").fetch_all(&self.readers);
            rows.await?.iter().map(|row| column(row, "token")).collect()
        })
        .await
    }

    async fn revision(&self, range: &RangeName) -> Result<u64, StoreError> {
        let select = query_scalar("SELECT revision FROM ranges WHERE name = $1");
        let revision = select.bind(range.as_str()).fetch_optional(&self.readers);
        Ok(self.attempt("read the range's revision", revision).await?.unwrap_or(0))
    }

    async fn authorize(&self, range: &RangeName, set: &[Authorization]) -> Result<(), StoreError> {
        self.write("authorize the plan", async {
            let mut transaction = self.pool.begin_with("BEGIN IMMEDIATE").await?;
            for authorization in set {
                query("REPLACE INTO authorizations VALUES (NULL, $1, $2, $3, $4, unixepoch() + $5, $6, $7)")
                    .bind(range.as_str())
                    .bind(authorization.terms.plan.as_str())
                    .bind(revision_of(authorization)?)
                    .bind(authorization.set.as_ref().map(OperationId::as_str))
                    .bind(LIFETIME)
                    .bind(json(authorization)?)
                    .bind(&authorization.attachment)
                    .execute(&mut *transaction)
                    .await?;
            }
            query(
                "DELETE FROM authorizations WHERE expires < unixepoch();
                 DELETE FROM authorizations WHERE range_name = $1 AND (
                     revision < (SELECT revision FROM ranges WHERE name = $1)
                     OR sequence NOT IN (
                         SELECT sequence FROM authorizations WHERE range_name = $1 ORDER BY sequence DESC LIMIT $2))",
            )
            .bind(range.as_str())
            .bind(MOST_AUTHORIZATIONS)
            .execute(&mut *transaction)
            .await?;
            transaction.commit().await
        })
        .await
    }

    async fn authorization(
        &self,
        range: &RangeName,
        plan: &Digest,
    ) -> Result<Option<Authorization>, StoreError> {
        self.attempt("read the authorization", async {
            let row = query(
                "SELECT * FROM authorizations WHERE range_name = $1 AND plan = $2 AND expires >= unixepoch()",
            );
            let row = row.bind(range.as_str()).bind(plan.as_str()).fetch_optional(&self.readers);
            let Some(row) = row.await? else { return Ok(None) };
            let mut authorization: Authorization = column(&row, "authorization")?;
            authorization.terms.revision = row.try_get("revision")?;
            authorization.attachment = row.try_get("attachment")?;
            Ok(Some(authorization))
        })
        .await
    }

    async fn retire(
        &self,
        range: &RangeName,
        spent: Option<&Authorization>,
    ) -> Result<(), StoreError> {
        self.write("retire the authorization", async {
            let mut transaction = self.pool.begin_with("BEGIN IMMEDIATE").await?;
            if let Some(spent) = spent {
                query(
                    "UPDATE authorizations SET revision = revision + 1
                     WHERE range_name = $1 AND plan_set = $2 AND revision = $3 AND plan != $4",
                )
                .bind(range.as_str())
                .bind(spent.set.as_ref().map(OperationId::as_str))
                .bind(revision_of(spent)?)
                .bind(spent.terms.plan.as_str())
                .execute(&mut *transaction)
                .await?;
            }
            query(
                "UPDATE authorizations SET attachment = x''
                 WHERE range_name = $1 AND revision < (SELECT revision FROM ranges WHERE name = $1)",
            )
            .bind(range.as_str())
            .execute(&mut *transaction)
            .await?;
            transaction.commit().await
        })
        .await
    }

    async fn operation(
        &self,
        range: &RangeName,
        id: &OperationId,
    ) -> Result<Option<Journalled>, StoreError> {
        self.attempt("read the operation", async {
            let row = query("SELECT * FROM operations WHERE id = $1 AND range_name = $2");
            let row = row.bind(id.as_str()).bind(range.as_str()).fetch_optional(&self.readers);
            row.await?.as_ref().map(journalled).transpose()
        })
        .await
    }

    async fn claimant(&self, key: &Digest) -> Result<Option<Journalled>, StoreError> {
        self.attempt("look the idempotency key up", async {
            let row = query("SELECT * FROM operations WHERE intent ->> '$.claim.key' = $1");
            let row = row.bind(key.as_str()).fetch_optional(&self.readers);
            row.await?.as_ref().map(journalled).transpose()
        })
        .await
    }

    async fn resolve(
        &self,
        range: &RangeName,
        status: &Status,
        intent: &Intent,
    ) -> Result<bool, StoreError> {
        self.write("journal the resolution", async {
            let insert = query(
                "INSERT INTO operations (id, range_name, status, intent) VALUES ($1, $2, $3, $4) ON CONFLICT DO NOTHING",
            );
            let insert = insert.bind(status.operation_id.as_str()).bind(range.as_str());
            let done = insert.bind(json(status)?).bind(json(intent)?).execute(&self.pool).await?;
            Ok(done.rows_affected() == 1)
        })
        .await
    }

    async fn note(&self, entry: &AuditEntry) -> Result<(), StoreError> {
        self.write("add to the audit log", async {
            note(&mut *self.pool.acquire().await?, entry).await
        })
        .await
    }

    async fn audit(
        &self,
        range: Option<&RangeName>,
        limit: u32,
    ) -> Result<Vec<AuditEntry>, StoreError> {
        let select = match range {
            Some(range) => {
                query("SELECT entry FROM audit WHERE target = $1 ORDER BY sequence DESC LIMIT $2")
                    .bind(AuditEntry::target_of(range))
            }
            None => query("SELECT entry FROM audit ORDER BY sequence DESC LIMIT $1"),
        };
        self.attempt("read the audit log", async {
            let rows = select.bind(limit).fetch_all(&self.readers).await?;
            rows.iter().map(|row| column(row, "entry")).collect()
        })
        .await
    }

    async fn tally(&self, range: &RangeName) -> Result<Tally, StoreError> {
        self.attempt("count the range's history", async {
            let mut tally = Tally::default();
            let states = query(
                "SELECT status -> '$.state' AS state, count(*) AS n FROM operations WHERE range_name = $1 GROUP BY 1",
            );
            for row in states.bind(range.as_str()).fetch_all(&self.readers).await? {
                tally.operations.insert(column(&row, "state")?, row.try_get("n")?);
            }
            let audit = query(
                "SELECT count(*) FILTER (WHERE allowed), count(*) FILTER (WHERE NOT allowed) FROM audit WHERE target = $1",
            );
            let row = audit.bind(AuditEntry::target_of(range)).fetch_one(&self.readers).await?;
            (tally.allowed, tally.denied) = (row.try_get(0)?, row.try_get(1)?);
            Ok(tally)
        })
        .await
    }
}
