//! A driver's steps from a machine to an image.

use plumbline_runtime::async_trait;

use crate::error::Result;

/// An image that is being made of one machine. Settling the operation removes whatever it leaves in the range.
#[async_trait]
pub trait ImageDraft: Send + Sync {
    /// Copies the machine's files. It is off or paused meanwhile.
    async fn copy(&self) -> Result<()>;

    /// Takes the machine's identity and the files at `secrets` out of the copy.
    async fn generalize(&self, secrets: &[String]) -> Result<()>;

    /// Puts the copy into the store, and returns its SHA-256 in hexadecimal.
    async fn publish(&self, origin: String) -> Result<String>;
}
