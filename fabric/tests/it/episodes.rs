//! What the network remembers of traffic, saved and reset.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::time::Duration;

use crate::support::{Lab, PING, Scenario, eventually};

/// The client may call the server, on its own switch or beyond, and nothing may call the client.
fn one_way(subnet: &str) -> Lab {
    let scenario = (Scenario::default().switch("a", &subnet.replace('N', "1")))
        .switch("b", &subnet.replace('N', "2"))
        .link("a", &["b"])
        .node("client", &["a"])
        .node("near", &["a"])
        .node("far", &["b"]);
    Lab::new(&scenario.rules("client", &["deny in any"]))
}

/// The client's end and the server's.
fn connect(lab: &Lab, server: &str) -> (TcpStream, TcpStream) {
    lab.passes("client", server, PING);
    let listener = lab.host(server).within(|| TcpListener::bind((lab.address(server), 0)).unwrap());
    let address = listener.local_addr().unwrap();
    let client = lab.host("client").within(|| TcpStream::connect(address).unwrap());
    client.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
    (client, listener.accept().unwrap().0)
}

#[test]
fn a_saved_connection_goes_on_after_a_reset_and_a_later_one_does_not() {
    for (subnet, server) in
        [("10.0.N.0/24", "near"), ("10.0.N.0/24", "far"), ("fd00:N::/64", "far")]
    {
        let lab = one_way(subnet);
        let mut early = connect(&lab, server);
        let saved = lab.fabric.traffic().unwrap();
        let mut late = connect(&lab, server);
        lab.fabric.reset_traffic(&Default::default()).unwrap();
        lab.fabric.reset_traffic(&saved).unwrap();

        // The denial also counts the neighbours' multicast, so only arrival shows that a reply passed.
        let mut reply = [0; 5];
        early.1.write_all(b"reply").unwrap();
        early.0.read_exact(&mut reply).unwrap();
        assert_eq!(&reply, b"reply");
        let denial = lab.counter("client", 0);
        let before = lab.count(&denial);
        late.1.write_all(b"reply").unwrap();
        eventually("the forgotten connection is denied", || lab.count(&denial) > before);
        late.0.set_nonblocking(true).unwrap();
        assert!(late.0.read(&mut [0]).is_err());
    }
}

#[test]
fn one_machines_connections_are_forgotten_and_the_others_go_on() {
    for [gone, stays] in [["near", "far"], ["far", "near"]] {
        let lab = one_way("10.0.N.0/24");
        let mut forgotten = connect(&lab, gone);
        let mut kept = connect(&lab, stays);
        lab.fabric.forget_connections(&lab.blueprint.instances[gone]).unwrap();

        let denial = lab.counter("client", 0);
        let before = lab.count(&denial);
        forgotten.1.write_all(b"!").unwrap();
        kept.1.write_all(b"!").unwrap();
        kept.0.read_exact(&mut [0]).unwrap();
        eventually("the forgotten connection is denied", || lab.count(&denial) > before);
        forgotten.0.set_nonblocking(true).unwrap();
        assert!(forgotten.0.read(&mut [0]).is_err());
    }
}

#[test]
fn an_address_that_a_guest_took_goes_back_to_its_owner() {
    let lab = one_way("10.0.N.0/24");
    let (own, stolen) = (lab.nic("client").mac, lab.nic("near").mac);
    lab.host("client").ip(&format!("link set dev eth0 address {stolen}"));
    let address = lab.address("client").to_string();
    let learnt = || {
        let run = |program: &str, words: &[&str]| {
            let output =
                lab.inside().within(|| std::process::Command::new(program).args(words).output());
            String::from_utf8(output.unwrap().stdout).unwrap()
        };
        run("bridge", &["fdb", "show"]) + &run("ip", &["neighbour", "show", &address])
    };
    let misplaced = format!("{stolen} dev p{}", own.to_string().replace(':', ""));
    let poisoned = format!("lladdr {stolen}");
    // Any frame of the owner's, such as a router solicitation, takes the address back.
    eventually("the switch and the gateway are misled", || {
        lab.passes("client", "far", PING);
        let learnt = learnt();
        learnt.contains(&misplaced) && learnt.contains(&poisoned)
    });
    lab.host("client").ip(&format!("link set dev eth0 address {own}"));

    lab.fabric.reset_traffic(&Default::default()).unwrap();
    assert!(!learnt().contains(&misplaced) && !learnt().contains(&poisoned), "{}", learnt());
}
