//! A state folder with one range in it, driven as the command line drives it.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use plumbline_backend_libvirt::{Config, Image, ImageOptions, ImageStore, Libvirt};
use plumbline_contracts::{InstanceName, RangeName};
use plumbline_projection::Impact;
use plumbline_runtime::{
    Access, Binding, Command, Context, Error, Materials, Monitor, Options, Progress, Runtime,
    Stage, Streams, causes,
};
use plumbline_store::SqlStore;
use serde_json::{Value, json};
use tempfile::TempDir;

/// A scenario of small appliances on one switch. JSON is YAML.
pub(crate) fn scenario(nodes: &[&str]) -> Value {
    let mut scenario = json!({
        "name": "lab",
        "nodes": {"lan": {"type": "switch"}},
        "infrastructure": {"lan": {"properties": {"cidr": "10.1.0.0/24", "gateway": "10.1.0.1"}}},
    });
    for name in nodes {
        scenario["nodes"][name] =
            json!({"type": "compute", "os": "linux", "resources": {"ram": "128 MiB", "cpu": 1}});
        scenario["infrastructure"][name] = json!({"links": ["lan"]});
    }
    scenario
}

pub(crate) fn name(instance: &str) -> InstanceName {
    instance.parse().unwrap()
}

#[track_caller]
pub(crate) fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(240);
    while !holds() {
        assert!(Instant::now() < deadline, "never happened: {what}");
        std::thread::sleep(Duration::from_millis(100));
    }
}

#[track_caller]
pub(crate) fn says(text: &str, words: &str) {
    assert!(text.contains(words), "expected {words:?} in:\n{text}");
}

pub(crate) struct Lab {
    pub(crate) state: PathBuf,
    pub(crate) options: Options,
    pub(crate) monitor: Monitor,
    pub(crate) tokio: tokio::runtime::Runtime,
    range: RangeName,
    config: Config,
    progress: Arc<Mutex<Vec<Progress>>>,
    runtime: Runtime,
    home: Arc<TempDir>,
}

impl Lab {
    /// Its state folder is too deep for a socket's path, has spaces, and lies in a private home.
    pub(crate) fn new() -> Self {
        let home = tempfile::Builder::new().prefix("plumbline home ").tempdir().unwrap();
        fs::set_permissions(&home, std::os::unix::fs::PermissionsExt::from_mode(0o700)).unwrap();
        Self::at(home.path().join("a deep: state, folder ".repeat(6)), Arc::new(home), "lab")
    }

    pub(crate) fn at(state: PathBuf, home: Arc<TempDir>, range: &str) -> Self {
        let tokio = tokio::runtime::Runtime::new().unwrap();
        fs::create_dir_all(&state).unwrap();
        let store = Arc::new(tokio.block_on(SqlStore::open(&state)).unwrap());
        let runtime = Runtime::new(store, state.join("ranges"), "test");
        let mut config = Config::default();
        let setting = |key| std::env::var_os(key).map(PathBuf::from);
        let shared = Path::new(env!("CARGO_TARGET_TMPDIR")).join("cache");
        config.cache = Some(setting("PLUMBLINE_CACHE").unwrap_or(shared));
        config.kernel = setting("PLUMBLINE_KERNEL");
        config.busybox = setting("PLUMBLINE_BUSYBOX");
        let progress = Arc::<Mutex<Vec<_>>>::default();
        let heard = Arc::clone(&progress);
        let monitor = Monitor::new(move |step| heard.lock().unwrap().push(step));
        let range = range.parse().unwrap();
        let options = Options::default();
        Self { state, options, monitor, tokio, range, config, progress, runtime, home }
    }

    /// Another range in the same state folder.
    pub(crate) fn beside(&self, range: &str) -> Self {
        Self::at(self.state.clone(), Arc::clone(&self.home), range)
    }

    pub(crate) fn config(&mut self) -> &mut Config {
        &mut self.config
    }

    pub(crate) fn backend(&self) -> plumbline_node::Host<Libvirt> {
        Libvirt::new(&self.state, self.config.clone()).unwrap()
    }

    pub(crate) fn images(&self) -> ImageStore {
        ImageStore::new(&self.state)
    }

    /// Adds a tiny image whose boot sector holds this code.
    pub(crate) fn add_image(&self, name: &str, code: &[u8]) -> Image {
        let file = self.home.path().join(name);
        fs::write(&file, crate::store::disk(code)).unwrap();
        self.images().add(name, file.to_str().unwrap(), &ImageOptions::default(), &|_| ()).unwrap()
    }

    fn with_range<T>(
        &self,
        call: impl AsyncFnOnce(&mut plumbline_runtime::Range, &Binding) -> Result<T, Error>,
    ) -> Result<T, String> {
        let binding = Binding::new(Arc::new(self.backend()), Value::Null).unwrap();
        let called = self.tokio.block_on(async {
            call(&mut self.runtime.open(&self.range, &self.monitor).await?, &binding).await
        });
        called.map_err(|error| match &error {
            Error::Backend(failure) => format!("{} (fix: {:?})", causes(&error), failure.fix),
            _ => causes(&error),
        })
    }

    pub(crate) fn try_apply(&self, scenario: &Value) -> Result<(), String> {
        let read = plumbline_sdl::Reader::new().read_str("lab.sdl.yaml", &scenario.to_string());
        let resources = read.unwrap_or_else(|problems| panic!("{problems}")).into();
        self.progress.lock().unwrap().clear();
        self.with_range(async |range, binding| {
            let draft = range.draft(binding, resources, &Materials::default()).await?;
            let admitted = range.admit(binding, draft, self.options).await?;
            range.apply(admitted).await.map(drop)
        })
    }

    #[track_caller]
    pub(crate) fn apply(&self, scenario: &Value) {
        if let Err(error) = self.try_apply(scenario) {
            panic!("{error}");
        }
    }

    pub(crate) fn renew(&self, instance: &str, impact: Impact) {
        let renewed =
            self.with_range(async |range, it| range.renew(it, &name(instance), impact).await);
        renewed.unwrap();
    }

    pub(crate) fn checkpoint(&self) {
        self.with_range(async |range, it| range.checkpoint(it, None).await).unwrap();
    }

    pub(crate) fn reset(&self) {
        self.with_range(async |range, it| range.reset(it, None).await).unwrap();
    }

    /// Each check that fails, on a line of its own.
    pub(crate) fn drift(&self) -> String {
        let report = self.with_range(async |range, binding| range.verify(binding).await).unwrap();
        let line = |check: &plumbline_admission::Check| {
            let who = check.instance.as_ref().map_or(check.address.as_str(), InstanceName::as_str);
            format!("{who} {}: {}\n", check.subject, check.observed)
        };
        report.failures().map(line).collect()
    }

    pub(crate) fn destroy(&self) {
        self.with_range(async |range, binding| range.destroy(binding).await).unwrap();
    }

    pub(crate) fn access<T>(
        &self,
        instance: &str,
        call: impl AsyncFnOnce(&dyn Access, &Context, &InstanceName) -> T,
    ) -> T {
        self.tokio.block_on(async {
            let context = self
                .runtime
                .reach(&self.range, &name(instance), true, &self.monitor)
                .await
                .unwrap();
            call(&self.backend(), &context, &name(instance)).await
        })
    }

    /// The exit status of a shell script in a guest, and what it printed.
    pub(crate) fn try_sh(&self, instance: &str, script: &str) -> Result<(u8, String), String> {
        let mut stdout = Vec::new();
        let mut stderr = Vec::new();
        let streams = Streams { stdin: &mut &[][..], stdout: &mut stdout, stderr: &mut stderr };
        let command = Command::new(["sh", "-c", script]);
        let status = self.access(instance, async |it, context, name| {
            it.exec(context, name, &command, streams).await
        });
        let printed = String::from_utf8_lossy(&[stdout, stderr].concat()).trim().to_owned();
        status.map(|status| (status, printed)).map_err(|error| causes(&error))
    }

    #[track_caller]
    pub(crate) fn sh(&self, instance: &str, script: &str) -> String {
        let (status, printed) = self.try_sh(instance, script).unwrap();
        assert_eq!(status, 0, "{script}: {printed}");
        printed
    }

    pub(crate) fn boot_id(&self, instance: &str) -> String {
        self.sh(instance, "cat /proc/sys/kernel/random/boot_id")
    }

    /// What the last apply reported.
    pub(crate) fn progress(&self) -> Vec<Progress> {
        self.progress.lock().unwrap().clone()
    }

    pub(crate) fn booted(&self) -> Vec<String> {
        let booting = |step| match step {
            Progress::Instance(name, Stage::Booting) => Some(name.to_string()),
            _ => None,
        };
        self.progress().into_iter().filter_map(booting).collect()
    }

    /// Every file below a folder of the state folder.
    pub(crate) fn files(&self, folder: &str) -> Vec<PathBuf> {
        fn walk(path: PathBuf) -> Vec<PathBuf> {
            match fs::read_dir(&path) {
                Ok(entries) => entries.flat_map(|entry| walk(entry.unwrap().path())).collect(),
                Err(_) => Vec::from_iter(path.exists().then_some(path)),
            }
        }
        walk(self.state.join(folder))
    }

    /// The user id of its range, which is the only one in the state folder.
    pub(crate) fn uid(&self) -> u32 {
        let files = self.files("libvirt/ranges");
        let disk = files.iter().find(|file| file.ends_with("root.qcow2")).unwrap();
        disk.metadata().unwrap().uid()
    }

    /// The first process of its embedded libvirt.
    pub(crate) fn supervisor(&self) -> Process {
        let record = fs::read(self.state.join("libvirt/daemon.json")).unwrap();
        let pid = &serde_json::from_slice::<Value>(&record).unwrap()["record"]["pid"];
        processes().into_iter().find(|process| *pid == process.pid).unwrap()
    }

    /// The embedded libvirt with its guests, and the range's helpers.
    pub(crate) fn processes(&self) -> Vec<Process> {
        let namespace = self.supervisor().namespace;
        let uid = self.uid();
        let ours = |process: &Process| process.namespace == namespace || process.uid == uid;
        processes().into_iter().filter(ours).collect()
    }

    /// Asserts that none of these processes, and no file or mount of a range, remains.
    #[track_caller]
    pub(crate) fn assert_clean(&self, former: &[Process]) {
        assert_eq!(self.files("libvirt"), Vec::<PathBuf>::new());
        assert_eq!(processes().iter().find(|process| former.contains(process)), None);
        let mounts = fs::read_to_string("/proc/self/mountinfo").unwrap();
        let home = self.home.path().to_str().unwrap().replace(' ', "\\040");
        assert!(!mounts.contains(&home), "{mounts}");
    }
}

impl Drop for Lab {
    fn drop(&mut self) {
        self.monitor = Monitor::default();
        let _ = self.with_range(async |range, binding| range.destroy(binding).await);
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Process {
    pub(crate) pid: i32,
    pub(crate) uid: u32,
    pub(crate) command: String,
    pub(crate) namespace: PathBuf,
}

impl Process {
    pub(crate) fn kill(&self) {
        nix::sys::signal::kill(nix::unistd::Pid::from_raw(self.pid), nix::sys::signal::SIGKILL)
            .unwrap();
        eventually("the process ends", || !processes().contains(self));
    }
}

/// Every living process.
pub(crate) fn processes() -> Vec<Process> {
    let read = |folder: PathBuf| {
        let status = fs::read_to_string(folder.join("status")).ok()?;
        let field =
            |key| status.lines().find_map(|line| line.strip_prefix(key)?.split('\t').nth(1));
        let command = fs::read_to_string(folder.join("cmdline")).ok()?.replace('\0', " ");
        Some(Process {
            pid: folder.file_name()?.to_str()?.parse().ok()?,
            uid: field("Uid:")?.parse().ok()?,
            command: Some(command).filter(|command| !command.is_empty())?,
            namespace: fs::read_link(folder.join("ns/pid")).ok()?,
        })
    };
    fs::read_dir("/proc").unwrap().flatten().filter_map(|entry| read(entry.path())).collect()
}
