//! Places one file of a copy as `cp` does: what is there already keeps its owner, its mode and its other names,
//! and a device or a pipe is written to. Unlike `cp`, it changes a file only once all of the new one has come.

use std::ffi::OsStr;
use std::fs::{self, File, Permissions};
use std::io::{self, BufRead, ErrorKind};
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};

use rustix::fs::{AtFlags, FileType, Mode, OFlags, Stat, fcntl_setfl, flistxattr, openat, statat};
use rustix::io::Errno;

use super::contents::{Holes, Piece, Writer, read_sparse};
use super::draft::Draft;
use super::room::Reserve;
use super::unpack::{Arriving, Sender, Unpacker};
use super::{Entry, ended_early, malformed};

/// A hole costs its sender nothing, and nothing interrupts the writing of its zeros.
const FILLED_GIB: u64 = 16;

impl<R: BufRead> Unpacker<'_, R> {
    pub(super) fn file(&mut self, new: Arriving<'_>) -> io::Result<()> {
        let found = match statat(new.folder, new.name, AtFlags::SYMLINK_NOFOLLOW) {
            Err(Errno::NOENT) => {
                let mut draft = Draft::new(new.folder)?;
                self.receive(new, &draft)?;
                draft.file.set_permissions(self.permissions(new.mode))?;
                return draft.publish(new.name);
            }
            found => found?,
        };
        let kind = FileType::from_raw_mode(found.st_mode);
        let is_link = kind == FileType::Symlink;
        self.require_writable(new, &found)?;
        let mut flags = OFlags::WRONLY | OFlags::NOCTTY | OFlags::CLOEXEC;
        flags.set(OFlags::NOFOLLOW, !is_link);
        // In a guest, nobody could interrupt the wait for a pipe's reader.
        flags.set(OFlags::NONBLOCK, self.sender == Sender::Host);
        let old = match openat(new.folder, new.name, flags, Mode::empty()) {
            // It is a program that runs, so it cannot be written to.
            Err(Errno::TXTBSY) if !is_link => {
                let mut draft = Draft::new(new.folder)?;
                self.receive(new, &draft)?;
                return self.replace(&mut draft, new.name, &found);
            }
            Err(Errno::NOENT) if is_link => return refuse("it is a link to nothing; remove it"),
            Err(Errno::NXIO) => return refuse("it is a socket, or a pipe that nothing reads"),
            old => File::from(old?),
        };
        fcntl_setfl(&old, OFlags::empty())?;
        if !old.metadata()?.is_file() {
            return self.fill(new, Writer::new(&old, Holes::Filled, Reserve::default()));
        }
        if !is_link {
            return self.overwrite(new, &old, &found);
        }
        let real = fs::canonicalize(&self.path)?;
        let folder = File::open(real.parent().unwrap_or(&real))?;
        self.reserve = self.sender.reserve(&folder)?;
        self.overwrite(Arriving { folder: &folder, ..new }, &old, &found)
    }

    fn require_writable(&self, new: Arriving<'_>, found: &Stat) -> io::Result<()> {
        let is_from_the_host = self.sender == Sender::Host;
        match FileType::from_raw_mode(found.st_mode) {
            FileType::RegularFile => Ok(()),
            FileType::Directory => refuse("it is a folder, and a file cannot replace it"),
            // It would have root write wherever that user likes.
            FileType::Symlink if is_from_the_host && found.st_uid != 0 => {
                refuse("it is a user's link; remove it, or name what it points to")
            }
            _ if is_from_the_host || new.is_top => Ok(()),
            _ => {
                refuse("it is a link, device, socket or pipe, where the copy has a file; remove it")
            }
        }
    }

    /// `found` is what has the name: the file `old`, or a link to it.
    fn overwrite(&mut self, new: Arriving<'_>, old: &File, found: &Stat) -> io::Result<()> {
        use ErrorKind::{NotFound, PermissionDenied, ReadOnlyFilesystem};
        let mut draft = match Draft::new(new.folder) {
            // Its folder takes no new file, as in /proc and /sys.
            Err(error)
                if matches!(error.kind(), NotFound | PermissionDenied | ReadOnlyFilesystem) =>
            {
                self.empty(old)?;
                return self.fill(new, Writer::new(old, Holes::Filled, self.reserve));
            }
            draft => draft?,
        };
        self.receive(new, &draft)?;
        let is_plain = FileType::from_raw_mode(found.st_mode).is_file()
            && found.st_nlink == 1
            && !flistxattr(old, &mut [0_u8; 0]).is_ok_and(|length| length > 0);
        // That fails for another user's file, and for one that is mounted, such as a container's /etc/hosts.
        if is_plain && self.replace(&mut draft, new.name, found).is_ok() {
            return Ok(());
        }
        let whole = draft.file.metadata()?;
        let more_blocks = whole.blocks().saturating_sub(old.metadata()?.blocks());
        self.reserve.allow(&draft.file, more_blocks * 512)?;
        self.empty(old)?;
        let mut writer = Writer::new(old, Holes::Kept, Reserve::default());
        read_sparse(&draft.file, whole.len(), |piece| writer.write(piece))?;
        writer.finish().map(drop)
    }

    fn replace(&self, draft: &mut Draft<'_>, name: &OsStr, old: &Stat) -> io::Result<()> {
        fchown(&draft.file, Some(old.st_uid), Some(old.st_gid))?;
        draft.file.set_permissions(self.permissions(old.st_mode))?;
        draft.publish(name)
    }

    fn empty(&self, file: &File) -> io::Result<()> {
        let mode = file.metadata()?.mode() & 0o7777;
        if self.permissions(mode).mode() != mode {
            file.set_permissions(self.permissions(mode))?;
        }
        file.set_len(0)
    }

    pub(super) fn permissions(&self, mode: u32) -> Permissions {
        Permissions::from_mode(mode & if self.sender == Sender::Guest { 0o1777 } else { 0o7777 })
    }

    fn receive(&mut self, new: Arriving<'_>, draft: &Draft<'_>) -> io::Result<()> {
        // An earlier release's agent sends holes as zeros.
        let holes = if self.sender == Sender::Guest { Holes::Made } else { Holes::Kept };
        self.fill(new, Writer::new(&draft.file, holes, self.reserve))
    }

    fn fill(&mut self, new: Arriving<'_>, mut writer: Writer<'_>) -> io::Result<()> {
        match new.size {
            Some(size) => self.bytes(size, &mut writer)?,
            None => self.pieces(&mut writer)?,
        }
        self.copied.files += 1;
        self.copied.bytes = self.copied.bytes.saturating_add(writer.finish()?);
        Ok(())
    }

    fn pieces(&mut self, writer: &mut Writer<'_>) -> io::Result<()> {
        let is_bounded = self.sender != Sender::Host && writer.fills_holes();
        let mut zeros = 0_u64;
        loop {
            match Entry::read(self.stream)? {
                Entry::Data(length) => self.bytes(length, writer)?,
                Entry::Hole(length) => {
                    zeros = zeros.saturating_add(length);
                    if is_bounded && zeros > FILLED_GIB << 30 {
                        return refuse(&format!(
                            "the source has over {FILLED_GIB} GiB of holes; copy it to a new file"
                        ));
                    }
                    writer.write(Piece::Hole(length))?;
                }
                Entry::End { has_changed } => {
                    if has_changed {
                        self.note("changed its size while it was read");
                    }
                    return Ok(());
                }
                _ => return Err(malformed()),
            }
        }
    }

    fn bytes(&mut self, mut left: u64, writer: &mut Writer<'_>) -> io::Result<()> {
        while left > 0 {
            let arrived = self.stream.fill_buf()?;
            let length = arrived.len().min(left.try_into().unwrap_or(usize::MAX));
            if length == 0 {
                return Err(ended_early());
            }
            writer.write(Piece::Data(&arrived[..length]))?;
            self.stream.consume(length);
            left -= length as u64;
        }
        Ok(())
    }
}

fn refuse(reason: &str) -> io::Result<()> {
    Err(io::Error::other(reason))
}
