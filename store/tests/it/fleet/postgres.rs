//! A PostgreSQL server of a test's own. The command line's tests use this file too.
#![allow(dead_code, reason = "each of the two uses a part")]

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tempfile::TempDir;

/// PostgreSQL does not run as root.
pub(crate) const NOBODY: u32 = 65534;

pub(crate) struct Postgres {
    server: Child,
    folder: TempDir,
    made: AtomicUsize,
}

/// Debian keeps the server's programs off the search path.
fn program(name: &str) -> PathBuf {
    let releases = fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
    let found = releases.map(|release| release.path().join("bin").join(name));
    found.filter(|path| path.exists()).max().unwrap_or_else(|| name.into())
}

#[track_caller]
fn output(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

impl Postgres {
    /// It listens at `address` in this thread's network namespace. Without one it has no network at all.
    pub(crate) fn start(address: Option<&str>) -> Arc<Self> {
        let folder = tempfile::Builder::new().prefix("plumbline-postgres-").tempdir().unwrap();
        std::os::unix::fs::chown(&folder, Some(NOBODY), Some(NOBODY)).unwrap();
        let data = folder.path().join("data");
        let run = |name| {
            let mut command = Command::new("unshare");
            command.args(address.is_none().then_some("--net")).current_dir(&folder);
            command.args([format!("--setuid={NOBODY}"), format!("--setgid={NOBODY}")]);
            command.arg(program(name)).arg("-D").arg(&data).env("LC_ALL", "C");
            command
        };
        output(run("initdb").args([
            "--auth=trust",
            "--no-sync",
            "--username=postgres",
            "-E",
            "UTF8",
        ]));
        fs::write(data.join("pg_hba.conf"), "local all all trust\nhost all all all trust\n")
            .unwrap();
        let mut server = run("postgres");
        server
            .args(["-F", "-N", "300", "-h", address.unwrap_or_default(), "-k"])
            .arg(folder.path());
        let server =
            server.stderr(File::create(folder.path().join("log")).unwrap()).spawn().unwrap();
        let (this, started) = (Self { server, folder, made: AtomicUsize::new(0) }, Instant::now());
        while !this.client("pg_isready", "postgres").output().unwrap().status.success() {
            let log = fs::read_to_string(this.folder.path().join("log")).unwrap();
            assert!(started.elapsed() < Duration::from_secs(120), "{log}");
            std::thread::sleep(Duration::from_millis(20));
        }
        Arc::new(this)
    }

    fn client(&self, name: &str, database: &str) -> Command {
        let mut command = Command::new(program(name));
        command.args(["-U", "postgres", "-d", database, "-h"]).arg(self.folder.path());
        command
    }

    fn sql(&self, database: &str, script: &str) -> String {
        output(self.client("psql", database).args(["-XAtc", script])).trim().to_owned()
    }

    /// An empty database.
    pub(crate) fn database(self: &Arc<Self>) -> Database {
        self.copy("template0")
    }

    fn copy(self: &Arc<Self>, template: &str) -> Database {
        let name = format!("store{}", self.made.fetch_add(1, Ordering::SeqCst));
        self.sql(
            "postgres",
            &format!("CREATE DATABASE {name} TEMPLATE {template} STRATEGY FILE_COPY"),
        );
        Database { server: Arc::clone(self), name }
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        let _ = kill(Pid::from_raw(self.server.id().try_into().unwrap()), Signal::SIGQUIT);
        let _ = self.server.wait();
    }
}

pub(crate) struct Database {
    server: Arc<Postgres>,
    pub(crate) name: String,
}

impl Database {
    /// By the server's socket.
    pub(crate) fn url(&self) -> String {
        self.url_through(self.socket_folder())
    }

    /// By the socket that something in front of the server has in `folder`.
    pub(crate) fn url_through(&self, folder: &Path) -> String {
        format!("postgres://postgres@localhost/{}?host={}", self.name, folder.display())
    }

    pub(crate) fn socket_folder(&self) -> &Path {
        self.server.folder.path()
    }

    /// What `script` prints.
    pub(crate) fn sql(&self, script: &str) -> String {
        self.server.sql(&self.name, script)
    }

    /// All that it holds, as SQL.
    pub(crate) fn dump(&self) -> String {
        output(&mut self.server.client("pg_dump", &self.name))
    }

    pub(crate) fn twin(&self) -> Self {
        self.server.copy(&self.name)
    }
}

impl Drop for Database {
    fn drop(&mut self) {
        let drop = format!("DROP DATABASE {} WITH (FORCE)", self.name);
        let _ = self.server.client("psql", "postgres").args(["-Xc", &drop]).output();
    }
}
