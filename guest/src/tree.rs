//! A file or a folder as a stream of bytes, for those who relay a copy to or from a guest.

use std::io::ErrorKind::{BrokenPipe, ConnectionReset};
use std::io::{self, BufRead, BufReader, BufWriter, Write};
use std::os::unix::net::UnixStream as BlockingStream;
use std::path::{Path, PathBuf};

use futures_util::{Stream, StreamExt, stream};
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt};
use tokio::net::UnixStream;
use tokio::task::spawn_blocking;

use crate::Copied;
use crate::error::tame;
pub use crate::wire::tree::Format;
use crate::wire::tree::{self, Entry, LINE_LIMIT, Sender};

const BUFFER: usize = crate::wire::frame::CHUNK;

/// Writes `source` to `stream`, in pieces. A link is followed only if it is `source` itself.
pub fn pack(source: &Path, stream: &mut impl Write) -> io::Result<()> {
    tree::pack(source, Format::Pieces, stream)
}

/// Where a guest's `source` lands: inside `destination` if that is a folder, else at it.
pub fn landing(source: &Path, destination: &Path) -> io::Result<PathBuf> {
    let landing = tree::landing(source, destination)?;
    // An earlier copy out of the guest may have put it there.
    if destination.is_dir() && landing.is_symlink() {
        let reason = "it is a link; remove it, or name it as the destination to write through it";
        return Err(tree::at(&landing, &io::Error::other(reason)));
    }
    Ok(landing)
}

/// Makes `destination` from `stream`, and writes nothing outside it, or outside what it links to.
///
/// Set-id bits are dropped, and a link that leads out of the copy is left out and listed.
pub fn unpack(stream: &mut impl BufRead, destination: &Path) -> io::Result<Copied> {
    tree::unpack(stream, destination, Sender::Guest).map_err(tamed)
}

/// The message may hold a guest's words.
fn tamed(error: io::Error) -> io::Error {
    io::Error::new(error.kind(), tame(&error.to_string()))
}

/// Like [`unpack`], but keeps set-id bits and every link, for a copy that goes on into a guest.
///
/// `destination` should lie in a folder that nobody else can enter.
pub fn stage(stream: &mut impl BufRead, destination: &Path) -> io::Result<Copied> {
    tree::unpack(stream, destination, Sender::Client)
}

/// Starts to [`pack`] on another thread. Returns the stream and the outcome, which must be awaited meanwhile.
///
/// The stream ends only once the outcome is known. That its reader has left is no error.
pub fn packing(
    source: &Path,
    format: Format,
) -> io::Result<(UnixStream, impl Future<Output = io::Result<()>> + use<>)> {
    let source = source.to_owned();
    let (ours, theirs) = pair()?;
    let work = spawn_blocking(move || {
        let packed = tree::pack(&source, format, &mut BufWriter::with_capacity(BUFFER, &theirs));
        (packed, theirs)
    });
    let outcome = async {
        match work.await?.0 {
            Err(error) if matches!(error.kind(), BrokenPipe | ConnectionReset) => Ok(()),
            packed => packed,
        }
    };
    Ok((ours, outcome))
}

/// Starts to [`unpack`] on another thread. Returns the stream to write to, and the outcome.
pub fn unpacking(
    destination: &Path,
) -> io::Result<(UnixStream, impl Future<Output = io::Result<Copied>> + use<>)> {
    reading(destination.to_owned(), unpack)
}

/// Like [`unpacking`], for [`stage`].
pub fn staging(
    destination: &Path,
) -> io::Result<(UnixStream, impl Future<Output = io::Result<Copied>> + use<>)> {
    reading(destination.to_owned(), stage)
}

fn reading(
    destination: PathBuf,
    read: fn(&mut BufReader<BlockingStream>, &Path) -> io::Result<Copied>,
) -> io::Result<(UnixStream, impl Future<Output = io::Result<Copied>>)> {
    let (ours, theirs) = pair()?;
    let work =
        spawn_blocking(move || read(&mut BufReader::with_capacity(BUFFER, theirs), &destination));
    Ok((ours, async { work.await? }))
}

fn pair() -> io::Result<(UnixStream, BlockingStream)> {
    let (ours, theirs) = BlockingStream::pair()?;
    ours.set_nonblocking(true)?;
    Ok((UnixStream::from_std(ours)?, theirs))
}

/// What a stream holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Top {
    /// A file, whose bytes follow the first line if their number is given.
    File(Option<u64>),
    /// A folder.
    Folder,
}

/// Reads a stream's first line, and returns it with what it announces.
pub async fn first_line(stream: &mut (impl AsyncBufRead + Unpin)) -> io::Result<(Vec<u8>, Top)> {
    let mut line = Vec::new();
    stream.take(LINE_LIMIT).read_until(b'\n', &mut line).await?;
    let top = match Entry::read(&mut &line[..]).map_err(tamed)? {
        Entry::File { size, .. } => Top::File(Some(size)),
        Entry::Pieces { .. } => Top::File(None),
        Entry::Enter { .. } => Top::Folder,
        _ => return Err(io::Error::other("the source is neither a file nor a folder")),
    };
    Ok((line, top))
}

/// The stream of one file that holds `chunks`. Its reader must stop at the first error.
pub fn of_chunks<B: AsRef<[u8]>>(
    mode: u32,
    chunks: impl Stream<Item = io::Result<B>>,
) -> impl Stream<Item = io::Result<Vec<u8>>> {
    fn encode(entry: &Entry, bytes: &[u8]) -> io::Result<Vec<u8>> {
        let mut encoded = Vec::new();
        entry.write(&mut encoded)?;
        encoded.extend(bytes);
        Ok(encoded)
    }
    let start = encode(&Entry::Pieces { name: Vec::new(), mode }, &[]);
    let data = chunks.map(|chunk| {
        let chunk = chunk?;
        encode(&Entry::Data(chunk.as_ref().len() as u64), chunk.as_ref())
    });
    let end = encode(&Entry::End { has_changed: false }, &[]);
    stream::iter([start]).chain(data).chain(stream::iter([end]))
}
