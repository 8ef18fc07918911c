//! Switches, rules, containment, and the connections that guests tried.

use std::collections::BTreeSet;
use std::fmt::Display;

use plumbline_contracts::observed::{
    FabricFacts, NetworkFacts, Observations, Observed, ProbeFacts, RuleFacts,
};
use plumbline_contracts::{Concern, InstanceName, Strength};
use plumbline_projection::{Expectation, Instance, Network, Probe, Rule};

use super::{At, Finding, Judge, Observer, list, part, routing, unplanned};
use crate::check::WHOLE_RANGE;
use crate::{Subject, Verdict};

const NO_ROUTES: &str = "a machine from an earlier release lacks the route until it is restarted";
const UNROUTED: &str =
    "no answer; the plan has no route for it, and the routers may have learnt none";

impl Judge<'_> {
    pub(super) fn networks(&mut self, fabric: &Observed<FabricFacts>) {
        let blueprint = self.blueprint;
        for network in blueprint.networks.values() {
            self.network(network, &part(fabric, |fabric| fabric.networks.get(&network.address)));
        }
        let at = At::resource(&WHOLE_RANGE, Concern::Network);
        match fabric {
            Observed::Value(_, strength) if blueprint.is_empty() => {
                self.unplanned(None, Subject::other("network of the range"), *strength)
            }
            // A range with no switch needs no fabric, but somebody must have looked.
            Observed::Absent(_) if blueprint.networks.is_empty() => {}
            _ => self.check(at, Subject::other("containment"), "intact", fabric, |fabric| {
                match fabric.faults.as_slice() {
                    [] => Finding::Same("intact".to_owned()),
                    faults => Finding::Differs(faults.join("; ")),
                }
            }),
        }
        let Observed::Value(fabric, strength) = fabric else { return };
        let nics = blueprint.instances.values().flat_map(|instance| &instance.nics);
        let planned: BTreeSet<_> = nics.map(|nic| (&nic.instance, &nic.network)).collect();
        for (address, network) in &fabric.networks {
            if !blueprint.networks.contains_key(address) {
                self.unplanned(None, unplanned("switch", address), *strength);
            }
            for port in network.ports.iter().filter(|port| !planned.contains(&(*port, address))) {
                let subject = Subject::other(format_args!("port of {port} on {address}"));
                self.unplanned(None, subject, *strength);
            }
        }
    }

    fn network(&mut self, network: &Network, seen: &Observed<&NetworkFacts>) {
        let at = At::resource(&network.address, Concern::Network);
        let state = |up: bool| if up { "up" } else { "down" };
        self.equal(at, "switch", &state(true), &part(seen, |facts| Some(state(facts.up))));
        if seen.value().is_none() {
            return;
        }
        let subject = if network.gateway_node.is_some() { "name server" } else { "gateway" };
        let held = part(seen, |facts| Some(list(&facts.gateways)));
        self.equal(at, subject, &list(network.platform_address()), &held);
        let links = part(seen, |facts| Some(list(&facts.links)));
        self.equal(at, "links", &list(&network.links), &links);
        let planned = way_out(network.egress, network.allowed_domains());
        let found = part(seen, |facts| Some(way_out(facts.egress, facts.domains.as_ref())));
        self.equal(at, "way out", &planned, &found);
        self.rules(at, &network.rules, &part(seen, |facts| Some(facts.rules.as_slice())));
    }

    /// The host's side of one instance's NICs.
    pub(super) fn ports(
        &mut self,
        at: At<'_>,
        instance: &Instance,
        fabric: &Observed<FabricFacts>,
    ) {
        for nic in &instance.nics {
            let port =
                part(fabric, |fabric| fabric.networks.get(&nic.network)?.ports.get(&instance.name));
            let switch = &self.blueprint.networks[&nic.network].name;
            let subject = Subject::other(format_args!("port on {switch}"));
            let at = at.about(Concern::Topology, Observer::Host);
            self.check(at, subject, "attached", &port, |_| Finding::of(true, "attached"));
        }
        if !instance.nics.is_empty() {
            let rules = part(fabric, |fabric| {
                Some(fabric.instance_rules.get(&instance.name).map_or(&[][..], Vec::as_slice))
            });
            self.rules(at, &instance.node.rules, &rules);
        }
    }

    fn rules(&mut self, at: At<'_>, planned: &[Rule], seen: &Observed<&[RuleFacts]>) {
        if planned.is_empty() && seen.value().is_none_or(|rules| rules.is_empty()) {
            return;
        }
        let planned: Vec<_> = planned.iter().map(in_force).collect();
        let expected = list(planned.iter().map(describe));
        let at = at.about(Concern::Acl, Observer::Host);
        self.check(at, Subject::other("rules"), expected, seen, |rules| {
            Finding::of(*rules == planned, list(rules.iter().map(describe)))
        });
    }

    pub(super) fn probes(&mut self, observations: &Observations) {
        let seen = &observations.probes;
        let blueprint = self.blueprint;
        let lacks_routes = |name: &InstanceName| {
            !blueprint.instances[name].routes.is_empty()
                && routing::guest(&observations.instances, name)
                    .is_some_and(|it| it.routes.is_none())
        };
        if self.claimed(Concern::Acl) != Strength::Guest && seen.is_empty() {
            return;
        }
        let unseen = Observed::default();
        for probe in self.blueprint.probes() {
            let at = At::resource(&probe.address, Concern::Acl).on(&probe.from);
            let at = At { observer: Observer::GuestToo, ..at };
            let expected = if probe.expect == Expectation::Pass { "passes" } else { "denied" };
            let seen = seen.get(&probe.id).unwrap_or(&unseen);
            let subject = Subject::Connection(probe.id.clone());
            let is_older = lacks_routes(&probe.from) || lacks_routes(&probe.to);
            let excuse = match seen.value() {
                _ if probe.needs_routes && is_older => Some(NO_ROUTES),
                Some(facts) if probe.needs_learnt_routes && is_lost(&probe, facts) => {
                    Some(UNROUTED)
                }
                _ => None,
            };
            if let Some(excuse) = excuse {
                let words = (subject, expected.to_owned(), excuse.to_owned());
                self.record(at, words, Verdict::Unverified, Strength::None, None);
            } else {
                self.check(at, subject, expected, seen, |facts| outcome(&probe, facts));
            }
        }
    }
}

fn way_out(is_open: bool, domains: Option<impl IntoIterator<Item: Display>>) -> String {
    match domains {
        _ if !is_open => "none".to_owned(),
        Some(domains) => format!("only to these domains: {}", list(domains)),
        None => "open".to_owned(),
    }
}

/// Whether its packets got neither to their target nor to the rule that is to deny them.
fn is_lost(probe: &Probe, facts: &ProbeFacts) -> bool {
    !facts.reached && probe.counter().is_none_or(|it| !facts.counters_moved.contains(it))
}

/// Silence is a denial only when the denying rule counted a packet and, inside the range, something would have
/// answered.
fn outcome(probe: &Probe, facts: &ProbeFacts) -> Finding {
    let expect = &probe.expect;
    match expect {
        _ if facts.reached => Finding::of(*expect == Expectation::Pass, "passes"),
        _ if !facts.listening && !probe.is_outbound() => {
            Finding::Unknown("nothing listened on the target machine".to_owned())
        }
        Expectation::Pass => Finding::Differs("no answer".to_owned()),
        Expectation::Denied(counter) if facts.counters_moved.contains(counter) => {
            Finding::Same("denied".to_owned())
        }
        Expectation::Denied(_) => {
            Finding::Differs("no answer, but the rule did not count the packet".to_owned())
        }
    }
}

fn in_force(rule: &Rule) -> RuleFacts {
    let Rule { direction, from, to, protocol, ports, action, .. } = rule.clone();
    RuleFacts { direction, from, to, protocol, ports, action }
}

fn describe(RuleFacts { direction, from, to, protocol, ports, action }: &RuleFacts) -> String {
    let mut words = vec![format!("{action} {direction} {protocol}")];
    words.extend(ports.iter().map(u16::to_string));
    words.extend(from.iter().map(|from| format!("from {from}")));
    words.extend(to.iter().map(|to| format!("to {to}")));
    words.join(" ")
}
