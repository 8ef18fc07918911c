//! Tokens, authorizations, idempotency keys and the audit log, in the same database as accepted state.

use std::time::SystemTime;

use jiff::civil::Date;
use plumbline_contracts::operation::Status;
use plumbline_contracts::{Digest, OperationId, RangeName};
use plumbline_runtime::{
    AuditEntry, Authorization, Intent, Journalled, Seat, ServerStore, StoreError, Tally, Token,
    async_trait,
};

use crate::SqlStore;
use crate::error::Result;
use crate::journal::{add_operation, journalled};
use crate::sql::{Query, Row, json, query};

/// How long an authorization waits for its plan: a week, in seconds.
const LIFETIME: u64 = 7 * 24 * 60 * 60;
/// How many a range keeps. The oldest go first.
const MOST_AUTHORIZATIONS: i64 = 64;

/// In seconds since 1970.
fn now() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs()
}

fn note(entry: &AuditEntry) -> Result<Query> {
    let insert = query("INSERT INTO audit (target, allowed, entry) VALUES ($1, $2, $3)");
    Ok(insert.bind(entry.target.as_str()).bind(entry.allowed).bind(json(entry)?))
}

impl SqlStore {
    /// Runs a statement that changes one token or none, and adds `entry` to the audit log if it did.
    async fn audited(
        &self,
        what: &str,
        statement: Result<Query>,
        entry: &AuditEntry,
    ) -> Result<bool, StoreError> {
        self.write(what, async {
            let mut transaction = self.pool.begin(None).await?;
            let done = statement?.execute(&mut transaction).await? == 1;
            if done {
                note(entry)?.execute(&mut transaction).await?;
            }
            transaction.commit().await.map(|()| done)
        })
        .await
    }
}

#[async_trait]
impl ServerStore for SqlStore {
    async fn add_token(
        &self,
        token: &Token,
        hash: &Digest,
        entry: &AuditEntry,
    ) -> Result<bool, StoreError> {
        let insert =
            query("INSERT INTO tokens VALUES ($1, $2, $3, $4) ON CONFLICT (name) DO NOTHING");
        let insert = insert.bind(token.name.as_str()).bind(token.id.as_str()).bind(hash);
        self.audited("add the token", json(token).map(|token| insert.bind(token)), entry).await
    }

    async fn remove_token(&self, name: &str, entry: &AuditEntry) -> Result<bool, StoreError> {
        let delete = query("DELETE FROM tokens WHERE name = $1").bind(name);
        self.audited("revoke the token", Ok(delete), entry).await
    }

    async fn token(&self, id: &str) -> Result<Option<(Token, Digest)>, StoreError> {
        let select = query("SELECT token, hash FROM tokens WHERE id = $1").bind(id);
        let token = |row: &Row| Ok((row.json("token")?, row.parsed("hash")?));
        self.read_one("read the token", select, token).await
    }

    async fn tokens(&self) -> Result<Vec<Token>, StoreError> {
        let select = query("SELECT token FROM tokens ORDER BY name");
        self.read_all("list the tokens", select, |row| row.json("token")).await
    }

    async fn add_seat(&self, seat: &Seat) -> Result<bool, StoreError> {
        let insert = query("INSERT INTO seats VALUES ($1, $2) ON CONFLICT DO NOTHING");
        self.write("add the seat", async {
            Ok(insert.bind(&seat.range).bind(json(seat)?).execute(&self.pool).await? == 1)
        })
        .await
    }

    async fn update_seat(&self, seat: &Seat) -> Result<(), StoreError> {
        let update = query("UPDATE seats SET seat = $2 WHERE range_name = $1");
        self.write("change the seat", async {
            update.bind(&seat.range).bind(json(seat)?).execute(&self.pool).await.map(drop)
        })
        .await
    }

    async fn remove_seat(&self, range: &RangeName) -> Result<(), StoreError> {
        let delete = query("DELETE FROM seats WHERE range_name = $1").bind(range);
        self.write("remove the seat", delete.execute(&self.pool)).await.map(drop)
    }

    async fn seats(&self, only: Option<&RangeName>) -> Result<Vec<Seat>, StoreError> {
        let select = match only {
            Some(range) => query("SELECT seat FROM seats WHERE range_name = $1").bind(range),
            None => query("SELECT seat FROM seats ORDER BY range_name"),
        };
        self.read_all("list the seats", select, |row| row.json("seat")).await
    }

    async fn revision(&self, range: &RangeName) -> Result<u64, StoreError> {
        let select = query("SELECT revision FROM ranges WHERE name = $1").bind(range);
        let found = self.read_one("read the range's revision", select, |row| row.count("revision"));
        Ok(found.await?.unwrap_or(0))
    }

    async fn authorize(&self, range: &RangeName, set: &[Authorization]) -> Result<(), StoreError> {
        self.write("authorize the plan", async {
            let mut transaction = self.pool.begin(Some(range.as_str())).await?;
            for authorization in set {
                let delete = query("DELETE FROM authorizations WHERE range_name = $1 AND plan = $2");
                delete.bind(range).bind(&authorization.terms.plan).execute(&mut transaction).await?;
                query(
                    "INSERT INTO authorizations (range_name, plan, revision, plan_set, expires, terms, attachment)
                     VALUES ($1, $2, $3, $4, $5, $6, $7)",
                )
                    .bind(range)
                    .bind(&authorization.terms.plan)
                    .bind(authorization.terms.revision)
                    .bind(authorization.set.as_ref().map(OperationId::as_str))
                    .bind(now() + LIFETIME)
                    .bind(json(authorization)?)
                    .bind(&authorization.attachment[..])
                    .execute(&mut transaction)
                    .await?;
            }
            let outdated = query(
                "DELETE FROM authorizations WHERE range_name = $1 AND (
                     revision < (SELECT revision FROM ranges WHERE name = $1)
                     OR sequence NOT IN (
                         SELECT sequence FROM authorizations WHERE range_name = $1 ORDER BY sequence DESC LIMIT $2))",
            );
            outdated.bind(range).bind(MOST_AUTHORIZATIONS).execute(&mut transaction).await?;
            transaction.commit().await?;
            // On its own, since it reaches the rows of other ranges.
            let expired = query("DELETE FROM authorizations WHERE expires < $1").bind(now());
            expired.execute(&self.pool).await.map(drop)
        })
        .await
    }

    async fn authorization(
        &self,
        range: &RangeName,
        plan: &Digest,
    ) -> Result<Option<Authorization>, StoreError> {
        let select = query(
            "SELECT * FROM authorizations WHERE range_name = $1 AND plan = $2 AND expires >= $3",
        );
        self.read_one("read the authorization", select.bind(range).bind(plan).bind(now()), |row| {
            let mut authorization: Authorization = row.json("terms")?;
            authorization.terms.revision = row.count("revision")?;
            authorization.attachment = row.bytes("attachment")?;
            Ok(authorization)
        })
        .await
    }

    async fn retire(
        &self,
        range: &RangeName,
        spent: Option<&Authorization>,
    ) -> Result<(), StoreError> {
        self.write("retire the authorization", async {
            let mut transaction = self.pool.begin(Some(range.as_str())).await?;
            if let Some(spent) = spent {
                query(
                    "UPDATE authorizations SET revision = revision + 1
                     WHERE range_name = $1 AND plan_set = $2 AND revision = $3 AND plan != $4",
                )
                .bind(range)
                .bind(spent.set.as_ref().map(OperationId::as_str))
                .bind(spent.terms.revision)
                .bind(&spent.terms.plan)
                .execute(&mut transaction)
                .await?;
            }
            let erase = query(
                "UPDATE authorizations SET attachment = $2
                 WHERE range_name = $1 AND revision < (SELECT revision FROM ranges WHERE name = $1)",
            );
            erase.bind(range).bind(&b""[..]).execute(&mut transaction).await?;
            transaction.commit().await
        })
        .await
    }

    async fn operation(
        &self,
        range: &RangeName,
        id: &OperationId,
    ) -> Result<Option<Journalled>, StoreError> {
        let select = query("SELECT * FROM operations WHERE id = $1 AND range_name = $2");
        self.read_one("read the operation", select.bind(id).bind(range), journalled).await
    }

    async fn claimant(&self, key: &Digest) -> Result<Option<Journalled>, StoreError> {
        let select = query("SELECT * FROM operations WHERE claim = $1").bind(key);
        self.read_one("look the idempotency key up", select, journalled).await
    }

    async fn resolve(
        &self,
        range: &RangeName,
        status: &Status,
        intent: &Intent,
    ) -> Result<bool, StoreError> {
        self.write("journal the resolution", async {
            let insert = add_operation(range, status, intent, "ON CONFLICT DO NOTHING")?;
            Ok(insert.execute(&self.pool).await? == 1)
        })
        .await
    }

    async fn note(&self, entry: &AuditEntry) -> Result<(), StoreError> {
        self.write("add to the audit log", async {
            note(entry)?.execute(&self.pool).await.map(drop)
        })
        .await
    }

    async fn trim_audit(&self, day: Date, actor: &str) -> Result<u64, StoreError> {
        self.write("trim the audit log", async {
            let mut transaction = self.pool.begin(None).await?;
            // An entry's JSON starts with its time, so entries sort by it in both databases.
            let delete = query("DELETE FROM audit WHERE entry < $1 AND entry NOT LIKE $2")
                .bind(format!(r#"{{"timestamp":"{day}"#))
                .bind(r#"%"action":"trim_audit"%"#);
            let deleted = delete.execute(&mut transaction).await?;
            let mut entry = AuditEntry::new(actor, "trim_audit", None);
            entry.reason = format!("entries from before {day}: {deleted}");
            note(&entry)?.execute(&mut transaction).await?;
            transaction.commit().await.map(|()| deleted)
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
        self.read_all("read the audit log", select.bind(limit), |row| row.json("entry")).await
    }

    async fn tally(&self, range: &RangeName) -> Result<Tally, StoreError> {
        self.attempt("count the range's history", async {
            let mut tally = Tally::default();
            let states = query(
                "SELECT state, count(*) AS n FROM operations WHERE range_name = $1 GROUP BY state",
            );
            for row in states.bind(range).fetch_all(&self.readers).await? {
                tally.operations.insert(row.parsed("state")?, row.count("n")?);
            }
            let audit = query(
                "SELECT count(*) FILTER (WHERE allowed = 1) AS allowed, count(*) FILTER (WHERE allowed = 0) AS denied
                 FROM audit WHERE target = $1",
            );
            let row = audit.bind(AuditEntry::target_of(range)).fetch_one(&self.readers).await?;
            (tally.allowed, tally.denied) = (row.count("allowed")?, row.count("denied")?);
            Ok(tally)
        })
        .await
    }
}
