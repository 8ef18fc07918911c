//! Holds the pure model of reach, and the probes picked from it, against the real ruleset.

use std::collections::BTreeSet;

use plumbline_contracts::net::Protocol;
use plumbline_contracts::observed::RuleFacts;
use plumbline_projection::{Blueprint, Expectation, Rule};

use crate::support::{Attempt, Lab, PING, Scenario, tcp, udp};

const SWITCHES: [&str; 3] = ["a", "b", "c"];
const NODES: [(&str, &[&str]); 6] = [
    ("a1", &["a"]),
    ("a2", &["a"]),
    ("b1", &["b"]),
    ("b2", &["b"]),
    ("c1", &["c"]),
    ("both", &["c", "a"]),
];

/// SplitMix64, so that a seed means the same range for ever.
pub(crate) struct Dice(pub(crate) u64);

impl Dice {
    pub(crate) fn below(&mut self, bound: usize) -> usize {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ (self.0 >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        usize::try_from((mixed ^ (mixed >> 31)) >> 33).unwrap() % bound
    }

    pub(crate) fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }

    pub(crate) fn rules(&mut self, most: usize) -> Vec<String> {
        let ends = ["", "", "", "a", "b", "c"];
        let traffic = ["any", "icmp", "tcp", "udp", "tcp 22", "tcp 22 80", "udp 22", "udp 80"];
        let rule = |dice: &mut Self| {
            let (action, direction) =
                (dice.pick(&["allow", "deny"]), dice.pick(&["in", "out", "inout"]));
            let (traffic, from, to) = (dice.pick(&traffic), dice.pick(&ends), dice.pick(&ends));
            format!("{action} {direction} {traffic} from={from} to={to}")
        };
        (0..self.below(most + 1)).map(|_| rule(self)).collect()
    }

    fn scenario(&mut self, subnet: &str) -> Scenario {
        let mut scenario = Scenario::default();
        for (i, switch) in SWITCHES.into_iter().enumerate() {
            let links = &[SWITCHES[(i + 1) % 3]][..self.below(2)];
            scenario = scenario.switch(switch, &subnet.replace('N', &(i + 1).to_string()));
            scenario = scenario.link(switch, links).rules(switch, &self.rules(5));
        }
        for (node, switches) in NODES {
            scenario = scenario.node(node, switches).rules(node, &self.rules(3));
        }
        scenario
    }
}

fn facts(rules: &[Rule]) -> Vec<RuleFacts> {
    let facts = |rule: &Rule| {
        let Rule { direction, from, to, protocol, ports, action, .. } = rule.clone();
        RuleFacts { direction, from, to, protocol, ports, action }
    };
    rules.iter().map(facts).collect()
}

pub(crate) fn reads_back_as_planned(lab: &Lab) {
    let seen = lab.facts();
    assert_eq!(seen.faults, [""; 0]);
    for (address, network) in &lab.blueprint.networks {
        assert_eq!(seen.networks[address].rules, facts(&network.rules));
        assert_eq!(seen.networks[address].links, network.links);
    }
    for (name, instance) in &lab.blueprint.instances {
        let rules = seen.instance_rules.get(name).cloned().unwrap_or_default();
        assert_eq!(rules, facts(&instance.node.rules));
    }
}

/// Changes one range's rules again and again, and tries its probes and random connections each time.
fn agrees_with_the_kernel(subnet: &str, seeds: std::ops::Range<u64>) {
    let mut lab = Lab::new(&Dice(0).scenario(subnet));
    let mut outcomes = BTreeSet::new();
    for seed in seeds {
        let mut dice = Dice(seed);
        let scenario = dice.scenario(subnet);
        println!("seed {seed}: {scenario:?}");
        lab.apply(&scenario);
        // Its routes follow the links and the rules.
        lab.restart("both");
        reads_back_as_planned(&lab);
        for probe in lab.blueprint.probes() {
            let (from, to) = (lab.host(probe.from.as_str()), lab.host(probe.to.as_str()));
            let attempt = Attempt::new(from, to, probe.target, (probe.protocol, probe.port));
            lab.expect(&attempt, &probe.expect);
        }
        for _ in 0..25 {
            let first = dice.below(5);
            let (from, to) = (NODES[first].0, NODES[(first + 1 + dice.below(4)) % 5].0);
            let (protocol, port) = dice.pick(&[PING, tcp(22), tcp(80), tcp(9), udp(22), udp(80)]);
            let expected =
                lab.blueprint.connection(lab.nic(from), lab.nic(to), protocol, port).unwrap();
            lab.expect(&lab.attempt(from, to, (protocol, port)), &expected);
            outcomes.insert(match expected {
                Expectation::Pass => "pass".to_owned(),
                Expectation::Denied(counter) => counter.split('_').next().unwrap().to_owned(),
            });
        }
    }
    assert_eq!(outcomes, ["boundary", "pass", "rule"].map(String::from).into());
}

#[test]
fn agrees_with_the_kernel_in_ipv4() {
    agrees_with_the_kernel("10.0.N.0/24", 0..8);
}

#[test]
fn agrees_with_the_kernel_in_ipv6() {
    agrees_with_the_kernel("fd00:N::/64", 8..16);
}

/// Every counter that some connection between two single-homed hosts can move.
fn reachable_counters(blueprint: &Blueprint) -> BTreeSet<String> {
    let nics = || NODES[..5].iter().map(|(name, _)| &blueprint.instances[*name].nics[0]);
    let traffic = [22, 80, 9].into_iter().flat_map(|port| [tcp(port), udp(port)]).chain([PING]);
    let mut counters = BTreeSet::new();
    for (protocol, port) in traffic {
        for (from, to) in nics().flat_map(|from| nics().map(move |to| (from, to))) {
            match blueprint.connection(from, to, protocol, port) {
                Some(Expectation::Denied(counter)) if from != to => drop(counters.insert(counter)),
                _ => {}
            }
        }
    }
    counters
}

#[test]
fn every_denial_that_can_happen_has_a_probe() {
    for seed in 0..300 {
        let blueprint = Dice(seed).scenario("10.0.N.0/24").blueprint(&Blueprint::default());
        let probes = blueprint.probes();
        for counter in reachable_counters(&blueprint) {
            let expectation = Expectation::Denied(counter);
            let is_probed = probes.iter().any(|probe| probe.expect == expectation);
            assert!(is_probed, "seed {seed}: no probe for {expectation:?}");
        }
    }
}

#[test]
fn probes_a_rule_by_its_own_port_and_shows_that_it_opens_no_more() {
    let switches = Scenario::default().switch("dmz", "10.0.1.0/24").switch("lan", "10.0.2.0/24");
    let scenario = switches.node("web", &["dmz"]).node("db", &["lan"]);
    let scenario = scenario.rules("lan", &["allow in tcp 5432 from=dmz", "deny in udp"]);
    let blueprint = scenario.blueprint(&Blueprint::default());
    let [dmz, lan] =
        ["dmz", "lan"].map(|it| &blueprint.networks[&*format!("provision.network.{it}")]);
    let probes: Vec<_> = (blueprint.probes().into_iter())
        .map(|probe| (probe.from.to_string(), probe.protocol, probe.port, probe.expect))
        .collect();
    let expected = [
        ("web", Protocol::Tcp, 5432, Expectation::Pass),
        ("web", Protocol::Udp, 61001, Expectation::Denied(lan.counter(1))),
        ("web", Protocol::Tcp, 61001, Expectation::Denied(dmz.boundary_counter())),
        ("db", Protocol::Tcp, 61001, Expectation::Denied(lan.boundary_counter())),
    ];
    assert_eq!(
        probes,
        expected.map(|(from, protocol, port, it)| (from.to_owned(), protocol, port, it))
    );
}

#[test]
fn probes_grow_with_switches_and_rules_and_not_with_pairs() {
    let probes = |switches: usize, count: u64| {
        let mut scenario = Scenario::default();
        for i in 0..switches {
            let (switch, node) = (format!("s{i}"), format!("n{i}"));
            scenario = scenario.switch(&switch, &format!("10.0.{i}.0/24")).node(&node, &[&switch]);
            scenario = scenario.count(&node, count).rules(&node, &["deny in tcp 22"]);
        }
        scenario.blueprint(&Blueprint::default()).probes().len()
    };
    // For each switch: its node's rule, its inside, and its boundary.
    assert_eq!([probes(4, 2), probes(4, 50), probes(100, 2)], [12, 12, 300]);
}
