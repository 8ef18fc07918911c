//! The hosts that share a database: what each reports, and giving up the ranges of one that is gone.

use std::collections::BTreeMap;
use std::time::Duration;

use plumbline_contracts::operation::{State, Status};
use plumbline_contracts::{Diagnostic, Digest, EnvelopeIdentity, Fix, RangeName, StateId};
use plumbline_runtime::StoreError;
use plumbline_runtime::pool::Pool;
use serde::{Deserialize, Serialize};

use crate::SqlStore;
use crate::error::{Error, Result};
use crate::journal::end;
use crate::ranges::forget;
use crate::sql::{Row, Transaction, json, query};

/// What a host's worker says of it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct HostReport {
    /// What people call it.
    pub name: String,
    /// Where replicas reach its worker.
    pub url: String,
    /// How much RAM its ranges may take in all.
    pub memory_mib: u64,
    /// The envelope of its new ranges.
    pub envelope: EnvelopeIdentity,
    /// Its images, by name.
    pub images: BTreeMap<String, Digest>,
}

impl HostReport {
    /// The report of a host with no image.
    pub fn new(name: String, url: String, memory_mib: u64, envelope: EnvelopeIdentity) -> Self {
        Self { name, url, memory_mib, envelope, images: BTreeMap::new() }
    }
}

/// A host, as the database has it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Host {
    /// Its state id.
    pub id: StateId,
    /// Its last report.
    #[serde(flatten)]
    pub report: HostReport,
    /// Whether that report is recent.
    pub reachable: bool,
    /// Whether it takes no new range.
    pub draining: bool,
    /// The RAM that its ranges hold or have reserved.
    pub used_mib: u64,
    /// Its ranges, with those that an accepted operation is about to make.
    pub ranges: Vec<RangeName>,
}

/// A host's own columns, without the sums over its ranges.
const HOSTS: &str = "
    SELECT id, report, draining, CAST(CAST(heard_until > now() AS INT) AS BIGINT) AS heard";

const UPDATE_HOST: &str = "
    UPDATE hosts SET name = $2, memory_mib = $3, report = $4, heard_until = now() + $5 * INTERVAL '1 second'
    WHERE id = $1";

const ADD_HOST: &str = "
    INSERT INTO hosts (id, name, memory_mib, report, heard_until)
    VALUES ($1, $2, $3, $4, now() + $5 * INTERVAL '1 second') ON CONFLICT DO NOTHING";

fn host(row: &Row) -> Result<Host> {
    Ok(Host {
        id: row.parsed("id")?,
        report: row.json("report")?,
        reachable: row.flag("heard")?,
        draining: row.flag("draining")?,
        used_mib: row.count("used_mib")?,
        ranges: row.json("ranges")?,
    })
}

fn no_such_host(name: &str) -> Error {
    Error::Fixable(format!("there is no host `{name}`; check the list of hosts"), Fix::ListHosts)
}

impl SqlStore {
    /// Records this host's report. It counts as reachable for `time`, by the database's clock.
    pub async fn report(&self, report: &HostReport, time: Duration) -> Result<(), StoreError> {
        let name_is_taken = || {
            let name = &report.name;
            let reason = format!("another host is already called `{name}`; choose another name");
            Error::Fixable(reason, Fix::RenameHost)
        };
        let write = |sql: &'static str| async move {
            let write = query(sql).bind(&self.state_id).bind(report.name.as_str());
            let write = write.bind(report.memory_mib).bind(json(report)?).bind(time.as_secs());
            match write.execute(&self.pool).await {
                Err(error) if error.duplicate().is_some() => Err(name_is_taken()),
                rows => Ok(rows? > 0),
            }
        };
        // An upsert can miss a row that is being updated, and then fails on that row's own name.
        self.attempt("record the host", async {
            // The last finds the row that another report of this host has just added.
            for sql in [UPDATE_HOST, ADD_HOST, UPDATE_HOST] {
                if write(sql).await? {
                    return Ok(());
                }
            }
            Err(name_is_taken())
        })
        .await
    }

    /// Every host, by name.
    pub async fn hosts(&self) -> Result<Vec<Host>, StoreError> {
        let select = query(format!(
            "{HOSTS}, CAST(coalesce(used_mib, 0) AS BIGINT) AS used_mib, coalesce(ranges, '[]') AS ranges
             FROM hosts LEFT JOIN (
                 SELECT host, sum(memory_mib) AS used_mib,
                     CAST(json_agg(range_name ORDER BY range_name) FILTER (WHERE bound) AS TEXT) AS ranges
                 FROM claims GROUP BY host
             ) AS sums ON host = id ORDER BY name"
        ));
        self.read_all("list the hosts", select, host).await
    }

    /// The report of each host that is reachable, by id. With `only`, that of one host at most.
    pub async fn reachable(
        &self,
        only: Option<&StateId>,
    ) -> Result<BTreeMap<StateId, HostReport>, StoreError> {
        let select = query(
            "SELECT id, report FROM hosts WHERE heard_until > now() AND id = coalesce($1, id)",
        );
        let select = select.bind(only.map(StateId::as_str));
        let entry = |row: &Row| Ok((row.parsed("id")?, row.json("report")?));
        self.read_all("list the hosts", select, entry).await
    }

    /// Has a host take no new range, or take them again. Those that it has stay.
    pub async fn drain(&self, name: &str, draining: bool) -> Result<(), StoreError> {
        self.write("drain the host", async {
            let update = query("UPDATE hosts SET draining = $1 WHERE name = $2");
            match update.bind(draining).bind(name).execute(&self.pool).await? {
                0 => Err(no_such_host(name)),
                _ => Ok(()),
            }
        })
        .await
    }

    /// Gives up every range and pool of a host that is unreachable, and returns the ranges.
    ///
    /// Each then no longer exists, and can be applied anew. The host can commit nothing more for it.
    pub async fn abandon(&self, name: &str, now: &str) -> Result<Vec<RangeName>, StoreError> {
        self.write("abandon the host's ranges", async {
            let mut transaction = self.pool.begin(None).await?;
            let select = query(format!("{HOSTS} FROM hosts WHERE name = $1")).bind(name);
            let row = select.fetch_optional(&mut transaction).await?;
            let row = row.ok_or_else(|| no_such_host(name))?;
            if row.flag("heard")? {
                return Err(Error::Refused(format!(
                    "`{name}` is reachable; destroy its ranges instead"
                )));
            }
            let id: StateId = row.parsed("id")?;
            let select =
                query("SELECT range_name FROM claims WHERE host = $1 AND bound ORDER BY 1");
            let rows = select.bind(id.as_str()).fetch_all(&mut transaction).await?;
            let ranges: Vec<RangeName> =
                rows.iter().map(|row| row.parsed("range_name")).collect::<Result<_>>()?;
            let reason = format!("its host `{name}` was unreachable, and the range was given up");
            let reason = Diagnostic::error("fleet.abandoned", "runtime.apply", reason);
            for range in &ranges {
                give_up(&mut transaction, &id, range, &reason, now).await?;
            }
            for table in ["placements", "pools"] {
                let delete = query(format!("DELETE FROM {table} WHERE host = $1"));
                delete.bind(id.as_str()).execute(&mut transaction).await?;
            }
            transaction.commit().await.map(|()| ranges)
        })
        .await
    }

    /// The ranges that were given up while this host was away, and of which it may still hold something.
    pub async fn abandoned(&self) -> Result<Vec<RangeName>, StoreError> {
        let select = query("SELECT range_name FROM abandoned WHERE host = $1").bind(&self.state_id);
        self.read_all("list the abandoned ranges", select, |row| row.parsed("range_name")).await
    }

    /// Records that this host holds nothing more of one of those.
    pub async fn swept(&self, range: &RangeName) -> Result<(), StoreError> {
        let delete = query("DELETE FROM abandoned WHERE host = $1 AND range_name = $2");
        let delete = delete.bind(&self.state_id).bind(range);
        self.attempt("record the clean-up", delete.execute(&self.pool)).await.map(drop)
    }

    /// Each host's share of every pool, or of the one that is named.
    pub async fn shares(
        &self,
        only: Option<&RangeName>,
    ) -> Result<Vec<(StateId, Pool)>, StoreError> {
        let select = query(
            "SELECT host, pool FROM pools WHERE name = coalesce($1, name) ORDER BY name, host",
        );
        let select = select.bind(only.map(RangeName::as_str));
        let share = |row: &Row| Ok((row.parsed("host")?, row.json("pool")?));
        self.read_all("read the pools", select, share).await
    }
}

async fn give_up(
    transaction: &mut Transaction,
    host: &StateId,
    range: &RangeName,
    reason: &Diagnostic,
    now: &str,
) -> Result<()> {
    let of_range = |sql: &str| query(sql).bind(range);
    let ended = |row: &Row, state| -> Result<Status> {
        let mut status: Status = row.json("status")?;
        status.finish(state, std::slice::from_ref(reason), now.to_owned());
        Ok(status)
    };
    let running =
        of_range("SELECT status FROM operations WHERE range_name = $1 AND state = 'running'");
    for row in running.fetch_all(&mut *transaction).await? {
        end(transaction, &ended(&row, State::Indeterminate)?, None).await?;
    }
    let open = of_range("SELECT status FROM orders WHERE range_name = $1 AND ended IS NULL");
    for row in open.fetch_all(&mut *transaction).await? {
        super::orders::close(transaction, &ended(&row, State::Cancelled)?, false).await?;
    }
    forget(transaction, range).await?;
    // Whatever was planned or admitted before this is stale.
    let update = of_range("UPDATE ranges SET revision = revision + 1 WHERE name = $1");
    update.execute(&mut *transaction).await?;
    of_range("DELETE FROM authorizations WHERE range_name = $1").execute(&mut *transaction).await?;
    let insert =
        of_range("INSERT INTO abandoned (range_name, host) VALUES ($1, $2) ON CONFLICT DO NOTHING");
    insert.bind(host.as_str()).execute(transaction).await.map(drop)
}
