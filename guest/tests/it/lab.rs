//! A scenario's nodes, each as the agent in a chroot inside namespaces of its own.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::{Child, Stdio};
use std::time::{Duration, Instant};

use plumbline_contracts::observed::GuestFacts;
use plumbline_contracts::{Address, Challenge, Inputs, InstanceName, Secrets};
use plumbline_guest::{AGENT, Agent, Command, Error, Exit, Materials};
use plumbline_projection::{Allocations, Blueprint, Instance, Reading, Settings};
use tempfile::TempDir;

pub(crate) const DEADLINE: Duration = Duration::from_secs(120);

/// One node, `a`, on one switch. Further sections of a scenario may follow it.
pub(crate) const ONE_NODE: &str = "
name: lab
nodes:
  lan: {type: switch}
  a: {type: compute}
infrastructure:
  lan: {properties: {cidr: 10.1.0.0/24, gateway: 10.1.0.1}}
  a: {links: [lan], properties: [{lan: 10.1.0.10}]}
";

pub(crate) fn blueprint(scenario: &str) -> Blueprint {
    let scenario = plumbline_sdl::Reader::new().read_str("lab.sdl.yaml", scenario).unwrap();
    let reading = Reading::of(&scenario.resources().resources).unwrap();
    reading.blueprint(&Inputs::default(), &Allocations::default(), &Settings::default()).unwrap()
}

/// Node `a` of [`ONE_NODE`], with `sections` added to the scenario.
pub(crate) fn node_with(sections: &str) -> Instance {
    blueprint(&format!("{ONE_NODE}{sections}")).instances["a"].clone()
}

pub(crate) fn challenge() -> Challenge {
    Challenge::from([7; 16])
}

fn program(name: &str) -> PathBuf {
    let path = std::env::var("PATH").unwrap() + ":/usr/sbin:/sbin";
    let mut candidates = std::env::split_paths(&path).map(|folder| folder.join(name));
    candidates.find(|path| path.is_file()).unwrap_or_else(|| panic!("these tests need {name}"))
}

pub(crate) struct Lab {
    holder: Child,
    folder: TempDir,
    pub(crate) agents: BTreeMap<InstanceName, Agent>,
    pub(crate) secrets: Secrets,
}

impl Lab {
    pub(crate) async fn one_node() -> Self {
        Self::start(&blueprint(ONE_NODE)).await
    }

    pub(crate) async fn start(blueprint: &Blueprint) -> Self {
        assert!(nix::unistd::geteuid().is_root(), "these tests need root");
        let folder = TempDir::new().unwrap();
        let at = |name: &str| folder.path().join(name);
        for name in ["roots", "sockets", "blobs"] {
            fs::create_dir(at(name)).unwrap();
        }
        fs::write(at("lab.sh"), include_str!("lab.sh")).unwrap();
        fs::write(at("agent"), AGENT).unwrap();
        fs::set_permissions(at("agent"), Permissions::from_mode(0o755)).unwrap();

        let busybox = std::env::var_os("PLUMBLINE_BUSYBOX")
            .or(option_env!("PLUMBLINE_DEFAULT_BUSYBOX").map(Into::into));
        let busybox = busybox.map_or_else(|| program("busybox"), Into::into);
        let mut holder = std::process::Command::new(program("unshare"));
        holder.args(["--mount", "--pid", "--net", "--fork", "--kill-child", "--mount-proc"]);
        holder.arg(&busybox).arg("sh").arg(at("lab.sh")).arg(folder.path());
        holder.env("BUSYBOX", busybox).env("IP", program("ip")).env("UNSHARE", program("unshare"));
        let mut agents = BTreeMap::new();
        for (name, instance) in &blueprint.instances {
            let macs: Vec<String> = instance.nics.iter().map(|nic| nic.mac.to_string()).collect();
            holder.arg(format!("{name}={}", macs.join(",")));
            agents.insert(name.clone(), Agent::over_socket(at(&format!("sockets/{name}"))));
        }
        let holder = holder.stdin(Stdio::piped()).spawn().unwrap();
        let lab = Self { holder, folder, agents, secrets: Secrets::new() };
        for agent in lab.agents.values() {
            agent.wait_ready(DEADLINE).await.unwrap();
        }
        lab
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// The agent of node `a`.
    pub(crate) fn agent(&self) -> &Agent {
        &self.agents["a"]
    }

    pub(crate) async fn try_converge(
        &self,
        instance: &Instance,
        leave: &[&str],
    ) -> Result<Vec<String>, Error> {
        let leave: BTreeSet<Address> = leave.iter().map(|text| text.parse().unwrap()).collect();
        let blobs = self.path("blobs");
        let materials = Materials::new(&self.secrets, &blobs);
        self.agents[&instance.name]
            .converge(
                instance,
                materials,
                &plumbline_guest::Spared { addresses: leave, ..Default::default() },
            )
            .await
    }

    pub(crate) async fn converge(&self, instance: &Instance) -> Vec<String> {
        self.try_converge(instance, &[]).await.unwrap()
    }

    /// No gateway answers here, so names are not looked up.
    pub(crate) async fn observe(&self, instance: &Instance) -> GuestFacts {
        let mut instance = instance.clone();
        instance.lookups.clear();
        self.agents[&instance.name].observe(&instance, None, &challenge()).await.unwrap()
    }

    /// Runs a script on node `a` that must succeed, and returns its output.
    pub(crate) async fn sh(&self, script: &str) -> String {
        sh(self.agent(), script).await
    }

    /// Waits until a script succeeds on node `a`.
    pub(crate) async fn eventually(&self, script: &str) {
        let (started, command) = (Instant::now(), Command::new(["sh", "-c", script]));
        while !self.agent().output(&command, b"").await.is_ok_and(|it| it.exit == Exit::Code(0)) {
            assert!(started.elapsed() < DEADLINE, "never true: {script}");
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    }

    /// Ends node `a` as `reboot` typed in it does, and waits for it to be back.
    pub(crate) async fn reboot(&self) {
        let namespaces = "ip -o link show eth0 | cut -d' ' -f2";
        let before = self.sh(namespaces).await;
        // The command may not live to report.
        let _ = self.agent().output(&Command::new(["reboot"]), b"").await;
        self.eventually(&format!("[ $({namespaces}) != {} ]", before.trim())).await;
    }
}

impl Drop for Lab {
    fn drop(&mut self) {
        // Waiting closes its standard input.
        let _ = self.holder.wait();
    }
}

pub(crate) async fn sh(agent: &Agent, script: &str) -> String {
    let output = agent.output(&Command::new(["sh", "-ec", script]), b"").await.unwrap();
    assert_eq!(output.exit, Exit::Code(0), "{script}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// Bytes of every value, in an order that does not repeat soon.
pub(crate) fn noise(length: usize) -> Vec<u8> {
    let block: Vec<u8> =
        (0..65_521_u32).map(|n| n.wrapping_mul(2_654_435_761).to_be_bytes()[0]).collect();
    let mut bytes = block.repeat(length / block.len() + 1);
    bytes.truncate(length);
    bytes
}
