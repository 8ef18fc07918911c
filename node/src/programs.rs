//! The host's programs: where they are, which package brings them, and how one is run.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use plumbline_fabric::subprocess;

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

/// The busybox that a build was made with, as Nix names it.
const BUILT_IN_BUSYBOX: Option<&str> = option_env!("PLUMBLINE_DEFAULT_BUSYBOX");

impl Program {
    /// The program `name`, which Debian has in `package`.
    pub const fn new(name: &'static str, package: &'static str) -> Self {
        Self { name, package }
    }

    /// The program's real path, which also holds where `/run` is hidden, as NixOS needs.
    pub fn find(self) -> Result<PathBuf> {
        subprocess::find(self.name).and_then(|path| path.canonicalize().ok()).ok_or_else(|| {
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

/// Starts a command, which cannot change the host's mounts, network or kernel settings.
pub fn spawn(command: &mut Command) -> Result<Child> {
    subprocess::spawn(command).at("run", command.get_program())
}

/// Runs a command to its end and returns what it printed.
pub fn run(command: &mut Command) -> Result<Vec<u8>> {
    let program = command.get_program().to_string_lossy().into_owned();
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let output = spawn(command)?.wait_with_output().at("wait for", &program)?;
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

/// The bytes of the static busybox at `setting`, or else of the built-in one or the one on `PATH`.
pub fn read_busybox(setting: Option<&Path>) -> Result<Vec<u8>> {
    let named = setting.or(BUILT_IN_BUSYBOX.map(Path::new));
    let path = named.map_or_else(|| BUSYBOX.find(), |path| Ok(path.to_owned()))?;
    let bytes = fs::read(&path).at("read busybox at", &path)?;
    if !elf::is_static(&bytes) {
        return Err(Error::refused(
            format!("{} is not a static x86-64 program", path.display()),
            "install busybox-static, or name a static busybox with --busybox",
        ));
    }
    Ok(bytes)
}
