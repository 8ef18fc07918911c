//! A fleet on one machine. Each replica and worker has a network namespace, with one link to the test's own.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use nix::sched::{CloneFlags, setns, unshare};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::Value;

use super::postgres::{Database, Postgres};
use crate::user::{PAIR, Ran, User, cache};

/// Where PostgreSQL and Temporal listen.
const HUB: &str = "10.99.0.1";
const PORT: u16 = 7586;
pub(super) const SIMULATING: &str = "--backend in-process";

#[track_caller]
pub(super) fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(240);
    while !holds() {
        assert!(Instant::now() < deadline, "never happened: {what}");
        std::thread::sleep(Duration::from_millis(200));
    }
}

#[track_caller]
fn ip(words: &str) {
    Ran::from(Command::new("ip").args(words.split(' ')).output().unwrap()).exits(0);
}

/// It is killed when dropped.
pub(super) struct Process(Child);

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

impl Process {
    /// Its exit status, once it has ended.
    pub(super) fn wait(mut self) -> Option<i32> {
        eventually("the process ends", || self.0.try_wait().unwrap().is_some());
        self.0.wait().unwrap().code()
    }
}

struct Node {
    namespace: File,
    address: String,
    process: Option<Process>,
}

pub(super) struct Cluster {
    nodes: Mutex<BTreeMap<String, Node>>,
    temporal: Option<Process>,
    pub(super) token: String,
    pub(super) database: Database,
    /// Its folder holds each node's state folder and log.
    pub(super) user: User,
}

fn temporal(words: &str) -> Command {
    let mut command = Command::new("temporal");
    command.args(words.split(' ')).stdin(Stdio::null());
    command
}

impl Cluster {
    /// Moves this thread into a new network namespace, and starts the databases and two replicas there.
    pub(super) fn start() -> Self {
        unshare(CloneFlags::CLONE_NEWNET).unwrap();
        let hub = format!("address add {HUB}/24 dev hub");
        // A bridge takes the lowest address of its ports, and would change it with each new one.
        let bridge = "link add hub address 02:00:00:00:00:01 type bridge";
        ["link set lo up", bridge, &hub, "link set hub up"].into_iter().for_each(ip);
        let (user, database) = (User::simulating(), Postgres::start(Some(HUB)).database());
        user.write("fleet.key", "a key that only this test's fleet will ever have");
        user.write("pair.sdl.yaml", PAIR);
        let (nodes, token) = (Mutex::default(), String::new());
        let mut this = Self { nodes, temporal: None, token, database, user };
        this.start_temporal();
        this.token =
            this.admin("token create tester --role operator").exits(0).stdout.trim().to_owned();
        ["one", "two"].into_iter().for_each(|name| this.replica(name));
        this
    }

    /// It starts with no data.
    pub(super) fn start_temporal(&mut self) {
        // Its services call each other on loopback. This namespace has no other address than that and the hub's.
        let mut server = temporal("server start-dev --headless --ip 0.0.0.0 --port 7233");
        // On a loaded machine, a server with its database in memory was seen to lose its namespace.
        let data = self.user.path("temporal");
        let _ = fs::remove_dir_all(&data);
        fs::create_dir(&data).unwrap();
        server.arg("--db-filename").arg(data.join("db"));
        server.args(["--sqlite-pragma", "synchronous=OFF", "--sqlite-pragma", "journal_mode=WAL"]);
        let log = File::create(self.user.path("temporal.log")).unwrap();
        self.temporal = Some(Process(server.stdout(Stdio::null()).stderr(log).spawn().unwrap()));
        eventually("Temporal answers", || self.ask_temporal("workflow count").status == Some(0));
    }

    pub(super) fn kill_temporal(&mut self) {
        self.temporal = None;
    }

    pub(super) fn ask_temporal(&self, words: &str) -> Ran {
        temporal(&format!("{words} --address {HUB}:7233")).output().unwrap().into()
    }

    fn command(&self, state: &str, words: &str) -> Command {
        let mut command = self.user.command(words);
        command.env_remove("PLUMBLINE_BACKEND").env_remove("PLUMBLINE_CACHE");
        command.env("PLUMBLINE_STATE", self.user.path(state));
        command
    }

    /// The binary on the database itself, with the state folder of the node `name`.
    pub(super) fn on(&self, name: &str, words: &str) -> Command {
        let mut command = self.command(name, words);
        command
            .env("PLUMBLINE_DATABASE", format!("postgres://postgres@{HUB}/{}", self.database.name));
        command
    }

    pub(super) fn admin(&self, words: &str) -> Ran {
        self.on("admin", words).output().unwrap().into()
    }

    pub(super) fn url(&self, name: &str) -> String {
        format!("http://{}:{PORT}", self.nodes.lock().unwrap()[name].address)
    }

    pub(super) fn client(&self, replica: &str, words: &str) -> Command {
        let mut command = self.command("client", words);
        command.env("PLUMBLINE_SERVER", self.url(replica)).env("PLUMBLINE_TOKEN", &self.token);
        command
    }

    pub(super) fn through(&self, replica: &str, words: &str) -> Ran {
        self.client(replica, words).output().unwrap().into()
    }

    /// Starts a client, whose standard error is the log `client`.
    pub(super) fn begin(&self, replica: &str, words: &str) -> Process {
        let log = File::create(self.user.path("client.log")).unwrap();
        Process(self.client(replica, words).stdout(Stdio::null()).stderr(log).spawn().unwrap())
    }

    pub(super) fn log(&self, name: &str) -> String {
        fs::read_to_string(self.user.path(&format!("{name}.log"))).unwrap()
    }

    pub(super) fn http(&self, replica: &str, request: &str, headers: &str) -> (u16, Value) {
        crate::server::http(&self.url(replica), &self.token, request, headers)
    }

    pub(super) fn replica(&self, name: &str) {
        self.launch(name, "serve", &[]);
    }

    pub(super) fn worker(&self, name: &str, flags: &str) {
        self.faulty_worker(name, flags, None);
    }

    /// A worker that stops at the fault point `hold`, until the file [`Self::held`] is removed.
    pub(super) fn faulty_worker(&self, name: &str, flags: &str, hold: Option<&str>) {
        self.launch_worker(name, &format!("--silence-seconds 8 {flags}"), hold);
    }

    /// One that a loaded machine does not make unreachable, for a test that never waits for its silence.
    pub(super) fn steady_worker(&self, name: &str, flags: &str) {
        self.launch_worker(name, &format!("--silence-seconds 40 {flags}"), None);
    }

    fn launch_worker(&self, name: &str, flags: &str, hold: Option<&str>) {
        let mut variables = vec![("PLUMBLINE_CACHE", cache().display().to_string())];
        if let Some(point) = hold {
            let _ = fs::remove_file(self.held(name));
            variables.push(("PLUMBLINE_FAULT", format!("hold:{point}")));
            variables.push((
                "PLUMBLINE_FAULT_LOG",
                self.held(name).with_extension("").display().to_string(),
            ));
        }
        self.launch(name, &format!("worker --name {name} {flags}"), &variables);
    }

    pub(super) fn held(&self, name: &str) -> PathBuf {
        self.user.path(&format!("{name}.points.held"))
    }

    /// Starts a node, in the place of any process that it had, and waits until it listens.
    fn launch(&self, name: &str, words: &str, variables: &[(&str, String)]) {
        let (out, log) =
            (self.user.path(&format!("{name}.out")), self.user.path(&format!("{name}.log")));
        {
            let mut nodes = self.nodes.lock().unwrap();
            let number = nodes.len() + 2;
            let node = nodes.entry(name.to_owned()).or_insert_with(|| Node::new(name, number));
            node.process = None;
            let link = format!("--temporal {HUB}:7233 --fleet-key fleet.key --log warn");
            let mut command =
                self.on(name, &format!("{words} {link} --listen {}:{PORT}", node.address));
            command.envs(variables.iter().cloned()).stdout(File::create(&out).unwrap());
            command.stderr(File::options().create(true).append(true).open(log).unwrap());
            node.process = Some(Process(node.inside(|| command.spawn().unwrap())));
        }
        eventually("the node listens", || {
            let mut nodes = self.nodes.lock().unwrap();
            let ended =
                nodes.get_mut(name).unwrap().process.as_mut().unwrap().0.try_wait().unwrap();
            drop(nodes);
            assert_eq!(ended, None, "{}", self.log(name));
            fs::read_to_string(&out).unwrap().contains("http://")
        });
    }

    /// Its process, which dies unless it is kept.
    pub(super) fn take(&self, name: &str) -> Process {
        self.nodes.lock().unwrap().get_mut(name).unwrap().process.take().unwrap()
    }

    pub(super) fn signal(&self, name: &str, signal: Signal) {
        let id = self.nodes.lock().unwrap()[name].process.as_ref().unwrap().0.id();
        kill(Pid::from_raw(id.try_into().unwrap()), signal).unwrap();
    }

    /// Takes a node's link off the bridge, or puts it back. Its packets are lost, and neither end is told.
    pub(super) fn connect(&self, name: &str, connected: bool) {
        ip(&format!("link set to-{name} {}", if connected { "master hub" } else { "nomaster" }));
    }

    pub(super) fn host(&self, name: &str) -> Value {
        let hosts = self.admin("hosts list --json").exits(0).json();
        hosts.as_array().unwrap().iter().find(|host| host["name"] == name).unwrap().clone()
    }

    #[track_caller]
    pub(super) fn until_reachable(&self, name: &str, reachable: bool) {
        eventually("the fleet sees the change", || self.host(name)["reachable"] == reachable);
    }

    /// Those of `workers` whose simulated host holds `range`.
    pub(super) fn holders<'a>(&self, workers: &[&'a str], range: &str) -> Vec<&'a str> {
        let holds =
            |name: &&str| self.user.path(&format!("{name}/simulation/{range}.json")).exists();
        workers.iter().copied().filter(holds).collect()
    }
}

impl Node {
    fn new(name: &str, number: usize) -> Self {
        let namespace = std::thread::spawn(|| {
            unshare(CloneFlags::CLONE_NEWNET).unwrap();
            File::open("/proc/thread-self/ns/net").unwrap()
        });
        let (namespace, address) = (namespace.join().unwrap(), format!("10.99.0.{number}"));
        let path = format!("/proc/{}/fd/{}", std::process::id(), namespace.as_raw_fd());
        ip(&format!("link add to-{name} type veth peer name eth0 netns {path}"));
        ip(&format!("link set to-{name} master hub up"));
        let node = Self { namespace, address, process: None };
        let address = format!("address add {}/24 dev eth0", node.address);
        node.inside(|| ["link set lo up", &address, "link set eth0 up"].into_iter().for_each(ip));
        node
    }

    fn inside<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        let enter = || setns(&self.namespace, CloneFlags::CLONE_NEWNET).unwrap();
        std::thread::scope(|scope| scope.spawn(|| (enter(), work()).1).join().unwrap())
    }
}

/// A failed test shows each node's log, and leaves no guest running.
impl Drop for Cluster {
    fn drop(&mut self) {
        let nodes = self.nodes.get_mut().unwrap_or_else(std::sync::PoisonError::into_inner);
        let names: Vec<_> = std::mem::take(nodes).into_keys().collect();
        for name in names.iter().filter(|_| std::thread::panicking()) {
            eprintln!("== {name}\n{}", self.log(name));
            for range in ["guest", "drill"] {
                let _ = self.on(name, &format!("destroy {range} --yes")).output();
            }
        }
    }
}
