//! The rows of the operation journal.

use plumbline_contracts::operation::Status;
use plumbline_contracts::{OperationId, RangeName};
use plumbline_runtime::{Intent, Journalled};
use serde_json::Value;

use crate::error::Result;
use crate::sql::{Query, Row, Transaction, json, query};

pub(crate) fn journalled(row: &Row) -> Result<Journalled> {
    let mut entry = Journalled::new(row.json("status")?, row.json("intent")?);
    entry.partial = row.json("partial")?;
    Ok(entry)
}

/// The statement that journals an operation, with `ending` after it.
pub(crate) fn add_operation(
    range: &RangeName,
    status: &Status,
    intent: &Intent,
    ending: &str,
) -> Result<Query> {
    let columns = "id, range_name, state, status, intent, claim, parent";
    Ok(query(format!(
        "INSERT INTO operations ({columns}) VALUES ($1, $2, $3, $4, $5, $6, $7) {ending}"
    ))
    .bind(&status.operation_id)
    .bind(range)
    .bind(status.state.to_string())
    .bind(json(status)?)
    .bind(json(intent)?)
    .bind(intent.claim.as_ref().map(|claim| claim.key.as_str()))
    .bind(status.context.parent_operation_id.as_ref().map(OperationId::as_str)))
}

pub(crate) async fn end(
    transaction: &mut Transaction,
    status: &Status,
    partial: Option<&Value>,
) -> Result<()> {
    query("UPDATE operations SET state = $1, status = $2, partial = $3 WHERE id = $4 RETURNING id")
        .bind(status.state.to_string())
        .bind(json(status)?)
        .bind(partial.map(json).transpose()?)
        .bind(&status.operation_id)
        .fetch_one(transaction)
        .await
        .map(drop)
}
