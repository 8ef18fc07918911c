//! Gives a new volume the owner, the mode and the contents of the folder that it hides.

use std::collections::{BTreeSet, HashMap};
use std::fs::{self, File, Metadata};
use std::io::{self, ErrorKind};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileTypeExt, MetadataExt, lchown, symlink};
use std::path::{Path, PathBuf};

use nix::fcntl::AT_FDCWD;
use nix::sys::stat::{Mode, SFlag, UtimensatFlags, mknod, utimensat};
use nix::sys::time::TimeSpec;
use rustix::fs::{OFlags, XattrFlags, getxattr, lgetxattr, llistxattr, lsetxattr, open};
use rustix::io::Errno;

use crate::disk::{self, Access};
use crate::failure::{Context, Failure, Result};
use crate::users::Users;
use crate::wire::NEW_VOLUME_MODE;

/// A file has this name until it is whole.
const DRAFT: &str = ".plumbline-draft";
/// The attribute of a volume's top folder that lists its [`nameless_owners`].
const OWNERS: &str = "user.plumbline.owners";
/// The extended attributes that belong to a file, and not to the file system or the security module that holds it.
const KEPT_ATTRIBUTES: [&str; 3] = ["user.", "security.capability", "system.posix_acl_"];
/// The most that Linux allows for a value, and for a list of names.
const ATTRIBUTE_BYTES: usize = 64 * 1024;

/// Fills each volume from the folder that is named before it.
pub(crate) fn fill_all(pairs: &[&str]) -> Result {
    for [folder, volume] in pairs.as_chunks().0 {
        fill(Path::new(folder), Path::new(volume)).context(folder)?;
    }
    Ok(())
}

/// Says whether `volume` was new. It stays new until all is there, and nothing in it is ever overwritten.
pub(crate) fn fill(folder: &Path, volume: &Path) -> Result<bool> {
    let top = File::open(volume)?;
    // Several containers may start with it at once.
    top.lock()?;
    if Access::of(&top.metadata()?).mode != NEW_VOLUME_MODE {
        return Ok(false);
    }
    let access = match fs::metadata(folder) {
        Ok(found) => {
            let mut owners = copy_contents(folder, volume)?;
            owners.extend([found.uid(), found.gid()]);
            note_owners(owners, volume)?;
            Access::of(&found)
        }
        Err(error) if error.kind() == ErrorKind::NotFound => Access::root(0o755),
        Err(error) => return Err(error.into()),
    };
    disk::flush_all(&top)?;
    access.apply(&top)?;
    disk::flush_all(&top)?;
    Ok(true)
}

/// The ids that own the first contents of `volume` and had no name. The image uses them, though the volume hides that.
pub(crate) fn nameless_owners(volume: &Path) -> Vec<u32> {
    let mut value = vec![0; ATTRIBUTE_BYTES];
    let size = getxattr(volume, OWNERS, &mut value).unwrap_or_default();
    serde_json::from_slice(&value[..size]).unwrap_or_default()
}

fn note_owners(mut owners: BTreeSet<u32>, volume: &Path) -> Result {
    let users = Users::read()?;
    let mut named =
        users.passwd.ids().chain(users.group.ids()).map(|(_, id)| id).collect::<BTreeSet<_>>();
    named.insert(0);
    owners.retain(|id| !named.contains(id));
    if owners.is_empty() {
        Ok(())
    } else {
        set_attribute(volume, OWNERS, &serde_json::to_vec(&owners)?)
    }
}

/// A file system that has no such attributes goes without.
fn set_attribute(path: &Path, name: &str, value: &[u8]) -> Result {
    match lsetxattr(path, name, value, XattrFlags::empty()) {
        Err(Errno::NOTSUP) => Ok(()),
        set => set.context(format_args!("set the attribute {name}")),
    }
}

/// Returns the owners and the groups of all that it found.
fn copy_contents(folder: &Path, volume: &Path) -> Result<BTreeSet<u32>> {
    let mut owners = BTreeSet::new();
    let mut copier = Copier { draft: volume.join(DRAFT), linked: HashMap::new() };
    let mut waiting = vec![(folder.to_owned(), volume.to_owned())];
    let mut made = Vec::new();
    while let Some((source, target)) = waiting.pop() {
        for entry in unless_gone(&source, fs::read_dir(&source))?.into_iter().flatten() {
            let entry = entry?;
            let Some(found) = disk::inspect(&entry.path())? else { continue };
            owners.extend([found.uid(), found.gid()]);
            let copy = target.join(entry.file_name());
            match disk::inspect(&copy)? {
                None if found.is_dir() => fs::create_dir(&copy).context(copy.display())?,
                None => {
                    let copied = copier.copy(&entry.path(), &found, &copy);
                    unless_gone(&entry.path(), copied).context(copy.display())?;
                }
                Some(there) if there.is_dir() => {}
                Some(_) => continue,
            }
            if found.is_dir() {
                waiting.push((entry.path(), copy.clone()));
                made.push((entry.path(), found, copy));
            }
        }
    }
    // Last, because filling a folder changes its time.
    for (source, found, copy) in made {
        unless_gone(&source, copy_attributes(&source, &found, &copy)).context(copy.display())?;
    }
    let _ = fs::remove_file(copier.draft);
    Ok(owners)
}

/// It is no failure that `source` has vanished meanwhile.
fn unless_gone<T>(
    source: &Path,
    result: std::result::Result<T, impl Into<Failure>>,
) -> Result<Option<T>> {
    match result {
        Err(_) if disk::inspect(source)?.is_none() => Ok(None),
        result => result.map(Some).map_err(Into::into),
    }
}

/// Whoever shares the volume could put a link at `path`, which is not followed.
fn set_own_mode(path: &Path, mode: u32) -> Result {
    let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let file = File::from(open(path, flags, rustix::fs::Mode::empty())?);
    if file.metadata()?.is_symlink() {
        return Err(Failure("a link has taken its place".into()));
    }
    disk::set_mode(format!("/proc/self/fd/{}", file.as_raw_fd()).as_ref(), mode)
}

struct Copier {
    draft: PathBuf,
    /// The copy of each file that has several names, by its device and its inode.
    linked: HashMap<(u64, u64), PathBuf>,
}

impl Copier {
    fn copy(&mut self, source: &Path, found: &Metadata, target: &Path) -> Result {
        let inode = (found.dev(), found.ino());
        if let Some(first) = self.linked.get(&inode) {
            return Ok(fs::hard_link(first, target)?);
        }
        // It is nothing without the process that made it.
        if found.file_type().is_socket() {
            return Ok(());
        }
        let _ = fs::remove_file(&self.draft);
        if found.is_symlink() {
            symlink(fs::read_link(source)?, &self.draft)?;
        } else if found.is_file() {
            io::copy(&mut File::open(source)?, &mut File::create_new(&self.draft)?)?;
        } else {
            let kind = SFlag::from_bits_truncate(found.mode() & SFlag::S_IFMT.bits());
            mknod(&self.draft, kind, Mode::empty(), found.rdev())?;
        }
        copy_attributes(source, found, &self.draft)?;
        fs::rename(&self.draft, target)?;
        if found.nlink() > 1 {
            self.linked.insert(inode, target.to_owned());
        }
        Ok(())
    }
}

fn copy_attributes(source: &Path, found: &Metadata, copy: &Path) -> Result {
    let Access { uid, gid, mode } = Access::of(found);
    lchown(copy, Some(uid), Some(gid))?;
    if !found.is_symlink() {
        set_own_mode(copy, mode)?;
    }
    // After the owner, a change of which clears capabilities.
    let mut buffer = vec![0; ATTRIBUTE_BYTES];
    let size = llistxattr(source, &mut buffer).unwrap_or_default();
    let names = String::from_utf8_lossy(&buffer[..size]).into_owned();
    for name in
        names.split('\0').filter(|it| KEPT_ATTRIBUTES.iter().any(|kind| it.starts_with(kind)))
    {
        let size = lgetxattr(source, name, &mut buffer)
            .context(format_args!("read the attribute {name}"))?;
        set_attribute(copy, name, &buffer[..size])?;
    }
    let time = TimeSpec::new(found.mtime(), found.mtime_nsec());
    Ok(utimensat(AT_FDCWD, copy, &time, &time, UtimensatFlags::NoFollowSymlink)?)
}
