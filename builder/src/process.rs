//! Runs the builder in a process namespace of its own, so that all its processes and mounts end with it.

use std::collections::VecDeque;
use std::io::{self, BufRead, BufReader, Read};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use nix::sched::{CloneFlags, unshare};
use plumbline_fabric::subprocess::{confine, on_own_thread};
use plumbline_node::{Context, Error, Result, programs};
use plumbline_runtime::Monitor;

use crate::tool::Tool;

const LAST_LINES: usize = 20;
const KEPT_LINES: usize = 2000;
const LONGEST_LINE: u64 = 16 << 10;
pub(crate) const POLL: Duration = Duration::from_millis(50);
pub(crate) const MAKE_NAMESPACES: &str =
    "make namespaces for the builder (it needs root with CAP_SYS_ADMIN)";

/// The first process. It ends when its input does, which is also when plumbline dies.
const INIT: &str = r#"
mount -n -t proc -o nosuid,nodev,noexec proc /proc && mount -n -o bind,ro /proc/sys /proc/sys || exit
trap 'exit 1' TERM
exec 3<&0
{ read -r _ <&3; kill 1; } >&- 2>&- &
"$@" 3<&- &
wait $!
"#;

/// A command that runs `tool`, for [`Run::to_end`].
pub(crate) fn command(tool: &Tool) -> Command {
    let mut command = Command::new("/bin/sh");
    command.args(["-c", INIT, "plumbline-builder"]).arg(&tool.path);
    command
}

/// Has `command` take the settings in the folder `run`, which keep it from the host's own storage.
pub(crate) fn use_settings(command: &mut Command, run: &Path, scratch: &Path) {
    command.env("CONTAINERS_CONF", run.join("containers.conf"));
    command.env("CONTAINERS_STORAGE_CONF", run.join("storage.conf"));
    command.env("TMPDIR", scratch);
    // Either would send the command to some other podman.
    command.env_remove("CONTAINER_HOST").env_remove("CONTAINER_CONNECTION");
}

/// One run of the builder.
pub(crate) struct Run<'a> {
    pub(crate) tool: &'a Tool,
    pub(crate) monitor: &'a Monitor,
    /// Hears each line, and returns it as it may be shown.
    pub(crate) on_line: &'a dyn Fn(String) -> String,
}

impl Run<'_> {
    /// Runs `command` to its end, and returns its lines. `enter` moves its thread to where it is to run.
    pub(crate) fn to_end(
        &self,
        mut command: Command,
        enter: impl FnOnce() -> Result<()> + Send,
    ) -> Result<Vec<String>> {
        let (output, writer) = io::pipe().doing("make a pipe")?;
        command.stdout(writer.try_clone().doing("make a pipe")?).stderr(writer);
        // Ctrl-C is for plumbline, which then cleans up.
        command.stdin(Stdio::piped()).process_group(0);
        let mut child = on_own_thread(move || {
            enter()?;
            unshare(CloneFlags::CLONE_NEWIPC | CloneFlags::CLONE_NEWPID).doing(MAKE_NAMESPACES)?;
            command.spawn().doing("start the builder")
        })?;
        let mut lifeline = child.stdin.take();
        let (sender, heard) = mpsc::sync_channel(64);
        std::thread::spawn(move || lines_of(output).try_for_each(|line| sender.send(line)));
        let mut lines = VecDeque::new();
        loop {
            if self.monitor.is_cancelled() {
                drop(lifeline.take());
            }
            match heard.recv_timeout(POLL) {
                Ok(line) => lines.push_back((self.on_line)(line)),
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => break,
            }
            if lines.len() > KEPT_LINES {
                lines.pop_front();
            }
        }
        let status = child.wait().doing("wait for the builder")?;
        let lines = Vec::from(lines);
        if lifeline.is_none() {
            return Err(Error::Cancelled);
        }
        if status.success() {
            return Ok(lines);
        }
        let output = programs::last_lines(lines.join("\n").as_bytes(), LAST_LINES);
        Err(Error::Program { program: self.tool.name.to_owned(), output })
    }
}

/// Gives the calling thread mounts of its own, and keeps its programs from changing the host.
pub(crate) fn leave_host() -> Result<()> {
    confine().doing(MAKE_NAMESPACES)
}

fn lines_of(output: impl Read) -> impl Iterator<Item = String> {
    let mut output = BufReader::new(output);
    std::iter::from_fn(move || {
        let mut line = Vec::new();
        output.by_ref().take(LONGEST_LINE).read_until(b'\n', &mut line).ok()?;
        line.iter_mut().filter(|byte| **byte == b'\t').for_each(|tab| *tab = b' ');
        if line.is_empty() { None } else { Some(programs::last_lines(&line, 1)) }
    })
}
