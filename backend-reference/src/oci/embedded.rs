//! The embedded podman: a service with storage of its own, in namespaces with no route outside.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};

use nix::mount::{MsFlags, mount};
use plumbline_fabric::subprocess::{Process, Program};
use plumbline_node::daemon::{Daemon, RANGES, Sandbox, cover};
use plumbline_node::podman::{PodmanSettings, remove_control_group};
use plumbline_node::{Context, Result, files};

use super::range::LAYOUT;

pub(super) const PODMAN: Program = Program::new("podman", "podman");

const SOCKET: &str = "root/run/podman.sock";
const STORAGE: &str = "/run/storage";
const VOLUMES: &str = "/run/volumes";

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

    /// Stops it unless a range runs on it, and removes what it leaves.
    pub(super) fn stop_if_unused(&self, keep_storage: bool) -> Result<()> {
        self.daemon.stop_if_unused(|| {
            remove_control_group(&self.control_group()?)?;
            // podman leaves a copy of each archive that it was sent.
            files::remove(&self.storage().join("scratch"))?;
            // It holds the containers of stopped ranges.
            let is_in_use = !self.daemon.own_ranges()?.is_empty();
            if keep_storage || is_in_use { Ok(()) } else { files::remove(&self.storage()) }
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
