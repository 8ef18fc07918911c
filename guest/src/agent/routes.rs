//! The routes of the guest's NICs. Those that hold for one NIC's address alone are in a table of that NIC's.

use crate::failure::{Context, Result};
use crate::netlink::{Link, MAIN_TABLE, Netlink, Route, Rule};
use crate::wire::{Nic, Prefix, SeenRoute};

/// A NIC's table has this number plus the index of its link. Tables that people number by hand are far below.
const FIRST_TABLE: u32 = 70_000;

/// The routes and the rules that some NICs are to have.
#[derive(Default)]
pub(crate) struct Routing {
    routes: Vec<Route>,
    rules: Vec<Rule>,
}

impl Routing {
    /// Leaves out each of `nics` that is not among `links`.
    pub(crate) fn of(nics: &[Nic], links: &[(&Nic, Link)]) -> Self {
        let mut routing = Self::default();
        for nic in nics {
            if let Some((_, link)) = links.iter().find(|(other, _)| other.mac == nic.mac) {
                routing.add(nic, link.index);
            }
        }
        routing
    }

    fn add(&mut self, nic: &Nic, link: u32) {
        let own = FIRST_TABLE.saturating_add(link);
        // The kernel adds these with the addresses. If one was deleted, no route through a gateway can be added.
        let subnets = nic.addresses.iter().map(|address| (address.network(), None, MAIN_TABLE));
        let shared = nic.routes.iter().map(|&(to, via)| (to, Some(via), MAIN_TABLE));
        let private = nic.own_routes.iter().map(|&(to, via)| (to, Some(via), own));
        let all = subnets.chain(shared).chain(private);
        self.routes.extend(all.map(|(to, via, table)| Route { link, to, via, table }));
        if !nic.own_routes.is_empty() {
            self.rules.extend(nic.addresses.iter().map(|it| Rule { from: it.address, table: own }));
        }
    }

    /// All that this has and `other` lacks.
    pub(crate) fn without(&self, other: &Self) -> Self {
        Self {
            routes: self.routes.iter().filter(|it| !other.routes.contains(it)).copied().collect(),
            rules: self.rules.iter().filter(|it| !other.rules.contains(it)).copied().collect(),
        }
    }

    /// The routes through another gateway, to where this has one of its own.
    pub(crate) fn rivals(&self, netlink: &Netlink) -> Result<Self> {
        let competes = |found: &Route| {
            self.routes.iter().filter(|ours| ours.via.is_some()).any(|ours| {
                // A default route of the other IP version is faulted too.
                let are_defaults = ours.to.length == 0 && found.to.length == 0;
                ours.table == found.table && (ours.to == found.to || are_defaults)
            })
        };
        let mut routes = netlink.routes()?;
        routes.retain(|it| it.via.is_some() && competes(it) && !self.routes.contains(it));
        Ok(Self { routes, rules: Vec::new() })
    }

    /// Takes out of the kernel as much of this as it has. A subnet's route goes with its address.
    pub(crate) fn remove(&self, netlink: &Netlink, changes: &mut Vec<String>) -> Result {
        for rule in netlink.rules()?.into_iter().filter(|it| self.rules.contains(it)) {
            netlink.remove_rule(rule).context(format_args!("remove the rule for {}", rule.from))?;
            changes.push(format!("removed the routing rule for {}", rule.from));
        }
        for route in netlink.routes()?.into_iter().filter(|it| self.routes.contains(it)) {
            let Some(via) = route.via else { continue };
            let to = route.to;
            netlink.remove_route(route).context(format_args!("remove the route to {to}"))?;
            changes.push(format!("removed the route to {to} via {via}"));
        }
        Ok(())
    }

    /// A gateway's address may have passed between the platform and a node.
    pub(crate) fn forget_gateways(&self, netlink: &Netlink) -> Result {
        for route in &self.routes {
            if let Some(via) = route.via {
                let forgotten = netlink.forget_neighbour(route.link, via);
                forgotten.context(format_args!("forget the hardware address of {via}"))?;
            }
        }
        Ok(())
    }

    /// Puts into the kernel as much of this as it lacks.
    pub(crate) fn install(&self, netlink: &Netlink, changes: &mut Vec<String>) -> Result {
        let missing = self.without(&Self { routes: netlink.routes()?, rules: netlink.rules()? });
        for rule in missing.rules {
            let doing = format!("add a routing rule for {}, which needs policy routing", rule.from);
            netlink.add_rule(rule).context(doing)?;
            changes.push(format!("added the routing rule for {}", rule.from));
        }
        for route in missing.routes {
            netlink.add_route(route).context(format_args!("add the route to {}", route.to))?;
            changes.push(format!("added the route to {}", route.to));
        }
        Ok(())
    }
}

/// The routes through a gateway to `destinations` that are in force, for all packets or for one address's.
pub(crate) fn see(netlink: &Netlink, destinations: &[Prefix]) -> Result<Vec<SeenRoute>> {
    if destinations.is_empty() {
        return Ok(Vec::new());
    }
    let rules = netlink.rules()?;
    let seen = |Route { to, via, table, .. }| {
        let from = match table {
            MAIN_TABLE => None,
            FIRST_TABLE.. => Some(rules.iter().find(|rule| rule.table == table)?.from),
            _ => return None,
        };
        Some(SeenRoute { to, via: via?, from })
    };
    let asked = netlink.routes()?.into_iter().filter(|route| destinations.contains(&route.to));
    Ok(asked.filter_map(seen).collect())
}
