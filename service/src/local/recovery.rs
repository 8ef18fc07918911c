//! Operations that are asked for twice, and operations that lost their process.

use plumbline_contracts::operation::{State, Status};
use plumbline_contracts::{OperationId, RangeName};
use plumbline_runtime::{self as runtime, Journalled, Monitor, Range, causes};

use super::state::Local;
use crate::{Error, ErrorKind, Result};

/// How many of the newest operations decide whether a range needs recovery.
const LOOK_BACK: u32 = 64;

impl Local {
    /// Locks a range. It fails with [`ErrorKind::Repeated`] if the request has been carried out before.
    pub(super) async fn lock(&self, name: &RangeName, monitor: &Monitor) -> Result<Range> {
        let repeated = || Error::new(ErrorKind::Repeated, "the request has been carried out");
        if let (Some(earlier), Some(ticket)) = (self.earlier_operation().await?, self.ticket()) {
            (ticket.on_journalled)(&earlier);
            if earlier.state.is_final() {
                return Err(repeated());
            }
        }
        let mut range = self.runtime().open(name, monitor).await?;
        self.discard_if_unfinished(&mut range).await?;
        // A key is scoped to its range, so only the lock's holder can take it.
        match self.earlier_operation().await? {
            Some(_) => Err(repeated()),
            None => Ok(range),
        }
    }

    /// The operation that has this request's idempotency key. A key that came with another request is a conflict.
    pub async fn earlier_operation(&self) -> Result<Option<Status>> {
        let Some(claim) = self.ticket().and_then(|it| it.claim.as_ref()) else { return Ok(None) };
        match self.runtime.store().claimant(&claim.key).await? {
            Some(earlier) if earlier.intent.claim.as_ref() != Some(claim) => {
                Err(Error::key_conflict())
            }
            earlier => Ok(earlier.map(|earlier| earlier.status)),
        }
    }

    /// Where an operation stands. One that has lost its process is ended first.
    pub async fn operation(&self, range: &RangeName, id: &OperationId) -> Result<Status> {
        let read = || async {
            let entry = self.runtime.store().operation(range, id).await?;
            entry.map(|entry| entry.status).ok_or_else(Error::no_such_operation)
        };
        let status = read().await?;
        if status.state.is_final() {
            return Ok(status);
        }
        self.recover(range).await?;
        read().await
    }

    /// The operation `id`, which cannot be [resolved](Self::resolve) until it has ended.
    pub async fn ended_operation(&self, name: &RangeName, id: &OperationId) -> Result<Status> {
        let status = self.operation(name, id).await?;
        if status.state.is_final() { Ok(status) } else { Err(unresolvable()) }
    }

    /// Records that accepted state stands after the indeterminate operation `parent`.
    pub async fn resolve(
        &self,
        name: &RangeName,
        parent: &Status,
        monitor: &Monitor,
    ) -> Result<()> {
        let mut service = self.clone();
        if let Some(caller) = &mut service.caller {
            caller.ticket.domain = parent.domain;
        }
        let range = service.lock(name, monitor).await?;
        if range.resolve(parent).await? { Ok(()) } else { Err(unresolvable()) }
    }

    /// Whether an interrupted operation is neither resolved nor followed by one of its domain that succeeded.
    pub async fn needs_recovery(&self, range: &RangeName) -> Result<bool> {
        self.recover(range).await?;
        let mut resolved = Vec::new();
        let mut succeeded = Vec::new();
        for Journalled { status, .. } in self.runtime.store().journal(range, LOOK_BACK).await? {
            let is_dealt_with =
                resolved.contains(&status.operation_id) || succeeded.contains(&status.domain);
            match (status.state, status.context.parent_operation_id) {
                (State::Succeeded, Some(parent)) => resolved.push(parent),
                (State::Succeeded, None) => succeeded.push(status.domain),
                (State::Indeterminate, _) if !is_dealt_with => return Ok(true),
                _ => {}
            }
        }
        Ok(false)
    }

    /// Deals with what an earlier server left. A range that cannot be read does not keep the others from it.
    pub async fn recover_all(&self) -> Result<(), runtime::Error> {
        // A key that cannot be used is refused now, and not at the first plan.
        self.runtime.state_key()?;
        for record in self.runtime.store().ranges().await? {
            if let Err(error) = self.recover(&record.name).await {
                tracing::error!(range = %record.name, error = causes(&error), "cannot recover");
            }
        }
        if let Err(error) = self.runtime.sweep_scratch().await {
            tracing::error!(error = causes(&error), "cannot remove an earlier server's uploads");
        }
        if let Err(error) = self.take_up_pools().await {
            tracing::error!(error = causes(&error), "cannot have the pools verified again");
        }
        Ok(())
    }

    /// Ends an operation that lost its process. It never waits for one that has not.
    async fn recover(&self, range: &RangeName) -> Result<(), runtime::Error> {
        let last = self.runtime.store().journal(range, 1).await?.pop();
        if last.is_none_or(|last| last.status.state.is_final()) {
            return Ok(());
        }
        let no_waiting = Monitor::default();
        no_waiting.cancel();
        match self.runtime.open(range, &no_waiting).await {
            Ok(_) | Err(runtime::Error::Cancelled) => Ok(()),
            Err(error) => Err(error),
        }
    }
}

fn unresolvable() -> Error {
    Error::conflict("indeterminate resolution conflict")
}
