//! The machine or the checkpoint that a call is about.

use plumbline_contracts::{InstanceName, OperationId, RangeName};
use plumbline_runtime::{CheckpointName, pool};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::view::Failure;
use crate::{Error, ErrorKind, Result};

/// One machine of one range.
#[derive(Clone, Debug)]
pub struct Machine {
    /// Its range.
    pub range: RangeName,
    /// Its name.
    pub instance: InstanceName,
    /// The caller's lease, if the range is a pool's copy that is leased.
    pub lease: Option<OperationId>,
}

/// The pool that a lease on `copy` is from.
pub fn pool_of(copy: &RangeName) -> Result<RangeName> {
    pool::pool_of(copy).ok_or_else(|| {
        Error::invalid(format_args!("`{copy}` is no pool's copy, so it takes no lease"))
    })
}

/// Passes if the range that a caller has `named` is the one that its lease is on.
pub fn require_copy(named: &RangeName, leased: &RangeName) -> Result<()> {
    if named == leased {
        return Ok(());
    }
    let reason = format!("that lease is on `{leased}`, and not on `{named}`");
    Err(Error::of(ErrorKind::Conflict, Failure::failed(reason)))
}

/// What a reset goes back to.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ResetTo {
    /// The default checkpoint. A range that has no checkpoint at all is rebuilt.
    Default,
    /// This checkpoint.
    Checkpoint(CheckpointName),
    /// The plan: the range is rebuilt on new disks.
    Plan,
}

/// The forks that are to be made of a range.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct ForkRequest {
    /// The name of each. No range may have it.
    pub names: Vec<RangeName>,
    /// The checkpoint that they start from. With none, they start from the range as it is now.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<RangeName>")]
    pub checkpoint: Option<CheckpointName>,
}

impl ForkRequest {
    /// The forks `names`, from `checkpoint`.
    pub fn new(names: Vec<RangeName>, checkpoint: Option<CheckpointName>) -> Self {
        Self { names, checkpoint }
    }
}
