//! The host's programs: where they are, which package brings them, and how one is run.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use crate::error::{Context, Error, Result};
use crate::{elf, files};

/// A program that the host must supply.
#[derive(Clone, Copy, Debug)]
pub struct Program {
    /// Its name on `PATH`.
    pub name: &'static str,
    package: &'static str,
}

const BUSYBOX: Program = Program::new("busybox", "busybox-static");

/// `PATH`, then the folders that a user's `PATH` often lacks.
pub fn search_path() -> Vec<PathBuf> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let usual = ["/usr/local/sbin", "/usr/sbin", "/usr/bin", "/sbin", "/bin"].map(PathBuf::from);
    std::env::split_paths(&path).filter(|folder| folder.is_absolute()).chain(usual).collect()
}

impl Program {
    /// The program `name`, which Debian has in `package`.
    pub const fn new(name: &'static str, package: &'static str) -> Self {
        Self { name, package }
    }

    /// The program's real path, which also holds where `/run` is hidden, as NixOS needs.
    pub fn find(self) -> Result<PathBuf> {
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

    /// A command that runs it.
    pub fn command(self) -> Result<Command> {
        self.find().map(Command::new)
    }
}

/// Runs a command to its end and returns what it printed.
pub fn run(command: &mut Command) -> Result<Vec<u8>> {
    let program = command.get_program().to_string_lossy().into_owned();
    let output = command.stdin(Stdio::null()).output().at("run", &program)?;
    if !output.status.success() {
        return Err(Error::Program { program, output: files::last_lines(&output.stderr, 20) });
    }
    Ok(output.stdout)
}

/// Refuses anybody but root.
pub fn require_root(purpose: &str) -> Result<()> {
    if nix::unistd::geteuid().is_root() {
        return Ok(());
    }
    Err(Error::refused(format!("{purpose} needs root"), "run the command again with sudo"))
}

/// The bytes of the static busybox at `setting`, or else of the one on `PATH`.
pub fn read_busybox(setting: Option<&Path>) -> Result<Vec<u8>> {
    let path = setting.map_or_else(|| BUSYBOX.find(), |path| Ok(path.to_owned()))?;
    let bytes = fs::read(&path).at("read busybox at", &path)?;
    if !elf::is_static(&bytes) {
        return Err(Error::refused(
            format!("{} is not a static x86-64 program", path.display()),
            "install busybox-static, or name a static busybox with --busybox",
        ));
    }
    Ok(bytes)
}
