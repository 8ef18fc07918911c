//! What passes and what does not, stated case by case and not taken from the model.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};

use plumbline_projection::Expectation;

use crate::support::{Attempt, Lab, PING, Scenario, eventually, tcp, udp};

/// Runs `check` on the switches `a`, `b` and `c`, each with two hosts, in IPv4 and then in IPv6.
fn in_both_versions(shape: impl Fn(Scenario) -> Scenario, check: impl Fn(&Lab)) {
    for subnet in ["10.0.N.0/24", "fd00:N::/64"] {
        let mut scenario = Scenario::default();
        for (number, switch) in [("1", "a"), ("2", "b"), ("3", "c")] {
            scenario = scenario.switch(switch, &subnet.replace('N', number));
            scenario = scenario.node(&format!("{switch}1"), &[switch]);
            scenario = scenario.node(&format!("{switch}2"), &[switch]);
        }
        let lab = Lab::new(&shape(scenario));
        check(&lab);
        assert_eq!(lab.facts().faults, [""; 0]);
    }
}

#[test]
fn a_switch_is_open_inside_and_closed_to_the_others() {
    in_both_versions(
        |scenario| scenario,
        |lab| {
            for traffic in [tcp(80), udp(69), PING] {
                lab.passes("a1", "a2", traffic);
                lab.denies("a1", "b1", traffic, lab.switch("a").boundary_counter());
            }
        },
    );
}

#[test]
fn a_link_opens_both_ways_and_no_further() {
    in_both_versions(
        |scenario| scenario.link("a", &["b"]).link("b", &["c"]),
        |lab| {
            for traffic in [tcp(80), udp(69), PING] {
                lab.passes("a1", "b1", traffic);
                lab.passes("b1", "a1", traffic);
            }
            lab.denies("a1", "c1", tcp(80), lab.switch("a").boundary_counter());
        },
    );
}

#[test]
fn an_allow_that_names_a_switch_opens_just_what_it_matches() {
    in_both_versions(
        |scenario| {
            (scenario.rules("b", &["allow in tcp 80 from=a", "allow in tcp 81"]))
                .rules("c", &["allow out udp to=a"])
                .rules("b2", &["allow in any from=c"])
        },
        |lab| {
            let edge = |switch| lab.switch(switch).boundary_counter();
            lab.passes("a1", "b1", tcp(80));
            lab.denies("a1", "b1", udp(80), edge("a"));
            lab.denies("a1", "b1", tcp(81), edge("a"));
            lab.denies("b1", "a1", tcp(80), edge("b"));
            lab.passes("c1", "a1", udp(7));
            lab.denies("a1", "c1", udp(7), edge("a"));
            lab.denies("c1", "b2", tcp(80), edge("c"));
        },
    );
}

#[test]
fn the_first_match_decides_and_an_unmatched_packet_passes() {
    in_both_versions(
        |scenario| scenario.rules("a2", &["deny in tcp 22", "allow in tcp 22 80", "deny in tcp"]),
        |lab| {
            lab.denies("a1", "a2", tcp(22), lab.counter("a2", 0));
            lab.passes("a1", "a2", tcp(80));
            lab.denies("a1", "a2", tcp(81), lab.counter("a2", 2));
            lab.passes("a1", "a2", udp(22));
        },
    );
}

#[test]
fn a_packet_must_pass_every_list_on_its_way() {
    in_both_versions(
        |scenario| {
            (scenario.link("a", &["b"]))
                .rules("a1", &["deny out tcp 1", "allow out any"])
                .rules("a", &["deny out tcp 2", "allow out any"])
                .rules("b", &["deny in tcp 3", "allow in any"])
                .rules("b1", &["deny in tcp 4"])
        },
        |lab| {
            lab.denies("a1", "b1", tcp(1), lab.counter("a1", 0));
            lab.denies("a1", "b1", tcp(2), lab.switch("a").counter(0));
            lab.denies("a1", "b1", tcp(3), lab.switch("b").counter(0));
            lab.denies("a1", "b1", tcp(4), lab.counter("b1", 0));
            lab.passes("a1", "b1", tcp(5));
        },
    );
}

#[test]
fn answers_pass_a_list_that_denies_everything_inward() {
    in_both_versions(
        |scenario| scenario.link("a", &["b"]).rules("a1", &["deny in any"]),
        |lab| {
            for (other, traffic) in [("a2", tcp(80)), ("a2", udp(7)), ("b1", udp(7)), ("b1", PING)]
            {
                lab.passes("a1", other, traffic);
                lab.denies(other, "a1", traffic, lab.counter("a1", 0));
            }
        },
    );
}

#[test]
fn only_a_switch_rule_from_the_switch_itself_holds_inside_it() {
    in_both_versions(
        |scenario| scenario.rules("a", &["deny inout tcp 22 from=a", "deny inout any"]),
        |lab| {
            lab.denies("a1", "a2", tcp(22), lab.switch("a").counter(0));
            lab.passes("a1", "a2", tcp(80));
        },
    );
}

#[test]
fn rules_hold_on_link_local_addresses_and_on_a_plain_switch() {
    let scenario = Scenario::default().switch("wire", "").node("a", &["wire"]).node("b", &["wire"]);
    let lab = Lab::new(&scenario.rules("b", &["allow in tcp 80", "deny in any"]));
    lab.host("a").ip("address add 192.168.7.1/24 dev eth0\naddress add fe80::a/64 dev eth0");
    lab.host("b").ip("address add 192.168.7.2/24 dev eth0\naddress add fe80::b/64 dev eth0");
    for address in ["192.168.7.2", "fe80::b"] {
        let attempt = |it| Attempt::new(lab.host("a"), lab.host("b"), address.parse().unwrap(), it);
        lab.expect(&attempt(tcp(80)), &Expectation::Pass);
        lab.expect(&attempt(udp(80)), &Expectation::Denied(lab.counter("b", 1)));
    }
}

#[test]
fn a_guest_may_route_between_plain_switches_with_state_kept_on_each() {
    let scenario = Scenario::default().switch("left", "").switch("right", "");
    let scenario = scenario.node("a", &["left"]).node("router", &["left", "right"]);
    let lab = Lab::new(&scenario.node("b", &["right"]).rules("a", &["deny in any"]));
    lab.host("router").ip("address add 10.1.0.1/24 dev eth0\naddress add 10.2.0.1/24 dev eth1");
    lab.host("router").set("ipv4/ip_forward", "1");
    lab.host("a").ip("address add 10.1.0.2/24 dev eth0\nroute add default via 10.1.0.1");
    lab.host("b").ip("address add 10.2.0.2/24 dev eth0\nroute add default via 10.2.0.1");
    let attempt = Attempt::new(lab.host("a"), lab.host("b"), [10, 2, 0, 2].into(), tcp(80));
    lab.expect(&attempt, &Expectation::Pass);
}

#[test]
fn a_denied_datagram_does_not_spoil_the_allowed_way_between_the_same_ports() {
    in_both_versions(
        |scenario| scenario.rules("b", &["allow in udp 123 from=a"]),
        |lab| {
            let (a, b) = ((lab.address("a1"), 123), (lab.address("b1"), 123));
            let (at_a, at_b) = (lab.host("a1").udp(a), lab.host("b1").udp(b));
            eventually("b1 is denied", || {
                at_b.send_to(b"early", a).unwrap();
                lab.count(&lab.switch("b").boundary_counter()) > 0
            });
            eventually("a1 gets through", || {
                at_a.send_to(b"x", b).is_ok() && at_b.recv(&mut [0]).is_ok()
            });
            eventually("b1 may answer", || {
                at_b.send_to(b"x", a).is_ok() && at_a.recv(&mut [0]).is_ok()
            });
        },
    );
}

#[test]
fn a_change_keeps_allowed_connections_and_cuts_those_it_denies() {
    let scenario = Scenario::default().switch("lan", "10.0.1.0/24").node("server", &["lan"]);
    let scenario = scenario.node("client", &["lan"]).rules("client", &["deny in any"]);
    let mut lab = Lab::new(&scenario);
    let address = (lab.address("server"), 80);
    let listener = lab.host("server").within(|| TcpListener::bind(address).unwrap());
    let mut client = lab.host("client").within(|| TcpStream::connect(address).unwrap());
    let mut server = listener.accept().unwrap().0;
    client.set_read_timeout(Some(std::time::Duration::from_secs(60))).unwrap();

    // The new parts sort first, and the server speaks first, so only kept state lets it through.
    let scenario = scenario.switch("a-switch", "10.0.0.0/24").node("a-node", &["lan"]);
    lab.apply(&scenario.clone().rules("server", &["deny in tcp 22"]));
    server.write_all(b"x").unwrap();
    client.read_exact(&mut [0]).unwrap();

    lab.apply(&scenario.rules("server", &["deny in tcp 80"]));
    client.write_all(b"x").unwrap();
    eventually("the old connection is denied", || lab.count(&lab.counter("server", 0)) > 0);
    server.set_nonblocking(true).unwrap();
    assert!(server.read(&mut [0]).is_err());
}
