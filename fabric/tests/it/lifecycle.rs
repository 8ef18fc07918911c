//! Building, changing and removing a network.

use std::collections::BTreeSet;
use std::fs;

use plumbline_contracts::observed::Observed;
use plumbline_fabric::{Error, Fabric, Options};
use plumbline_projection::Blueprint;

use crate::support::{Lab, Scenario, Space, UID, is_alive, tcp};

pub(crate) fn shop() -> Scenario {
    let (front, back) = ("corporate-network-a", "corporate-network-b");
    (Scenario::default().switch(front, "10.0.1.0/24").switch(back, "10.0.2.0/24"))
        .switch("six", "fd00:6::/64")
        .link(front, &[back])
        .node("client", &[front])
        .node("web", &[back, "six"])
        .rules(back, &["deny inout udp"])
        .rules("web", &["allow in tcp 80", "deny in any"])
}

/// Links with their indexes, rules with their handles: whatever is made again gets new ones.
fn identity(space: &Space) -> String {
    // The kernel takes up to a second to give a new link its state.
    space.run("ip", &["-oneline", "link"], "").replace("state UNKNOWN", "state UP")
        + &space.run("ip", &["-oneline", "address"], "")
        + &space.run("nft", &["--handle", "--stateless", "list", "ruleset"], "")
}

#[test]
fn reports_what_the_kernel_holds() {
    let lab = Lab::new(&shop());
    let facts = lab.facts();
    assert_eq!(facts.faults, [""; 0]);
    assert_eq!(facts.networks.len(), 3);
    let (front, back) = (lab.switch("corporate-network-a"), lab.switch("corporate-network-b"));
    let seen = &facts.networks[&back.address];
    assert!(seen.up && !seen.egress);
    assert_eq!(seen.gateways, ["10.0.2.1/24".parse().unwrap()].into());
    assert_eq!(seen.ports, ["web".parse().unwrap()].into());
    assert_eq!(seen.links, [front.address.clone()].into());
    assert_eq!((seen.rules.len(), facts.instance_rules["web"].len()), (1, 2));
    let six = &facts.networks[&lab.switch("six").address];
    assert_eq!(six.gateways, ["fd00:6::1/64".parse().unwrap()].into());
}

#[test]
fn an_unchanged_apply_touches_nothing() {
    let lab = Lab::new(&shop());
    lab.denies("client", "web", tcp(22), lab.counter("web", 1));
    let written = || fs::metadata(lab.dir.join("rules.nft")).unwrap().modified().unwrap();
    let state = || (identity(&lab.inside()), lab.helper("dnsmasq"), written());
    let before = state();
    lab.converge();
    assert_eq!(state(), before);
    assert!(lab.count(&lab.counter("web", 1)) > 0);
}

#[test]
fn a_changed_rule_leaves_dnsmasq_running() {
    let mut lab = Lab::new(&shop());
    let before = lab.helper("dnsmasq");
    lab.apply(&shop().rules("web", &["deny in tcp 80"]));
    lab.denies("client", "web", tcp(80), lab.counter("web", 0));
    lab.passes("client", "web", tcp(22));
    assert_eq!(lab.helper("dnsmasq"), before);
}

#[test]
fn a_switch_changes_its_subnet_or_goes() {
    let mut lab = Lab::new(&shop().switch("spare", "10.0.8.0/24").switch("plain", "10.0.7.0/24"));
    lab.apply(&shop().switch("plain", "").switch("six", "10.0.8.0/25"));
    let facts = lab.facts();
    assert_eq!((facts.faults.as_slice(), facts.networks.len()), (&[][..], 4));
    let gateways = |name| &facts.networks[&lab.switch(name).address].gateways;
    assert_eq!(gateways("six"), &["10.0.8.1/25".parse().unwrap()].into());
    assert_eq!(gateways("plain"), &BTreeSet::new());
}

#[test]
fn a_removed_node_is_unplugged_and_going_back_plugs_it_in() {
    let mut lab = Lab::new(&shop());
    let earlier = lab.blueprint.clone();
    lab.apply(&shop().without("client"));
    assert!(lab.host("client").ip("link show dev eth0").contains("NO-CARRIER"));
    assert_eq!(lab.facts().faults, [""; 0]);
    lab.blueprint = earlier;
    lab.converge();
    lab.passes("client", "web", tcp(80));
}

#[test]
fn a_new_port_replaces_the_old_one_and_spares_its_neighbours() {
    let mut lab = Lab::new(&shop());
    lab.restart("web");
    lab.passes("client", "web", tcp(80));
    assert_eq!(lab.facts().faults, [""; 0]);
}

#[test]
fn attaches_a_tap_and_may_be_asked_again() {
    let lab = Lab::new(&shop());
    lab.workshop.ip("tuntap add name tap0 mode tap");
    for _ in 0..2 {
        lab.fabric.attach(lab.workshop.path(), "tap0", lab.nic("client")).unwrap();
    }
    assert!(lab.inside().run("ip", &["-details", "link"], "").contains("tun type tap"));
    assert_eq!(lab.facts().networks[&lab.nic("client").network].ports.len(), 1);
}

#[test]
fn refuses_a_port_whose_rules_are_not_in_force() {
    let lab = Lab::new(&shop());
    let later = shop().node("late", &["six"]).blueprint(&lab.blueprint);
    lab.workshop.ip("tuntap add name tap0 mode tap");
    let nic = &later.instances["late"].nics[0];
    let refusal = lab.fabric.attach(lab.workshop.path(), "tap0", nic);
    assert!(matches!(refusal, Err(Error::UnplannedNic { .. })));
    assert!(lab.workshop.ip("link show").contains("tap0"));

    lab.fabric.converge(&later, &lab.options).unwrap();
    let refusal = lab.fabric.attach(lab.workshop.path(), "tap9", nic).unwrap_err();
    assert!(refusal.to_string().contains("tap9"), "{refusal}");
}

#[test]
fn two_copies_run_side_by_side() {
    let (open, closed) = (Lab::new(&shop()), Lab::new(&shop().rules("web", &["deny in any"])));
    assert_eq!(open.nic("web"), closed.nic("web"));
    open.passes("client", "web", tcp(80));
    closed.denies("client", "web", tcp(80), closed.counter("web", 0));
}

#[test]
fn never_touches_the_host() {
    let host = Space::new();
    let settings =
        ["ipv4/ip_forward", "ipv6/conf/all/forwarding", "bridge/bridge-nf-call-iptables"];
    settings.iter().for_each(|key| host.set(key, "0"));
    let before = identity(&host);
    let lab = host.within(|| Lab::new(&shop()));
    lab.passes("client", "web", tcp(80));
    assert_eq!(identity(&host), before);
    for key in settings {
        assert_eq!(host.within(|| fs::read(format!("/proc/sys/net/{key}")).unwrap()), b"0\n");
    }
}

#[test]
fn destroy_leaves_nothing_and_may_be_repeated() {
    let lab = Lab::new(&shop());
    let dnsmasq = lab.helper("dnsmasq");
    for _ in 0..2 {
        lab.fabric.destroy().unwrap();
        assert!(!is_alive(dnsmasq) && !lab.dir.exists());
        assert!(matches!(lab.fabric.observe().unwrap(), Observed::Absent(_)));
    }
    let home = lab.dir.ancestors().nth(9).unwrap().to_str().unwrap();
    assert!(!fs::read_to_string("/proc/self/mountinfo").unwrap().contains(home));
    // A veth pair dies with the namespace that held its other end.
    crate::support::eventually("the namespace is gone", || {
        !lab.host("client").ip("link show").contains("eth0")
    });
}

#[test]
fn destroy_spares_a_file_that_is_not_its_own() {
    let lab = Lab::new(&shop());
    fs::write(lab.dir.join("notes"), "mine").unwrap();
    lab.fabric.destroy().unwrap();
    assert_eq!(fs::read_dir(&lab.dir).unwrap().count(), 1);
}

#[test]
fn a_range_with_no_switch_is_an_empty_namespace() {
    let lab = Lab::new(&Scenario::default().node("alone", &[]).rules("alone", &["deny in any"]));
    let facts = lab.facts();
    assert!(facts.faults.is_empty() && facts.networks.is_empty());
    assert_eq!(facts.instance_rules["alone"].len(), 1);
}

#[test]
fn builds_a_full_switch_with_rules_on_every_node() {
    let mut scenario = Scenario::default().switch("lan", "10.0.0.0/16");
    for node in (0..1022).map(|i| format!("pc{i}")) {
        scenario = scenario.node(&node, &["lan"]).rules(&node, &["allow in tcp 22", "deny in any"]);
    }
    let mut lab = Lab::empty(Options::default());
    lab.blueprint = scenario.blueprint(&lab.blueprint);
    lab.converge();
    let facts = lab.facts();
    assert_eq!((facts.faults.len(), facts.instance_rules.len()), (0, 1022));
}

#[test]
fn refuses_what_it_cannot_build_before_any_effect() {
    let lab = Lab::empty(Options::default());
    let blueprint = |scenario: Scenario| scenario.blueprint(&Blueprint::default());
    let crowd = Scenario::default().switch("lan", "10.0.0.0/16").node("pc", &["lan"]);
    let mut injected = blueprint(shop());
    injected.instances.get_mut("web").unwrap().hostname = "web\nserver=10.0.0.9".into();
    let cases = [
        (UID, blueprint(crowd.count("pc", 1023)), "1022"),
        (UID, blueprint(shop().external("six")), "egress is off"),
        (UID, injected, "no host name"),
        (0, blueprint(shop()), "root"),
    ];
    for (uid, blueprint, reason) in cases {
        let refusal = Fabric::new(&lab.dir, uid).converge(&blueprint, &lab.options).unwrap_err();
        assert!(refusal.to_string().contains(reason), "{refusal}");
        assert!(!lab.dir.exists());
    }
}

#[test]
fn refuses_a_record_from_a_later_release() {
    let lab = Lab::new(&shop());
    fs::write(lab.dir.join("fabric.json"), r#"{"version": 2}"#).unwrap();
    let refusal = lab.fabric.converge(&lab.blueprint, &lab.options);
    assert!(matches!(refusal, Err(Error::NewerFormat { version: 2, .. })));
}
