//! Addresses, names and stand-ins, and what a reboot does to them.

use plumbline_contracts::net::Protocol::{Tcp, Udp};
use plumbline_contracts::observed::GuestFacts;
use plumbline_projection::Blueprint;

use crate::lab::{Lab, blueprint, challenge, sh};

const SERVICES: &str = "{name: http, port: 80}, {name: db, port: 5432}, \
                        {name: dns, port: 53, protocol: udp}";

fn range(address: &str, services: &str) -> Blueprint {
    blueprint(&format!(
        "
name: lab
nodes:
  four: {{type: switch}}
  six: {{type: switch}}
  a: {{type: compute, services: [{services}]}}
  b: {{type: compute}}
infrastructure:
  four: {{properties: {{cidr: 10.1.0.0/24, gateway: 10.1.0.1}}}}
  six: {{properties: {{cidr: 'fd00::/64', gateway: 'fd00::1'}}}}
  a: {{links: [four, six], properties: [{{four: {address}}}, {{six: 'fd00::a'}}]}}
  b: {{links: [four, six], properties: [{{four: 10.1.0.20}}, {{six: 'fd00::b'}}]}}
content:
  page: {{type: file, target: a, path: /srv/www/index.html, text: hello}}
"
    ))
}

async fn running() -> (Lab, Blueprint) {
    let range = range("10.1.0.10", SERVICES);
    let lab = Lab::start(&range).await;
    for instance in range.instances.values() {
        lab.converge(instance).await;
    }
    (lab, range)
}

fn network(facts: &GuestFacts) -> String {
    let GuestFacts { hostname, interfaces, default_routes, listeners, .. } = facts;
    format!("{hostname:?} {interfaces:?} {default_routes:?} {listeners:?}")
}

#[tokio::test]
async fn every_nic_is_configured_and_observed() {
    let (lab, range) = running().await;
    let a = &range.instances["a"];
    let facts = lab.observe(a).await;
    assert_eq!((facts.hostname.as_deref(), facts.challenge), (Some("a"), Some(challenge())));
    assert_eq!(facts.os.unwrap().distribution, "x-plumbline:appliance");
    for (nic, address) in a.nics.iter().zip(["10.1.0.10/24", "fd00::a/64"]) {
        assert_eq!(facts.interfaces[&nic.mac], [address.parse().unwrap()].into());
    }
    assert_eq!(facts.default_routes, ["10.1.0.1", "fd00::1"].map(|ip| ip.parse().unwrap()).into());
    assert_eq!(facts.listeners, [(Tcp, 80), (Tcp, 5432), (Udp, 53)].into());
    assert_eq!(
        lab.sh("cat /etc/resolv.conf").await,
        "nameserver 10.1.0.1\nnameserver fd00::1\nsearch range.internal\n"
    );
    assert_eq!(lab.converge(a).await, [""; 0]);
}

#[tokio::test]
async fn stand_ins_answer_another_node() {
    let (lab, _) = running().await;
    let asked = "wget -qO- http://10.1.0.10/; wget -qO- 'http://[fd00::a]/'; nc 10.1.0.10 5432";
    assert_eq!(sh(&lab.agents["b"], asked).await, "hellohelloplumbline stand-in for db on a\n");
}

#[tokio::test]
async fn network_drift_is_seen_and_repaired_unless_it_is_to_be_left() {
    let (lab, range) = running().await;
    let a = &range.instances["a"];
    let planned = network(&lab.observe(a).await);
    for edit in [
        "hostname other",
        "ip link set eth1 down",
        "ip addr add 10.1.0.98/24 dev eth0; ip addr add 10.1.0.99/24 dev eth0",
        r"ip addr add 10.1.0.97/24 dev eth0 label $(printf 'eth0:\377')",
        "ip addr flush dev eth0; ip addr add 10.1.0.9/24 dev eth0; ip addr add 10.1.0.10/24 dev eth0",
        "ip route replace default via 10.1.0.20",
        "ip route del default; ip route del 10.1.0.0/24",
        "p=$(ps | awk '/[s]tand-in tcp 80/ {print $1}'); kill $p; while [ -e /proc/$p ]; do :; done",
    ] {
        lab.sh(edit).await;
        assert_eq!(lab.try_converge(a, &["provision.node.a"]).await.unwrap(), [""; 0]);
        assert_ne!(network(&lab.observe(a).await), planned, "{edit}");
        lab.converge(a).await;
        assert_eq!(network(&lab.observe(a).await), planned, "{edit}");
    }
}

#[tokio::test]
async fn an_address_and_the_services_change_in_place() {
    let (lab, _) = running().await;
    let changed = range("10.1.0.11", "{name: other, port: 80}");
    let a = &changed.instances["a"];
    lab.converge(a).await;
    let facts = lab.observe(a).await;
    assert_eq!(facts.interfaces[&a.nics[0].mac], ["10.1.0.11/24".parse().unwrap()].into());
    assert_eq!((facts.listeners, facts.default_routes.len()), ([(Tcp, 80)].into(), 2));
    assert_eq!(
        sh(&lab.agents["b"], "nc 10.1.0.11 80").await,
        "plumbline stand-in for other on a\n"
    );
}

#[tokio::test]
async fn a_listener_on_loopback_is_not_a_service() {
    let (lab, range) = running().await;
    lab.sh("httpd -p 127.0.0.1:81; httpd -p 10.1.0.10:82").await;
    let listeners = lab.observe(&range.instances["a"]).await.listeners;
    assert!(listeners.contains(&(Tcp, 82)) && !listeners.contains(&(Tcp, 81)), "{listeners:?}");
}

#[tokio::test]
async fn names_are_what_the_guests_resolver_says() {
    let range = range("10.1.0.10", "");
    let lab = Lab::start(&range).await;
    let a = &range.instances["a"];
    let name = &a.lookups[0].name;
    let look_up = async || lab.agent().observe(a, None, &challenge()).await.unwrap().lookups;
    lab.sh("echo nameserver 127.0.0.9 >/etc/resolv.conf").await;
    assert_eq!(look_up().await[name], [].into());
    lab.sh(&format!("echo 10.9.9.9 {name} >>/etc/hosts")).await;
    assert_eq!(look_up().await[name], ["10.9.9.9".parse().unwrap()].into());
}

#[tokio::test]
async fn a_reboot_brings_back_the_network_and_keeps_edits_to_files() {
    let (lab, range) = running().await;
    let a = &range.instances["a"];
    let before = network(&lab.observe(a).await);
    lab.sh("printf defaced >/srv/www/index.html").await;
    lab.reboot().await;
    assert_eq!(network(&lab.observe(a).await), before);
    assert_eq!(sh(&lab.agents["b"], "wget -qO- http://10.1.0.10/").await, "defaced");
}

#[tokio::test]
async fn the_hosts_file_keeps_other_lines_and_loses_only_what_contradicts_the_plan() {
    let (lab, range) = running().await;
    lab.sh(
        r"printf '# mine\n1.2.3.4 B mine # both\n1.2.3.5 localhost a\n127.0.0.1 a\n' >/etc/hosts",
    )
    .await;
    lab.converge(&range.instances["a"]).await;
    let hosts = lab.sh("cat /etc/hosts").await;
    assert!(hosts.starts_with("127.0.0.1\tlocalhost\n::1\tlocalhost ip6-localhost ip6-loopback\n"));
    let own = "10.1.0.10\ta.range.internal a\nfd00::a\ta.range.internal a\n";
    assert!(hosts.ends_with(&format!("{own}# mine\n1.2.3.4\tmine\n127.0.0.1 a\n")), "{hosts}");
    lab.converge(&self::range("10.1.0.11", SERVICES).instances["a"]).await;
    lab.sh("grep 10.1.0.11 /etc/hosts && ! grep 10.1.0.10 /etc/hosts").await;
}

#[tokio::test]
async fn routes_follow_the_links_of_switches_even_where_settings_are_left_alone() {
    for subnet in ["10.0.N.", "fd00:N::"] {
        let [one, two, three] = ["1", "2", "3"].map(|it| subnet.replace('N', it));
        let length = if subnet.contains(':') { 64 } else { 24 };
        let linked = |links: &str| {
            blueprint(&format!(
                "name: lab
nodes: {{one: {{type: switch}}, two: {{type: switch}}, three: {{type: switch}}, a: {{type: compute}}}}
infrastructure:
  one: {{properties: {{cidr: '{one}0/{length}', gateway: '{one}1'}}}}
  two: {{properties: {{cidr: '{two}0/{length}', gateway: '{two}1'}}}}
  three: {{links: [{links}], properties: {{cidr: '{three}0/{length}', gateway: '{three}1'}}}}
  a: {{links: [one, two]}}"
            ))
        };
        let lab = Lab::start(&linked("")).await;
        lab.converge(&linked("").instances["a"]).await;
        for links in ["two", "one, two", "two"] {
            let a = &linked(links).instances["a"];
            lab.try_converge(a, &["provision.node.a"]).await.unwrap();
            let planned: Vec<_> = a.routes.iter().map(|it| (it.to, it.via, it.from)).collect();
            let seen = async || -> Vec<_> {
                let routes = lab.observe(a).await.routes.unwrap();
                routes.iter().map(|it| (it.to, it.via, it.from)).collect()
            };
            assert_eq!((planned.len(), seen().await), (1, planned.clone()), "{links}");
            lab.sh("ip link set eth1 down").await;
            assert_eq!(seen().await, []);
            lab.converge(a).await;
            assert_eq!((seen().await, lab.converge(a).await), (planned, vec![]));
        }
    }
}

#[tokio::test]
async fn a_repair_keeps_added_resolver_lines_unless_a_name_fails() {
    let (lab, range) = running().await;
    let a = &range.instances["a"];
    let lines =
        a.lookups.iter().map(|it| format!("echo {} {} >>/etc/hosts;", it.addresses[0], it.name));
    lab.sh(&lines.collect::<String>()).await;
    lab.sh("echo options timeout:1 attempts:1 >>/etc/resolv.conf; hostname other").await;
    assert_eq!(lab.converge(a).await, ["set the host name to a"]);
    lab.sh(": >/etc/hosts").await;
    lab.converge(a).await;
    assert!(!lab.sh("cat /etc/resolv.conf").await.contains("options"));
}
