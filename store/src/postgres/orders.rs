//! Requests that a replica has accepted, and what their hosts say of them. Nothing here schedules one.

use plumbline_contracts::operation::Status;
use plumbline_contracts::{OperationId, RangeName};
use plumbline_runtime::{Order, StoreError};

use super::placing::place;
use crate::SqlStore;
use crate::error::Result;
use crate::retention::KEPT_DAYS;
use crate::sql::{Row, Transaction, json, query};

const COLUMNS: &str = "id, range_name, host, request, status, started,
    CAST(CAST(ended IS NOT NULL AS INT) AS BIGINT) AS is_ended";

/// An order, as the database has it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct OrderRecord {
    /// What it is.
    pub order: Order,
    /// Where it stands, for as long as the journal does not say.
    pub status: Status,
    /// Whether its host has begun on it.
    pub started: bool,
    /// Whether nothing more will be done for it.
    pub ended: bool,
}

/// What became of a new order.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Taken {
    /// It is kept.
    New,
    /// One of the same id is open, or is in the journal.
    Earlier(Box<OrderRecord>),
    /// Its host no longer has the room that its plan had reserved, or the range is now another host's.
    NoRoom,
    /// Its host has as many open orders as it may.
    Busy,
}

fn order(row: &Row) -> Result<Order> {
    let (range, host) = (row.parsed("range_name")?, row.parsed("host")?);
    Ok(Order::new(row.parsed("id")?, range, host, row.parsed("request")?))
}

fn record(row: &Row) -> Result<OrderRecord> {
    let (started, ended) = (row.flag("started")?, row.flag("is_ended")?);
    Ok(OrderRecord { order: order(row)?, status: row.json("status")?, started, ended })
}

/// Ends an open order and erases its request. Returns whether it did.
pub(super) async fn close(
    transaction: &mut Transaction,
    status: &Status,
    only_unstarted: bool,
) -> Result<bool> {
    let update = query(
        "UPDATE orders SET ended = now(), sealed = '', status = $1
         WHERE id = $2 AND ended IS NULL AND started + $3 < 2",
    );
    let update = update.bind(json(status)?).bind(&status.operation_id).bind(only_unstarted);
    Ok(update.execute(transaction).await? == 1)
}

async fn add_replies(
    transaction: &mut Transaction,
    id: &OperationId,
    replies: &[String],
) -> Result<()> {
    let insert = query(
        "INSERT INTO replies (order_id, reply) SELECT $1, json_array_elements_text(CAST($2 AS JSON))",
    );
    insert.bind(id).bind(json(replies)?).execute(transaction).await.map(drop)
}

impl SqlStore {
    /// Keeps an order with its sealed request, unless its host has `most` open ones.
    ///
    /// With `builds`, the room that the range's plan had reserved is reserved again, in the same transaction.
    pub async fn add_order(
        &self,
        order: &Order,
        status: &Status,
        sealed: &[u8],
        builds: bool,
        most: u64,
    ) -> Result<Taken, StoreError> {
        let (id, range, host) = (order.operation.as_str(), &order.range, &order.host);
        self.write("accept the operation", async {
            let mut transaction = self.pool.begin(Some(range.as_str())).await?;
            // As on one host, a request that was refused leaves its idempotency key free.
            let refused = query(
                "DELETE FROM orders WHERE id = $1 AND ended IS NOT NULL
                 AND NOT EXISTS (SELECT FROM operations WHERE id = $1)",
            );
            refused.bind(id).execute(&mut transaction).await?;
            let earlier = query(format!("SELECT {COLUMNS} FROM orders WHERE id = $1")).bind(id);
            if let Some(row) = earlier.fetch_optional(&mut transaction).await? {
                return Ok(Taken::Earlier(record(&row)?.into()));
            }
            let open = query("SELECT count(*) AS n FROM orders WHERE host = $1 AND ended IS NULL");
            if open.bind(host).fetch_one(&mut transaction).await?.count("n")? >= most {
                return Ok(Taken::Busy);
            }
            let placed = query(
                "INSERT INTO placements (range_name, host) VALUES ($1, $2)
                 ON CONFLICT (range_name) DO UPDATE SET host = placements.host RETURNING host, wanted_mib",
            );
            let placed = placed.bind(range).bind(host);
            let placed = placed.fetch_one(&mut transaction).await?;
            let (wanted, hosts) = (placed.count("wanted_mib")?, std::slice::from_ref(host));
            if placed.optional_text("host")? != Some(host.as_str())
                || builds && wanted > 0 && place(&mut transaction, range, wanted, hosts).await?.is_none()
            {
                return Ok(Taken::NoRoom);
            }
            let insert = query(
                "INSERT INTO orders (id, range_name, host, request, status, sealed)
                 VALUES ($1, $2, $3, $4, $5, $6)",
            );
            let insert = insert.bind(id).bind(range).bind(host).bind(&order.request);
            insert.bind(json(status)?).bind(sealed).execute(&mut transaction).await?;
            transaction.commit().await.map(|()| Taken::New)
        })
        .await
    }

    /// One order of a range.
    pub async fn order(
        &self,
        range: &RangeName,
        id: &OperationId,
    ) -> Result<Option<OrderRecord>, StoreError> {
        let select =
            query(format!("SELECT {COLUMNS} FROM orders WHERE id = $1 AND range_name = $2"));
        self.read_one("read the order", select.bind(id).bind(range), record).await
    }

    /// Marks one of this host's orders as started, and returns it with its sealed request, unless it has ended.
    pub async fn start_order(
        &self,
        id: &OperationId,
    ) -> Result<Option<(OrderRecord, Vec<u8>)>, StoreError> {
        self.write("start the order", async {
            let update = query(format!(
                "UPDATE orders SET started = 1 WHERE id = $1 AND host = $2 AND ended IS NULL
                 RETURNING {COLUMNS}, sealed"
            ));
            let update = update.bind(id).bind(&self.state_id);
            let row = update.fetch_optional(&self.pool).await?;
            row.map(|row| Ok((record(&row)?, row.bytes("sealed")?))).transpose()
        })
        .await
    }

    /// Adds to what is said of an order. With `end` it also ends the order, and adds nothing if that has ended.
    pub async fn reply(
        &self,
        order: &Order,
        replies: &[String],
        end: Option<&Status>,
    ) -> Result<(), StoreError> {
        self.attempt("record the operation's progress", async {
            let mut transaction = self.pool.begin(Some(order.range.as_str())).await?;
            if let Some(status) = end
                && !close(&mut transaction, status, false).await?
            {
                return Ok(());
            }
            add_replies(&mut transaction, &order.operation, replies).await?;
            transaction.commit().await
        })
        .await
    }

    /// Ends an order with `status`, unless its host has begun on it. Returns whether it did.
    pub async fn withdraw(&self, range: &RangeName, status: &Status) -> Result<bool, StoreError> {
        self.write("withdraw the order", async {
            let mut transaction = self.pool.begin(Some(range.as_str())).await?;
            let withdrawn = close(&mut transaction, status, true).await?;
            transaction.commit().await.map(|()| withdrawn)
        })
        .await
    }

    /// What has been said of an order, but for the first `known` replies, and whether that is all.
    pub async fn replies(
        &self,
        id: &OperationId,
        known: usize,
    ) -> Result<(Vec<String>, bool), StoreError> {
        self.attempt("read the operation's progress", async {
            let select = query(format!(
                "SELECT {COLUMNS}, CAST(array_to_json(ARRAY(
                     SELECT reply FROM replies WHERE order_id = $1 ORDER BY sequence OFFSET $2
                 )) AS TEXT) AS replies FROM orders WHERE id = $1"
            ));
            let row = select.bind(id).bind(known as u64).fetch_one(&self.readers).await?;
            Ok((row.json("replies")?, row.flag("is_ended")?))
        })
        .await
    }

    /// Deletes the ended orders that are past the journal's time, and that the journal has no operation for.
    ///
    /// So an idempotency key lasts as long in a fleet as on one host.
    pub async fn trim_orders(&self) -> Result<(), StoreError> {
        self.attempt("delete old orders", async {
            let delete = query(
                "DELETE FROM orders WHERE ended < now() - $1 * INTERVAL '1 day'
                 AND NOT EXISTS (SELECT FROM operations WHERE operations.id = orders.id)",
            );
            delete.bind(KEPT_DAYS).execute(&self.pool).await.map(drop)
        })
        .await
    }

    /// This host's orders that have been open for over half a minute. Replies that are a day old are dropped.
    pub async fn overdue_orders(&self) -> Result<Vec<Order>, StoreError> {
        self.attempt("list the open orders", async {
            let old = query(
                "DELETE FROM replies USING orders WHERE order_id = id AND host = $1
                 AND ended IS NOT NULL AND replies.made < now() - INTERVAL '1 day'",
            );
            old.bind(&self.state_id).execute(&self.pool).await?;
            let select = query(format!(
                "SELECT {COLUMNS} FROM orders
                 WHERE host = $1 AND ended IS NULL AND made < now() - INTERVAL '30 seconds'"
            ));
            let rows = select.bind(&self.state_id).fetch_all(&self.readers).await?;
            rows.iter().map(order).collect()
        })
        .await
    }
}
