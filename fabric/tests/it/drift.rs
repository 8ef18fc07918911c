//! Whatever is changed behind the fabric's back is reported, and then repaired.

use std::fs;

use nix::mount::{MntFlags, umount2};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use plumbline_contracts::net::Direction;
use plumbline_contracts::observed::Observed;

use crate::lifecycle::shop;
use crate::support::{Answer, Lab, ask, eventually, is_alive, tcp};

fn works(lab: &Lab) {
    lab.passes("client", "web", tcp(80));
    lab.denies("client", "web", tcp(22), lab.counter("web", 1));
    let answer = ask(lab.host("client"), [10, 0, 1, 1].into(), "web");
    assert_eq!(answer, Answer::Addresses(vec![lab.address("web")]));
}

/// After `damage` some fault must say `complaint`, and after a repair all must be as before.
fn is_noticed_and_repaired(lab: &Lab, complaint: &str, damage: impl FnOnce()) {
    let before = lab.facts();
    assert_eq!(before.faults, [""; 0]);
    damage();
    let faults = lab.facts().faults;
    assert!(faults.iter().any(|fault| fault.contains(complaint)), "no `{complaint}` in {faults:?}");
    lab.converge();
    assert_eq!(lab.facts(), before, "after `{complaint}`");
    works(lab);
}

/// The native id at the end of a counter's name, which links and chains share.
fn id(counter: &str) -> String {
    counter.split('_').nth(1).unwrap().to_owned()
}

#[test]
fn changes_to_the_ruleset() {
    let lab = Lab::new(&shop());
    let (inside, web) = (lab.inside(), id(&lab.counter("web", 1)));
    let cases = [
        ("flush ruleset".to_owned(), "table inet plumbline is missing"),
        ("delete table bridge plumbline".into(), "table bridge plumbline is missing"),
        ("add table ip extra".into(), "table ip extra is foreign"),
        (
            "add chain inet plumbline extra".into(),
            "chain extra in the nftables table inet plumbline is foreign",
        ),
        ("insert rule inet plumbline judge accept".into(), "chain judge"),
        ("flush chain inet plumbline input".into(), "chain input"),
        ("chain inet plumbline forward { policy accept; }".into(), "chain forward"),
        ("flush map inet plumbline entering_node".into(), "map entering_node"),
        ("flush set bridge plumbline guarded".into(), "set guarded"),
        (format!("insert rule inet plumbline in_{web} ip ttl 63 return"), "(for web)"),
        ("add table inet plumbline { flags dormant; }".into(), ""),
    ];
    for (damage, complaint) in cases {
        is_noticed_and_repaired(&lab, complaint, || drop(inside.nft(&damage)));
    }
}

#[test]
fn an_upgrade_of_nft_is_no_drift_and_hides_none() {
    let lab = Lab::new(&shop());
    // As if the nft that took the outline had spelt every object differently.
    let path = lab.dir.join("fabric.json");
    let mut record: serde_json::Value = serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
    for digest in record["outline"].as_object_mut().unwrap().values_mut() {
        *digest = plumbline_contracts::Digest::of("other words").to_string().into();
    }
    fs::write(&path, record.to_string()).unwrap();
    is_noticed_and_repaired(&lab, "chain judge", || {
        lab.inside().nft("insert rule inet plumbline judge accept");
        assert_eq!(lab.facts().faults.len(), 1);
    });
}

#[test]
fn rules_are_read_from_the_kernel_and_not_from_the_record() {
    let lab = Lab::new(&shop());
    let (inside, web) = (lab.inside(), id(&lab.counter("web", 1)));
    let back = lab.switch("corporate-network-b");
    let listing = inside.nft(&format!("list chain inet plumbline in_{web}"));
    let handle = |rule: &str| {
        listing.lines().find(|line| line.contains(rule)).unwrap().rsplit(' ').next().unwrap()
    };
    inside.nft(&format!(
        "delete rule inet plumbline in_{web} handle {};
        replace rule inet plumbline in_{web} handle {} tcp dport 8080 return comment \"0\";
        flush chain inet plumbline out_{switch}; flush chain inet plumbline boundary_{switch}",
        handle("drop"),
        handle("dport 80"),
        switch = id(&back.boundary_counter()),
    ));
    lab.passes("client", "web", tcp(22));

    let facts = lab.facts();
    let [rule] = &facts.instance_rules["web"][..] else { panic!("{facts:?}") };
    assert_eq!(rule.ports, [8080].into());
    assert_eq!(facts.networks[&back.address].rules[0].direction, Direction::In);
    assert!(facts.networks[&back.address].links.is_empty());
}

#[test]
fn changes_to_links_addresses_and_routes() {
    let lab = Lab::new(&shop());
    let inside = lab.inside();
    let [front, back, six] = ["corporate-network-a", "corporate-network-b", "six"]
        .map(|switch| id(&lab.switch(switch).boundary_counter()));
    let port = format!("p{}", lab.nic("client").mac).replace(':', "");
    let cases = [
        (format!("link delete b{front}"), "the bridge of corporate-network-a is missing"),
        (format!("link set b{front} down"), "is down"),
        (format!("link set b{front} type bridge mcast_snooping 1"), "mcast_snooping"),
        (format!("address add 10.0.1.200/24 dev b{front}"), "foreign address 10.0.1.200/24"),
        (format!("link delete g{back}"), "the gateway of corporate-network-b is missing"),
        (format!("link set g{six} down"), "the gateway of six is down"),
        (format!("link set g{back} address 02:00:00:00:00:99"), "hardware address"),
        (format!("address flush dev g{front}"), "lacks its address 10.0.1.1/24"),
        (format!("link set u{front} nomaster"), "not plugged"),
        (format!("link set {port} master b{back}"), "the port of client on corporate-network-a"),
        (format!("link set {port} down"), "is down"),
        (format!("link set {port} mtu 600"), "other settings"),
        (format!("link set {port} type bridge_slave isolated on"), "other settings"),
        (format!("link add back master b{front} type veth peer name door"), "door is not part"),
        ("route add blackhole 10.0.2.0/25".into(), "blackhole route to 10.0.2.0/25 is foreign"),
        ("route add default via fd00:6::9".into(), "route to ::/0 via fd00:6::9"),
        ("route delete 10.0.2.0/24".into(), "route to 10.0.2.0/24 is missing"),
    ];
    for (damage, complaint) in cases {
        is_noticed_and_repaired(&lab, complaint, || drop(inside.ip(&damage)));
    }
}

#[test]
fn changes_to_kernel_settings() {
    let lab = Lab::new(&shop());
    let gateway = format!(
        "ipv4/conf/g{}/forwarding",
        id(&lab.switch("corporate-network-a").boundary_counter())
    );
    for key in [
        "bridge/bridge-nf-call-iptables",
        "bridge/bridge-nf-call-ip6tables",
        "ipv4/ip_forward",
        &gateway,
    ] {
        is_noticed_and_repaired(&lab, &key.replace('/', "."), || lab.inside().set(key, "0"));
    }
}

pub(crate) fn end(lab: &Lab, helper: &str) {
    let pid = lab.helper(helper);
    kill(Pid::from_raw(pid), Signal::SIGKILL).unwrap();
    eventually("the helper is gone", || !is_alive(pid));
}

#[test]
fn a_dead_or_suspended_dnsmasq() {
    let lab = Lab::new(&shop());
    is_noticed_and_repaired(&lab, "dnsmasq", || end(&lab, "dnsmasq"));
    let pid = lab.helper("dnsmasq");
    is_noticed_and_repaired(&lab, "dnsmasq", || {
        kill(Pid::from_raw(pid), Signal::SIGSTOP).unwrap();
        let stat = || fs::read_to_string(format!("/proc/{pid}/stat")).unwrap();
        eventually("it is suspended", || stat().contains(") T "));
    });
    assert!(!is_alive(pid));
}

#[test]
fn a_lost_or_damaged_record() {
    let lab = Lab::new(&shop());
    let record = lab.dir.join("fabric.json");
    is_noticed_and_repaired(&lab, "half built", || fs::remove_file(&record).unwrap());
    is_noticed_and_repaired(&lab, "half built", || fs::write(&record, "{\"vers").unwrap());
}

#[test]
fn a_lost_mount_is_found_again_with_its_ports() {
    let lab = Lab::new(&shop());
    let before = lab.facts();
    umount2(&lab.fabric.namespace(), MntFlags::MNT_DETACH).unwrap();
    lab.converge();
    assert_eq!(lab.facts(), before);
    works(&lab);
}

#[test]
fn after_a_host_restart_the_network_is_absent_and_can_be_built_or_destroyed() {
    let mut lab = Lab::new(&shop());
    let before = lab.facts();
    let restart = |lab: &Lab| {
        end(lab, "dnsmasq");
        umount2(&lab.fabric.namespace(), MntFlags::MNT_DETACH).unwrap();
        assert!(matches!(lab.fabric.observe().unwrap(), Observed::Absent(_)));
    };
    restart(&lab);
    lab.converge();
    ["client", "web"].into_iter().for_each(|name| lab.restart(name));
    assert_eq!(lab.facts(), before);
    works(&lab);

    restart(&lab);
    lab.fabric.destroy().unwrap();
    assert!(!lab.dir.exists());
}
