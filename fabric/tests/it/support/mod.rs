//! A range with test hosts, and ways to try connections in it.

mod scenario;
mod space;
mod traffic;

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use plumbline_contracts::net::Protocol;
use plumbline_contracts::observed::FabricFacts;
use plumbline_fabric::{Fabric, Options};
use plumbline_projection::{Blueprint, Expectation, Instance, Network, Nic};
pub(crate) use scenario::Scenario;
pub(crate) use space::Space;
use tempfile::TempDir;
pub(crate) use traffic::{Answer, Attempt, ask, question};

/// It has no account, as a range's own uid has none.
pub(crate) const UID: u32 = 0x7abc_0001;

pub(crate) fn eventually(what: &str, mut done: impl FnMut() -> bool) {
    let start = Instant::now();
    while !done() {
        assert!(start.elapsed() < Duration::from_secs(60), "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(2));
    }
}

pub(crate) struct Lab {
    pub(crate) fabric: Fabric,
    pub(crate) blueprint: Blueprint,
    pub(crate) options: Options,
    pub(crate) dir: PathBuf,
    /// Where ports are made, as a backend's daemon would make them.
    pub(crate) workshop: Space,
    hosts: BTreeMap<String, Space>,
    _home: TempDir,
}

impl Lab {
    pub(crate) fn new(scenario: &Scenario) -> Self {
        Self::with_options(scenario, Options::default())
    }

    pub(crate) fn with_options(scenario: &Scenario, options: Options) -> Self {
        let mut lab = Self::empty(options);
        lab.apply(scenario);
        lab
    }

    /// The folder is deep, has awkward characters, and is closed to dnsmasq's user.
    pub(crate) fn empty(options: Options) -> Self {
        use std::os::unix::fs::PermissionsExt;
        let home = tempfile::tempdir().unwrap();
        std::fs::set_permissions(home.path(), PermissionsExt::from_mode(0o700)).unwrap();
        let dir = home.path().join("my \"state\" $folder/".repeat(8)).join("network");
        Self {
            fabric: Fabric::new(&dir, UID),
            blueprint: Blueprint::default(),
            options,
            dir,
            workshop: Space::new(),
            hosts: BTreeMap::new(),
            _home: home,
        }
    }

    /// Converges on `scenario`, and starts a host for each instance that has none.
    pub(crate) fn apply(&mut self, scenario: &Scenario) {
        self.blueprint = scenario.blueprint(&self.blueprint);
        self.converge();
        for instance in self.blueprint.instances.values() {
            if !self.hosts.contains_key(instance.name.as_str()) {
                self.hosts.insert(instance.name.to_string(), self.start(instance));
            }
        }
    }

    pub(crate) fn converge(&self) {
        self.fabric.converge(&self.blueprint, &self.options).unwrap();
    }

    pub(crate) fn restart(&mut self, name: &str) {
        self.hosts.insert(name.to_owned(), self.start(&self.blueprint.instances[name]));
    }

    fn start(&self, instance: &Instance) -> Space {
        let (host, mut setup) = (Space::new(), String::new());
        for (i, nic) in instance.nics.iter().enumerate() {
            let peer =
                format!("peer name eth{i} address {} netns {}", nic.mac, host.path().display());
            self.workshop.ip(&format!("link add name new type veth {peer}"));
            self.fabric.attach(self.workshop.path(), "new", nic).unwrap();
            setup += &format!("link set dev eth{i} up\n");
            setup.extend(nic.address.map(|address| format!("address add {address} dev eth{i}\n")));
        }
        for gateway in instance.default_routes() {
            setup += &format!("route add default via {gateway}\n");
        }
        for (route, table) in instance.routes.iter().zip(1000..) {
            setup += &format!("route add {} via {}", route.to, route.via);
            let family = if route.via.is_ipv4() { "-4" } else { "-6" };
            if let Some(from) = route.from {
                setup += &format!(" table {table}");
                host.run(
                    "ip",
                    &[family, "-batch", "-"],
                    &format!("rule add from {from} table {table}"),
                );
            }
            setup += "\n";
        }
        host.ip(&setup);
        if instance.node.routing.forwarding {
            host.set("ipv4/ip_forward", "1");
            host.set("ipv6/conf/all/forwarding", "1");
        }
        host
    }

    pub(crate) fn host(&self, name: &str) -> &Space {
        &self.hosts[name]
    }

    /// The range's own namespace, for changing it behind the fabric's back.
    pub(crate) fn inside(&self) -> Space {
        Space::at(self.fabric.namespace())
    }

    pub(crate) fn nic(&self, name: &str) -> &Nic {
        &self.blueprint.instances[name].nics[0]
    }

    pub(crate) fn address(&self, name: &str) -> IpAddr {
        self.nic(name).address.unwrap().addr()
    }

    pub(crate) fn switch(&self, name: &str) -> &Network {
        self.blueprint.networks.values().find(|network| network.name == name).unwrap()
    }

    /// The counter of the rule at `place` in the list of an instance.
    pub(crate) fn counter(&self, name: &str, place: usize) -> String {
        self.blueprint.instances[name].node.counter(place)
    }

    pub(crate) fn count(&self, counter: &str) -> u64 {
        self.fabric.counters().unwrap()[counter]
    }

    pub(crate) fn facts(&self) -> FabricFacts {
        self.fabric.observe().unwrap().value().unwrap().clone()
    }

    /// The process id of one of the fabric's helpers.
    pub(crate) fn helper(&self, name: &str) -> i32 {
        let record = std::fs::read_to_string(self.dir.join(format!("{name}.process"))).unwrap();
        record.lines().nth(1).unwrap().split(' ').next().unwrap().parse().unwrap()
    }

    pub(crate) fn attempt(&self, from: &str, to: &str, traffic: (Protocol, u16)) -> Attempt<'_> {
        Attempt::new(self.host(from), self.host(to), self.address(to), traffic)
    }

    pub(crate) fn passes(&self, from: &str, to: &str, traffic: (Protocol, u16)) {
        self.expect(&self.attempt(from, to, traffic), &Expectation::Pass);
    }

    pub(crate) fn denies(&self, from: &str, to: &str, traffic: (Protocol, u16), counter: String) {
        self.expect(&self.attempt(from, to, traffic), &Expectation::Denied(counter));
    }

    /// A denial is never taken from silence: the connection is tried until the counter moves.
    pub(crate) fn expect(&self, attempt: &Attempt, expectation: &Expectation) {
        match expectation {
            Expectation::Pass => eventually(&format!("{attempt} passes"), || attempt.is_answered()),
            Expectation::Denied(counter) => {
                let before = self.count(counter);
                eventually(&format!("{attempt} moves {counter}"), || {
                    assert!(!attempt.is_answered(), "{attempt} passed");
                    self.count(counter) > before
                });
                assert!(!attempt.has_arrived(), "{attempt} arrived");
            }
        }
    }
}

impl Drop for Lab {
    fn drop(&mut self) {
        let removed = self.fabric.destroy();
        if !std::thread::panicking() {
            removed.unwrap();
        }
    }
}

pub(crate) const PING: (Protocol, u16) = (Protocol::Icmp, 0);

pub(crate) fn tcp(port: u16) -> (Protocol, u16) {
    (Protocol::Tcp, port)
}

pub(crate) fn udp(port: u16) -> (Protocol, u16) {
    (Protocol::Udp, port)
}

/// Whether a process is there, and not merely waiting to be reaped.
pub(crate) fn is_alive(pid: i32) -> bool {
    std::fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|stat| !stat.contains(") Z "))
}
