//! What is switched off on purpose: it must be off, and nothing that needs it is called verified or diverged.

use std::collections::HashMap;

use plumbline_contracts::observed::{FabricFacts, Observations, Observed, PowerState};
use plumbline_contracts::{Concern, InstanceName, Strength};
use plumbline_projection::{Blueprint, Instance, Probe};

use super::{At, Finding, Judge};
use crate::check::WHOLE_RANGE;
use crate::{Stopped, Subject, Verdict};

impl Judge<'_> {
    pub(super) fn stopped_machine(&mut self, at: At<'_>, power: &Observed<PowerState>) {
        self.check(at, Subject::Machine, PowerState::Stopped, power, |power| {
            Finding::of(*power == PowerState::Stopped, power)
        });
        let subject = Subject::other("all inside");
        let words = (subject, "as planned".to_owned(), "the machine is stopped".to_owned());
        self.record(at, words, Verdict::Unverified, Strength::None, None);
    }

    pub(super) fn stopped_network(&mut self, fabric: &Observed<FabricFacts>) {
        let seen = match fabric {
            Observed::NotObserved(reason) => Observed::NotObserved(reason.clone()),
            Observed::Absent(strength) => Observed::Value("down", *strength),
            Observed::Value(_, strength) => Observed::Value("up", *strength),
        };
        self.equal(At::resource(&WHOLE_RANGE, Concern::Network), "network", &"down", &seen);
    }

    /// A connection or a lookup that failed for want of a stopped machine proves nothing, and breaks no rule.
    pub(super) fn excuse_what_needs_a_stopped_machine(&mut self, observations: &Observations) {
        let blueprint = self.blueprint;
        let stopped = self.stopped;
        if stopped.is_empty() {
            return;
        }
        let probes = blueprint.probes();
        let probes: HashMap<_, _> = probes.iter().map(|probe| (&probe.id, probe)).collect();
        let got_through =
            |id: &str| observations.probes.get(id)?.value().map(|facts| facts.reached);
        for check in self.checks.iter_mut().filter(|check| check.rule.is_some()) {
            let needed = match (&check.subject, &check.instance) {
                (Subject::Connection(id), _) if got_through(id) != Some(true) => {
                    probes.get(id).and_then(|probe| on_the_way(blueprint, stopped, probe))
                }
                (Subject::Name(_), Some(asker)) => name_server(blueprint, stopped, asker),
                _ => None,
            };
            let Some(needed) = needed else { continue };
            check.observed = format!("{needed} is stopped");
            check.verdict = Verdict::Unverified;
            check.strength = Strength::None;
            check.rule = None;
        }
    }
}

fn machines<'a>(
    blueprint: &'a Blueprint,
    stopped: &'a Stopped,
) -> impl Iterator<Item = &'a Instance> {
    stopped.machines().iter().filter_map(|name| blueprint.instances.get(name))
}

/// A stopped machine that is an end of `probe`, or that may be a router between its ends.
fn on_the_way<'a>(
    blueprint: &'a Blueprint,
    stopped: &'a Stopped,
    probe: &'a Probe,
) -> Option<&'a InstanceName> {
    if let Some(end) = [&probe.from, &probe.to].into_iter().find(|end| stopped.has(end)) {
        return Some(end);
    }
    if probe.needs_learnt_routes {
        return machines(blueprint, stopped).find(|it| it.is_router).map(|router| &router.name);
    }
    probe.routers.iter().find(|router| stopped.has(router))
}

/// A stopped machine that `asker` has as a name server.
fn name_server<'a>(
    blueprint: &'a Blueprint,
    stopped: &'a Stopped,
    asker: &InstanceName,
) -> Option<&'a InstanceName> {
    let servers = blueprint.instances.get(asker)?.networked().nameservers();
    let serves = |instance: &&Instance| {
        instance.nics.iter().filter_map(|nic| nic.address).any(|it| servers.contains(&it.addr()))
    };
    machines(blueprint, stopped).find(serves).map(|server| &server.name)
}
