//! An answer that arrives a line at a time.

use plumbline_service::Result;
use reqwest::Response;

use super::http::{unreachable, unreadable};

#[derive(Debug)]
pub(super) struct Lines {
    response: Response,
    buffer: Vec<u8>,
    /// How much of the buffer is known to hold no line break.
    searched: usize,
}

impl Lines {
    pub(super) fn new(response: Response) -> Self {
        Self { response, buffer: Vec::new(), searched: 0 }
    }

    /// The next whole line. Each stream says when it is over, so an end before that is an error.
    ///
    /// Nothing is lost if the future is dropped.
    pub(super) async fn next(&mut self) -> Result<Vec<u8>> {
        loop {
            if let Some(end) = self.buffer[self.searched..].iter().position(|&byte| byte == b'\n') {
                let end = std::mem::take(&mut self.searched) + end;
                return Ok(self.buffer.drain(..=end).collect());
            }
            self.searched = self.buffer.len();
            let chunk = self.response.chunk().await.map_err(unreachable)?;
            self.buffer.extend(chunk.ok_or_else(|| unreadable("it ended early"))?);
        }
    }
}
