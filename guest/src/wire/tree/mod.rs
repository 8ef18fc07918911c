//! A file or a folder as a stream of bytes, for copying in either direction.
//!
//! The stream has no paths, only single names and the order of entering and leaving folders. It says itself where
//! it ends, so a part never passes for the whole.

mod contents;
mod draft;
mod file;
mod pack;
mod room;
mod unpack;

use std::fs;
use std::io::{self, BufRead, ErrorKind, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

pub(crate) use self::pack::pack;
pub(crate) use self::unpack::{Sender, unpack};

/// Each level takes a descriptor and some stack.
const DEPTH_LIMIT: usize = 256;
pub(crate) const LINE_LIMIT: u64 = 32 * 1024;

/// Which entries the reader of a stream knows.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Format {
    /// Each file is its size and then all its bytes. The first release knows no other.
    #[default]
    Whole,
    /// A file may come in pieces, so that its holes are not sent and it may shrink while it is read.
    Pieces,
}

/// One line of JSON.
#[derive(Serialize, Deserialize)]
pub(crate) enum Entry {
    /// Its bytes follow.
    File {
        name: Vec<u8>,
        mode: u32,
        size: u64,
    },
    Enter {
        name: Vec<u8>,
        mode: u32,
    },
    Leave,
    Link {
        name: Vec<u8>,
        target: Vec<u8>,
    },
    /// What is left out.
    Special {
        name: Vec<u8>,
        #[serde(default)]
        has_vanished: bool,
    },
    /// A file that is the `Data` and the `Hole`s up to the next `End`. This and the rest are [`Format::Pieces`].
    Pieces {
        name: Vec<u8>,
        mode: u32,
    },
    /// So many bytes follow.
    Data(u64),
    Hole(u64),
    End {
        has_changed: bool,
    },
    /// Why the sender cannot go on.
    Failed(String),
}

impl Entry {
    pub(crate) fn write(&self, stream: &mut impl Write) -> io::Result<()> {
        serde_json::to_writer(&mut *stream, self)?;
        stream.write_all(b"\n")
    }

    pub(crate) fn read(stream: &mut impl BufRead) -> io::Result<Self> {
        let mut line = Vec::new();
        stream.take(LINE_LIMIT).read_until(b'\n', &mut line)?;
        match serde_json::from_slice(&line) {
            Ok(Self::Failed(reason)) => Err(io::Error::other(format!("cannot read {reason}"))),
            Ok(entry) => Ok(entry),
            Err(error) if error.is_eof() && (line.len() as u64) < LINE_LIMIT => Err(ended_early()),
            Err(_) => Err(malformed()),
        }
    }
}

/// Where a copy of `source` lands: inside `destination` if that is a folder, else at it.
pub(crate) fn landing(source: &Path, destination: &Path) -> io::Result<PathBuf> {
    if !destination.is_dir() {
        return Ok(destination.to_owned());
    }
    let folder = fs::canonicalize(destination)?;
    // As with cp, `folder/.` means what is in the folder.
    let contents = source.as_os_str().as_bytes().ends_with(b"/.");
    Ok(match source.file_name() {
        Some(name) if !contents => folder.join(name),
        _ => folder,
    })
}

fn ended_early() -> io::Error {
    io::Error::new(ErrorKind::UnexpectedEof, "the copy ended early")
}

fn malformed() -> io::Error {
    io::Error::other("the copy is malformed")
}

fn too_deep() -> io::Error {
    io::Error::other(format!("folders are nested more than {DEPTH_LIMIT} deep; copy an archive"))
}

pub(crate) fn at(path: &Path, error: &io::Error) -> io::Error {
    io::Error::new(error.kind(), format!("{}: {error}", shown(path)))
}

/// A path for a message, without its middle if it is long.
fn shown(path: &Path) -> String {
    const HALF: usize = 200;
    let bytes = path.as_os_str().as_bytes();
    if bytes.len() <= 2 * HALF {
        return path.display().to_string();
    }
    let start = String::from_utf8_lossy(&bytes[..HALF]);
    format!("{start}…{}", String::from_utf8_lossy(&bytes[bytes.len() - HALF..]))
}
