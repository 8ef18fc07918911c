//! The source of an inject or a probe: laid out on the host, and then placed in a guest.

use std::fs::{self, File, Permissions};
use std::io::{self, Read};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use plumbline_contracts::{SourceEntry, SourceTree};

use super::guests::{Machine, SHELL};
use crate::{Command, causes, random};

const RUN: &str = "run";
/// Where a source's folder is made: in the first that can be written to.
const PLACES: [&str; 4] = ["/var/lib", "/run", "/tmp", "/dev/shm"];

const MAKE: &str =
    r#"for folder; do mkdir -m 700 "$folder" && echo "$folder" && exit; done; exit 1"#;
/// Nobody else can enter the folder until its owners are set, so no link of theirs is followed.
const HAND_OVER: &str = r#"{ chown -R -- "$2:" "$1/files" 2>/dev/null || chown -R -- "$2" "$1/files"; } && chmod 711 "$1""#;

/// A source's files, ready to be copied.
pub(super) struct Source {
    folder: PathBuf,
    pub(super) has_a_program: bool,
    /// Why that cannot run.
    fault: Option<String>,
}

impl Source {
    /// Makes `folder` from the `blobs` that `tree` names. A source that is one file is put inside it.
    pub(super) fn lay_out(
        name: &str,
        tree: &SourceTree,
        blobs: &Path,
        folder: PathBuf,
    ) -> io::Result<Self> {
        fs::create_dir(&folder)?;
        fs::set_permissions(&folder, Permissions::from_mode(0o700))?;
        let program = folder.join(RUN);
        for (below, entry) in tree {
            let (path, mode) = match entry {
                SourceEntry::File { digest, executable, .. } => {
                    let own_name = Path::new(name).file_name().unwrap_or(RUN.as_ref());
                    let path =
                        folder.join(if below.is_empty() { own_name } else { below.as_ref() });
                    fs::copy(blobs.join(digest.hex()), &path)?;
                    // A checkout on Windows loses the bit.
                    let mode = if *executable || path == program { 0o755 } else { 0o644 };
                    (path, mode)
                }
                SourceEntry::Link { .. } => return Err(io::Error::other("it holds a link")),
                _ if below.is_empty() => continue,
                _ => {
                    fs::create_dir(folder.join(below))?;
                    (folder.join(below), 0o755)
                }
            };
            fs::set_permissions(path, Permissions::from_mode(mode))?;
        }
        let has_a_program = program.is_file();
        let mut fault = None;
        if has_a_program && has_windows_line_ends(&program)? {
            fault = Some(format!(
                "the `{RUN}` of `{name}` has Windows line ends (CRLF); save it with LF, and apply again"
            ));
        }
        Ok(Self { folder, has_a_program, fault })
    }

    /// Copies it to a new folder of `user`'s, whose name nobody could have guessed.
    pub(super) async fn place(&self, machine: &Machine<'_>, user: &str) -> Result<Placed, String> {
        if let Some(fault) = &self.fault {
            return Err(fault.clone());
        }
        let name = format!("plumbline-{}", hex::encode(random::bytes::<12>()));
        let choices = PLACES.map(|place| format!("{place}/{name}"));
        let made = machine.script(ROOT, MAKE, &choices).await;
        let made = made.map_err(|cause| format!("cannot make a folder for the source: {cause}"))?;
        let outer = choices.into_iter().find(|choice| choice == made.trim());
        let outer = outer.ok_or("cannot make a folder for the source")?;
        let placed = Placed { files: format!("{outer}/files"), outer, user: user.to_owned() };
        let filled = self.fill(machine, &placed).await;
        if filled.is_err() {
            let _ =
                machine.script(ROOT, r#"rm -rf "$1""#, std::slice::from_ref(&placed.outer)).await;
        }
        filled.map(|()| placed)
    }

    async fn fill(&self, machine: &Machine<'_>, placed: &Placed) -> Result<(), String> {
        let copied = machine.copy_in(&self.folder, &placed.files).await;
        copied.map_err(|cause| format!("cannot copy the source: {}", causes(&cause)))?;
        let user = &placed.user;
        if user != ROOT {
            let given =
                machine.script(ROOT, HAND_OVER, &[placed.outer.clone(), user.clone()]).await;
            given.map_err(|cause| format!("cannot give the source to `{user}`: {cause}"))?;
        }
        Ok(())
    }
}

/// By number, since a container's image may state another user, or list no root.
pub(super) const ROOT: &str = "0";

/// A source in a guest. Root owns the outer folder, so that nobody can put another in the place of `files`.
pub(super) struct Placed {
    outer: String,
    pub(super) files: String,
    user: String,
}

impl Placed {
    /// What runs its program. The shell takes one that has no `#!` line for a script.
    pub(super) fn command(&self) -> Command {
        let mut command = Command::new([SHELL, "-c", &format!("exec ./{RUN}")]);
        command.cwd = Some(self.files.clone());
        command
    }

    /// Removes it, if that can be done. Root must not walk a folder that another user can change.
    pub(super) async fn remove(self, machine: &Machine<'_>) {
        let empty = r#"rm -rf "$1"/files/* "$1"/files/.[!.]*; rmdir "$1/files" "$1""#;
        let outer = [self.outer];
        let _ = machine.script(&self.user, empty, &outer).await;
        if self.user != ROOT {
            let _ = machine.script(ROOT, r#"rmdir "$1/files" "$1""#, &outer).await;
        }
    }
}

fn has_windows_line_ends(program: &Path) -> io::Result<bool> {
    let mut start = Vec::new();
    File::open(program)?.take(4096).read_to_end(&mut start)?;
    let first_line = start.split_inclusive(|byte| *byte == b'\n').next().unwrap_or_default();
    Ok(first_line.ends_with(b"\r\n") && !first_line.contains(&0))
}
