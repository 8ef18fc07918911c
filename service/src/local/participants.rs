//! What a participant may do and see: their own machines as their own user, their briefing, and perhaps a reset.

use plumbline_contracts::{InstanceName, RangeName, printable};
use plumbline_exercise::Briefing;
use plumbline_runtime::{self as runtime, Command, Monitor, Participation};

use super::state::Local;
use crate::request::Machine;
use crate::view::{Availability, Failure, ParticipantView, RangeView, Section};
use crate::{Error, ErrorKind, Reads, Result};

impl Local {
    fn participation(&self) -> Option<&Participation> {
        self.ticket()?.caller.participation.as_ref()
    }

    async fn forbid(&self, range: &RangeName, reason: &str) -> Error {
        self.deny(range, Error::forbidden().with(Failure::failed(reason)), reason).await
    }

    /// Passes unless the caller is a participant who may not reach `instance`.
    pub async fn require_own_machine(
        &self,
        range: &RangeName,
        instance: &InstanceName,
    ) -> Result<()> {
        if self.participation().is_some_and(|allowed| !allowed.instances.contains(instance)) {
            return Err(self.forbid(range, "the token is for other machines").await);
        }
        Ok(())
    }

    /// `command` as the caller may run it in `machine`.
    pub(super) async fn confine(&self, machine: &Machine, mut command: Command) -> Result<Command> {
        let Some(allowed) = self.participation() else { return Ok(command) };
        self.require_own_machine(&machine.range, &machine.instance).await?;
        if command.user.is_some() && command.user != allowed.user {
            return Err(self.forbid(&machine.range, "the token is for another user").await);
        }
        // The agent looks for the folder as root.
        if command.cwd.is_some() {
            return Err(self
                .forbid(&machine.range, "the token may not name a folder; use `cd`")
                .await);
        }
        // The error would list the other machines.
        if let Err(runtime::Error::NoSuchInstance { wanted, .. }) =
            self.runtime.address_of(&machine.range, &machine.instance).await
        {
            return Err(Error::new(
                ErrorKind::NotFound,
                format!("there is no machine {wanted} now"),
            ));
        }
        command.user.clone_from(&allowed.user);
        command.withholds_secrets = true;
        Ok(command)
    }

    /// Passes if `range` has the machines and the briefing that a participant is to get.
    pub async fn require_all_of(&self, range: &RangeName, wanted: &Participation) -> Result<()> {
        for instance in &wanted.instances {
            self.runtime.address_of(range, instance).await?;
        }
        if wanted.briefing.is_none() {
            return Ok(());
        }
        let names: Vec<_> = self.briefings(range).await?.into_iter().map(|it| it.name).collect();
        wanted.require_briefing_among(&names).map_err(Error::invalid)
    }

    /// What the caller, who is a participant, is told.
    pub async fn participant_view(&self) -> Result<ParticipantView> {
        let token = &self.ticket().ok_or_else(Error::forbidden)?.caller;
        let allowed = token.participation.clone().ok_or_else(Error::forbidden)?;
        let range = token.ranges.iter().flatten().next().ok_or_else(Error::forbidden)?;
        let seat = self.runtime.store().seats(Some(range)).await?.pop();
        let seat = seat.filter(|seat| seat.token_name() == token.name);
        let state = self.availability(range).await?;
        let briefings = match state {
            Availability::Unavailable => Vec::new(),
            _ => self.briefings(range).await?,
        };
        let briefing = own_briefing(&briefings, allowed.briefing.as_deref());
        Ok(ParticipantView {
            range: range.clone(),
            name: seat.map_or_else(|| token.name.clone(), |seat| seat.name),
            state,
            briefing: briefing.map(Section::all_of).unwrap_or_default(),
            instances: allowed.instances,
            user: allowed.user,
            may_reset: allowed.may_reset,
            expires_at: token.expires_at,
        })
    }

    async fn availability(&self, range: &RangeName) -> Result<Availability> {
        match self.runtime.store().record(range).await? {
            Some(record) => Ok(RangeView::of(&self.runtime, record).await?.state.into()),
            None => Ok(Availability::Unavailable),
        }
    }

    /// Resets a participant's range. They hear neither its checks nor why it failed, which name other machines' files.
    pub async fn reset_own_range(&self, range: &RangeName, monitor: &Monitor) -> Result<()> {
        if !self.participation().is_some_and(|allowed| allowed.may_reset) {
            return Err(self.forbid(range, "the token does not allow a reset").await);
        }
        let reset = async {
            let (mut locked, binding) = self.lock_existing(range, monitor).await?;
            // Or a participant could start what the teacher has stopped.
            if locked.record().is_some_and(|record| !record.setup.stopped.is_empty()) {
                return Err(Error::conflict("a machine has been stopped"));
            }
            Ok(locked.reset(&binding, None).await?)
        };
        reset.await.map(drop).map_err(|error| {
            let cause = printable(&error.problem.detail);
            tracing::warn!(%range, cause, "a participant's reset failed");
            Error::new(error.kind, "the range could not be reset; ask your teacher")
        })
    }
}

/// With several, none is the participant's unless it is `named`: one side must not read the other's.
fn own_briefing<'a>(all: &'a [Briefing], named: Option<&str>) -> Option<&'a Briefing> {
    match (named, all) {
        (Some(name), _) => all.iter().find(|briefing| briefing.name == name),
        (None, [only]) => Some(only),
        (None, _) => None,
    }
}
