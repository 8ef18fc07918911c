//! How a caller's request gets into the journal.

use plumbline_contracts::Digest;
use plumbline_contracts::operation::{Kind, State, Status};

use crate::{Error, Intent, Range, Runtime, Ticket, now, random};

impl Runtime {
    /// The same runtime, for one request. It can journal one operation of the ticket's domain.
    pub fn with_ticket(&self, ticket: Ticket) -> Self {
        let mut runtime = self.clone();
        runtime.actor = ticket.caller.name.clone();
        runtime.ticket = Some(ticket);
        runtime
    }

    /// Makes an operation that is about to be journalled the ticket's. One that `is_a_step` of it keeps its own id.
    pub(crate) fn stamp(&self, status: &mut Status, intent: &mut Intent, is_a_step: bool) {
        let Some(ticket) = &self.ticket else { return };
        status.context.authorization_scope = ticket.scope();
        if status.domain == ticket.domain && !is_a_step {
            status.operation_id = ticket.id.clone();
            intent.claim = ticket.claim.clone();
        }
    }

    pub(crate) fn announce(&self, status: &Status) {
        if let Some(ticket) = self.ticket.as_ref().filter(|it| it.id == status.operation_id) {
            (ticket.on_journalled)(status);
        }
    }
}

impl Range {
    /// Journals that accepted state stands after the indeterminate operation `parent`, whose own state stays.
    ///
    /// Returns false if `parent` is not indeterminate, or is settled already. Nothing on a host changes.
    pub async fn resolve(&self, parent: &Status) -> Result<bool, Error> {
        if parent.state != State::Indeterminate {
            return Ok(false);
        }
        let runtime = &self.runtime;
        let name = &self.context.range;
        let request = Digest::of(format!("accept-current-snapshot {}", parent.operation_id));
        let id = random::bytes().into();
        let mut status = Status::running(id, name, parent.domain, &runtime.actor, request, now());
        status.context.operation_kind = Kind::IndeterminateResolution;
        status.context.parent_operation_id = Some(parent.operation_id.clone());
        status.finish(State::Succeeded, &[], now());
        let mut intent = Intent {
            inputs: plumbline_contracts::Inputs::default().digest()?,
            revision: runtime.store().revision(name).await?,
            touched: Default::default(),
            claim: None,
            checkpoint_action: None,
            purpose: None,
        };
        runtime.stamp(&mut status, &mut intent, false);
        let resolved = runtime.store().resolve(name, &status, &intent).await?;
        if resolved {
            runtime.announce(&status);
        }
        Ok(resolved)
    }
}
