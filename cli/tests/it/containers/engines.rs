//! An engine that plumbline did not start.

use std::fs;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::{Child, Command, Stdio};

use super::{Lab, eventually};
use crate::careless::Careless;
use crate::user::PAIR;

/// It sees the host's processes and the test's folder, and has no network and no folder of the host's podman.
const PODMAN: &str = r#"
for folder in /run /var/lib /dev/shm; do mount -t tmpfs none $folder; done
export CONTAINERS_CONF=$PWD/containers.conf
exec podman --root "$PWD/root" --runroot /run/podman system service --time 0 "unix://$PWD/engine.sock"
"#;
pub(super) const SETTINGS: &str = r#"
[containers]
default_ulimits = []
[network]
network_config_dir = "/run/networks"
[engine]
runtime = "runc"
cgroup_manager = "cgroupfs"
events_logger = "none"
"#;

struct Engine(Child);

impl Drop for Engine {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
        remove_podmans_groups();
    }
}

/// Only an empty group can be removed, so one that another podman is using stays.
pub(super) fn remove_podmans_groups() {
    for hierarchy in fs::read_dir("/sys/fs/cgroup").unwrap().flatten().map(|it| it.path()) {
        for root in [&hierarchy, Path::new("/sys/fs/cgroup")] {
            let _ = fs::remove_dir(root.join("libpod_parent/conmon"));
            let _ = fs::remove_dir(root.join("libpod_parent"));
        }
    }
}

#[test]
fn a_range_runs_on_the_engine_that_its_socket_names() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("containers.conf"), SETTINGS).unwrap();
    let mut podman = Command::new("unshare");
    podman.args(["--mount", "--net", "sh", "-ec", PODMAN]).current_dir(&folder);
    let _engine = Engine(podman.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap());
    let socket = folder.path().join("engine.sock");
    eventually("the engine listens", || UnixStream::connect(&socket).is_ok());
    let containers = || {
        let entries = fs::read_dir(folder.path().join("root/overlay-containers")).unwrap();
        entries.flatten().filter(|entry| entry.path().is_dir()).count()
    };

    let lab = Lab::new();
    lab.write(
        "s.yaml",
        PAIR.replace("path: /srv/www/index.html", "path: /etc/hosts")
            .replace("text: first", "text: 10.9.9.9 mine"),
    );
    lab.ok(&format!("apply s.yaml --socket {}", socket.display()));
    assert_eq!((containers(), lab.state().join("oci/daemon.json").exists()), (2, false));
    let started = lab.started("pair web");
    lab.ok("apply s.yaml").tells("unchanged");
    assert_eq!(lab.started("pair web"), started);
    lab.run("apply s.yaml --socket other.sock").exits(1);
    lab.ok("destroy pair --yes");
    assert_eq!(containers(), 0);
    lab.assert_clean();
}

#[test]
fn neither_podman_nor_its_runtime_can_change_the_host() {
    let (lab, programs) = (Lab::new(), Careless::new(&["podman", "runc", "ip"]));
    lab.write("s.yaml", PAIR);
    programs.run(&mut lab.command("apply s.yaml")).exits(0);
    programs.run(&mut lab.command("destroy pair --yes")).exits(0);
    programs.all_ran_and_none_changed_the_host();
    lab.assert_clean();
}
