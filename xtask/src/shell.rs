//! Running other programs, as the user or as root.

use std::env;
use std::ffi::OsStr;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

/// Runs a command, and turns any failure into an error that quotes it.
pub(crate) trait Run {
    /// Runs with this process's output streams.
    fn run(&mut self) -> Result<()>;
    /// Returns the standard output. The standard error is shown only if the command fails.
    fn read(&mut self) -> Result<String>;
    /// Whether the command starts and succeeds. It prints nothing.
    fn succeeds(&mut self) -> bool;
}

impl Run for Command {
    fn run(&mut self) -> Result<()> {
        let status = self.status().with_context(|| format!("cannot start `{}`", quoted(self)))?;
        ensure!(status.success(), "`{}` failed ({status})", quoted(self));
        Ok(())
    }

    fn read(&mut self) -> Result<String> {
        let output = self.output().with_context(|| format!("cannot start `{}`", quoted(self)))?;
        let complaint = String::from_utf8_lossy(&output.stderr);
        ensure!(
            output.status.success(),
            "`{}` failed ({}):\n{complaint}",
            quoted(self),
            output.status
        );
        String::from_utf8(output.stdout)
            .with_context(|| format!("`{}` printed no text", quoted(self)))
    }

    fn succeeds(&mut self) -> bool {
        let silent = self.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
        silent.status().is_ok_and(|status| status.success())
    }
}

/// A program and its first arguments. `words` are split at spaces.
pub(crate) fn command(words: &str) -> Command {
    let mut words = words.split(' ');
    let mut command = Command::new(words.next().unwrap_or_default());
    command.args(words);
    command
}

fn quoted(command: &Command) -> String {
    let words = [command.get_program()].into_iter().chain(command.get_args());
    words.map(OsStr::to_string_lossy).collect::<Vec<_>>().join(" ")
}

pub(crate) fn is_root() -> bool {
    nix::unistd::geteuid().is_root()
}

/// The words that run a program as root; none if this process is root already.
///
/// Not every sudo keeps the whole environment, so the product's settings are also asked for by name. Their values
/// may be secret, and stay off the command line. sudo always replaces the search path.
pub(crate) fn sudo_prefix() -> Vec<String> {
    if is_root() {
        return Vec::new();
    }
    let names = env::vars_os().filter_map(|(name, _)| name.into_string().ok());
    let settings = names
        .filter(|name| name.starts_with("PLUMBLINE_"))
        .map(|name| format!("--preserve-env={name}"));
    let path = ["env".to_owned(), format!("PATH={}", env::var("PATH").unwrap_or_default())];
    ["sudo", "--preserve-env"].map(str::to_owned).into_iter().chain(settings).chain(path).collect()
}

/// A command that runs `program` as root.
pub(crate) fn as_root(program: impl AsRef<OsStr>) -> Command {
    let prefix = sudo_prefix();
    let Some((sudo, options)) = prefix.split_first() else { return Command::new(program) };
    let mut command = Command::new(sudo);
    command.args(options).arg(program);
    command
}

/// Finds a program on the search path, or in the `sbin` folders that a user's path often lacks.
pub(crate) fn find_program(name: &str) -> Option<PathBuf> {
    let path = env::var_os("PATH").unwrap_or_default();
    let folders = env::split_paths(&path).chain(["/usr/sbin", "/sbin"].map(PathBuf::from));
    which::which_in_global(name, env::join_paths(folders).ok()).ok()?.next()
}
