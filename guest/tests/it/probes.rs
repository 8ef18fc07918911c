//! Probes between two nodes.

use plumbline_contracts::net::Protocol::{self, Icmp, Tcp, Udp};
use plumbline_contracts::observed::Observed;
use plumbline_guest::probe;
use plumbline_projection::{Blueprint, Expectation, Probe};

use crate::lab::{Lab, blueprint, sh};

const SCENARIO: &str = "
name: lab
nodes:
  four: {type: switch}
  six: {type: switch}
  a: {type: compute, services: [{port: 80}, {port: 53, protocol: udp}]}
  b: {type: compute}
infrastructure:
  four: {properties: {cidr: 10.1.0.0/24, gateway: 10.1.0.1}}
  six: {properties: {cidr: 'fd00::/64', gateway: 'fd00::1'}}
  a:
    links: [four, six]
    properties: [{four: 10.1.0.10}, {six: 'fd00::a'}]
    acls: [{direction: in, protocol: tcp, ports: [22], action: deny}]
  b: {links: [four, six]}
";

async fn running() -> (Lab, Blueprint) {
    let range = blueprint(SCENARIO);
    let lab = Lab::start(&range).await;
    for instance in range.instances.values() {
        lab.converge(instance).await;
    }
    (lab, range)
}

fn from_b_to_a(range: &Blueprint, target: &str, protocol: Protocol, port: u16) -> Probe {
    let mut probe = range.probes().remove(0);
    probe.id = format!("{target} {protocol} {port}");
    (probe.from, probe.to) = ("b".parse().unwrap(), "a".parse().unwrap());
    (probe.target, probe.protocol, probe.port) = (target.parse().unwrap(), protocol, port);
    probe.expect = Expectation::Pass;
    probe
}

/// Each protocol and family, to a port that is served and to one that is not.
fn every_kind(range: &Blueprint) -> Vec<Probe> {
    let kinds = [(Tcp, 80), (Tcp, 81), (Udp, 53), (Udp, 54), (Icmp, 0)];
    let to = |target| kinds.map(|(protocol, port)| from_b_to_a(range, target, protocol, port));
    [to("10.1.0.10"), to("fd00::a")].concat()
}

/// For each probe, whether something listened and whether it was reached.
async fn outcomes(lab: &Lab, probes: &[Probe]) -> Vec<(bool, bool)> {
    let outcomes = probe(&lab.agents, probes).await;
    let outcome = |probe: &Probe| match &outcomes[&probe.id] {
        Observed::Value(facts, _) => (facts.listening, facts.reached),
        other => panic!("{}: {other:?}", probe.id),
    };
    probes.iter().map(outcome).collect()
}

#[tokio::test]
async fn an_open_path_is_reached_and_no_listener_stays() {
    let (lab, range) = running().await;
    let before = lab.observe(&range.instances["a"]).await.listeners;
    assert_eq!(outcomes(&lab, &every_kind(&range)).await, [(true, true); 10]);
    assert_eq!(lab.observe(&range.instances["a"]).await.listeners, before);
}

#[tokio::test]
async fn a_cut_path_is_not_reached_although_something_listens() {
    let (lab, range) = running().await;
    // Without neighbour discovery, packets leave for the sender's own MAC and arrive nowhere.
    sh(&lab.agents["b"], "ip link set eth0 arp off; ip link set eth1 arp off").await;
    let mut probes = every_kind(&range);
    probes.iter_mut().for_each(|probe| probe.expect = Expectation::Denied(String::new()));
    assert_eq!(outcomes(&lab, &probes).await, [(true, false); 10]);
}

#[tokio::test]
async fn a_udp_service_that_does_not_answer_is_still_reached() {
    let (lab, range) = running().await;
    lab.sh("kill -STOP $(ps | awk '/[s]tand-in udp/ {print $1}')").await;
    let probes = ["10.1.0.10", "fd00::a"].map(|target| from_b_to_a(&range, target, Udp, 53));
    assert_eq!(outcomes(&lab, &probes).await, [(true, true); 2]);
}

#[tokio::test]
async fn a_far_end_that_would_not_answer_is_not_listening() {
    let (lab, range) = running().await;
    lab.sh("echo 1 >/proc/sys/net/ipv4/icmp_echo_ignore_all").await;
    let probes =
        [from_b_to_a(&range, "10.1.0.10", Icmp, 0), from_b_to_a(&range, "10.1.0.77", Tcp, 80)];
    assert_eq!(outcomes(&lab, &probes).await, [(false, false); 2]);
}

#[tokio::test]
async fn a_probe_with_an_end_missing_is_not_observed() {
    let (mut lab, range) = running().await;
    lab.agents.remove("b");
    let outcomes = probe(&lab.agents, &[from_b_to_a(&range, "10.1.0.10", Tcp, 80)]).await;
    let outcomes: Vec<_> = outcomes.into_values().collect();
    assert_eq!(outcomes, [Observed::NotObserved("b is not running".into())]);
}
