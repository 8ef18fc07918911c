//! Switches whose gateway is a node, and the rules across such routers.

use std::collections::BTreeSet;
use std::net::IpAddr;

use plumbline_projection::Expectation;
use serde_json::json;

use crate::model::{Dice, reads_back_as_planned};
use crate::support::{Answer, Attempt, Lab, PING, Scenario, ask, tcp, udp};

const HOSTS: [&str; 5] = ["a1", "a2", "b1", "c1", "c2"];

/// `r1` joins `a` to `b`, and `r2` joins `b` to `c`. `N` in `subnet` stands for each switch's number.
fn chain(subnet: &str) -> Scenario {
    let net = |number: &str| subnet.replace('N', number);
    let mut scenario = Scenario::default();
    for (switch, number, router) in [("a", "1", "r1"), ("b", "2", "r1"), ("c", "3", "r2")] {
        let gateway = json!({"gateway": format!("provision.node.{router}")});
        scenario = scenario.switch(switch, &net(number)).extended(switch, gateway);
    }
    for host in HOSTS {
        scenario = scenario.node(host, &[&host[..1]]);
    }
    // The third address on `b`, after the gateway's and that of `b1`.
    let r2 = net("2").parse::<ipnet::IpNet>().unwrap();
    let r2 = r2.hosts().filter(|host| *host != r2.network()).nth(2);
    let routes = json!([{"to": net("3"), "via": r2}]);
    scenario
        .node("r1", &["a", "b"])
        .node("r2", &["b", "c"])
        .extended("r1", json!({"routing": {"forwarding": true, "routes": routes}}))
        .extended("r2", json!({"routing": {"forwarding": true}}))
        .extended("b1", json!({"routing": {"routes": routes}}))
}

fn agrees_with_the_kernel(subnet: &str, seeds: std::ops::Range<u64>) {
    let mut lab = Lab::new(&chain(subnet));
    let mut outcomes = BTreeSet::new();
    for seed in seeds {
        let mut dice = Dice(seed);
        let mut scenario = chain(subnet);
        for owner in HOSTS.into_iter().chain(["a", "b", "c", "r1", "r2"]) {
            scenario = scenario.rules(owner, &dice.rules(2));
        }
        println!("seed {seed}: {scenario:?}");
        lab.apply(&scenario);
        reads_back_as_planned(&lab);
        for probe in lab.blueprint.probes().into_iter().filter(|probe| probe.via.is_none()) {
            let from = lab.host(probe.from.as_str());
            let to = lab.host(probe.to.as_str());
            let attempt = Attempt::new(from, to, probe.target, (probe.protocol, probe.port));
            lab.expect(&attempt, &probe.expect);
        }
        for _ in 0..25 {
            let first = dice.below(5);
            let (from, to) = (HOSTS[first], HOSTS[(first + 1 + dice.below(4)) % 5]);
            let (protocol, port) = dice.pick(&[PING, tcp(22), tcp(80), udp(22), udp(80)]);
            let expected =
                lab.blueprint.connection(lab.nic(from), lab.nic(to), protocol, port).unwrap();
            lab.expect(&lab.attempt(from, to, (protocol, port)), &expected);
            outcomes.insert((from[..1] != to[..1], expected == Expectation::Pass));
        }
    }
    assert!(outcomes.contains(&(true, true)) && outcomes.contains(&(true, false)));
}

#[test]
fn rules_across_routers_agree_with_the_kernel_in_ipv4() {
    agrees_with_the_kernel("10.0.N.0/24", 0..6);
}

#[test]
fn rules_across_routers_agree_with_the_kernel_in_ipv6() {
    agrees_with_the_kernel("fd00:N::/64", 6..10);
}

#[test]
fn a_forged_source_gets_no_packet_past_a_rule_beyond_a_router() {
    let rules = ["allow in udp from=b", "deny in udp"];
    let lab = Lab::new(&chain("10.0.N.0/24").rules("c1", &rules));
    lab.passes("b1", "c1", udp(22));
    lab.denies("a1", "c1", udp(22), lab.counter("c1", 1));
    lab.host("a1")
        .ip("address add 10.0.2.77/32 dev eth0\nroute add 10.0.3.0/24 via 10.0.1.1 src 10.0.2.77");
    lab.denies("a1", "c1", udp(22), "forged".to_owned());
}

#[test]
fn a_source_from_beyond_a_router_does_not_pass_there_for_local() {
    let lab = Lab::new(&chain("10.0.N.0/24").rules("c", &["deny in udp"]));
    lab.host("a1")
        .ip("address add 10.0.3.77/32 dev eth0\nroute add 10.0.3.0/24 via 10.0.1.1 src 10.0.3.77");
    lab.denies("a1", "c1", udp(22), "forged".to_owned());
}

#[test]
fn the_platform_serves_names_on_such_a_switch_and_routes_nothing_whatever_opens_it() {
    let scenario = chain("10.0.N.0/24").switch("d", "10.0.4.0/24").node("d1", &["d"]);
    let scenario =
        scenario.link("d", &["a"]).rules("a", &["allow in any from=d", "allow out any to=d"]);
    let names = json!({"routing": {"names": ["www.corp.example"]}});
    // With `names` of its own, as a Compose service has, a machine asks our resolver and not dnsmasq.
    let lab = Lab::new(&scenario.extended("c1", names).extended("a2", json!({"names": {}})));
    let platform = IpAddr::from([10, 0, 1, 254]);
    let found = || Answer::Addresses(vec![lab.address("c1")]);
    assert_eq!(ask(lab.host("a1"), platform, "c1"), found());
    assert_eq!(ask(lab.host("a1"), platform, "www.corp.example"), found());
    assert_eq!(ask(lab.host("a2"), platform, "www.corp.example"), found());
    assert_eq!(ask(lab.host("a2"), platform, "c1"), Answer::NoSuchName);

    lab.denies("d1", "a1", PING, lab.switch("d").boundary_counter());
    lab.host("a1").ip("route replace default via 10.0.1.254");
    lab.denies("a1", "d1", PING, lab.switch("a").boundary_counter());
    lab.denies("a1", "c1", PING, lab.switch("a").boundary_counter());
    reads_back_as_planned(&lab);
}
