//! Egress by domain, on the stand-in host. The world's name server is a real dnsmasq.

use std::io::{ErrorKind, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::{Child, Command};
use std::time::Duration;

use plumbline_contracts::extension::DomainPattern;
use plumbline_fabric::Traffic;
use plumbline_projection::Expectation::{self, Pass};
use serde_json::json;
use tempfile::NamedTempFile;

use crate::egress::{
    HOST, PRIVATE, PUBLIC, PUBLIC_6, Stage, address, closed, connect, lab, on_a_stand_in_host, town,
};
use crate::support::{Answer, Lab, Scenario, Space, ask, eventually, question};

const OTHER: &str = "203.0.113.81";
const GATEWAY: &str = "10.0.2.1";

struct NameServer {
    process: Child,
    log: NamedTempFile,
}

impl NameServer {
    fn start(world: &Space) -> Self {
        world.ip(&format!("address add {OTHER}/24 dev eth0"));
        let log = NamedTempFile::new().unwrap();
        let options = format!(
            "--no-daemon --conf-file=/dev/null --no-resolv --no-hosts --log-queries \
             --listen-address={PRIVATE},{PUBLIC} --bind-interfaces \
             --host-record=edge.cdn.test,{PUBLIC},{PUBLIC_6} --cname=middle.cdn.test,edge.cdn.test \
             --cname=files.one.test,middle.cdn.test --host-record=host.wild.test,{HOST} \
             --host-record=inner.wild.test,{PRIVATE} --address=/#/{OTHER}"
        );
        let mut command = Command::new(which::which("dnsmasq").unwrap());
        command.args(options.split(' ')).stderr(log.reopen().unwrap());
        command.args((100..140).map(|it| format!("--host-record=many.wild.test,203.0.113.{it}")));
        let server = Self { process: world.within(|| command.spawn().unwrap()), log };
        eventually("dnsmasq has started", || server.said().contains("cleared cache"));
        server
    }

    fn said(&self) -> String {
        std::fs::read_to_string(&self.log).unwrap()
    }
}

impl Drop for NameServer {
    fn drop(&mut self) {
        self.process.kill().unwrap();
        self.process.wait().unwrap();
    }
}

fn limited(domains: &[&str]) -> Scenario {
    let limit = json!({ "domains": domains });
    let nodes = town().node("dual", &["open", "six"]).extended("dual", json!({ "names": {} }));
    nodes.extended("open", limit.clone()).extended("six", limit)
}

fn resolve(lab: &Lab, name: &str) -> Answer {
    ask(lab.host("a"), address(GATEWAY), name)
}

fn found(text: &str) -> Answer {
    Answer::Addresses(vec![address(text)])
}

/// A refusal comes back, where a dropped packet would let the time run out.
fn is_refused(lab: &Lab, from: &str, target: &str, port: u16) -> bool {
    let patience = Duration::from_secs(30);
    let target = (address(target), port).into();
    let stream = lab.host(from).within(|| TcpStream::connect_timeout(&target, patience));
    let socket = lab.host(from).udp(if target.is_ipv4() { "0.0.0.0:0" } else { "[::]:0" });
    socket.connect(target).unwrap();
    socket.set_read_timeout(Some(patience)).unwrap();
    socket.send(&question("secret.elsewhere.test", 1)).unwrap();
    let errors = [stream.err(), socket.recv(&mut [0]).err()];
    errors.iter().all(|it| it.as_ref().is_some_and(|it| it.kind() == ErrorKind::ConnectionRefused))
}

fn unlisted(lab: &Lab, switch: &str) -> Expectation {
    Expectation::Denied(lab.switch(switch).unlisted_counter())
}

#[test]
fn only_listed_domains_resolve_and_only_their_addresses_are_reached() {
    on_a_stand_in_host(|Stage { host, world }| {
        let server = NameServer::start(world);
        let lab = lab(&limited(&["files.one.test", "*.wild.test"]), |_| {});
        let listeners = [PUBLIC, PUBLIC_6].map(|it| world.within(|| TcpListener::bind((it, 443))));
        assert!(is_refused(&lab, "a", PUBLIC, 443) && is_refused(&lab, "c", PUBLIC_6, 443));
        drop(listeners);

        let others =
            ["one.test", "secret.files.one.test", "wild.test", "secretwild.test", "secret"];
        for name in others.into_iter().chain(["edge.cdn.test", "files.one.test.secret.test"]) {
            assert_eq!(resolve(&lab, name), Answer::NoSuchName, "{name}");
        }
        assert_eq!(resolve(&lab, "b"), Answer::Addresses(vec![lab.address("b")]));
        let socket = lab.host("a").udp("0.0.0.0:0");
        socket.send_to(&question("files.one.test", 16), (GATEWAY, 53)).unwrap();
        eventually("the question for text is answered", || socket.recv(&mut [0]).is_ok());
        assert!(!server.said().contains("query["), "{}", server.said());

        assert_eq!(resolve(&lab, "FiLeS.one.test"), found(PUBLIC));
        connect(&lab, "a", world, PUBLIC, &Pass);
        connect(&lab, "a", world, OTHER, &unlisted(&lab, "open"));
        assert!(is_refused(&lab, "a", PUBLIC, 53));
        assert_eq!(resolve(&lab, "deep.below.wild.test"), found(OTHER));
        connect(&lab, "a", world, OTHER, &Pass);

        // The whole answer comes only over TCP.
        resolve(&lab, "many.wild.test");
        let held = lab.inside().nft("list ruleset");
        assert!((100..140).all(|it| held.contains(&format!("203.0.113.{it}"))), "{held}");

        // It asks the gateway of one switch, and connects through the other.
        connect(&lab, "dual", world, PUBLIC_6, &unlisted(&lab, "six"));
        let socket = lab.host("dual").udp("0.0.0.0:0");
        socket.send_to(&question("files.one.test", 28), (GATEWAY, 53)).unwrap();
        connect(&lab, "dual", world, PUBLIC_6, &Pass);

        assert_eq!(resolve(&lab, "host.wild.test"), found(HOST));
        connect(&lab, "a", host, HOST, &closed());
        assert_eq!(resolve(&lab, "inner.wild.test"), found(PRIVATE));
        connect(&lab, "a", world, PRIVATE, &closed());
        assert!(!server.said().contains("secret"), "{}", server.said());
        assert_eq!(lab.facts().faults, [""; 0]);
    });
}

#[test]
fn an_opened_address_lasts_until_its_domain_goes_or_the_range_is_reset() {
    on_a_stand_in_host(|Stage { world, .. }| {
        let _server = NameServer::start(world);
        let mut lab = lab(&limited(&["files.one.test", "*.wild.test"]), |_| {});
        assert_eq!(resolve(&lab, "files.one.test"), found(PUBLIC));
        let checkpoint = lab.fabric.traffic().unwrap();
        assert_eq!(resolve(&lab, "x.wild.test"), found(OTHER));
        let listener = world.within(|| TcpListener::bind("0.0.0.0:443")).unwrap();
        let open = |lab: &Lab, target| {
            let near = lab.host("a").within(|| TcpStream::connect((target, 443))).unwrap();
            (near, listener.accept().unwrap().0)
        };
        let (mut kept, mut far) = open(&lab, PUBLIC);
        let (mut cut, _far) = open(&lab, OTHER);

        lab.apply(&limited(&["files.one.test", "new.test"]));
        kept.write_all(b"!").unwrap();
        far.read_exact(&mut [0]).unwrap();
        cut.write_all(b"!").unwrap();
        assert_eq!(cut.read(&mut [0]).unwrap_err().kind(), ErrorKind::ConnectionReset);
        assert_eq!(resolve(&lab, "x.wild.test"), Answer::NoSuchName);

        assert_eq!(resolve(&lab, "new.test"), found(OTHER));
        lab.fabric.reset_traffic(&checkpoint).unwrap();
        connect(&lab, "a", world, PUBLIC, &Pass);
        assert!(is_refused(&lab, "a", OTHER, 443));
        // As in a fork.
        lab.fabric.destroy().unwrap();
        lab.converge();
        for name in lab.blueprint.instances.clone().into_keys() {
            lab.restart(name.as_str());
        }
        lab.fabric.reset_traffic(&checkpoint).unwrap();
        connect(&lab, "a", world, PUBLIC, &Pass);
        assert!(is_refused(&lab, "a", OTHER, 443));
        lab.fabric.reset_traffic(&Traffic::default()).unwrap();
        assert!(is_refused(&lab, "a", PUBLIC, 443));
        assert_eq!(resolve(&lab, "files.one.test"), found(PUBLIC));
        connect(&lab, "a", world, PUBLIC, &Pass);

        lab.apply(&limited(&[]));
        assert_eq!(resolve(&lab, "files.one.test"), Answer::NoSuchName);
        assert!(is_refused(&lab, "a", PUBLIC, 443));

        // With no limit, a machine with `names` has every question passed on.
        lab.apply(&town().node("dual", &["open", "six"]).extended("dual", json!({ "names": {} })));
        assert_eq!(ask(lab.host("dual"), address(GATEWAY), "any.test"), found(OTHER));
        assert_eq!(ask(lab.host("dual"), address(GATEWAY), "b"), Answer::NoSuchName);
        assert_eq!(lab.facts().faults, [""; 0]);
    });
}

#[test]
fn a_weakened_limit_is_reported_and_repaired() {
    on_a_stand_in_host(|Stage { world, .. }| {
        let _server = NameServer::start(world);
        let lab = lab(&limited(&["files.one.test"]), |_| {});
        let inside = lab.inside();
        let chain = lab.switch("open").unlisted_counter().replace("unlisted", "domains");
        let rules = inside.nft(&format!("list chain inet plumbline {chain}"));
        let set = rules.split_whitespace().find_map(|word| word.strip_prefix('@')).unwrap();
        let domains = || lab.facts().networks[&lab.switch("open").address].domains.clone();
        let planned = Some([DomainPattern::new("files.one.test").unwrap()].into());
        assert_eq!(resolve(&lab, "files.one.test"), found(PUBLIC));
        let cases = [
            (format!("add element inet plumbline {set} {{ {OTHER} }}"), &planned),
            (format!("insert rule inet plumbline {chain} return"), &None),
        ];
        for (damage, observed) in cases {
            inside.nft(&damage);
            connect(&lab, "a", world, OTHER, &Pass);
            assert_eq!((lab.facts().faults.len(), &domains()), (1, observed), "{damage}");
            lab.converge();
            assert_eq!((lab.facts().faults, &domains()), (Vec::new(), &planned));
            connect(&lab, "a", world, OTHER, &unlisted(&lab, "open"));
            connect(&lab, "a", world, PUBLIC, &Pass);
        }
    });
}

#[test]
fn only_the_name_leaves_and_only_its_own_addresses_are_opened() {
    on_a_stand_in_host(|Stage { world, .. }| {
        let server = world.udp((PRIVATE, 53));
        let lab = lab(&limited(&["files.one.test"]), |_| {});
        let mut laden = question("FILES.one.TEST", 1);
        laden[11] = 1;
        laden.extend(b"\0\0\x29\x10\0\0\0\0\0\0\x0a\xfd\xe9\0\x06secret");
        let client = lab.host("a").udp("0.0.0.0:0");
        client.send_to(&laden, (GATEWAY, 53)).unwrap();
        let mut arrived = [0; 512];
        eventually("the question arrives", || server.peek(&mut [0]).is_ok());
        let (length, relay) = server.recv_from(&mut arrived).unwrap();
        assert_eq!(arrived[2..length], question("files.one.test", 1)[2..]);

        let header = [0x81, 0x80, 0, 1, 0, 2, 0, 0, 0, 0];
        let record = |owner, last| [0xc0, owner, 0, 1, 0, 1, 0, 0, 0, 0, 0, 4, 203, 0, 113, last];
        // The second record is for `one.test`.
        let records = [record(12, 80), record(18, 81)].concat();
        let reply = [&arrived[..2], &header, &arrived[12..length], &records].concat();
        server.send_to(&reply, relay).unwrap();
        connect(&lab, "a", world, PUBLIC, &Pass);
        assert!(is_refused(&lab, "a", OTHER, 443));
    });
}
