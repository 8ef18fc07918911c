//! A network namespace to run things in.

use std::fs::{self, File};
use std::io::Write;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::thread;

use nix::sched::{CloneFlags, setns, unshare};

pub(crate) struct Space {
    file: File,
    path: PathBuf,
}

/// Addresses are usable at once, ping needs no raw socket, and a host says little unasked.
const SETTINGS: [(&str, &str); 7] = [
    ("ipv4/ping_group_range", "0 0"),
    ("ipv4/conf/all/rp_filter", "0"),
    ("ipv4/conf/default/rp_filter", "0"),
    ("ipv6/conf/all/accept_dad", "0"),
    ("ipv6/conf/default/accept_dad", "0"),
    ("ipv6/conf/default/router_solicitations", "0"),
    ("ipv6/conf/default/mldv2_unsolicited_report_interval", "1"),
];

impl Space {
    /// A new namespace with no link, which lasts as long as this value.
    pub(crate) fn new() -> Self {
        let make = || {
            unshare(CloneFlags::CLONE_NEWNET).expect("the fabric's tests need root");
            for (key, value) in SETTINGS {
                fs::write(Path::new("/proc/sys/net").join(key), value).unwrap();
            }
            Self::at("/proc/thread-self/ns/net")
        };
        thread::spawn(make).join().unwrap()
    }

    pub(crate) fn at(path: impl AsRef<Path>) -> Self {
        let file = File::open(path).unwrap();
        Self { path: format!("/proc/{}/fd/{}", std::process::id(), file.as_raw_fd()).into(), file }
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    /// A socket that `work` makes stays in this namespace, whichever thread uses it.
    pub(crate) fn within<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        let enter = || {
            setns(&self.file, CloneFlags::CLONE_NEWNET).unwrap();
            work()
        };
        let outcome = thread::scope(|scope| scope.spawn(enter).join());
        outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }

    pub(crate) fn ip(&self, script: &str) -> String {
        self.run("ip", &["-batch", "-"], &format!("{script}\n"))
    }

    pub(crate) fn nft(&self, script: &str) -> String {
        self.run("nft", &["--handle", script], "")
    }

    pub(crate) fn set(&self, key: &str, value: &str) {
        self.within(|| fs::write(Path::new("/proc/sys/net").join(key), value).unwrap());
    }

    pub(crate) fn run(&self, program: &str, arguments: &[&str], input: &str) -> String {
        let path = format!("{}:/usr/sbin:/sbin", std::env::var("PATH").unwrap_or_default());
        let mut command = Command::new(program);
        command.args(arguments).env("PATH", path);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = self.within(|| command.spawn().unwrap());
        child.stdin.take().unwrap().write_all(input.as_bytes()).unwrap();
        let output = child.wait_with_output().unwrap();
        let complaint = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.success(), "{program} {arguments:?} <<< {input}: {complaint}");
        String::from_utf8(output.stdout).unwrap()
    }

    pub(crate) fn udp(&self, address: impl std::net::ToSocketAddrs + Send) -> std::net::UdpSocket {
        let socket = self.within(|| std::net::UdpSocket::bind(address).unwrap());
        socket.set_read_timeout(Some(super::traffic::MOMENT)).unwrap();
        socket
    }
}
