//! Makes a file or a folder from a stream. It goes from one open folder to the next, and follows no link below the
//! destination for a guest, so nothing that a guest sends can write outside it.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::{self, BufRead, ErrorKind};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Component, Path, PathBuf};

use rustix::fs::{
    AtFlags, Dir, FileType, Mode, OFlags, chmodat, mkdirat, open, openat, renameat, statat,
    symlinkat, unlinkat,
};
use rustix::io::Errno;

use super::super::Copied;
use super::draft::partial_name;
use super::room::Reserve;
use super::{DEPTH_LIMIT, Entry, at, malformed, shown, too_deep};

const NOTE_LIMIT: usize = 1000;
const FOLDER: OFlags = OFlags::DIRECTORY.union(OFlags::CLOEXEC);

/// Who wrote a stream.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Sender {
    Host,
    /// A server's client, whose copy goes on into a guest. It cannot write outside it, or fill the disk.
    Client,
    /// Like a client, and its set-id bits are dropped and its links that lead out of the copy left out.
    Guest,
}

impl Sender {
    pub(super) fn reserve(self, folder: &File) -> io::Result<Reserve> {
        if self == Self::Host { Ok(Reserve::default()) } else { Reserve::of(folder) }
    }
}

pub(super) struct Unpacker<'a, R> {
    pub(super) stream: &'a mut R,
    pub(super) sender: Sender,
    pub(super) reserve: Reserve,
    /// Where the entry that is being placed ends up.
    pub(super) path: PathBuf,
    pub(super) copied: Copied,
    /// How many notes there were no room for.
    unlisted: u64,
}

/// Makes `destination` from `stream`. The stream's own name for its top entry is not used.
pub(crate) fn unpack(
    stream: &mut impl BufRead,
    destination: &Path,
    sender: Sender,
) -> io::Result<Copied> {
    let parent = destination.parent().unwrap_or(destination);
    let parent = if parent.as_os_str().is_empty() { Path::new(".") } else { parent };
    let folder = open(parent, FOLDER | OFlags::PATH, Mode::empty());
    let folder = File::from(folder.map_err(|error| at(parent, &error.into()))?);
    let reserve = sender.reserve(&folder)?;
    let path = destination.into();
    let copied = Copied::default();
    let mut unpacker = Unpacker { stream, sender, reserve, path, copied, unlisted: 0 };
    let placed = unpacker.top(&folder, parent, destination.file_name().unwrap_or(".".as_ref()));
    placed.map_err(|error| at(&unpacker.path, &error))?;
    if unpacker.unlisted > 0 {
        unpacker.copied.skipped.push(format!("and {} more like these", unpacker.unlisted));
    }
    Ok(unpacker.copied)
}

impl<R: BufRead> Unpacker<'_, R> {
    fn top(&mut self, folder: &File, parent: &Path, name: &OsStr) -> io::Result<()> {
        let entry = Entry::read(self.stream)?;
        let is_new = statat(folder, name, AtFlags::SYMLINK_NOFOLLOW).err() == Some(Errno::NOENT);
        match entry {
            Entry::File { .. } | Entry::Pieces { .. } => {
                if self.path.as_os_str().as_bytes().ends_with(b"/") {
                    return Err(io::Error::new(ErrorKind::NotFound, "no such folder"));
                }
                self.place(folder, name, entry, 0)
            }
            Entry::Enter { .. } if is_new => {
                let partial = partial_name();
                let placed = self.place(folder, partial.as_ref(), entry, 0);
                let placed = placed.and_then(|()| Ok(renameat(folder, &partial, folder, name)?));
                if placed.is_err() {
                    let _ = make_removable(folder, partial.as_ref());
                    let _ = fs::remove_dir_all(parent.join(partial));
                }
                placed
            }
            Entry::Enter { .. } => self.place(folder, name, entry, 0),
            _ => Err(io::Error::other("the source is neither a file nor a folder")),
        }
    }

    fn place(&mut self, folder: &File, name: &OsStr, entry: Entry, depth: usize) -> io::Result<()> {
        self.reserve.allow(folder, 0)?;
        let file = |mode, size| Arriving { folder, name, mode, size, is_top: depth == 0 };
        match entry {
            Entry::File { mode, size, .. } => self.file(file(mode, Some(size)))?,
            Entry::Pieces { mode, .. } => self.file(file(mode, None))?,
            Entry::Enter { mode, .. } => self.folder(folder, name, mode, depth + 1)?,
            Entry::Link { target, .. } => {
                let target = PathBuf::from(OsString::from_vec(target));
                if self.sender != Sender::Guest || stays_inside(&target, depth) {
                    link(folder, name, &target)?;
                } else {
                    self.note("is a link that leads out of the copy");
                }
            }
            Entry::Special { has_vanished: true, .. } => self.note("vanished before it was read"),
            _ => self.note("is a device, socket or pipe"),
        }
        Ok(())
    }

    /// One that is there already keeps its owner and its mode.
    fn folder(&mut self, parent: &File, name: &OsStr, mode: u32, depth: usize) -> io::Result<()> {
        if depth > DEPTH_LIMIT {
            return Err(too_deep());
        }
        let is_new = match mkdirat(parent, name, Mode::RWXU) {
            Ok(()) => true,
            Err(Errno::EXIST) => false,
            Err(error) => return Err(error.into()),
        };
        let folder = File::from(openat(parent, name, FOLDER | OFlags::NOFOLLOW, Mode::empty())?);
        let filled = self.members(&folder, depth);
        if !is_new {
            return filled;
        }
        // A folder hands its set-group-id bit down.
        let mut permissions = self.permissions(mode);
        permissions.set_mode(permissions.mode() | folder.metadata()?.mode() & Mode::SGID.bits());
        // Even after a failure, since the next try would take it for one that was there already.
        filled.and(folder.set_permissions(permissions))
    }

    fn members(&mut self, folder: &File, depth: usize) -> io::Result<()> {
        loop {
            let entry = Entry::read(self.stream)?;
            let name = match &entry {
                Entry::Leave => return Ok(()),
                Entry::File { name, .. }
                | Entry::Pieces { name, .. }
                | Entry::Enter { name, .. }
                | Entry::Link { name, .. }
                | Entry::Special { name, .. } => single_name(name)?,
                _ => return Err(malformed()),
            };
            self.path.push(&name);
            self.place(folder, &name, entry, depth)?;
            self.path.pop();
        }
    }

    pub(super) fn note(&mut self, what: &str) {
        if self.copied.skipped.len() < NOTE_LIMIT {
            self.copied.skipped.push(format!("{:?} {what}", shown(&self.path)));
        } else {
            self.unlisted += 1;
        }
    }
}

/// Only root can empty a folder whatever its mode. Each is closed to others before it is entered.
fn make_removable(parent: &File, name: &OsStr) -> io::Result<()> {
    let found = statat(parent, name, AtFlags::SYMLINK_NOFOLLOW)?;
    if !FileType::from_raw_mode(found.st_mode).is_dir() {
        return Ok(());
    }
    chmodat(parent, name, Mode::RWXU, AtFlags::empty())?;
    let folder = File::from(openat(parent, name, FOLDER | OFlags::NOFOLLOW, Mode::empty())?);
    for member in Dir::read_from(&folder)? {
        let member = member?;
        if let Ok(name) = single_name(member.file_name().to_bytes()) {
            make_removable(&folder, &name)?;
        }
    }
    Ok(())
}

fn link(folder: &File, name: &OsStr, target: &Path) -> io::Result<()> {
    match statat(folder, name, AtFlags::SYMLINK_NOFOLLOW)
        .map(|it| FileType::from_raw_mode(it.st_mode))
    {
        Err(Errno::NOENT) => {}
        Ok(FileType::RegularFile | FileType::Symlink) => unlinkat(folder, name, AtFlags::empty())?,
        Ok(_) => return Err(io::Error::other("a link replaces only a file or a link; remove it")),
        Err(error) => return Err(error.into()),
    }
    Ok(symlinkat(target, folder, name)?)
}

fn single_name(name: &[u8]) -> io::Result<OsString> {
    if matches!(name, b"" | b"." | b"..") || name.contains(&b'/') || name.len() > 255 {
        let name = OsStr::from_bytes(&name[..name.len().min(255)]);
        return Err(io::Error::other(format!("{name:?} is not a file's name")));
    }
    Ok(OsStr::from_bytes(name).to_owned())
}

/// Whether a link that lies `depth` folders into a copy points into the copy.
///
/// `..` may only lead: after a name, which may be another link, it could go anywhere.
fn stays_inside(target: &Path, depth: usize) -> bool {
    let parts = || target.components().filter(|part| *part != Component::CurDir);
    let climbs = parts().take_while(|part| *part == Component::ParentDir).count();
    climbs < depth && parts().skip(climbs).all(|part| matches!(part, Component::Normal(_)))
}

/// A file whose bytes are next in the stream.
#[derive(Clone, Copy)]
pub(super) struct Arriving<'a> {
    pub(super) folder: &'a File,
    pub(super) name: &'a OsStr,
    pub(super) mode: u32,
    /// `None` if it comes in pieces.
    pub(super) size: Option<u64>,
    /// Whether it is all that is copied, and so at a place that the user has chosen.
    pub(super) is_top: bool,
}
