//! Stops and starts. Each has a plan that changes no entry, and takes the path of an apply.

use plumbline_admission::{AdmittedPlan, AdmittedSnapshot};
use plumbline_contracts::InstanceName;

use crate::machines::{Machines, require_on};
use crate::task::Task;
use crate::{Admitted, BackendError, Binding, Error, Purpose, Range};

impl Range {
    /// Shuts down one machine, or the whole range with its network. Every disk stays.
    pub async fn stop(
        &mut self,
        binding: &Binding,
        instance: Option<&InstanceName>,
    ) -> Result<AdmittedSnapshot, Error> {
        let mut admitted = self.admit_switch(binding, instance).await?;
        let name = &self.context.range;
        if !binding.backend().stops_machines() {
            let message = "this backend cannot stop a machine; destroy the range instead";
            return Err(BackendError::new(message).into());
        }
        if self.runtime.pool_with(name).await?.is_some() {
            return Err(Error::InAPool(name.clone()));
        }
        admitted.plan.stop(instance);
        admitted.purpose = Some(instance.cloned().map_or(Purpose::Stop, Purpose::StopMachine));
        if admitted.plan.stopped().is_whole_range() {
            self.require_no_live_run()?;
            // Only the network's helpers know whether a published port has been used.
            if self.publishes_ports() {
                self.note_visits(&admitted.binding).await?;
            }
        }
        self.apply(admitted).await
    }

    /// Starts one machine, or every machine that is off, from the disks that they have. Nothing is placed anew.
    pub async fn start(
        &mut self,
        binding: &Binding,
        instance: Option<&InstanceName>,
    ) -> Result<AdmittedSnapshot, Error> {
        let mut admitted = self.admit_switch(binding, instance).await?;
        admitted.plan.start(instance);
        admitted.purpose = Some(instance.cloned().map_or(Purpose::Start, Purpose::StartMachine));
        self.apply(admitted).await
    }

    async fn admit_switch(
        &mut self,
        binding: &Binding,
        instance: Option<&InstanceName>,
    ) -> Result<Admitted, Error> {
        if self.in_doubt {
            self.reload().await?;
        }
        let admitted = self.admit_task(binding, Task::Apply)?;
        if let Some(instance) = instance {
            Machines::of(admitted.plan.blueprint()).find(instance)?;
        }
        Ok(admitted)
    }

    /// Refuses a range that is stopped as a whole.
    pub(crate) fn require_started(&self) -> Result<(), Error> {
        require_on(&self.context.range, self.existing()?.stopped(), None)
    }

    /// Refuses a plan that would change something that is stopped.
    pub(crate) fn require_changes_to_be_live(&self, plan: &AdmittedPlan) -> Result<(), Error> {
        let stopped = plan.stopped();
        if stopped.is_empty() {
            return Ok(());
        }
        match plan.stopped_machine_in_the_way() {
            None if plan.blueprint() == plan.previous() => Ok(()),
            machine => require_on(&self.context.range, stopped, machine),
        }
    }
}
