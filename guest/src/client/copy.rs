//! Copying files and folders to and from a guest.
//!
//! As with `cp -r`, a destination that is a folder receives the source under its own name. What is new gets the
//! source's mode, and what is there already keeps its owner and its mode.

use std::path::Path;
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, sink};

use super::Agent;
use super::call::{Call, Limit, OUT_OF_TURN, done};
use super::transport::{Length, Line};
use crate::error::tame;
use crate::tree::{self, Format};
use crate::wire::{Reply, Request};
use crate::{Copied, Error};

const STALL: Limit = Limit::Stall(Duration::from_secs(300));

impl Agent {
    /// Copies a file or a folder of the host's into the guest, where root owns what is new.
    pub async fn copy_in(&self, source: &Path, destination: &str) -> Result<Copied, Error> {
        let (line, format) = self.line_for_a_tree().await?;
        let name = source.to_string_lossy();
        let (stream, packing) = tree::packing(source, format)?;
        let (packed, copied) =
            tokio::join!(packing, self.send_tree(line, stream, &name, destination));
        // When one side fails, the other only sees the stream break.
        packed.map_err(Error::from).and(copied)
    }

    /// Like [`Self::copy_in`], from a [`tree`] whose source is called `name`.
    ///
    /// It reads nothing and returns `None` if the agent is too old to know every [`Format`].
    pub async fn stream_in(
        &self,
        tree: impl AsyncRead + Unpin,
        name: &str,
        destination: &str,
    ) -> Result<Option<Copied>, Error> {
        match self.line_for_a_tree().await? {
            (line, Format::Pieces) => self.send_tree(line, tree, name, destination).await.map(Some),
            (_, Format::Whole) => Ok(None),
        }
    }

    /// A line, and the format that the agent on it reads.
    async fn line_for_a_tree(&self) -> Result<(Line, Format), Error> {
        let mut call =
            self.call(&Request::Hello, Length::Long, Limit::Total(self.patience)).await?;
        let Reply::Hello { format, .. } = call.reply().await? else { return Err(OUT_OF_TURN) };
        self.require_same_episode()?;
        Ok((call.into_line(), format))
    }

    async fn send_tree(
        &self,
        line: Line,
        tree: impl AsyncRead + Unpin,
        name: &str,
        destination: &str,
    ) -> Result<Copied, Error> {
        let request = Request::CopyIn { source: name.into(), destination: destination.into() };
        let mut call = Call::start(line, &request, self.patience, STALL).await?;
        let Reply::Copied(mut copied) = call.feed(tree).await? else { return Err(OUT_OF_TURN) };
        copied.skipped.iter_mut().for_each(|entry| *entry = tame(entry));
        Ok(copied)
    }

    /// Copies a file or a folder of the guest's to the host.
    ///
    /// Nothing is written outside `destination`, whatever the guest sends. Set-id bits are dropped,
    /// and a link that leads out of the copy is left out and listed.
    pub async fn copy_out(&self, source: &str, destination: &Path) -> Result<Copied, Error> {
        let landing = tree::landing(source.as_ref(), destination)?;
        let (stream, unpacking) = tree::unpacking(&landing)?;
        let sent = self.stream_out(source, Format::Pieces, stream).await;
        match (unpacking.await, sent) {
            (Err(error), Ok(()) | Err(Error::Host(_))) => Err(error.into()),
            (unpacked, sent) => sent.and_then(|()| Ok(unpacked?)),
        }
    }

    /// Writes a file or a folder of the guest's to `tree`, unchecked: read that only with [`tree::unpack`].
    pub async fn stream_out(
        &self,
        source: &str,
        format: Format,
        tree: impl AsyncWrite + Unpin,
    ) -> Result<(), Error> {
        let request = Request::CopyOut { source: source.into(), format };
        let mut call = self.call(&request, Length::Long, STALL).await?;
        done(call.exchange(None::<tokio::io::Empty>, tree, sink()).await?)
    }
}
