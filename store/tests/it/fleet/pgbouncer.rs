//! A PgBouncer of a test's own, with no network.

use std::fs::{self, File};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use tempfile::TempDir;

use super::SOCKET;
use super::postgres::{Database, NOBODY};

/// Debian's, which is not on every search path.
const PROGRAM: &str = "/usr/sbin/pgbouncer";

pub(super) struct PgBouncer {
    process: Child,
    folder: TempDir,
    pub(super) url: String,
}

impl PgBouncer {
    /// It has the default settings, but for `settings` and for where it listens and whom it lets in.
    pub(super) fn start(database: &Database, settings: &str) -> Self {
        let folder = tempfile::Builder::new().prefix("plumbline-pgbouncer-").tempdir().unwrap();
        std::os::unix::fs::chown(&folder, Some(NOBODY), Some(NOBODY)).unwrap();
        let configuration = format!(
            "[databases]\n* = host={}\n[pgbouncer]\nunix_socket_dir = {}\nlisten_port = 5432\n\
             auth_type = trust\nauth_file = users\n{settings}\n",
            database.socket_folder().display(),
            folder.path().display()
        );
        fs::write(folder.path().join("pgbouncer.ini"), configuration).unwrap();
        fs::write(folder.path().join("users"), "\"postgres\" \"\"\n").unwrap();
        let process = Command::new("unshare")
            .args(["--net", &format!("--setuid={NOBODY}"), &format!("--setgid={NOBODY}")])
            .args([
                if Path::new(PROGRAM).exists() { PROGRAM } else { "pgbouncer" },
                "pgbouncer.ini",
            ])
            .current_dir(&folder)
            .stderr(File::create(folder.path().join("log")).unwrap())
            .spawn()
            .unwrap();
        let mut this = Self { process, url: database.url_through(folder.path()), folder };
        let started = Instant::now();
        while UnixStream::connect(this.folder.path().join(SOCKET)).is_err() {
            let has_ended = this.process.try_wait().unwrap().is_some();
            let log = fs::read_to_string(this.folder.path().join("log")).unwrap();
            assert!(!has_ended && started.elapsed() < Duration::from_secs(120), "{log}");
            std::thread::sleep(Duration::from_millis(20));
        }
        this
    }
}

impl Drop for PgBouncer {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
