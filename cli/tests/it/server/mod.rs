//! `serve`, `token`, `pool`, and the ordinary commands with `--server`.

mod compose;
mod containers;
mod guests;
mod memory;
mod pools;
mod same;
mod serving;
mod workloads;

use std::fs::{self, File};
use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::Value;

use crate::user::{Ran, User};

#[track_caller]
pub(crate) fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(280);
    while !holds() {
        assert!(Instant::now() < deadline, "never happened: {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// The status and the body of one request. `headers` are whole lines.
pub(crate) fn http(url: &str, token: &str, request: &str, headers: &str) -> (u16, Value) {
    let mut stream = TcpStream::connect(&url["http://".len()..]).unwrap();
    let head = format!("Host: test\r\nConnection: close\r\nAuthorization: Bearer {token}");
    write!(stream, "{request} HTTP/1.1\r\n{head}\r\nContent-Length: 0\r\n{headers}\r\n").unwrap();
    let mut answer = String::new();
    stream.read_to_string(&mut answer).unwrap();
    let body = answer.split_once("\r\n\r\n").unwrap().1;
    (answer[9..12].parse().unwrap(), serde_json::from_str(body).unwrap_or_default())
}

/// A server on a user's state folder. It is killed when dropped.
pub(crate) struct Served<'a> {
    user: &'a User,
    pub(crate) process: Child,
    pub(crate) url: String,
    token: String,
}

impl<'a> Served<'a> {
    fn start(user: &'a User) -> Self {
        Self::with(user, "", &[])
    }

    /// With more flags and variables for `serve`. Its callers are an operator, `ann`.
    pub(crate) fn with(user: &'a User, flags: &str, variables: &[(&str, &str)]) -> Self {
        user.run("token revoke ann");
        let token = user.ok("token create ann --role operator").stdout.trim().to_owned();
        let output = |name| File::create(user.path(name)).unwrap();
        let mut serve = user.command(&format!("serve --listen 127.0.0.1:0 {flags}"));
        serve
            .envs(variables.iter().copied())
            .stdout(output("serve.out"))
            .stderr(output("serve.err"));
        let mut served = Self { user, process: serve.spawn().unwrap(), url: String::new(), token };
        eventually("the server listens", || {
            assert_eq!(served.process.try_wait().unwrap(), None, "{}", served.told());
            served.url = fs::read_to_string(user.path("serve.out")).unwrap();
            served.url.pop() == Some('\n')
        });
        served
    }

    fn told(&self) -> String {
        fs::read_to_string(self.user.path("serve.err")).unwrap()
    }

    /// The binary as on another host: it has the user's files, but neither their state nor their backend.
    pub(crate) fn command(&self, words: &str) -> Command {
        let mut command = self.user.command(words);
        for name in ["BACKEND", "CACHE", "KERNEL", "BUSYBOX"] {
            command.env_remove(format!("PLUMBLINE_{name}"));
        }
        command.env("PLUMBLINE_STATE", self.user.path("no-state"));
        command.env("PLUMBLINE_SERVER", &self.url).env("PLUMBLINE_TOKEN", &self.token);
        command
    }

    pub(crate) fn run(&self, words: &str) -> Ran {
        self.command(words).output().unwrap().into()
    }

    #[track_caller]
    pub(crate) fn ok(&self, words: &str) -> Ran {
        self.run(words).exits(0)
    }
}

impl Drop for Served<'_> {
    fn drop(&mut self) {
        let _ = self.process.kill().and_then(|()| self.process.wait());
    }
}

/// Stops a machine of a simulated range.
pub(crate) fn switch_off(user: &User, range: &str) {
    let file = user.state().join(format!("simulation/{range}.json"));
    let mut host: Value = serde_json::from_slice(&fs::read(&file).unwrap()).unwrap();
    host["machines"]["db"]["running"] = false.into();
    fs::write(file, host.to_string()).unwrap();
}

pub(crate) fn signal(process: &Child, signal: Signal) {
    kill(Pid::from_raw(process.id().try_into().unwrap()), signal).unwrap();
}
