//! Checkpoints and resets that take a range as it is: they repair nothing, and must show what was saved.

use std::sync::Arc;

use plumbline_contracts::{Envelope, InstanceName};

use super::AdmittedPlan;
use super::admitted::AsIs;
use super::repairs::placed_in;
use crate::{Check, CheckResults, Drift, Refusal, Subject, Verdict};

impl AsIs {
    /// Whether a guest may fail `check`.
    pub(super) fn allows(&self, check: &Check, envelope: &Envelope) -> bool {
        // A machine that has stopped or gone silent may have been harmed by the save.
        let may_be_new_work =
            check.verdict == Verdict::Diverged && check.subject != Subject::Machine;
        self.is_live && may_be_new_work || self.drift.covers(check, envelope)
    }
}

impl AdmittedPlan {
    /// Makes it the plan of a checkpoint that saves the drift in `report`, and any that users add meanwhile.
    pub fn save_as_is(&mut self, report: &CheckResults) {
        self.take_as_is(AsIs { drift: Drift::of(report), is_live: true });
    }

    /// Makes it the plan of a reset or a fork whose result must show `drift`, and no other.
    pub fn restore_as_is(&mut self, drift: &Drift) {
        self.take_as_is(AsIs { drift: drift.clone(), is_live: false });
    }

    /// Makes it the plan of a reset of `instance`, which changes no other machine and answers for none.
    pub fn restore_only(&mut self, instance: &InstanceName) {
        self.spare_all_but(instance);
    }

    /// Whether `instance` is saved with a service that does not work, so that nothing may wait for that.
    pub fn is_ailing(&self, instance: &InstanceName) -> bool {
        self.as_is.as_ref().is_some_and(|it| it.drift.is_ailing(instance))
    }

    fn take_as_is(&mut self, as_is: AsIs) {
        for (name, instance) in &Arc::clone(&self.blueprint).instances {
            if self.is_about_another(name) {
                continue;
            }
            self.spare(name, placed_in(instance).into_keys().cloned());
            self.repairs.spared_settings.insert(name.clone());
            if as_is.drift.is_off(name) {
                self.spare(name, [instance.node.address.clone()]);
            }
        }
        self.as_is = Some(as_is);
    }

    /// O5.
    pub(crate) fn require_saved_drift(&self, report: &CheckResults) -> Result<(), Refusal> {
        let Some(as_is) = &self.as_is else { return Ok(()) };
        as_is.drift.require_in(report, |it| {
            self.is_about_another(&it.instance)
                || self.is_inherited(&it.instance, &it.address, &it.subject)
        })
    }
}
