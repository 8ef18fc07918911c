//! Pools. Each is one row, which belongs to the host that its copies run on.

use plumbline_contracts::RangeName;
use plumbline_runtime::PoolStore;
use plumbline_runtime::pool::Pool;
use plumbline_runtime::{StoreError, async_trait};

use crate::SqlStore;
use crate::sql::{Query, json, query};

impl SqlStore {
    /// A statement in which `$1` is this host, and `$2` the pool.
    fn of_pool(&self, sql: &str, pool: &RangeName) -> Query {
        query(sql).bind(&self.state_id).bind(pool)
    }
}

#[async_trait]
impl PoolStore for SqlStore {
    async fn pools(&self, only: Option<&RangeName>) -> Result<Vec<Pool>, StoreError> {
        let select = match only {
            Some(name) => {
                self.of_pool("SELECT pool FROM pools WHERE host = $1 AND name = $2", name)
            }
            None => {
                query("SELECT pool FROM pools WHERE host = $1 ORDER BY name").bind(&self.state_id)
            }
        };
        self.read_all("read the pools", select, |row| row.json("pool")).await
    }

    async fn add_pool(&self, pool: &Pool, recipe: &[u8]) -> Result<bool, StoreError> {
        self.write("add the pool", async {
            let mut transaction = self.pool.begin(Some(pool.name.as_str())).await?;
            let sql = "INSERT INTO pools (host, name, stamp, pool) VALUES ($1, $2, $3, $4) ON CONFLICT DO NOTHING";
            let insert = self.of_pool(sql, &pool.name).bind(pool.stamp.as_str()).bind(json(pool)?);
            if insert.execute(&mut transaction).await? == 0 {
                return Ok(false);
            }
            let sql = "INSERT INTO pool_recipes (host, name, sealed) VALUES ($1, $2, $3)";
            self.of_pool(sql, &pool.name).bind(recipe).execute(&mut transaction).await?;
            transaction.commit().await.map(|()| true)
        })
        .await
    }

    async fn recipe(&self, pool: &RangeName) -> Result<Option<Vec<u8>>, StoreError> {
        let select =
            self.of_pool("SELECT sealed FROM pool_recipes WHERE host = $1 AND name = $2", pool);
        self.read_one("read the pool's scenario", select, |row| row.bytes("sealed")).await
    }

    async fn replace_pool(&self, old: &Pool, new: Option<&Pool>) -> Result<bool, StoreError> {
        let unchanged = |statement: &str| {
            let sql = format!("{statement} WHERE host = $1 AND name = $2 AND stamp = $3");
            self.of_pool(&sql, &old.name).bind(old.stamp.as_str())
        };
        self.write("change the pool", async {
            let change = match new {
                Some(new) => unchanged("UPDATE pools SET stamp = $4, pool = $5")
                    .bind(new.stamp.as_str())
                    .bind(json(new)?),
                None => unchanged("DELETE FROM pools"),
            };
            Ok(change.execute(&self.pool).await? == 1)
        })
        .await
    }
}
