//! Whether a seat has the machines, the briefing and the user that its participants are to get.

use std::collections::BTreeSet;

use plumbline_contracts::{InstanceName, RangeName};
use plumbline_runtime::{Command, Monitor, Participation, Seat, Streams};
use plumbline_service::Service;
use plumbline_service::request::Machine;
use tokio::io::{empty, sink};

use crate::failure::{Failure, Result};
use crate::show;

/// What a seat has, or will have.
pub(super) struct Contents {
    pub(super) machines: BTreeSet<InstanceName>,
    pub(super) briefed: Vec<String>,
}

impl Contents {
    pub(super) async fn of(service: &dyn Service, range: &RangeName) -> Result<Self> {
        let machines = service.status(range).await?.instances.into_iter().map(|it| it.name);
        let briefed = service.briefings(range).await?.into_iter().map(|it| it.name);
        Ok(Self { machines: machines.collect(), briefed: briefed.collect() })
    }

    /// No machine is opened to participants unasked, unless it is the only one.
    pub(super) fn instances(
        &self,
        named: BTreeSet<InstanceName>,
    ) -> Result<BTreeSet<InstanceName>> {
        let known = show::some(&self.machines.iter().map(ToString::to_string).collect::<Vec<_>>());
        if let Some(unknown) = named.difference(&self.machines).next() {
            return Err(Failure::usage(format!(
                "a seat has no machine `{unknown}`; it has {known}"
            )));
        }
        match (named.is_empty(), self.machines.len()) {
            (false, _) => Ok(named),
            (true, 1) => Ok(self.machines.clone()),
            (true, _) => Err(Failure::usage(format!(
                "say which machines participants may work in, with `--instance NAME`; a seat has {known}"
            ))),
        }
    }

    pub(super) fn require_one_briefing(&self, allowed: &Participation) -> Result<()> {
        if allowed.briefing.is_none() && self.briefed.len() > 1 {
            let known = self.briefed.join(", ");
            return Err(Failure::usage(format!(
                "the scenario briefs {known}; choose the participants' with `--briefing NAME`"
            )));
        }
        allowed.require_briefing_among(&self.briefed).map_err(Failure::usage)
    }
}

/// Only a machine knows its image's users, so this needs a seat that is built.
pub(super) async fn require_user(service: &dyn Service, seat: &Seat) -> Result<()> {
    let Some(user) = &seat.participation.user else { return Ok(()) };
    if seat.has_had_a_link || service.status(&seat.range).await?.range.simulation {
        return Ok(());
    }
    let range = &seat.range;
    let mut command = Command::new(["true"]);
    command.user = Some(user.clone());
    for instance in &seat.participation.instances {
        let machine = Machine { range: range.clone(), instance: instance.clone(), lease: None };
        let streams = Streams { stdin: &mut empty(), stdout: &mut sink(), stderr: &mut sink() };
        // Any status will do: an image may have no `true`.
        if let Err(error) = service.exec(&machine, &command, streams, &Monitor::default()).await {
            return Err(Failure::failed(format!(
                "participants could not work in {instance} as `{user}`: {error}\n\
                 no link was made; run the command again with another `--user`, \
                 or with another scenario after `plumbline destroy {range}`"
            )));
        }
    }
    Ok(())
}
