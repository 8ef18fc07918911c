//! Chooses a range's host and reserves its RAM there, in one transaction.

use plumbline_contracts::{RangeName, StateId};
use plumbline_runtime::StoreError;

use crate::SqlStore;
use crate::error::Result;
use crate::sql::{Row, Transaction, json, query};

/// `$1` is the range, `$2` its RAM, and `$3` the hosts that would do for a new one.
///
/// A range that exists stays where it is, and needs room only to grow. A reserved one stays if it can,
/// since its plan is authorized there. Any other goes where most is free. A range whose size is not known
/// yet weighs as much as a machine of the default size, so that a burst of them is spread.
const CHOOSE: &str = "
    WITH own AS (SELECT * FROM claims WHERE range_name = $1),
    others AS (
        SELECT host, sum(memory_mib) AS used, sum(greatest(memory_mib, 512)) AS weight
        FROM claims WHERE range_name != $1 GROUP BY host
    )
    SELECT id FROM hosts LEFT JOIN others ON host = id
    WHERE CASE WHEN EXISTS (SELECT FROM own WHERE bound) THEN id = (SELECT host FROM own)
        ELSE draining = 0 AND heard_until > now()
            AND id IN (SELECT json_array_elements_text(CAST($3 AS JSON)))
            AND id NOT IN (SELECT host FROM abandoned WHERE range_name = $1) END
    AND ($2 <= hosts.memory_mib - coalesce(used, 0) OR $2 <= (SELECT memory_mib FROM own WHERE host = id))
    ORDER BY id IN (SELECT host FROM own) DESC, hosts.memory_mib - coalesce(weight, 0) DESC, name
    LIMIT 1";

/// A reservation lapses unless its plan is submitted. Another plan of the same range cannot make it smaller.
const RESERVE: &str = "
    INSERT INTO placements (range_name, host, wanted_mib, wanted_until)
    VALUES ($1, $2, $3, now() + INTERVAL '10 minutes')
    ON CONFLICT (range_name) DO UPDATE SET host = $2, wanted_until = excluded.wanted_until,
        wanted_mib = greatest($3, (SELECT memory_mib FROM claims WHERE range_name = $1 AND host = $2))";

/// `transaction` is the range's.
pub(super) async fn place(
    transaction: &mut Transaction,
    range: &RangeName,
    memory_mib: u64,
    hosts: &[StateId],
) -> Result<Option<StateId>> {
    query("SELECT pg_advisory_xact_lock(2, 0)").execute(&mut *transaction).await?;
    let choose = query(CHOOSE).bind(range).bind(memory_mib).bind(json(hosts)?);
    let Some(row) = choose.fetch_optional(&mut *transaction).await? else { return Ok(None) };
    let host: StateId = row.parsed("id")?;
    let reserve = query(RESERVE).bind(range).bind(host.as_str()).bind(memory_mib);
    reserve.execute(transaction).await.map(|_| Some(host))
}

impl SqlStore {
    /// The host on which `range` can have `memory_mib`: its own if it exists, or else the best of `hosts`.
    ///
    /// With `reserve`, the room is kept for ten minutes, and for as long as an order waits for it.
    pub async fn place(
        &self,
        range: &RangeName,
        memory_mib: u64,
        hosts: &[StateId],
        reserve: bool,
    ) -> Result<Option<StateId>, StoreError> {
        self.attempt("place the range", async {
            let mut transaction = self.pool.begin(Some(range.as_str())).await?;
            let host = place(&mut transaction, range, memory_mib, hosts).await?;
            if reserve {
                transaction.commit().await?;
            }
            Ok(host)
        })
        .await
    }

    /// Whether the host of `range` has room for this many more of its size. It has, if there is no such range.
    pub async fn has_room_for_forks(
        &self,
        range: &RangeName,
        forks: usize,
    ) -> Result<bool, StoreError> {
        let select = query(
            "SELECT id FROM hosts JOIN placements ON host = id
             WHERE range_name = $1 AND held_mib > 0
                 AND held_mib * $2 > memory_mib - (SELECT sum(memory_mib) FROM claims WHERE host = id)",
        );
        let full = select.bind(range).bind(forks as u64).fetch_optional(&self.readers);
        Ok(self.attempt("look for room", full).await?.is_none())
    }

    /// The RAM that is not claimed on each of `hosts` that takes new ranges.
    pub async fn free_mib(&self, hosts: &[StateId]) -> Result<Vec<u64>, StoreError> {
        self.attempt("look for room", async {
            let select = query(
                "SELECT CAST(greatest(0, memory_mib
                     - (SELECT coalesce(sum(memory_mib), 0) FROM claims WHERE host = id)) AS BIGINT) AS free
                 FROM hosts WHERE draining = 0 AND id IN (SELECT json_array_elements_text(CAST($1 AS JSON)))",
            );
            let rows = select.bind(json(hosts)?).fetch_all(&self.readers).await?;
            rows.iter().map(|row| row.count("free")).collect()
        })
        .await
    }

    /// Ends a reservation that was made before the range's size was known.
    pub async fn unplace(&self, range: &RangeName) -> Result<(), StoreError> {
        let update = query(
            "UPDATE placements SET wanted_until = NULL WHERE range_name = $1 AND wanted_mib = 0",
        );
        let ended = update.bind(range).execute(&self.pool);
        self.attempt("end the reservation", ended).await.map(drop)
    }

    /// The host that a range is on, or was last planned for. With it comes whether the range is bound to it.
    pub async fn host_of(&self, range: &RangeName) -> Result<Option<(StateId, bool)>, StoreError> {
        let select = query(
            "SELECT host, (SELECT count(*) FROM claims WHERE range_name = $1 AND bound) AS bound
             FROM placements WHERE range_name = $1",
        );
        let host = |row: &Row| Ok((row.parsed("host")?, row.flag("bound")?));
        self.read_one("find the range's host", select.bind(range), host).await
    }
}
