//! Runs the host's programs, and finds the appliance's busybox.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use object::read::elf::{ElfFile64, FileHeader, ProgramHeader};
use object::{Endianness, elf};
use plumbline_contracts::Fix;
use plumbline_fabric::subprocess::{self, Program};

use crate::error::{Context, Error, Result};

const BUSYBOX: Program = Program::new("busybox", "busybox-static");

/// The busybox that a build was made with, as Nix names it.
const BUILT_IN_BUSYBOX: Option<&str> = option_env!("PLUMBLINE_DEFAULT_BUSYBOX");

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
        return Err(Error::Program { program, output: last_lines(&output.stderr, 20) });
    }
    Ok(output.stdout)
}

/// The busybox at `setting`, or else the built-in one or the one on `PATH`.
pub fn busybox_path(setting: Option<&Path>) -> Result<PathBuf> {
    match setting.or(BUILT_IN_BUSYBOX.map(Path::new)) {
        Some(path) => std::path::absolute(path).at("find", path),
        None => Ok(BUSYBOX.real_path()?),
    }
}

/// The bytes of that busybox, which must be static.
pub fn read_busybox(setting: Option<&Path>) -> Result<Vec<u8>> {
    let path = busybox_path(setting)?;
    let bytes = fs::read(&path).at("read busybox at", &path)?;
    if !is_static_x86_64(&bytes) {
        let problem = format!("{} is not a static x86-64 program", path.display());
        let remedy = "install busybox-static, or name a static busybox";
        return Err(Error::refused(problem, remedy).fixed_by(Fix::SetBusybox));
    }
    Ok(bytes)
}

fn is_static_x86_64(program: &[u8]) -> bool {
    let Ok(file) = ElfFile64::<Endianness>::parse(program) else { return false };
    let endian = file.endian();
    file.elf_header().e_machine(endian) == elf::EM_X86_64
        && file.elf_program_headers().iter().all(|it| it.p_type(endian) != elf::PT_INTERP)
}

/// The last lines that hold anything, without control characters.
pub fn last_lines(bytes: &[u8], lines: usize) -> String {
    let text = String::from_utf8_lossy(bytes).replace(|c: char| c.is_control() && c != '\n', "");
    let all: Vec<_> = text.lines().filter(|line| !line.trim().is_empty()).collect();
    all[all.len().saturating_sub(lines)..].join("\n")
}
