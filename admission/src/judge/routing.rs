//! How a machine finds the others: its MTUs, its routes, its forwarding, and what its names resolve to.
//!
//! What a guest's agent is too old to report gets no check, unless `x-plumbline` asks for it.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use plumbline_contracts::extension::StaticRoute;
use plumbline_contracts::observed::{
    GuestFacts, InstanceFacts, Observed, ResolverFacts, RouteFacts,
};
use plumbline_contracts::{Address, InstanceName};
use plumbline_projection::{Blueprint, Instance, Lookup, MAX_MTU, MTU, Route};

use super::{At, Finding, Judge, UNREPORTED, list};
use crate::Subject;

/// The switches on which another MTU than the usual one breaks nothing: all of their NICs have it, and their
/// traffic passes no gateway.
pub(super) fn with_agreed_mtus<'a>(
    blueprint: &'a Blueprint,
    seen: &Observed<BTreeMap<InstanceName, InstanceFacts>>,
) -> BTreeSet<&'a Address> {
    let mut mtus = BTreeMap::<_, BTreeSet<_>>::new();
    for nic in blueprint.instances.values().flat_map(|instance| &instance.nics) {
        let mtu = guest(seen, &nic.instance).and_then(|facts| facts.mtus.get(&nic.mac));
        mtus.entry(&nic.network).or_default().insert(mtu.copied().unwrap_or(MTU));
    }
    let is_agreed = |all: &BTreeSet<u32>| all.len() == 1 && all.last() <= Some(&MAX_MTU);
    let mut switches = blueprint.closed_switches();
    switches.retain(|switch| mtus.get(switch).is_some_and(is_agreed));
    switches
}

pub(super) fn guest<'a>(
    seen: &'a Observed<BTreeMap<InstanceName, InstanceFacts>>,
    name: &InstanceName,
) -> Option<&'a GuestFacts> {
    seen.value()?.get(name)?.guest.value()
}

impl Judge<'_> {
    pub(super) fn mtus(&mut self, at: At<'_>, instance: &Instance, seen: &Observed<GuestFacts>) {
        for nic in &instance.nics {
            let Some(mtu) = seen.value().and_then(|it| it.mtus.get(&nic.mac)) else { continue };
            let expected = if self.agreed_mtus.contains(&nic.network) { *mtu } else { MTU };
            let subject = Subject::Mtu(self.blueprint.networks[&nic.network].name.clone());
            self.check(at, subject, expected, seen, |_| Finding::of(*mtu == expected, mtu));
        }
    }

    pub(super) fn routes(&mut self, at: At<'_>, instance: &Instance, seen: &Observed<GuestFacts>) {
        self.forwarding(at, instance, seen);
        let written = &instance.node.routing.routes;
        let is_written = |to, via| written.contains(&StaticRoute { to, via });
        // A service that manages its network answers only for the routes that were written for it.
        let is_free = instance.manages_its_network;
        let mut defaults = instance.default_routes();
        if is_free && written.iter().all(|route| route.to.prefix_len() > 0) {
            defaults.clear();
        }
        if !defaults.is_empty() {
            self.check(at, Subject::other("default route"), list(&defaults), seen, |facts| {
                Finding::of(facts.default_routes.iter().eq(&defaults), list(&facts.default_routes))
            });
        }
        let Some(facts) = seen.value() else { return };
        for &Route { to, via, from, .. } in &instance.routes {
            if !is_written(to, via) && (is_free || facts.routes.is_none()) {
                continue;
            }
            let source = from.map(|from| format!(" from {from}")).unwrap_or_default();
            let subject = Subject::other(format_args!("route to {to}{source}"));
            let is_it = |route: &&RouteFacts| (route.to, route.from) == (to, from);
            self.check(at, subject, via, seen, |_| {
                let Some(found) = &facts.routes else { return too_old() };
                let gateways: Vec<_> = found.iter().filter(is_it).map(|route| route.via).collect();
                Finding::of(gateways == [via], list(&gateways))
            });
        }
    }

    /// Where the plan does not ask for it, forwarding is the user's to turn on.
    fn forwarding(&mut self, at: At<'_>, instance: &Instance, seen: &Observed<GuestFacts>) {
        if !instance.node.routing.forwarding {
            return;
        }
        let found = |is_on: Option<bool>| match is_on {
            Some(is_on) => Finding::of(is_on, if is_on { "on" } else { "off" }),
            None => too_old(),
        };
        let subject = Subject::other("forwarding");
        self.check(at, subject, "on", seen, |facts| found(facts.forwards_ipv4));
        if instance.nics.iter().flat_map(|nic| nic.address).any(|net| net.addr().is_ipv6()) {
            let subject = Subject::other("forwarding of IPv6");
            self.check(at, subject, "on", seen, |facts| found(facts.forwards_ipv6));
        }
    }

    pub(super) fn names(&mut self, at: At<'_>, instance: &Instance, seen: &Observed<GuestFacts>) {
        let local = |name: &str| seen.value()?.local_lookups.get(name);
        let is_loopback = |address: &IpAddr| address.to_canonical().is_loopback();
        if let Some(answers) = local("localhost") {
            let subject = Subject::Name("localhost".to_owned());
            self.check(at, subject, "a loopback address", seen, |_| answered(answers, is_loopback));
        }
        if let Some(answers) = local(&instance.hostname) {
            let subject = Subject::Name(instance.hostname.clone());
            self.check(at, subject, "an address of its own", seen, |facts| {
                let planned = instance.nics.iter().flat_map(|nic| &nic.address);
                let own = facts.interfaces.values().flatten().chain(planned);
                answered(answers, |it| is_loopback(it) || own.clone().any(|own| own.addr() == *it))
            });
        }
        let pinned = instance.pinned_names().filter(|it| local(&it.name).is_some());
        let others = instance.lookups.iter().filter(|it| local(&it.name).is_none());
        for Lookup { name, addresses, .. } in pinned.chain(others) {
            self.check(at, Subject::Name(name.clone()), list(addresses), seen, |facts| {
                let answers = local(name).or(facts.lookups.get(name));
                match answers {
                    None => UNREPORTED,
                    Some(answers) if addresses.is_empty() => {
                        Finding::of(answers.is_empty(), list(answers))
                    }
                    Some(answers) => answered(answers, |it| addresses.contains(it)),
                }
            });
        }
        self.resolver(at, instance, seen);
    }

    /// No lookup shows whether `dns` and `dns_search` are in force.
    fn resolver(&mut self, at: At<'_>, instance: &Instance, seen: &Observed<GuestFacts>) {
        let Some(names) = &instance.node.names else { return };
        let found = |facts: &GuestFacts, compare: &dyn Fn(&ResolverFacts) -> Finding| {
            facts.resolver.as_ref().map_or(UNREPORTED, compare)
        };
        if !names.dns.is_empty() {
            let servers = instance.nameservers();
            self.check(at, Subject::other("name servers"), list(&servers), seen, |facts| {
                found(facts, &|it| Finding::of(it.servers.starts_with(&servers), list(&it.servers)))
            });
        }
        if !names.dns_search.is_empty() {
            let domains = &names.dns_search;
            self.check(at, Subject::other("search domains"), list(domains), seen, |facts| {
                found(facts, &|it| Finding::of(it.search == *domains, list(&it.search)))
            });
        }
    }
}

fn too_old() -> Finding {
    Finding::Unknown("the machine runs an earlier release's agent until it is restarted".to_owned())
}

fn answered(answers: &BTreeSet<IpAddr>, is_right: impl Fn(&IpAddr) -> bool) -> Finding {
    Finding::of(!answers.is_empty() && answers.iter().all(is_right), list(answers))
}
