//! How long the journal keeps an operation.

use jiff::{SignedDuration, Timestamp};
use plumbline_contracts::RangeName;
use plumbline_runtime::Journalled;

use crate::error::Result;
use crate::journal::journalled;
use crate::sql::{Transaction, query};

/// An operation stays for this long, and after that while it is among its range's newest.
pub(crate) const KEPT_DAYS: i64 = 90;
const KEPT_NEWEST: i64 = 10_000;
/// How many of the oldest are looked at. Each new operation does so, which keeps up and takes no time.
const BATCH: i64 = 4;

/// Deletes a few of the operations of `range` that are no longer kept.
pub(crate) async fn trim_journal(transaction: &mut Transaction, range: &RangeName) -> Result<()> {
    let oldest = query("SELECT * FROM operations WHERE range_name = $1 ORDER BY sequence LIMIT $2");
    let rows = oldest.bind(range).bind(BATCH).fetch_all(&mut *transaction).await?;
    let since = Timestamp::now() - SignedDuration::from_hours(24 * KEPT_DAYS);
    let has_expired = |entry: &Journalled| {
        entry.status.updated_at.parse().is_ok_and(|ended: Timestamp| ended < since)
    };
    // One that cannot be read stays, and holds up no operation.
    let readable = rows.iter().filter_map(|row| Some((row, journalled(row).ok()?)));
    let mut expired = Vec::new();
    for (row, entry) in readable.filter(|(_, entry)| has_expired(entry)) {
        if !is_far_back(transaction, range, row.count("sequence")?).await? {
            break;
        }
        expired.push(entry);
    }
    // Attestations name the range's last plan, so a plan goes only together with a later one in sight.
    if let Some(last_plan) = expired.iter().rposition(|entry| entry.committed_a_plan()) {
        expired.remove(last_plan);
    }
    for entry in expired {
        let delete = query("DELETE FROM operations WHERE id = $1").bind(&entry.status.operation_id);
        delete.execute(&mut *transaction).await?;
    }
    Ok(())
}

/// Whether enough operations have followed. Counting them is slow, so it is asked only of one that is old.
async fn is_far_back(
    transaction: &mut Transaction,
    range: &RangeName,
    sequence: u64,
) -> Result<bool> {
    let later = query(
        "SELECT sequence FROM operations WHERE range_name = $1 AND sequence > $2
         ORDER BY sequence LIMIT 1 OFFSET $3",
    );
    let later = later.bind(range).bind(sequence).bind(KEPT_NEWEST - 1);
    Ok(later.fetch_optional(transaction).await?.is_some())
}
