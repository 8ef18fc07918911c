//! The embedded podman: a service with storage of its own, in namespaces with no route outside.

use std::fs;
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use nix::mount::{MsFlags, mount};
use nix::sys::statfs::{OVERLAYFS_SUPER_MAGIC, statfs};
use plumbline_fabric::subprocess::{Process, Program};
use plumbline_node::daemon::{Daemon, RANGES, Sandbox, cover};
use plumbline_node::{Context, Result, files};

use super::range::LAYOUT;
use super::runtimes::{self, CONTROL_GROUPS};

pub(super) const PODMAN: Program = Program::new("podman", "podman");

const SOCKET: &str = "root/run/podman.sock";
const STORAGE: &str = "/run/storage";
const VOLUMES: &str = "/run/volumes";
/// Lets every image in. What is loaded here has been pinned by its digest already.
const POLICY: &str = r#"{"default": [{"type": "insecureAcceptAnything"}]}"#;
/// Where podman looks for that under its home folder, before it looks for the host's.
pub(super) const POLICY_FILE: &str = ".config/containers/policy.json";

const SCRIPT: &str = r#"
export CONTAINERS_CONF=/run/containers.conf CONTAINERS_STORAGE_CONF=/run/storage.conf
export TMPDIR=/run/storage/scratch HOME=/run
keep "$1" system service --time 0 unix:///run/podman.sock &
"#;

/// The embedded podman of one state folder, whether or not it runs.
#[derive(Clone, Debug)]
pub(super) struct EmbeddedPodman {
    pub(super) daemon: Daemon,
    folder: PathBuf,
    volumes: PathBuf,
}

impl EmbeddedPodman {
    pub(super) fn new(state: &Path) -> Self {
        let is_ready = |process: &_| UnixStream::connect(socket(process)).is_ok();
        Self {
            daemon: Daemon::new("podman", LAYOUT, state, is_ready),
            folder: state.join(LAYOUT.folder),
            volumes: LAYOUT.volumes(state),
        }
    }

    /// Its images and containers. With no range, this is only a cache of unpacked images.
    pub(super) fn storage(&self) -> PathBuf {
        self.folder.join("storage")
    }

    /// The service, started if need be. The caller's range must have its folder already.
    pub(super) fn ensure(&self) -> Result<Process> {
        // A container's root must find its way through the storage, so the folder above is what keeps others out.
        let storage = self.storage();
        let volumes = self.volumes.clone();
        for (folder, mode) in [(&self.folder, 0o700), (&storage, 0o711), (&volumes, 0o755)] {
            files::create_dir(folder)?;
            files::set_mode(folder, mode)?;
        }
        self.daemon.ensure(|| {
            let settings = PodmanSettings::new(&storage, Path::new(STORAGE), Path::new("/run"))?;
            let set_up = move || {
                show_new_devices()?;
                let scratch = Path::new("/run/storage/scratch");
                files::optional(fs::remove_dir_all(scratch)).at("empty", scratch)?;
                files::create_dir(scratch)?;
                settings.write(Path::new("/run"))
            };
            Ok(Sandbox {
                script: SCRIPT,
                arguments: vec![PODMAN.real_path()?],
                unmounted: &[],
                covered: &["/var/lib", "/var/cache"],
                makes_user_namespaces: true,
                shared: vec![(storage, STORAGE), (volumes, VOLUMES)],
                set_up: Box::new(set_up),
            })
        })
    }

    /// Stops it unless a range is on it, and removes what it leaves.
    pub(super) fn stop_if_unused(&self, keep_storage: bool) -> Result<()> {
        self.daemon.stop_if_unused(|| {
            let group = self.control_group()?;
            let mut hierarchies = files::list(Path::new(CONTROL_GROUPS))?;
            hierarchies.push(CONTROL_GROUPS.into());
            hierarchies.iter().try_for_each(|it| remove_group(&it.join(&group)))?;
            // podman leaves a copy of each archive that it was sent.
            files::remove(&self.storage().join("scratch"))?;
            if keep_storage { Ok(()) } else { files::remove(&self.storage()) }
        })
    }

    /// The name under which its containers' control groups are made. It stays if the folder is renamed.
    pub(super) fn control_group(&self) -> Result<String> {
        let folder = self.folder.metadata().at("inspect", &self.folder)?;
        Ok(format!("plumbline-{:x}-{:x}", folder.dev(), folder.ino()))
    }

    /// The name by which the service knows a range's folder, or a volume.
    pub(super) fn view(&self, path: &Path) -> PathBuf {
        let moved = [(self.daemon.ranges(), RANGES), (&self.volumes, VOLUMES)];
        let inside =
            |(from, to): &(&Path, &str)| Some(Path::new(to).join(path.strip_prefix(from).ok()?));
        moved.iter().find_map(inside).unwrap_or_else(|| path.to_owned())
    }
}

pub(super) fn socket(service: &Process) -> PathBuf {
    service.path(SOCKET)
}

/// Where plumbline runs in a container itself, /dev is a copy, in which new loop devices do not appear.
fn show_new_devices() -> Result<()> {
    // A host that forbids this may have enough of them all the same.
    let _ = mount(Some("devtmpfs"), "/dev", Some("devtmpfs"), MsFlags::MS_NOSUID, None::<&str>);
    if Path::new("/dev/shm").is_dir() { cover("/dev/shm") } else { Ok(()) }
}

/// Whether layers in this folder can be overlays. They cannot in a folder that is on an overlay itself.
pub(super) fn takes_overlays(storage: &Path) -> Result<bool> {
    Ok(statfs(storage).at("examine", storage)?.filesystem_type() != OVERLAYFS_SUPER_MAGIC)
}

/// The texts of podman's files of settings, which keep it from every folder of the host's own.
pub(super) struct PodmanSettings {
    containers: String,
    storage: String,
}

impl PodmanSettings {
    /// podman sees the folder `storage` as `seen_as`, and keeps what need not outlive it in `run`.
    pub(super) fn new(storage: &Path, seen_as: &Path, run: &Path) -> Result<Self> {
        // JSON's strings are TOML's too.
        let text = |path: PathBuf| serde_json::Value::from(path.to_string_lossy());
        let networks = text(run.join("networks"));
        let scratch = text(run.join("libpod"));
        let root = text(seen_as.join("podman"));
        let run = text(run.join("runroot"));
        let default = runtimes::preferred()?.program.name;
        // A container stays with the runtime that it was made with.
        let runtimes = runtimes::installed();
        let runtimes: String =
            runtimes.map(|(name, path)| format!("{name} = [{}]\n", text(path))).collect();
        let driver = if takes_overlays(storage)? { "overlay" } else { "vfs" };
        let containers = format!(
            "[containers]\ndefault_ulimits = []\nbase_hosts_file = \"image\"\nno_hosts = true\n\
             log_driver = \"k8s-file\"\nlog_size_max = 2097152\n\
             [network]\nnetwork_config_dir = {networks}\n\
             [engine]\nruntime = \"{default}\"\ncgroup_manager = \"cgroupfs\"\nevents_logger = \"none\"\n\
             lock_type = \"file\"\ntmp_dir = {scratch}\n\
             [engine.runtimes]\n{runtimes}"
        );
        let storage = format!(
            "[storage]\ndriver = \"{driver}\"\ngraphroot = {root}\nrunroot = {run}\n\
             [storage.options.overlay]\nskip_mount_home = \"true\"\n"
        );
        Ok(Self { containers, storage })
    }

    /// Writes `containers.conf` and `storage.conf`, and the policy that holds if `folder` is its home.
    pub(super) fn write(&self, folder: &Path) -> Result<()> {
        let texts = [
            ("containers.conf", self.containers.as_str()),
            ("storage.conf", &self.storage),
            (POLICY_FILE, POLICY),
        ];
        for (name, text) in texts {
            let path = folder.join(name);
            files::create_dir(path.parent().unwrap_or(folder))?;
            fs::write(&path, text).at("write", &path)?;
        }
        Ok(())
    }
}

/// Removes a control group and those below it. Its processes have ended, but may not have left yet.
fn remove_group(group: &Path) -> Result<()> {
    if !group.is_dir() {
        return Ok(());
    }
    files::list(group)?.iter().try_for_each(|below| remove_group(below))?;
    let deadline = Instant::now() + Duration::from_secs(30);
    loop {
        match files::optional(fs::remove_dir(group)) {
            Err(error) if error.kind() == ErrorKind::ResourceBusy && Instant::now() < deadline => {
                std::thread::sleep(Duration::from_millis(10));
            }
            removed => return removed.map(drop).at("remove the control group", group),
        }
    }
}
