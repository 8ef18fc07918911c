//! Copying files and folders to and from a guest.
//!
//! As with `cp -r`, a destination that is a folder receives the source under its own name. Modes
//! are kept; owners and times are not.

use std::io::{self, BufReader, BufWriter, ErrorKind};
use std::os::unix::net::UnixStream as BlockingStream;
use std::path::Path;
use std::time::Duration;

use tokio::io::sink;
use tokio::net::UnixStream;
use tokio::task::{JoinHandle, spawn_blocking};

use super::Agent;
use super::call::{Limit, OUT_OF_TURN};
use super::transport::Length;
use crate::error::tame;
use crate::wire::frame::CHUNK;
use crate::wire::{Reply, Request, tree};
use crate::{Copied, Error};

const STALL: Limit = Limit::Stall(Duration::from_secs(300));

impl Agent {
    /// Copies a file or a folder of the host's into the guest, where root owns it.
    pub async fn copy_in(&self, source: &Path, destination: &str) -> Result<Copied, Error> {
        let request = Request::CopyIn {
            source: source.to_string_lossy().into(),
            destination: destination.into(),
        };
        let mut call = self.call(&request, Length::Long, STALL).await?;
        let source = source.to_owned();
        let (stream, packing) = beside(move |stream| {
            tree::pack(&source, &mut BufWriter::with_capacity(CHUNK, stream))
        })?;
        let reply = call.feed(stream).await;
        // When one side fails, the other only sees the stream break.
        match (packing.await.map_err(io::Error::other)?, reply) {
            (Err(error), _) if !is_break(&error) => Err(error.into()),
            (_, Ok(Reply::Copied(mut copied))) => {
                copied.skipped.iter_mut().for_each(|entry| *entry = tame(entry));
                Ok(copied)
            }
            (_, reply) => reply.and(Err(OUT_OF_TURN)),
        }
    }

    /// Copies a file or a folder of the guest's to the host.
    ///
    /// Nothing is written outside `destination`, whatever the guest sends. Set-id bits are dropped,
    /// and a link that leads out of the copy is left out and listed.
    pub async fn copy_out(&self, source: &str, destination: &Path) -> Result<Copied, Error> {
        let landing = tree::landing(source.as_ref(), destination)?;
        let request = Request::CopyOut { source: source.into() };
        let mut call = self.call(&request, Length::Long, STALL).await?;
        let (stream, unpacking) = beside(move |stream| {
            let mut stream = BufReader::with_capacity(CHUNK, stream);
            tree::unpack(&mut stream, &landing, tree::Sender::Guest)
        })?;
        let reply = call.exchange(None::<tokio::io::Empty>, stream, sink()).await;
        match (unpacking.await.map_err(io::Error::other)?, reply) {
            (Ok(copied), Ok(Reply::Done)) => Ok(copied),
            // The message names the guest's files.
            (Err(error), Ok(_) | Err(Error::Host(_))) => {
                Err(io::Error::new(error.kind(), tame(&error.to_string())).into())
            }
            (_, reply) => reply.and(Err(OUT_OF_TURN)),
        }
    }
}

/// Runs blocking `work` on one end of a stream, and returns the other end.
fn beside<T: Send + 'static>(
    work: impl FnOnce(BlockingStream) -> T + Send + 'static,
) -> io::Result<(UnixStream, JoinHandle<T>)> {
    let (ours, theirs) = BlockingStream::pair()?;
    ours.set_nonblocking(true)?;
    Ok((UnixStream::from_std(ours)?, spawn_blocking(move || work(theirs))))
}

fn is_break(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::BrokenPipe | ErrorKind::ConnectionReset)
}
