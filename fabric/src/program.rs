//! Finds and runs the programs that the fabric relies on.
//!
//! A child starts in the network namespace of the thread that spawns it, so
//! the caller chooses where a program acts with [`crate::namespace::Namespace::within`].

use std::io::Write;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::thread;

use crate::error::{Context, Error, Result};
use crate::subprocess;

#[derive(Clone, Copy)]
pub(crate) struct Program {
    pub(crate) name: &'static str,
    package: &'static str,
}

pub(crate) const IP: Program = Program { name: "ip", package: "iproute2" };
pub(crate) const BRIDGE: Program = Program { name: "bridge", package: "iproute2" };
pub(crate) const NFT: Program = Program { name: "nft", package: "nftables" };
pub(crate) const DNSMASQ: Program = Program { name: "dnsmasq", package: "dnsmasq-base" };
pub(crate) const SH: Program = Program { name: "sh", package: "dash" };
pub(crate) const SETSID: Program = Program { name: "setsid", package: "util-linux" };
pub(crate) const SETPRIV: Program = Program { name: "setpriv", package: "util-linux" };
pub(crate) const UNSHARE: Program = Program { name: "unshare", package: "util-linux" };
pub(crate) const BUSCTL: Program = Program { name: "busctl", package: "systemd" };
pub(crate) const SLIRP: Program = Program { name: "slirp4netns", package: "slirp4netns" };

/// What every range needs. Egress also needs [`SLIRP`].
pub(crate) const ALWAYS_NEEDED: [Program; 8] =
    [IP, BRIDGE, NFT, DNSMASQ, SH, SETSID, SETPRIV, UNSHARE];

impl Program {
    pub(crate) fn path(self) -> Result<PathBuf> {
        subprocess::find(self.name)
            .ok_or(Error::MissingProgram { program: self.name, package: self.package })
    }

    /// Runs the program to its end with `input` on stdin, and returns its stdout.
    pub(crate) fn run(self, action: &str, arguments: &[&str], input: &str) -> Result<Vec<u8>> {
        self.run_with(action, arguments, Stdio::piped(), input)
    }

    pub(crate) fn run_with(
        self,
        action: &str,
        arguments: &[&str],
        stdin: Stdio,
        input: &str,
    ) -> Result<Vec<u8>> {
        let mut command = Command::new(self.path()?);
        command.args(arguments).stdin(stdin).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = subprocess::spawn(&mut command).doing(format!("start {}", self.name))?;
        let pipe = child.stdin.take();
        let (written, output) = thread::scope(|scope| {
            let writer = pipe.map(|mut pipe| scope.spawn(move || pipe.write_all(input.as_bytes())));
            let output = child.wait_with_output();
            (writer.map_or(Ok(()), crate::joined), output)
        });
        let output = output.doing(format!("wait for {}", self.name))?;
        if !output.status.success() {
            let said = String::from_utf8_lossy(&output.stderr);
            return Err(self.failed(action, format!("{} ({})", said.trim(), output.status)));
        }
        written.doing(format!("write to {}", self.name))?;
        Ok(output.stdout)
    }

    pub(crate) fn failed(self, action: &str, output: String) -> Error {
        Error::Program { program: self.name, action: action.to_owned(), output }
    }
}
