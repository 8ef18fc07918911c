//! The ways into a machine.

use std::path::Path;

use plumbline_contracts::InstanceName;
use plumbline_runtime::{
    Access, BackendError, Binding, Command, Context, Monitor, Streams, async_trait,
};

use super::state::Local;
use crate::request::Machine;
use crate::{Error, ErrorKind, Machines, Result};

/// A machine that the caller may get into now.
pub struct Connection {
    binding: Binding,
    /// What each call of its [`Self::access`] takes.
    pub context: Context,
}

impl Connection {
    /// Its backend's ways in.
    pub fn access(&self) -> &dyn Access {
        self.binding.backend().access().expect("a connection is made only where there is access")
    }
}

/// A program that the caller may run now.
pub struct Program {
    connection: Connection,
    instance: InstanceName,
    command: Command,
}

impl Program {
    /// Whether it gets a terminal.
    pub fn has_terminal(&self) -> bool {
        self.command.terminal.is_some()
    }

    /// Runs it, and returns its exit status.
    pub async fn run(&self, streams: Streams<'_>) -> Result<u8, BackendError> {
        let Self { connection, instance, command } = self;
        let access = connection.access();
        let context = &connection.context;
        match command.terminal {
            Some(size) => access.terminal(context, instance, command, size, streams).await,
            None => access.exec(context, instance, command, streams).await,
        }
    }
}

impl Local {
    /// Checks that the caller may run `command` in `machine`, whose range is then marked as entered.
    pub async fn program(
        &self,
        machine: &Machine,
        command: Command,
        monitor: &Monitor,
    ) -> Result<Program> {
        let command = self.confine(machine, command).await?;
        let connection = self.connect(machine, true, monitor).await?;
        Ok(Program { connection, instance: machine.instance.clone(), command })
    }

    /// Checks that the caller may reach `machine`. With `enter`, its range is marked as entered.
    ///
    /// A lease may end at any time, so nothing slow belongs between this and the use of the connection.
    pub async fn connect(
        &self,
        machine: &Machine,
        enter: bool,
        monitor: &Monitor,
    ) -> Result<Connection> {
        let binding = self.backend_of(&self.runtime.record(&machine.range).await?)?;
        self.require_own_copy(&machine.range, machine.lease.as_ref()).await?;
        if binding.backend().access().is_none() {
            return Err(Error::conflict(if binding.backend().envelope().is_simulation() {
                "this range is a simulation, so it has no machine to get into"
            } else {
                "this range's backend has no way into its machines"
            }));
        }
        let runtime = self.runtime.with_lease(machine.lease.clone());
        let context = runtime.reach(&machine.range, &machine.instance, enter, monitor).await?;
        Ok(Connection { binding, context })
    }
}

#[async_trait]
impl Machines for Local {
    async fn exec(
        &self,
        machine: &Machine,
        command: &Command,
        streams: Streams<'_>,
        monitor: &Monitor,
    ) -> Result<u8> {
        let status = self.program(machine, command.clone(), monitor).await?.run(streams).await;
        status.map_err(|error| Error { kind: ErrorKind::Failed, ..error.into() })
    }

    async fn copy_in(
        &self,
        machine: &Machine,
        from: &Path,
        to: &str,
        monitor: &Monitor,
    ) -> Result<()> {
        let guest = self.connect(machine, true, monitor).await?;
        Ok(guest.access().copy_in(&guest.context, &machine.instance, from, to).await?)
    }

    async fn copy_out(
        &self,
        machine: &Machine,
        from: &str,
        to: &Path,
        monitor: &Monitor,
    ) -> Result<()> {
        let guest = self.connect(machine, false, monitor).await?;
        Ok(guest.access().copy_out(&guest.context, &machine.instance, from, to).await?)
    }

    async fn logs(&self, machine: &Machine, monitor: &Monitor) -> Result<Vec<u8>> {
        let guest = self.connect(machine, false, monitor).await?;
        Ok(guest.access().logs(&guest.context, &machine.instance).await?)
    }
}
