//! What a machine reports of itself: its system, its size, its addresses and its listeners.

use plumbline_contracts::Concern;
use plumbline_contracts::observed::{GuestFacts, Observed, OsFacts};
use plumbline_projection::{Instance, Os};

use super::{At, Finding, Judge, Observer, list};
use crate::Subject;

impl Judge<'_> {
    pub(super) fn guest(&mut self, at: At<'_>, instance: &Instance, seen: &Observed<GuestFacts>) {
        if seen.value().is_some_and(|facts| facts.challenge.as_ref() != Some(self.challenge)) {
            return self.stale(at, "the guest's answer");
        }
        self.system(at, instance, seen);
        self.addresses(at.about(Concern::Network, Observer::GuestToo), instance, seen);
        for service in &instance.node.services {
            let listener = (service.protocol, service.port);
            let subject = Subject::Listener { port: service.port, protocol: service.protocol };
            self.check(
                at.about(Concern::Service, Observer::Guest),
                subject,
                "listening",
                seen,
                |facts| {
                    if facts.listeners.contains(&listener) {
                        Finding::of(true, "listening")
                    } else {
                        Finding::Missing
                    }
                },
            );
        }
        self.placements(at, instance, seen);
    }

    fn system(&mut self, at: At<'_>, instance: &Instance, seen: &Observed<GuestFacts>) {
        let node = &instance.node;
        if !self.envelope.only_describes(Concern::OperatingSystem) {
            let Os { family, distribution, version, .. } = &node.os;
            let stated: Vec<_> =
                [family, distribution, version].into_iter().flatten().map(String::as_str).collect();
            let expected = if stated.is_empty() { "any".to_owned() } else { stated.join(" ") };
            self.check(
                at.about(Concern::OperatingSystem, Observer::Guest),
                Subject::other("OS"),
                expected,
                seen,
                |facts| {
                    Finding::or_unknown(facts.os.as_ref().map(|os| operating_system(&node.os, os)))
                },
            );
        }
        let architecture = &self.envelope.configuration().architecture;
        self.check(
            at.about(Concern::Architecture, Observer::GuestToo),
            Subject::other("architecture inside"),
            architecture,
            seen,
            |facts| {
                Finding::or_unknown(
                    facts.architecture.as_ref().map(|name| Finding::of(name == architecture, name)),
                )
            },
        );
        let size = at.about(Concern::ResourceAllocation, Observer::GuestToo);
        // Firmware keeps some RAM for itself. The host's figure, checked beside this one, is exact.
        let plausible =
            node.memory_mib.saturating_sub((node.memory_mib / 8).clamp(8, 128))..=node.memory_mib;
        self.check(
            size,
            Subject::other("RAM inside"),
            format_args!("about {} MiB", node.memory_mib),
            seen,
            |facts| {
                Finding::or_unknown(
                    facts.memory_mib.map(|mib| {
                        Finding::of(plausible.contains(&mib), format_args!("{mib} MiB"))
                    }),
                )
            },
        );
        self.check(size, Subject::other("CPUs inside"), node.cpus, seen, |facts| {
            Finding::or_unknown(facts.cpus.map(|cpus| Finding::of(cpus == node.cpus, cpus)))
        });
    }

    fn addresses(&mut self, at: At<'_>, instance: &Instance, seen: &Observed<GuestFacts>) {
        self.check(at, Subject::other("host name"), &instance.hostname, seen, |facts| {
            Finding::or_unknown(
                facts.hostname.as_ref().map(|name| Finding::of(*name == instance.hostname, name)),
            )
        });
        for nic in &instance.nics {
            let subject = Subject::other(format_args!(
                "address on {}",
                self.blueprint.networks[&nic.network].name
            ));
            self.check(at, subject, list(nic.address), seen, |facts| {
                match facts.interfaces.get(&nic.mac) {
                    // On plain layer 2 the guest's addresses are its own business.
                    Some(held) => Finding::of(
                        nic.address.is_none() || held.iter().eq(&nic.address),
                        list(held),
                    ),
                    None => Finding::Missing,
                }
            });
        }
        let routes = instance.default_routes();
        if !routes.is_empty() {
            self.check(at, Subject::other("default route"), list(&routes), seen, |facts| {
                Finding::of(facts.default_routes.iter().eq(&routes), list(&facts.default_routes))
            });
        }
        for lookup in &instance.lookups {
            self.check(
                at,
                Subject::other(format_args!("name {}", lookup.name)),
                list(&lookup.addresses),
                seen,
                |facts| {
                    Finding::or_unknown(facts.lookups.get(&lookup.name).map(|answers| {
                        Finding::of(
                            !answers.is_empty()
                                && answers.iter().all(|answer| lookup.addresses.contains(answer)),
                            list(answers),
                        )
                    }))
                },
            );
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
