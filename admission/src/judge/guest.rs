//! What a machine reports of itself: its system, its size, its addresses and its listeners.

mod hooks;

use std::fmt::Display;

use plumbline_contracts::Concern;
use plumbline_contracts::observed::{GuestFacts, Observed, OsFacts};
use plumbline_projection::{Instance, Os};

use super::{At, Finding, Judge, Observer, UNREPORTED, list};
use crate::Subject;
use crate::blueprint::stated_os;

impl Judge<'_> {
    pub(super) fn guest(&mut self, at: At<'_>, instance: &Instance, seen: &Observed<GuestFacts>) {
        if seen.value().is_some_and(|facts| facts.challenge.as_ref() != Some(self.challenge)) {
            return self.stale(at, "the guest's answer");
        }
        self.system(at, instance, seen);
        let network = at.about(Concern::Network, Observer::GuestToo);
        self.addresses(network, instance, seen);
        self.mtus(network, instance, seen);
        self.routes(network, instance, seen);
        self.names(network, instance, seen);
        for service in &instance.node.services {
            let listener = (service.protocol, service.port);
            let subject = Subject::Listener { port: service.port, protocol: service.protocol };
            let at = at.about(Concern::Service, Observer::Guest);
            self.check(at, subject, "listening", seen, |facts| {
                let listens = facts.listeners.contains(&listener);
                if listens { Finding::of(true, "listening") } else { Finding::Missing }
            });
        }
        self.listeners_and_routes(
            at.about(Concern::Service, Observer::Guest),
            &instance.node,
            seen,
        );
        self.workload(at.about(Concern::Service, Observer::Guest), &instance.node, seen);
        self.placements(at, instance, seen);
        self.hooks(at, &instance.node, seen);
    }

    /// Checks that a field which a guest may have left out is the planned one.
    fn reported<T: PartialEq + Display>(
        &mut self,
        at: At<'_>,
        subject: &str,
        expected: &T,
        seen: &Observed<GuestFacts>,
        field: fn(&GuestFacts) -> &Option<T>,
    ) {
        self.check(at, Subject::other(subject), expected, seen, |facts| {
            field(facts).as_ref().map_or(UNREPORTED, |value| Finding::of(value == expected, value))
        });
    }

    fn system(&mut self, at: At<'_>, instance: &Instance, seen: &Observed<GuestFacts>) {
        let node = &instance.node;
        if !self.envelope.only_describes(Concern::OperatingSystem) {
            let stated = stated_os(&node.os);
            let expected = if stated.is_empty() { "any".to_owned() } else { stated.join(" ") };
            let at = at.about(Concern::OperatingSystem, Observer::Guest);
            self.check(at, Subject::other("OS"), expected, seen, |facts| {
                facts.os.as_ref().map_or(UNREPORTED, |os| operating_system(&node.os, os))
            });
        }
        let architecture = &self.envelope.configuration().architecture;
        let inside = at.about(Concern::Architecture, Observer::GuestToo);
        self.reported(inside, "architecture inside", architecture, seen, |it| &it.architecture);
        // podman does not show such a container its own control group. The host's figures are still checked.
        if instance.network_owner.is_some() {
            return;
        }
        let size = at.about(Concern::ResourceAllocation, Observer::GuestToo);
        // Firmware keeps some RAM for itself. The host's figure, checked beside this one, is exact.
        let plausible =
            node.memory_mib.saturating_sub((node.memory_mib / 8).clamp(8, 128))..=node.memory_mib;
        let expected = format_args!("about {} MiB", node.memory_mib);
        self.check(size, Subject::other("RAM inside"), expected, seen, |facts| {
            let Some(mib) = facts.memory_mib else { return UNREPORTED };
            Finding::of(plausible.contains(&mib), format_args!("{mib} MiB"))
        });
        self.reported(size, "CPUs inside", &node.cpus, seen, |facts| &facts.cpus);
    }

    fn addresses(&mut self, at: At<'_>, instance: &Instance, seen: &Observed<GuestFacts>) {
        self.reported(at, "host name", &instance.hostname, seen, |facts| &facts.hostname);
        if let Some(works) = seen.value().and_then(|facts| facts.has_loopback) {
            let state = if works { "up" } else { "down, or without 127.0.0.1" };
            self.check(at, Subject::other("loopback"), "up", seen, |_| Finding::of(works, state));
        }
        for nic in &instance.nics {
            let switch = &self.blueprint.networks[&nic.network].name;
            let subject = Subject::other(format_args!("address on {switch}"));
            self.check(at, subject, list(nic.address), seen, |facts| {
                let Some(held) = facts.interfaces.get(&nic.mac) else { return Finding::Missing };
                // On plain layer 2 the guest's addresses are its own business.
                let is_right = match nic.address {
                    None => true,
                    Some(planned) if instance.manages_its_network => held.contains(&planned),
                    Some(planned) => held.iter().eq([&planned]),
                };
                Finding::of(is_right, list(held))
            });
        }
    }
}

fn operating_system(planned: &Os, OsFacts { family, distribution, version }: &OsFacts) -> Finding {
    let same = planned.family.as_ref().is_none_or(|planned| planned == family)
        && planned.distribution.as_ref().is_none_or(|planned| planned == distribution)
        && planned.version.as_ref().is_none_or(|planned| is_version(version, planned));
    Finding::of(same, format!("{family} {distribution} {version}").trim_end())
}

/// Whether `version` is `wanted` or a later point of it: 9.4 is a 9, and 94 is not.
pub(super) fn is_version(version: &str, wanted: &str) -> bool {
    version
        .strip_prefix(wanted)
        .is_some_and(|rest| !rest.starts_with(|next: char| next.is_ascii_digit()))
}
