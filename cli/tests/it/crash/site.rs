//! A folder of scenarios with its state folder, and the binary run there with or without a fault.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use plumbline_admission::Stored;
use plumbline_contracts::operation::State;
use plumbline_runtime::Store;
use plumbline_store::SqlStore;
use serde_json::{Value, json};
use tempfile::TempDir;

pub(super) const APPLY_OLD: &str = "apply old.sdl.yaml --yes";
pub(super) const APPLY_NEW: &str = "apply new.sdl.yaml --yes";
pub(super) const DESTROY: &str = "destroy lab --yes";
pub(super) const BEFORE_COMMIT: &str = "before commit the range's new state";
pub(super) const AFTER_COMMIT: &str = "after commit the range's new state";

/// The range `lab`. From one `edition` to the next, a node goes, one comes, one is replaced, and a secret and
/// a source file change.
pub(super) fn scenario(edition: &str) -> Value {
    let consumer =
        json!({"node": "web", "mount_destination": "/data", "access_mode": "read_write"});
    json!({
        "name": "lab",
        "nodes": {
            "lan": {"type": "switch"},
            "web": {"type": "compute", "os": "linux", "source": edition},
            edition: {"type": "compute", "os": "linux"},
        },
        "infrastructure": {
            "lan": {"properties": {"cidr": "10.1.0.0/24", "gateway": "10.1.0.1"}},
            "web": {"links": ["lan"]},
            edition: {"links": ["lan"]},
        },
        "content": {
            "flag": {"type": "file", "target": "web", "path": "/flag", "sensitive": true, "text": format!("the {edition} secret")},
            "page": {"type": "file", "target": "web", "path": "/page", "source": edition},
        },
        "persistent_volumes": {
            "data": {"lifecycle": "ephemeral", "access_mode": "read_write_once", "consumers": [consumer]},
        },
    })
}

#[track_caller]
pub(super) fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(280);
    while !holds() {
        assert!(Instant::now() < deadline, "never happened: {what}");
        std::thread::sleep(Duration::from_millis(3));
    }
}

#[track_caller]
pub(super) fn says(text: &str, words: &str) {
    assert!(text.contains(words), "expected {words:?} in:\n{text}");
}

/// Each file under `folder`, relative to it.
pub(super) fn files(folder: &Path) -> BTreeSet<PathBuf> {
    let mut found = BTreeSet::new();
    for entry in fs::read_dir(folder).into_iter().flatten().map(Result::unwrap) {
        let name = PathBuf::from(entry.file_name());
        if entry.file_type().unwrap().is_dir() {
            found.extend(files(&entry.path()).into_iter().map(|inner| name.join(inner)));
        } else {
            found.insert(name);
        }
    }
    found
}

pub(super) fn put(path: &Path, bytes: impl AsRef<[u8]>) {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, bytes).unwrap();
}

pub(super) fn copy(from: &Path, to: &Path) {
    for file in files(from) {
        put(&to.join(&file), fs::read(from.join(&file)).unwrap());
    }
}

/// What the store says of `lab`.
#[derive(Debug)]
pub(super) struct Accepted {
    pub(super) live: bool,
    /// Without what differs between two ways to one state: the fingerprints of its secrets, whether the last
    /// apply made an entry or found it, and the envelope of a range that is torn down.
    pub(super) stored: Stored,
    pub(super) last: Option<State>,
}

pub(super) struct Site {
    pub(super) home: TempDir,
    pub(super) state: PathBuf,
    /// The variables that every command gets.
    pub(super) environment: Vec<(&'static str, String)>,
    started: AtomicUsize,
    /// Where the records are, unless they are in the state folder.
    #[cfg(feature = "fleet")]
    database: Option<crate::fleet::postgres::Database>,
}

impl Site {
    pub(super) fn simulated() -> Self {
        let site = Self::empty(vec![("PLUMBLINE_BACKEND", "in-process".to_owned())]);
        for edition in ["old", "new"] {
            site.write(edition, &scenario(edition));
            put(&site.home.path().join("sources").join(edition), format!("the {edition} page"));
        }
        site
    }

    pub(super) fn empty(environment: Vec<(&'static str, String)>) -> Self {
        let home = tempfile::Builder::new().prefix("plumbline-crash-").tempdir().unwrap();
        Self {
            state: home.path().join("state"),
            home,
            environment,
            started: AtomicUsize::new(0),
            #[cfg(feature = "fleet")]
            database: None,
        }
    }

    /// A simulated site whose state folder is a copy of this one's.
    pub(super) fn twin(&self) -> Self {
        let twin = Self::simulated();
        #[cfg(feature = "fleet")]
        let twin = Self { database: self.database.as_ref().map(|it| it.twin()), ..twin };
        copy(&self.state, &twin.state);
        twin
    }

    #[cfg(feature = "fleet")]
    pub(super) fn on_postgres() -> Self {
        let database = Some(crate::fleet::postgres::Postgres::start(None).database());
        Self { database, ..Self::simulated() }
    }

    async fn store(&self) -> SqlStore {
        #[cfg(feature = "fleet")]
        if let Some(database) = &self.database {
            return SqlStore::connect(&database.url(), &self.state).await.unwrap();
        }
        SqlStore::open(&self.state).await.unwrap()
    }

    pub(super) fn write(&self, name: &str, scenario: &Value) {
        put(&self.home.path().join(format!("{name}.sdl.yaml")), scenario.to_string());
    }

    /// Starts the binary with the words of `line`, and with `fault` as `ACTION:POINT` unless that is empty.
    pub(super) fn start(&self, line: &str, fault: &str) -> Process {
        let stem = self.home.path().join(self.started.fetch_add(1, Ordering::SeqCst).to_string());
        let output = |kind| File::create(stem.with_extension(kind)).unwrap();
        let mut command = Command::new(env!("CARGO_BIN_EXE_plumbline"));
        let kept = ["PATH", "PLUMBLINE_KERNEL", "PLUMBLINE_BUSYBOX"];
        command
            .env_clear()
            .envs(std::env::vars_os().filter(|(key, _)| kept.iter().any(|kept| key == kept)))
            .envs(self.environment.clone())
            .envs((!fault.is_empty()).then_some(("PLUMBLINE_FAULT", fault)))
            .env("PLUMBLINE_FAULT_LOG", stem.with_extension("points"))
            .env("PLUMBLINE_STATE", &self.state)
            .args(line.split(' '))
            .current_dir(self.home.path())
            .stdin(Stdio::null())
            .stdout(output("out"))
            .stderr(output("err"));
        #[cfg(feature = "fleet")]
        command.envs(self.database.as_ref().map(|it| ("PLUMBLINE_DATABASE", it.url())));
        Process { child: command.spawn().unwrap(), stem }
    }

    pub(super) fn run(&self, line: &str) -> Ended {
        self.start(line, "").wait()
    }

    #[track_caller]
    pub(super) fn ok(&self, line: &str) -> Ended {
        let ended = self.run(line);
        assert_eq!(ended.status, Some(0), "`{line}`:\n{}{}", ended.out, ended.err);
        ended
    }

    #[track_caller]
    pub(super) fn json(&self, line: &str) -> Value {
        serde_json::from_str(&self.ok(&format!("{line} --json")).out).unwrap()
    }

    /// Has the command fail at `point`, which it must report.
    #[track_caller]
    pub(super) fn fail(&self, line: &str, point: &str) {
        let ended = self.start(line, &format!("fail:{point}")).wait();
        says(&ended.err, &format!("injected fault at `{point}`"));
        assert_eq!(ended.status, Some(1), "{}", ended.err);
    }

    #[track_caller]
    pub(super) fn hold(&self, line: &str, point: &str) -> Process {
        let mut process = self.start(line, &format!("hold:{point}"));
        process.until_held();
        process
    }

    #[track_caller]
    pub(super) fn kill(&self, line: &str, point: &str) {
        self.hold(line, point).kill();
    }

    /// Opens the store, which must work whatever has happened.
    pub(super) fn accepted(&self) -> Accepted {
        let tokio = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        tokio.block_on(async {
            let (store, lab) = (self.store().await, "lab".parse().unwrap());
            let mut stored = store.contents(&lab).await.unwrap().stored;
            stored.inputs.secrets.clear();
            for entry in stored.snapshot.entries.values_mut() {
                entry.status = entry.status.replace("unchanged", "applied");
            }
            stored.snapshot.envelope.take_if(|_| stored.snapshot.entries.is_empty());
            let live = store.record(&lab).await.unwrap().is_some();
            let last = store.journal(&lab, 1).await.unwrap().pop().map(|last| last.status.state);
            store.close().await;
            Accepted { live, stored, last }
        })
    }

    /// The state folder's files, but for those that belong to no range.
    pub(super) fn holdings(&self) -> BTreeSet<PathBuf> {
        let lasting = ["plumbline.", "locks/", "inputs/.authorization.key"];
        let mut found = files(&self.state);
        found.retain(|file| !lasting.iter().any(|it| file.to_string_lossy().starts_with(it)));
        found
    }

    /// The simulated host of `lab`.
    pub(super) fn host(&self) -> Option<Value> {
        let bytes = fs::read(self.state.join("simulation/lab.json")).ok()?;
        Some(serde_json::from_slice(&bytes).unwrap())
    }

    pub(super) fn lose_the_database(&self) {
        fs::remove_file(self.state.join(SqlStore::FILE)).unwrap();
    }
}

/// The binary, running. It is killed when dropped.
pub(super) struct Process {
    child: Child,
    stem: PathBuf,
}

#[derive(Debug)]
pub(super) struct Ended {
    /// None if a signal ended it.
    pub(super) status: Option<i32>,
    pub(super) out: String,
    pub(super) err: String,
    /// The names of the fault points that it reached, in order.
    pub(super) points: Vec<String>,
}

impl Process {
    pub(super) fn read(&self, kind: &str) -> String {
        fs::read_to_string(self.stem.with_extension(kind)).unwrap_or_default()
    }

    pub(super) fn points(&self) -> Vec<String> {
        self.read("points").lines().map(|line| line.split_once(' ').unwrap().1.to_owned()).collect()
    }

    /// Waits for `holds`, which must come true before the process ends.
    #[track_caller]
    pub(super) fn until(&mut self, what: &str, holds: impl Fn(&Self) -> bool) {
        eventually(what, || holds(self) || self.child.try_wait().unwrap().is_some());
        assert!(holds(self), "it ended before {what}:\n{}{:#?}", self.read("err"), self.points());
    }

    #[track_caller]
    pub(super) fn until_held(&mut self) {
        self.until("it reached its fault point", |it| {
            it.stem.with_extension("points.held").exists()
        });
    }

    #[track_caller]
    pub(super) fn until_it_says(&mut self, words: &str) {
        self.until(words, |it| it.read("err").contains(words));
    }

    pub(super) fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.child.id().try_into().unwrap()), signal).unwrap();
    }

    pub(super) fn resume(self) -> Ended {
        fs::remove_file(self.stem.with_extension("points.held")).unwrap();
        self.wait()
    }

    pub(super) fn kill(mut self) {
        self.child.kill().unwrap();
        assert_eq!(self.wait().status, None);
    }

    pub(super) fn wait(mut self) -> Ended {
        let status = self.child.wait().unwrap().code();
        Ended { status, out: self.read("out"), err: self.read("err"), points: self.points() }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}
