//! In a shared database each range is one host's, and no other host may change it.
//!
//! Every write checks that in its own transaction. So a host whose range was given up while it slept
//! can journal and commit nothing more for it, however long it was away.

use plumbline_admission::Baseline;
use plumbline_contracts::RangeName;
use plumbline_contracts::operation::Status;
use plumbline_runtime::{Intent, Record};

use crate::SqlStore;
use crate::error::{Error, Result};
use crate::ranges::record;
use crate::sql::{Row, Transaction, query};

const PLACED: &str = "
    SELECT ranges.*, placements.host, coalesce(hosts.name, placements.host) AS host_name,
        CAST(CASE WHEN hosts.heard_until > now() THEN 1 ELSE 0 END AS BIGINT) AS heard
    FROM ranges JOIN placements ON range_name = ranges.name LEFT JOIN hosts ON hosts.id = placements.host
    WHERE live = 1";

fn elsewhere(range: &RangeName, row: &Row) -> Result<Error> {
    let host: String = row.parsed("host_name")?;
    Ok(Error::Refused(format!(
        "`{range}` is on the host `{host}`; work on it there, or through a server"
    )))
}

/// The RAM of a range's machines.
pub(crate) fn memory_mib(state: &Baseline) -> u64 {
    let instances = state.blueprint().into_iter().flat_map(|it| it.instances.values());
    instances.fold(0, |sum, instance| sum.saturating_add(instance.node.memory_mib))
}

impl SqlStore {
    fn sees(&self, row: &Row) -> Result<bool> {
        Ok(self.folder.is_none() || row.optional_text("host")? == Some(self.state_id.as_str()))
    }

    fn placed(&self, row: &Row) -> Result<Record> {
        let mut record = record(row)?;
        // A host knows that it is there.
        record.unreachable = self.folder.is_none() && !row.flag("heard")?;
        Ok(record)
    }

    pub(crate) async fn placed_records(&self) -> Result<Vec<Record>> {
        let own = self.folder.as_ref().map(|_| self.state_id.as_str());
        let select = query(format!("{PLACED} AND host = coalesce($1, host) ORDER BY ranges.name"));
        select.bind(own).fetch_all(&self.readers).await?.iter().map(|it| self.placed(it)).collect()
    }

    /// Another host's range is an error, since a command that found none would take it for destroyed.
    pub(crate) async fn placed_record(&self, range: &RangeName) -> Result<Option<Record>> {
        let select = query(format!("{PLACED} AND ranges.name = $1")).bind(range);
        match select.fetch_optional(&self.readers).await? {
            Some(row) if !self.sees(&row)? => Err(elsewhere(range, &row)?),
            row => row.map(|row| self.placed(&row)).transpose(),
        }
    }

    /// Begins a change to a range that is this host's.
    pub(crate) async fn begin_on_own(&self, range: &RangeName) -> Result<Transaction> {
        let mut transaction = self.pool.begin(Some(range.as_str())).await?;
        if self.is_shared() {
            let select = query("SELECT host FROM placements WHERE range_name = $1 AND host = $2");
            let select = select.bind(range).bind(&self.state_id);
            if select.fetch_optional(&mut transaction).await?.is_none() {
                return Err(Error::Refused(format!(
                    "`{range}` does not belong to this host, or no longer does"
                )));
            }
        }
        Ok(transaction)
    }

    /// Begins journalling an operation. A range that is on no host becomes this one's.
    pub(crate) async fn begin_taking(
        &self,
        range: &RangeName,
        status: &Status,
        intent: &Intent,
    ) -> Result<Transaction> {
        let mut transaction = self.pool.begin(Some(range.as_str())).await?;
        if !self.is_shared() {
            return Ok(transaction);
        }
        if self.folder.is_none() {
            return Err(Error::Refused("only a host can run an operation".to_owned()));
        }
        let select = query(format!("{PLACED} AND ranges.name = $1")).bind(range);
        if let Some(row) = select.fetch_optional(&mut transaction).await?
            && !self.sees(&row)?
        {
            return Err(elsewhere(range, &row)?);
        }
        let superseded = query(
            "SELECT id FROM orders WHERE id = $1 AND ended IS NOT NULL
             UNION ALL SELECT name FROM ranges WHERE name = $2 AND revision != $3",
        );
        let superseded = superseded.bind(&status.operation_id).bind(range);
        if superseded.bind(intent.revision).fetch_optional(&mut transaction).await?.is_some() {
            return Err(Error::Refused("it was superseded while it waited".to_owned()));
        }
        let take = query(
            "INSERT INTO placements (range_name, host) VALUES ($1, $2)
             ON CONFLICT (range_name) DO UPDATE SET host = excluded.host",
        );
        take.bind(range).bind(&self.state_id).execute(&mut transaction).await?;
        Ok(transaction)
    }

    /// Records how much RAM a range holds in `state`, or with none. That ends its reservation.
    pub(crate) async fn account(
        &self,
        transaction: &mut Transaction,
        range: &RangeName,
        state: Option<&Baseline>,
    ) -> Result<()> {
        if self.is_shared() {
            let update = query(
                "UPDATE placements SET held_mib = $1, wanted_mib = coalesce($2, wanted_mib), wanted_until = NULL
                 WHERE range_name = $3",
            );
            let held = state.map(memory_mib);
            let update = update.bind(held.unwrap_or(0)).bind(held).bind(range);
            update.execute(transaction).await?;
        }
        Ok(())
    }
}
