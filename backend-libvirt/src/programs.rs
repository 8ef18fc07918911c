//! The host's programs: where they are, which package brings them, and how one is run.

use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use crate::error::{Context, Error, Result};
use crate::files;

/// A program that the host must supply.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Program {
    pub(crate) name: &'static str,
    package: &'static str,
}

pub(crate) const LIBVIRTD: Program = Program { name: "libvirtd", package: "libvirt-daemon" };
pub(crate) const VIRTLOGD: Program =
    Program { name: "virtlogd", package: "libvirt-daemon-log, or libvirt-daemon before Debian 13" };
pub(crate) const QEMU: Program = Program { name: "qemu-system-x86_64", package: "qemu-system-x86" };
pub(crate) const QEMU_IMG: Program = Program { name: "qemu-img", package: "qemu-utils" };
pub(crate) const BUSYBOX: Program = Program { name: "busybox", package: "busybox-static" };
pub(crate) const MKE2FS: Program = Program { name: "mke2fs", package: "e2fsprogs" };
pub(crate) const MMDEBSTRAP: Program = Program { name: "mmdebstrap", package: "mmdebstrap" };

/// `PATH`, then the folders that a user's `PATH` often lacks.
pub(crate) fn search_path() -> Vec<PathBuf> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let usual = ["/usr/local/sbin", "/usr/sbin", "/usr/bin", "/sbin", "/bin"].map(PathBuf::from);
    std::env::split_paths(&path).filter(|folder| folder.is_absolute()).chain(usual).collect()
}

impl Program {
    /// The program's real path, which also holds where `/run` is hidden, as NixOS needs.
    pub(crate) fn find(self) -> Result<PathBuf> {
        let candidates = search_path().into_iter().map(|folder| folder.join(self.name));
        candidates
            .filter_map(|path| path.canonicalize().ok())
            .find(|path| {
                path.metadata()
                    .is_ok_and(|file| file.is_file() && file.permissions().mode() & 1 > 0)
            })
            .ok_or_else(|| {
                Error::refused(
                    format!("{} is not installed", self.name),
                    format!("install it (Debian and Ubuntu: {})", self.package),
                )
            })
    }

    pub(crate) fn command(self) -> Result<Command> {
        self.find().map(Command::new)
    }
}

/// Runs a command to its end and returns what it printed.
pub(crate) fn run(command: &mut Command) -> Result<Vec<u8>> {
    let program = command.get_program().to_string_lossy().into_owned();
    let output = command.stdin(Stdio::null()).output().at("run", &program)?;
    if !output.status.success() {
        return Err(Error::Program { program, output: files::last_lines(&output.stderr, 20) });
    }
    Ok(output.stdout)
}

pub(crate) fn require_root(purpose: &str) -> Result<()> {
    if nix::unistd::geteuid().is_root() {
        return Ok(());
    }
    Err(Error::refused(format!("{purpose} needs root"), "run the command again with sudo"))
}
