//! A range's switches and machines in the words that a picture shows, with a verdict on each.

use std::collections::BTreeMap;

use plumbline_admission::Verdict;
use plumbline_contracts::net::{Direction, Protocol, RuleAction};
use plumbline_contracts::{Address, Digest, Inputs, Resource, ResourceType, printable};
use plumbline_projection::{
    Allocations, Blueprint, Boot, Fault, Instance, Network, Reading, Reference, Settings,
};
use serde::{Deserialize, Serialize};

/// A node with more instances than this is drawn once.
const MOST_COPIES: usize = 4;

/// The switches, machines and rules of a range or a scenario.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Topology {
    pub(crate) name: String,
    /// Whether the verdicts are those of a simulation.
    pub(crate) simulation: bool,
    pub(crate) switches: Vec<Switch>,
    pub(crate) machines: Vec<Machine>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Switch {
    pub(crate) name: String,
    /// Its subnet, its gateway and its way out.
    pub(crate) facts: Vec<String>,
    /// Its rules in order, then its links.
    pub(crate) rules: Vec<Rule>,
    pub(crate) verdict: Option<Verdict>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Rule {
    pub(crate) kind: RuleKind,
    /// What it matches, such as `tcp 80`.
    pub(crate) traffic: String,
    /// Where, such as `from office`.
    pub(crate) place: String,
    /// The other switch, if it is a switch's rule on traffic between the two.
    pub(crate) peer: Option<String>,
    /// Whether that traffic comes from the other switch.
    pub(crate) inward: bool,
}

#[derive(Clone, Copy, Debug, derive_more::Display, PartialEq, Eq, Serialize, Deserialize)]
#[display(rename_all = "kebab-case")]
#[serde(rename_all = "kebab-case")]
pub(crate) enum RuleKind {
    Allow,
    Deny,
    Link,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Machine {
    pub(crate) name: String,
    /// How many instances it stands for.
    pub(crate) copies: usize,
    pub(crate) nics: Vec<Nic>,
    /// Its image, its services, and those of its instances that are not verified.
    pub(crate) facts: Vec<String>,
    pub(crate) rules: Vec<Rule>,
    pub(crate) verdict: Option<Verdict>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Nic {
    pub(crate) switch: String,
    pub(crate) address: String,
}

/// The worst verdict on each switch, by address, and on each instance, by name.
#[derive(Default)]
pub(crate) struct Verdicts {
    pub(crate) switches: BTreeMap<Address, Verdict>,
    pub(crate) instances: BTreeMap<String, Verdict>,
}

pub(crate) fn worse(a: Verdict, b: Verdict) -> Verdict {
    if a == Verdict::Diverged || b == Verdict::Verified { a } else { b }
}

/// Such as `1 switch` or `2 switches`.
pub(crate) fn count(number: usize, one: &str, many: &str) -> String {
    format!("{number} {}", if number == 1 { one } else { many })
}

impl Topology {
    /// What `resources` ask for, with the addresses that a first apply would give. It needs no image or backend.
    pub fn planned<'a>(
        name: &str,
        resources: impl IntoIterator<Item = &'a Resource>,
    ) -> Result<Self, Vec<Fault>> {
        let is_drawn =
            |it: &&Resource| matches!(it.resource_type, ResourceType::Network | ResourceType::Node);
        let reading = Reading::of(resources.into_iter().filter(is_drawn))?;
        let mut settings = Settings::default();
        let mut inputs = Inputs::default();
        settings.egress = true;
        for (address, reference) in reading.references(&settings) {
            // Only an image's name is drawn, so any digest will do.
            if matches!(reference, Reference::Image { .. }) {
                inputs.images.insert(address.clone(), Digest::of(""));
            }
        }
        let blueprint = reading.blueprint(&inputs, &Allocations::default(), &settings)?;
        Ok(Self::of(name, &blueprint, None))
    }

    pub(crate) fn of(name: &str, blueprint: &Blueprint, verdicts: Option<&Verdicts>) -> Self {
        let describer = Describer { blueprint, verdicts };
        let mut nodes = BTreeMap::<_, Vec<_>>::new();
        for instance in blueprint.instances.values() {
            nodes.entry(&instance.node.address).or_default().push(instance);
        }
        let mut nodes = Vec::from_iter(nodes.into_values());
        for copies in &mut nodes {
            copies.sort_by_cached_key(|instance| natural(instance.name.as_str()));
        }
        nodes.sort_by_cached_key(|copies| natural(copies[0].node.address.as_str()));
        let groups = nodes.iter().flat_map(|copies| {
            copies.chunks(if copies.len() > MOST_COPIES { copies.len() } else { 1 })
        });
        // By subnet, since authors tend to number their networks from the outside in.
        let mut networks: Vec<_> = blueprint.networks.values().collect();
        networks.sort_by_key(|it| (it.subnet.is_none(), it.subnet.map(|subnet| subnet.net)));
        Self {
            name: printable(name),
            simulation: false,
            switches: networks.into_iter().map(|network| describer.switch(network)).collect(),
            machines: groups.map(|copies| describer.machine(copies)).collect(),
        }
    }

    pub(crate) fn is_observed(&self) -> bool {
        self.switches.iter().any(|it| it.verdict.is_some())
            || self.machines.iter().any(|it| it.verdict.is_some())
    }

    /// Such as `3 machines on 2 switches, as planned`.
    pub(crate) fn caption(&self) -> String {
        let machines = count(self.machines.iter().map(|it| it.copies).sum(), "machine", "machines");
        let state = match (self.is_observed(), self.simulation) {
            (false, _) => "as planned; nothing was observed",
            (true, false) => "as planned, with verdicts",
            (true, true) => "as planned, with a simulation's verdicts",
        };
        format!("{machines} on {}, {state}", count(self.switches.len(), "switch", "switches"))
    }
}

impl Rule {
    pub(crate) fn text(&self) -> String {
        let words = [&self.kind.to_string(), self.traffic.as_str(), &self.place];
        words.into_iter().filter(|it| !it.is_empty()).collect::<Vec<_>>().join(" ")
    }
}

struct Describer<'a> {
    blueprint: &'a Blueprint,
    verdicts: Option<&'a Verdicts>,
}

impl Describer<'_> {
    fn name(&self, switch: &Address) -> String {
        printable(self.blueprint.networks.get(switch).map_or(switch.as_str(), |it| &it.name))
    }

    fn switch(&self, network: &Network) -> Switch {
        let way_out = match (network.egress, self.verdicts) {
            (false, _) => "no way out",
            (true, None) if network.domains.is_some() => "listed domains if egress is on",
            (true, Some(_)) if network.domains.is_some() => "reaches listed domains only",
            (true, None) => "a way out if egress is on",
            (true, Some(_)) => "has a way out",
        };
        let facts = match network.subnet {
            Some(it) if let Some(router) = network.routers.get(&it.gateway) => {
                vec![format!("{} gateway {}", it.net, it.gateway), format!("routed by {router}")]
            }
            Some(it) => vec![format!("{} gateway {}", it.net, it.gateway), way_out.to_owned()],
            None => vec!["layer 2 only".to_owned()],
        };
        let links = network.links.iter().map(|other| Rule {
            kind: RuleKind::Link,
            traffic: String::new(),
            place: format!("with {}", self.name(other)),
            peer: Some(self.name(other)),
            inward: true,
        });
        let rules = network.rules.iter().map(|rule| self.rule(rule, Some(&network.address)));
        Switch {
            name: self.name(&network.address),
            facts,
            rules: rules.chain(links).collect(),
            verdict: self.verdicts.map(|all| or_unverified(all.switches.get(&network.address))),
        }
    }

    fn rule(&self, rule: &plumbline_projection::Rule, switch: Option<&Address>) -> Rule {
        let crossing = |far: &Option<Address>, near: &Option<Address>, against: Direction| {
            let far = far.as_ref()?;
            let own = switch?;
            let crosses = far != own && near.as_ref().is_none_or(|it| it == own);
            if crosses && rule.direction != against { Some(self.name(far)) } else { None }
        };
        let from = crossing(&rule.from, &rule.to, Direction::Out);
        let inward = from.is_some();
        let peer = from.or_else(|| crossing(&rule.to, &rule.from, Direction::In));
        let ports: Vec<_> = rule.ports.iter().map(u16::to_string).collect();
        let traffic = match rule.protocol {
            Protocol::Any => "all".to_owned(),
            protocol => format!("{protocol} {}", ports.join(", ")).trim_end().to_owned(),
        };
        let direction = match rule.direction {
            _ if peer.is_some() => None,
            Direction::InOut => Some("in and out".to_owned()),
            direction => Some(direction.to_string()),
        };
        let ends = [("from", &rule.from), ("to", &rule.to)].into_iter();
        let ends =
            ends.filter_map(|(word, end)| Some(format!("{word} {}", self.name(end.as_ref()?))));
        Rule {
            kind: if rule.action == RuleAction::Deny { RuleKind::Deny } else { RuleKind::Allow },
            traffic,
            place: direction.into_iter().chain(ends).collect::<Vec<_>>().join(" "),
            peer,
            inward,
        }
    }

    /// `copies` are instances of one node, and there is at least one.
    fn machine(&self, copies: &[&Instance]) -> Machine {
        let first = copies[0];
        let node = &copies[0].node;
        let name = match first.name.as_str().rsplit_once('-') {
            Some((stem, _)) if copies.len() > 1 => format!("{stem} ×{}", copies.len()),
            _ => first.name.to_string(),
        };
        let nics = first.nics.iter().enumerate().map(|(place, nic)| {
            let all = || copies.iter().filter_map(|it| Some(it.nics.get(place)?.address?.addr()));
            let address = match all().min().zip(all().max()) {
                None => "no address".to_owned(),
                Some((low, high)) if low == high => low.to_string(),
                Some((low, high)) => format!("{low} – {high}"),
            };
            Nic { switch: self.name(&nic.network), address }
        });

        let mut facts = Vec::new();
        if let Boot::Image { name, .. } = &node.boot {
            facts.push(format!("image {}", printable(name)));
        }
        let services = node.services.iter().map(|service| {
            let udp = if service.protocol == Protocol::Udp { "/udp" } else { "" };
            format!("{}:{}{udp}", printable(&service.name), service.port)
        });
        let services: Vec<_> = services.collect();
        if !services.is_empty() {
            facts.push(services.join(" "));
        }

        let verdict_on = |it: &Instance| {
            self.verdicts.map(|all| or_unverified(all.instances.get(it.name.as_str())))
        };
        for verdict in [Verdict::Diverged, Verdict::Unverified] {
            let such =
                copies.iter().filter(|it| copies.len() > 1 && verdict_on(it) == Some(verdict));
            facts.extend(match such.collect::<Vec<_>>()[..] {
                [] => None,
                [one] => Some(format!("{} {verdict}", one.name)),
                ref many => Some(format!("{} {verdict}", many.len())),
            });
        }
        Machine {
            name,
            copies: copies.len(),
            nics: nics.collect(),
            facts,
            rules: node.rules.iter().map(|rule| self.rule(rule, None)).collect(),
            verdict: copies.iter().filter_map(|it| verdict_on(it)).reduce(worse),
        }
    }
}

fn or_unverified(verdict: Option<&Verdict>) -> Verdict {
    verdict.copied().unwrap_or(Verdict::Unverified)
}

/// What names are sorted by, so that `web-2` comes before `web-10`.
pub(crate) fn natural(name: &str) -> (String, usize, String) {
    let stem = name.trim_end_matches(|it: char| it.is_ascii_digit());
    (stem.to_owned(), name.len(), name.to_owned())
}
