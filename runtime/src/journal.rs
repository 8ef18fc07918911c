//! How a caller's request gets into the journal.

use plumbline_contracts::operation::{Kind, State, Status};
use plumbline_contracts::{Digest, RuntimeDomain};

use crate::{
    Binding, CheckpointAction, Ending, Error, Intent, Purpose, Range, Runtime, Ticket, now, random,
};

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

    /// Journals that forks are about to copy its retained volumes. If the process dies, the next operation settles it.
    pub(crate) async fn begin_lending(&mut self) -> Result<Status, Error> {
        self.begin_aside(Some(CheckpointAction::LendVolumes), None).await
    }

    /// Journals work that commits nothing, and that must be settled all the same.
    pub(crate) async fn begin_aside(
        &mut self,
        checkpoint_action: Option<CheckpointAction>,
        purpose: Option<Purpose>,
    ) -> Result<Status, Error> {
        let record = self.stored_record().await?;
        let runtime = &self.runtime;
        let name = &self.context.range;
        let action = checkpoint_action.as_ref().map(ToString::to_string);
        let request =
            Digest::of(action.or(purpose.as_ref().map(ToString::to_string)).unwrap_or_default());
        let id = random::bytes().into();
        let domain = RuntimeDomain::Provisioning;
        let mut status = Status::running(id, name, domain, &runtime.actor, request, now());
        let mut intent = Intent {
            inputs: self.existing()?.stored().inputs.digest()?,
            revision: record.revision,
            touched: Default::default(),
            claim: None,
            checkpoint_action,
            purpose,
        };
        runtime.stamp(&mut status, &mut intent, true);
        self.in_doubt = true;
        runtime.store().begin(name, &record.setup, &status, &intent).await?;
        Ok(status)
    }

    /// Ends that, and has every machine go on.
    pub(crate) async fn end_lending(
        &mut self,
        binding: &Binding,
        mut status: Status,
    ) -> Result<(), Error> {
        status.finish(State::Succeeded, &[], now());
        self.runtime.store().end(&self.context.range, &status, None).await?;
        let secrets = self.secrets.clone();
        self.settle(binding, &secrets, Ending::Committed).await?;
        self.in_doubt = false;
        Ok(())
    }
}
