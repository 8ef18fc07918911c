//! What a gateway offers: DHCP, DNS and ping, and nothing else.

use std::net::IpAddr;
use std::os::unix::fs::PermissionsExt;

use plumbline_projection::Expectation;

use crate::support::{Answer, Attempt, Lab, PING, Scenario, UID, ask, tcp, udp};

fn campus() -> Scenario {
    let switches = Scenario::default().switch("lan", "10.0.1.0/24").switch("dmz", "10.0.2.0/24");
    let nodes =
        switches.switch("six", "fd00:6::/64").node("client", &["lan"]).node("new", &["six"]);
    nodes.node("web", &["dmz", "lan", "six"]).node("db_main", &["dmz"]).node("42", &["dmz"])
}

fn address(text: &str) -> IpAddr {
    text.parse().unwrap()
}

#[test]
fn instances_resolve_each_other_whatever_their_rules() {
    let lab = Lab::new(&campus().rules("client", &["deny inout any"]));
    let resolve = |name| ask(lab.host("client"), address("10.0.1.1"), name);
    for (name, instance) in [("db-main", "db_main"), ("db_main", "db_main"), ("42", "42")] {
        assert_eq!(resolve(name), Answer::Addresses(vec![lab.address(instance)]), "{name}");
    }
    assert_eq!(resolve("db-main.range.internal"), resolve("db-main"));
    assert_eq!(resolve("outside.test"), Answer::NoSuchName);
}

#[test]
fn a_name_resolves_to_the_address_on_the_askers_own_switch() {
    let lab = Lab::new(&campus());
    let web = |i: usize| vec![lab.blueprint.instances["web"].nics[i].address.unwrap().addr()];
    assert_eq!(ask(lab.host("db_main"), address("10.0.2.1"), "web"), Answer::Addresses(web(0)));
    assert_eq!(ask(lab.host("client"), address("10.0.1.1"), "web"), Answer::Addresses(web(1)));
    assert_eq!(ask(lab.host("new"), address("fd00:6::1"), "web"), Answer::Addresses(web(2)));
}

#[test]
fn names_follow_the_plan() {
    let mut lab = Lab::new(&campus());
    lab.apply(&campus().without("42").node("mail", &["dmz"]));
    let resolve = |name| ask(lab.host("client"), address("10.0.1.1"), name);
    assert_eq!(resolve("mail"), Answer::Addresses(vec![lab.address("mail")]));
    assert_eq!(resolve("42"), Answer::NoSuchName);
}

#[test]
fn dhcp_gives_each_nic_its_address_and_only_the_first_a_router() {
    let lab = Lab::new(&campus().rules("web", &["deny inout any"]));
    let folder = tempfile::tempdir().unwrap();
    let script = folder.path().join("report");
    std::fs::write(
        &script,
        "#!/bin/sh\n[ $1 != bound ] || echo $ip/$mask via $router dns $dns $domain\n",
    )
    .unwrap();
    std::fs::set_permissions(&script, PermissionsExt::from_mode(0o755)).unwrap();
    let busybox = option_env!("PLUMBLINE_DEFAULT_BUSYBOX").unwrap_or("busybox");
    let busybox = std::env::var("PLUMBLINE_BUSYBOX").unwrap_or_else(|_| busybox.to_owned());
    lab.host("web").ip("address flush dev eth0\naddress flush dev eth1");
    let lease = |link| {
        let arguments =
            ["udhcpc", "-fnq", "-t60", "-T1", "-i", link, "-s", script.to_str().unwrap()];
        lab.host("web").run(&busybox, &arguments, "")
    };
    let planned = |i: usize| lab.blueprint.instances["web"].nics[i].address.unwrap();
    assert_eq!(
        lease("eth0").trim(),
        format!("{} via 10.0.2.1 dns 10.0.2.1 range.internal", planned(0))
    );
    assert_eq!(lease("eth1").trim(), format!("{} via dns 10.0.1.1 range.internal", planned(1)));
}

#[test]
fn a_dhcp_request_cannot_have_its_answer_sent_to_another_switch() {
    let lab = Lab::new(&campus());
    let mut request = [0; 300];
    request[..3].copy_from_slice(&[1, 1, 6]);
    request[24..28].copy_from_slice(&[10, 0, 2, 2]);
    let socket = lab.host("client").udp("0.0.0.0:68");
    crate::support::eventually("the request is dropped", || {
        socket.send_to(&request, "10.0.1.1:67").is_ok() && lab.count("forged") > 0
    });
}

#[test]
fn a_gateway_answers_ping_and_shields_any_other_listener() {
    let lab = Lab::new(&campus());
    let inside = lab.inside();
    for (host, gateway) in [("client", "10.0.1.1"), ("new", "fd00:6::1")] {
        let attempt = |traffic| Attempt::new(lab.host(host), &inside, address(gateway), traffic);
        lab.expect(&attempt(PING), &Expectation::Pass);
        for traffic in [tcp(22), udp(5353)] {
            lab.expect(&attempt(traffic), &Expectation::Denied("gateway".into()));
        }
    }
}

#[test]
fn another_switchs_gateway_serves_nothing() {
    let lab = Lab::new(&campus());
    let attempt = Attempt::new(lab.host("client"), &lab.inside(), address("10.0.2.1"), PING);
    lab.expect(&attempt, &Expectation::Denied("gateway".into()));
}

#[test]
fn dnsmasq_has_no_power_over_the_range_or_the_host() {
    let lab = Lab::new(&campus());
    let process = format!("/proc/{}", lab.helper("dnsmasq"));
    let status = std::fs::read_to_string(format!("{process}/status")).unwrap();
    for line in
        [format!("Uid:\t{UID}\t{UID}\t{UID}"), format!("Gid:\t{UID}"), "NoNewPrivs:\t1".into()]
    {
        assert!(status.contains(&line), "{line} is not in {status}");
    }
    let users = |process: &str| std::fs::read_link(format!("{process}/ns/user")).unwrap();
    assert_ne!(users(&process), users("/proc/self"));
}
