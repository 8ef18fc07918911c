//! A file or a folder as a stream of bytes, for those who relay a copy to or from a guest.

use std::io::{self, BufRead};
use std::path::Path;

use crate::Copied;
use crate::wire::tree::{self, Sender};
pub use crate::wire::tree::{landing, pack};

/// Makes `destination` from `stream`, and writes nothing outside it.
///
/// Set-id bits are dropped, and a link that leads out of the copy is left out and listed.
pub fn unpack(stream: &mut impl BufRead, destination: &Path) -> io::Result<Copied> {
    tree::unpack(stream, destination, Sender::Guest)
}

/// Like [`unpack`], but keeps set-id bits and every link, for a copy that goes on into a guest.
///
/// `destination` should lie in a folder that nobody else can enter.
pub fn stage(stream: &mut impl BufRead, destination: &Path) -> io::Result<Copied> {
    tree::unpack(stream, destination, Sender::Host)
}
