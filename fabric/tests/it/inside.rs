//! The operator's ways in: captures, and connections from a gateway.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::time::Duration;

use plumbline_fabric::Error;

use crate::support::{Lab, Scenario, eventually, tcp};

fn site() -> Scenario {
    let switches = Scenario::default().switch("lan", "10.0.1.0/24").switch("six", "fd00:6::/64");
    let nodes = switches.node("a", &["lan"]).node("b", &["lan"]);
    nodes.node("c", &["six"]).node("d", &["six"]).rules("b", &["deny inout any"])
}

#[test]
fn a_connection_goes_in_whatever_the_rules_and_opens_no_way_back() {
    let lab = Lab::new(&site());
    for name in ["b", "c"] {
        let target = SocketAddr::new(lab.address(name), 22);
        let listener = lab.host(name).within(|| TcpListener::bind(target).unwrap());
        let mut outer = lab.fabric.connect(target).unwrap();
        let (mut inner, gateway) = listener.accept().unwrap();
        inner.write_all(b"hello").unwrap();
        let mut heard = [0; 5];
        outer.read_exact(&mut heard).unwrap();
        assert_eq!((&heard, Some(gateway.ip())), (b"hello", lab.nic(name).gateway));

        let door = lab.inside().within(|| TcpListener::bind((gateway.ip(), 0)).unwrap());
        let (door, before) = (door.local_addr().unwrap(), lab.count("gateway"));
        eventually("the gateway drops the guest's own connection", || {
            let knock = || TcpStream::connect_timeout(&door, Duration::from_millis(50));
            assert!(lab.host(name).within(knock).is_err());
            lab.count("gateway") > before
        });
    }
    lab.denies("a", "b", tcp(23), lab.counter("b", 0));
    let refused = lab.fabric.connect("10.0.9.9:22".parse().unwrap()).unwrap_err();
    let cause = std::error::Error::source(&refused).unwrap().to_string();
    assert!(cause.contains("none of the range's switches"), "{cause}");
}

#[test]
fn a_capture_holds_each_frame_of_its_own_switch_once_and_ends_with_the_range() {
    let mut lab = Lab::new(&site());
    let mut capture = lab.fabric.capture(&lab.switch("lan").address).unwrap();
    let mut records = Vec::new();
    let mut wait_for = |text: &[u8], send: &dyn Fn()| {
        eventually("the frame is captured", || {
            send();
            records.extend(std::iter::from_fn(|| capture.record().unwrap()));
            records.iter().any(|record: &Vec<u8>| record.ends_with(text))
        });
    };
    let send = |lab: &Lab, from: &str, to: &str, text: &[u8]| {
        let socket = lab.host(from).udp((lab.address(from), 0));
        socket.send_to(text, (lab.address(to), 9)).unwrap();
    };
    send(&lab, "c", "d", b"on another switch");
    send(&lab, "a", "b", b"denied by a rule");
    wait_for(b"denied by a rule", &|| ());
    lab.restart("a");
    wait_for(b"from a new port", &|| send(&lab, "a", "b", b"from a new port"));

    let count = |text: &[u8]| records.iter().filter(|record| record.ends_with(text)).count();
    assert_eq!((count(b"denied by a rule"), count(b"on another switch")), (1, 0));
    lab.fabric.destroy().unwrap();
    eventually("the capture ends", || matches!(capture.record(), Err(Error::Absent)));
}
