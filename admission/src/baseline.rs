//! Accepted state as it comes back from a store, and as admission trusts it once it has checked it again.

use std::sync::Arc;

use plumbline_contracts::observed::Observations;
use plumbline_contracts::{
    Address, Challenge, Credential, Entry, Envelope, Inputs, RuntimeDomain, SecretId, Secrets,
    Snapshot,
};
use plumbline_projection::{Allocations, Blueprint, Settings};

use crate::blueprint::{buildable, read};
use crate::{CheckResults, Refusal, Rule, Stopped, Violation, judge};

/// What a store keeps of accepted state. Anybody can make one, so it proves nothing.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Stored {
    /// What exists.
    pub snapshot: Snapshot,
    /// What its plans only named.
    pub inputs: Inputs,
    /// The addresses that are given out.
    pub allocations: Allocations,
}

/// The state that a plan starts from. Cloning it is cheap.
#[derive(Clone, Debug)]
pub struct Baseline {
    pub(crate) stored: Arc<Stored>,
    pub(crate) envelope: Arc<Envelope>,
    pub(crate) stopped: Arc<Stopped>,
    /// A later release may refuse what an earlier one built. That range must still be destroyed or applied anew.
    pub(crate) blueprint: Result<Arc<Blueprint>, Refusal>,
}

impl Baseline {
    /// Checks `stored`, which was admitted under `envelope`.
    pub fn new(stored: Stored, envelope: Envelope) -> Result<Self, Refusal> {
        let entries = stored.snapshot.entries.iter();
        Refusal::unless_none(entries.filter_map(|(key, entry)| entry_is_sound(key, entry).err()))?;
        let reading = read(stored.snapshot.resources(RuntimeDomain::Provisioning));
        let blueprint = reading.and_then(|reading| {
            buildable(&reading, &stored.inputs, &stored.allocations, &Settings::of(&envelope))
        });
        let blueprint = blueprint.map(Arc::new);
        let stopped = Arc::default();
        Ok(Self { stored: Arc::new(stored), envelope: Arc::new(envelope), stopped, blueprint })
    }

    /// The same, with this much of the range switched off.
    #[must_use]
    pub fn with_stopped(self, stopped: Stopped) -> Self {
        Self { stopped: Arc::new(stopped), ..self }
    }

    /// What of the range is switched off.
    pub fn stopped(&self) -> &Stopped {
        &self.stopped
    }

    /// The state that a fork of it starts from. It is the same, but that the host picks its published ports.
    pub fn forked(&self) -> Result<Self, Refusal> {
        let mut stored = self.stored().clone();
        stored.inputs.free_ports = true;
        Self::new(stored, self.envelope().clone())
    }

    /// What is stored.
    pub fn stored(&self) -> &Stored {
        &self.stored
    }

    /// The envelope that it was admitted under.
    pub fn envelope(&self) -> &Envelope {
        &self.envelope
    }

    /// What should be running.
    pub fn blueprint(&self) -> Result<&Arc<Blueprint>, Refusal> {
        self.blueprint.as_ref().map_err(Refusal::clone)
    }

    /// Holds `observations`, made for `challenge`, against it.
    pub fn verify(
        &self,
        secrets: &Secrets,
        challenge: &Challenge,
        observations: &Observations,
    ) -> Result<CheckResults, Refusal> {
        let blueprint = self.blueprint()?;
        Ok(judge::judge(blueprint, &self.stopped, &self.envelope, secrets, challenge, observations))
    }
}

/// The first release left the variables of an inventory in the snapshot. The next apply takes them out.
fn was_once_stored((id, _): &(SecretId, Credential)) -> bool {
    id.is_in(SecretId::VARIABLES)
}

fn entry_is_sound(key: &Address, entry: &Entry) -> Result<(), Violation> {
    let Entry { domain, resource, .. } = entry;
    let (rule, fault) = if *key != resource.address {
        (Rule::R8, "is stored under another address")
    } else if *domain != resource.resource_type.domain()
        || !key.as_str().starts_with(domain.address_prefix())
    {
        (Rule::R5, "is stored under another runtime domain")
    } else if !resource.clone().redact().is_ok_and(|secrets| secrets.iter().all(was_once_stored)) {
        (Rule::R13, "is stored with a secret in it")
    } else {
        return Ok(());
    };
    let message =
        format_args!("this resource {fault}, so the store was altered; restore it from a backup");
    Err(Violation::new(rule, "runtime.snapshot-invalid", key, message))
}
