//! A user with a folder and a state folder of their own.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};

use nix::mount::{MsFlags, mount};
use serde_json::Value;
use tempfile::TempDir;

/// Two machines on one switch, with a file and a password.
pub(crate) const PAIR: &str = "\
name: pair
nodes:
  lan: {type: switch}
  web: {type: compute, resources: {ram: 128 MiB, cpu: 1}, services: [{name: http, port: 80}]}
  db: {type: compute, resources: {ram: 128 MiB, cpu: 1}}
infrastructure:
  lan: {properties: {cidr: 10.0.0.0/24, gateway: 10.0.0.1, internal: true}}
  web: {links: [lan]}
  db: {links: [lan]}
content:
  page: {type: file, target: web, path: /srv/www/index.html, text: first}
accounts:
  alice:
    username: alice
    node: web
    credential_bindings:
      - credential_id: login
        purpose: primary_authentication
        auth_method: password
        material: {classification: secret_fixture, value: correct-horse}
";

pub(crate) struct User {
    folder: TempDir,
    backend: &'static str,
}

#[derive(Debug)]
pub(crate) struct Ran {
    pub(crate) status: Option<i32>,
    pub(crate) stdout: String,
    pub(crate) stderr: String,
}

impl From<Output> for Ran {
    fn from(Output { status, stdout, stderr }: Output) -> Self {
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        Self { status: status.code(), stdout: text(&stdout), stderr: text(&stderr) }
    }
}

impl Ran {
    #[track_caller]
    pub(crate) fn exits(self, status: i32) -> Self {
        assert_eq!(self.status, Some(status), "stdout:\n{}\nstderr:\n{}", self.stdout, self.stderr);
        self
    }

    #[track_caller]
    pub(crate) fn prints(self, text: &str) -> Self {
        let squeezed =
            self.stdout.split(' ').filter(|word| !word.is_empty()).collect::<Vec<_>>().join(" ");
        assert!(squeezed.contains(text), "no `{text}` on stdout:\n{}", self.stdout);
        self
    }

    #[track_caller]
    pub(crate) fn tells(self, text: &str) -> Self {
        assert!(self.stderr.contains(text), "no `{text}` on stderr:\n{}", self.stderr);
        self
    }

    #[track_caller]
    pub(crate) fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap()
    }
}

impl User {
    pub(crate) fn simulating() -> Self {
        Self { folder: tempfile::tempdir().unwrap(), backend: "in-process" }
    }

    pub(crate) fn on_libvirt() -> Self {
        Self { folder: tempfile::tempdir().unwrap(), backend: "libvirt" }
    }

    pub(crate) fn on_containers() -> Self {
        Self { folder: tempfile::tempdir().unwrap(), backend: "oci" }
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub(crate) fn state(&self) -> PathBuf {
        self.path("state")
    }

    pub(crate) fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), content).unwrap();
    }

    /// The binary with these words as its arguments, in this user's folder and with no terminal.
    pub(crate) fn command(&self, words: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_plumbline"));
        command.args(words.split_whitespace()).current_dir(&self.folder).stdin(Stdio::null());
        command
            .env("PLUMBLINE_STATE", self.state())
            .env("PLUMBLINE_BACKEND", self.backend)
            .env("PLUMBLINE_CACHE", cache());
        command
    }

    pub(crate) fn run(&self, words: &str) -> Ran {
        self.command(words).output().unwrap().into()
    }

    #[track_caller]
    pub(crate) fn ok(&self, words: &str) -> Ran {
        self.run(words).exits(0)
    }

    /// Runs a shell script in a machine, which is named as `RANGE INSTANCE`.
    pub(crate) fn shell(&self, machine: &str, script: &str) -> Ran {
        self.command(&format!("exec {machine} -- sh -c")).arg(script).output().unwrap().into()
    }

    #[track_caller]
    pub(crate) fn boot_id(&self, machine: &str) -> String {
        self.shell(machine, "cat /proc/sys/kernel/random/boot_id").exits(0).stdout
    }
}

/// A failed test leaves no guest running.
impl Drop for User {
    fn drop(&mut self) {
        if self.backend == "in-process" {
            return;
        }
        let listed =
            |words| serde_json::from_str::<Vec<Value>>(&self.run(words).stdout).unwrap_or_default();
        for pool in listed("pool list --json") {
            self.run(&format!("pool destroy {} --force --yes", pool["pool"].as_str().unwrap()));
        }
        for range in listed("list --json") {
            self.run(&format!("destroy {} --yes", range["range"].as_str().unwrap()));
        }
    }
}

/// The appliance is built once for all tests.
pub(crate) fn cache() -> PathBuf {
    Path::new(env!("CARGO_TARGET_TMPDIR")).join("cache")
}

/// Runs a program as the host's user with this id.
pub(crate) fn as_user(id: u32, words: &[&str]) -> Ran {
    use std::os::unix::process::CommandExt;
    let mut command = Command::new(words[0]);
    command.args(&words[1..]).uid(id).gid(id).current_dir("/").output().unwrap().into()
}

pub(crate) fn set_mode(path: &Path, mode: u32) {
    fs::set_permissions(path, std::os::unix::fs::PermissionsExt::from_mode(mode)).unwrap();
}

pub(crate) fn files_below(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().map(|entry| entry.unwrap().path());
    entries.flat_map(|path| if path.is_dir() { files_below(&path) } else { vec![path] }).collect()
}

/// Gives the calling thread, and what it starts, mounts of their own. The thread should be one of the test's own.
pub(crate) fn own_mounts() {
    let none = None::<&str>;
    nix::sched::unshare(nix::sched::CloneFlags::CLONE_NEWNS).unwrap();
    mount(none, "/", none, MsFlags::MS_REC | MsFlags::MS_SLAVE, none).unwrap();
}

/// From now on the calling thread sees `source` at `target`, in [`own_mounts`].
pub(crate) fn mount_over(target: &str, source: &Path) {
    let none = None::<&str>;
    own_mounts();
    mount(Some(source), target, none, MsFlags::MS_BIND, none).unwrap();
}
