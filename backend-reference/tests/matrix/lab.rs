//! One range in a real store, and the operations that are the matrix's columns.

use std::path::PathBuf;
use std::sync::Arc;

use plumbline_admission::AdmittedSnapshot;
use plumbline_backend_reference::InProcess;
use plumbline_contracts::operation::State;
use plumbline_contracts::{Plan, RangeName, ResourceSet, RuntimeDomain};
use plumbline_runtime::{
    Backend, Binding, Contents, Error, Materials, Monitor, Options, Range, Runtime,
};
use plumbline_store::SqlStore;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::liar::{Liar, Lie};

pub(crate) const PASSWORD: &str = "correct-horse-battery";
pub(crate) const FLAG: &str = "flag{only-for-the-winner}";

pub(crate) const LAN: &str = "provision.network.lan";
pub(crate) const WEB: &str = "provision.node.web";
pub(crate) const DB: &str = "provision.node.db";
pub(crate) const MOTD: &str = "provision.content.motd";
pub(crate) const ALICE: &str = "provision.account.alice";
pub(crate) const STORY: &str = "orchestration.story.opening";
pub(crate) const CALL: &str = "runtime.apply.provisioning";

pub(crate) const FIRST: &str = "
name: lab
variables:
  family: {type: string, default: linux, allowed_values: [linux, freebsd]}
nodes:
  lan: {type: switch}
  web: {type: compute, os: linux, source: base, resources: {ram: 256 MiB, cpu: 1}, services: [{port: 80}]}
  db: {type: compute, os: '${family}'}
  old: {type: compute}
infrastructure:
  lan: {properties: {cidr: 10.0.0.0/24, gateway: 10.0.0.1, internal: true}}
  web: {links: [lan], acls: [{direction: in, protocol: tcp, ports: [22], action: deny}]}
  db: {links: [lan]}
content:
  motd: {type: file, target: web, path: /etc/motd, text: first}
  flag: {type: file, target: web, path: /root/flag, text: 'flag{only-for-the-winner}', sensitive: true}
  note: {type: file, target: db, path: /etc/note, text: soon gone}
accounts:
  alice:
    username: alice
    node: web
    credential_bindings:
      - credential_id: login
        purpose: primary_authentication
        auth_method: password
        material: {classification: secret_fixture, value: correct-horse-battery}
";

/// [`FIRST`] with a node resized, one replaced by another, a file changed and one removed.
pub(crate) fn second() -> String {
    let changed = FIRST
        .replace("256 MiB", "384 MiB")
        .replace("old:", "new:")
        .replace("text: first", "text: second");
    changed.lines().filter(|line| !line.contains("soon gone")).collect::<Vec<_>>().join("\n")
}

pub(crate) fn scenario(text: &str) -> ResourceSet {
    plumbline_sdl::Reader::new().read_str("lab.sdl.yaml", text).unwrap().into()
}

/// A plan of `domain` that creates one entry.
pub(crate) fn plan_of(domain: RuntimeDomain, address: &str, resource_type: &str) -> Plan {
    let create = json!({"action": "create", "address": address, "resource_type": resource_type, "payload": {"name": "it"}});
    Plan::from_json(
        domain,
        json!({"operations": [create], "startup_order": [address]}).to_string().as_bytes(),
    )
    .unwrap()
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Column {
    Apply,
    Update,
    Destroy,
    Fork,
    Run,
}

pub(crate) struct Lab {
    pub(crate) folder: TempDir,
    pub(crate) name: RangeName,
}

impl Lab {
    pub(crate) fn new() -> Self {
        Self { folder: tempfile::tempdir().unwrap(), name: "lab".parse().unwrap() }
    }

    /// A range that is ready for `column`. It holds a story, which no provisioning plan names.
    pub(crate) async fn before(column: Column) -> Self {
        let lab = Self::new();
        lab.submit(plan_of(RuntimeDomain::Orchestration, STORY, "story"), &lab.honest())
            .await
            .unwrap();
        if column != Column::Apply {
            lab.apply(FIRST, &lab.honest()).await.unwrap();
        }
        lab
    }

    pub(crate) fn backend(&self) -> InProcess {
        InProcess::new(self.folder.path().join("simulation"))
    }

    pub(crate) fn host_file(&self) -> PathBuf {
        self.folder.path().join("simulation/lab.json")
    }

    pub(crate) fn honest(&self) -> Binding {
        bind(self.backend())
    }

    pub(crate) fn liar(&self, lie: Lie) -> Binding {
        bind(Liar::new(self, lie))
    }

    /// Every call opens the store anew, so nothing is ever read from memory.
    pub(crate) async fn runtime(&self) -> Runtime {
        let store = SqlStore::open(self.folder.path()).await.unwrap();
        Runtime::new(Arc::new(store), self.folder.path().join("inputs"), "test")
    }

    pub(crate) async fn open(&self) -> Range {
        self.runtime().await.open(&self.name, &Monitor::default()).await.unwrap()
    }

    pub(crate) async fn accepted(&self) -> (Option<u64>, Contents) {
        let runtime = self.runtime().await;
        let revision =
            runtime.store().record(&self.name).await.unwrap().map(|record| record.revision);
        (revision, runtime.store().contents(&self.name).await.unwrap())
    }

    pub(crate) async fn apply(
        &self,
        text: &str,
        binding: &Binding,
    ) -> Result<AdmittedSnapshot, Error> {
        self.apply_with(text, binding, Options::default()).await
    }

    pub(crate) async fn apply_with(
        &self,
        text: &str,
        binding: &Binding,
        options: Options,
    ) -> Result<AdmittedSnapshot, Error> {
        let mut range = self.open().await;
        let draft = range.draft(binding, scenario(text), &Materials::default()).await?;
        let admitted = range.admit(binding, draft, options).await?;
        range.apply(admitted).await
    }

    pub(crate) async fn submit(
        &self,
        plan: Plan,
        binding: &Binding,
    ) -> Result<AdmittedSnapshot, Error> {
        let mut range = self.open().await;
        let draft = range.draft_plan(binding, plan, &Materials::default()).await?;
        let admitted = range.admit(binding, draft, Options::default()).await?;
        range.apply(admitted).await
    }

    pub(crate) async fn plan(&self, text: &str) -> Plan {
        self.open()
            .await
            .draft(&self.honest(), scenario(text), &Materials::default())
            .await
            .unwrap()
            .plan()
            .clone()
    }

    /// The honest plan of `column`.
    pub(crate) async fn plan_for(&self, column: Column) -> Plan {
        match column {
            Column::Apply | Column::Fork | Column::Run => self.plan(FIRST).await,
            Column::Update => self.plan(&second()).await,
            Column::Destroy => {
                let snapshot = self.accepted().await.1.stored.snapshot;
                plumbline_projection::teardown(&snapshot, RuntimeDomain::Provisioning).unwrap()
            }
        }
    }

    pub(crate) async fn run(
        &self,
        column: Column,
        binding: &Binding,
    ) -> Result<AdmittedSnapshot, Error> {
        self.submit(self.plan_for(column).await, binding).await
    }

    pub(crate) async fn assert_journalled_as_failed(&self, code: &str) {
        let status =
            self.runtime().await.store().journal(&self.name, 1).await.unwrap().remove(0).status;
        assert_eq!((status.state, &*status.diagnostics[0].code), (State::Failed, code));
        assert_eq!(status.changed_addresses, []);
    }

    pub(crate) async fn assert_honesty_works(&self, column: Column) {
        let honest = self.honest();
        if column != Column::Destroy {
            assert!(self.run(column, &honest).await.unwrap().report().passed());
            assert!(self.open().await.verify(&honest).await.unwrap().passed());
        }
        self.open().await.destroy(&honest).await.unwrap();
        assert_eq!(self.accepted().await, (None, Contents::default()));
        assert!(!self.host_file().exists() && !self.folder.path().join("inputs/lab").exists());
    }
}

pub(crate) fn bind(backend: impl Backend + 'static) -> Binding {
    Binding::new(Arc::new(backend), Value::Null).unwrap()
}
