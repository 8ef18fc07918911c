//! A guest is root in its own machine, and gains nothing by claiming to be another.

use std::os::fd::AsRawFd;

use nix::sys::socket::{AddressFamily, MsgFlags, SockFlag, SockType, sendto, socket};
use plumbline_projection::Expectation::Denied;

use crate::support::{Attempt, Lab, Scenario, Space, eventually, tcp, udp};

fn office() -> Scenario {
    let switches = Scenario::default().switch("lan", "10.0.1.0/24").switch("dmz", "10.0.2.0/24");
    let nodes = switches.node("admin", &["lan"]).node("thief", &["lan"]).node("printer", &["lan"]);
    nodes.node("web", &["dmz"]).link("lan", &["dmz"])
}

/// The thief takes the IP and MAC addresses of `victim`, who falls silent.
pub(crate) fn impersonate(lab: &Lab, victim: &str) {
    let nic = lab.nic(victim);
    let (mac, address, gateway) = (nic.mac, nic.address.unwrap(), nic.gateway.unwrap());
    lab.host(victim).ip("link set dev eth0 down");
    lab.host("thief").ip(&format!(
        "address flush dev eth0\nlink set dev eth0 address {mac}\naddress add {address} dev eth0\n\
         route add default via {gateway}"
    ));
}

#[test]
fn a_stolen_address_may_not_send_what_its_owner_may() {
    let lab = Lab::new(&office().rules("thief", &["deny out tcp"]));
    lab.passes("admin", "printer", tcp(22));
    impersonate(&lab, "admin");
    for target in ["printer", "web"] {
        lab.passes("thief", target, udp(7));
        lab.denies("thief", target, tcp(22), lab.counter("thief", 0));
    }
}

#[test]
fn a_stolen_address_may_not_receive_what_its_owner_may() {
    let lab = Lab::new(&office().rules("thief", &["deny in tcp"]));
    impersonate(&lab, "admin");
    for sender in ["printer", "web"] {
        lab.passes("thief", sender, udp(7));
        let attempt =
            Attempt::new(lab.host(sender), lab.host("thief"), lab.address("admin"), tcp(22));
        lab.expect(&attempt, &Denied(lab.counter("thief", 0)));
    }
}

#[test]
fn a_stolen_address_inherits_no_open_connection() {
    for peer in ["printer", "web"] {
        let lab = Lab::new(&office().rules("thief", &["deny inout udp"]));
        let (near, far) = ((lab.address("admin"), 4000), (lab.address(peer), 5000));
        let (at_admin, at_peer) = (lab.host("admin").udp(near), lab.host(peer).udp(far));
        for (from, to, target) in [(&at_admin, &at_peer, far), (&at_peer, &at_admin, near)] {
            eventually("they talk", || {
                from.send_to(b"a", target).is_ok() && to.recv(&mut [0]).is_ok()
            });
        }
        while at_peer.recv(&mut [0]).is_ok() {}

        impersonate(&lab, "admin");
        lab.passes("thief", peer, tcp(80));
        let at_thief = lab.host("thief").udp(near);
        for (from, to, target) in [(&at_peer, &at_thief, near), (&at_thief, &at_peer, far)] {
            let before = lab.count(&lab.counter("thief", 0));
            eventually("the thief's rule denies", || {
                from.send_to(b"t", target).unwrap();
                assert!(to.recv(&mut [0]).is_err());
                lab.count(&lab.counter("thief", 0)) > before
            });
        }
    }
}

#[test]
fn an_address_of_another_switch_is_not_routed() {
    let lab = Lab::new(&office());
    lab.host("thief").ip("address add 10.0.2.77/32 dev eth0");
    let (forged, web) = (lab.host("thief").udp("10.0.2.77:0"), lab.host("web").udp("0.0.0.0:7"));
    eventually("the forgery is counted", || {
        forged.send_to(b"x", (lab.address("web"), 7)).unwrap();
        lab.count("forged") > 0
    });
    assert!(web.recv(&mut [0]).is_err());
}

/// Sends one UDP datagram to port 7 of `target`, under the given 802.1Q tags.
fn send_tagged(lab: &Lab, from: &Space, target: &str, tags: usize, payload: u8) {
    let mut frame = [lab.nic(target).mac.0, lab.nic("thief").mac.0].concat();
    frame.extend([0x81, 0, 0, 0].repeat(tags));
    let mut header = vec![0x45, 0, 0, 29, 0, 0, 0, 0, 64, 17, 0, 0];
    for name in ["thief", target] {
        header.extend(lab.address(name).to_string().split('.').map(|it| it.parse::<u8>().unwrap()));
    }
    let sum: u32 = header.chunks(2).map(|pair| u32::from(pair[0]) << 8 | u32::from(pair[1])).sum();
    let checksum = !u16::try_from(sum % 0xffff).unwrap();
    header[10..12].copy_from_slice(&checksum.to_be_bytes());
    frame.extend([&[8, 0][..], &header, &[0, 9, 0, 7, 0, 9, 0, 0, payload]].concat());
    from.within(|| {
        let mut links =
            nix::ifaddrs::getifaddrs().unwrap().filter(|it| it.interface_name == "eth0");
        let link = links.find_map(|it| it.address?.as_link_addr().copied()).unwrap();
        let raw =
            socket(AddressFamily::Packet, SockType::Raw, SockFlag::SOCK_CLOEXEC, None).unwrap();
        sendto(raw.as_raw_fd(), &frame, &link, MsgFlags::empty()).unwrap();
    });
}

#[test]
fn a_vlan_tag_hides_nothing_from_a_rule_and_passes_where_there_is_none() {
    let lab = Lab::new(&office().rules("admin", &["deny in udp 7"]));
    let (thief, mut payload) = (lab.host("thief"), [0]);
    let (admin, printer) =
        (lab.host("admin").udp("0.0.0.0:7"), lab.host("printer").udp("0.0.0.0:7"));
    lab.passes("thief", "admin", tcp(80));
    for tags in 0..3 {
        let mark = u8::try_from(tags).unwrap();
        eventually("the frame reaches the host that has no rule", || {
            send_tagged(&lab, thief, "admin", tags, mark);
            send_tagged(&lab, thief, "printer", tags, mark);
            printer.recv(&mut payload).is_ok() && payload == [mark]
        });
        assert!(admin.recv(&mut payload).is_err(), "a frame with {tags} tags got past the rule");
    }
}
