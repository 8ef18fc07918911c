//! The paths of an inventory. A folder is made, and an owner and a mode are set. No content changes.

use std::fs::{self, File, Metadata};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileTypeExt, MetadataExt, OpenOptionsExt, chown};
use std::path::Path;

use nix::libc;

use crate::disk::{self, Access};
use crate::failure::{Context, Failure, Result};
use crate::paths::check_way;
use crate::users::{Table, Users};
use crate::wire::{Entry, Owner, PathEntry, Plan, SeenEntry};

/// The most that is read of a file for its digest.
const READ_LIMIT: u64 = 1 << 30;

pub(crate) fn paths(plan: &Plan) -> impl Iterator<Item = &PathEntry> {
    plan.entries.iter().filter_map(|entry| match entry {
        Entry::Path(path) => Some(path),
        _ => None,
    })
}

/// What `usual` becomes by the entry for `path`, if the plan has one.
pub(crate) fn access_at(path: &str, usual: Access, plan: &Plan) -> Result<Access> {
    paths(plan).find(|entry| entry.path == path).map_or(Ok(usual), |entry| access(entry, usual))
}

fn access(entry: &PathEntry, usual: Access) -> Result<Access> {
    let id = |owner: &Owner, table: &Table, kind, usual| match (owner.id, &owner.name) {
        (Some(id), _) => Ok(id),
        (None, Some(name)) => table.id_of(name).context(format_args!("there is no {kind} {name}")),
        (None, None) => Ok(usual),
    };
    let users = Users::read()?;
    Ok(Access {
        uid: id(&entry.owner, &users.passwd, "user", usual.uid)?,
        gid: id(&entry.group, &users.group, "group", usual.gid)?,
        mode: entry.mode.unwrap_or(usual.mode),
    })
}

/// What is missing or is a link is left for a verification to show.
pub(super) fn ensure(entry: &PathEntry, changes: &mut Vec<String>) -> Result {
    let path = Path::new(&entry.path);
    if entry.is_made && disk::inspect(path)?.is_none() {
        check_way(path)?;
        fs::create_dir_all(path)?;
        changes.push(format!("made the folder {}", entry.path));
    }
    if disk::inspect(path)?.is_none() {
        return Ok(());
    }
    // Its owner could swap it for a link at any moment, so root works through a descriptor.
    let held =
        File::options().read(true).custom_flags(libc::O_PATH | libc::O_NOFOLLOW).open(path)?;
    let found = held.metadata()?;
    let wanted = access(entry, Access::of(&found))?;
    if found.is_symlink() || wanted == Access::of(&found) {
        return Ok(());
    }
    check_way(path)?;
    let folder = fs::metadata(path.parent().unwrap_or(path))?;
    let is_open_to_users = folder.uid() != 0 || folder.mode() & 0o022 != 0;
    if !found.is_dir() && found.nlink() > 1 && is_open_to_users {
        return Err(Failure("it may be a user's hard link to another file; remove it".into()));
    }
    let held_at = format!("/proc/self/fd/{}", held.as_raw_fd());
    // First, and only if needed: it clears the set-id bits and the file's capabilities.
    if (wanted.uid, wanted.gid) != (found.uid(), found.gid()) {
        chown(&held_at, Some(wanted.uid), Some(wanted.gid))?;
    }
    let keeps_set_id = entry.mode.is_some() || found.is_dir();
    disk::set_mode(
        held_at.as_ref(),
        if keeps_set_id { wanted.mode } else { wanted.mode & 0o1777 },
    )?;
    changes.push(format!("set the owner and mode of {}", entry.path));
    Ok(())
}

/// In RAES's words.
fn kind(found: &Metadata) -> &'static str {
    match found.file_type() {
        it if it.is_file() => "file",
        it if it.is_dir() => "directory",
        it if it.is_symlink() => "symlink",
        it if it.is_socket() => "socket",
        it if it.is_fifo() => "fifo",
        _ => "device",
    }
}

pub(super) fn see(path: &str, with_digest: bool, users: &Users) -> Result<Option<SeenEntry>> {
    let path = Path::new(path);
    Ok(disk::inspect(path)?.map(|found| {
        let Access { uid, gid, mode } = Access::of(&found);
        SeenEntry {
            kind: kind(&found).to_owned(),
            owner: (uid, users.passwd.name_of(uid)),
            group: (gid, users.group.name_of(gid)),
            mode,
            size: found.len(),
            digest: if with_digest { disk::digest(path, READ_LIMIT) } else { None },
        }
    }))
}
