//! The secrets and source files that an instance only names.

use std::path::Path;

use plumbline_contracts::{Digest, SecretId, Secrets};
use plumbline_projection::Body;

use crate::Error;

/// The things that an instance only names.
#[derive(Clone, Copy)]
pub struct Materials<'a> {
    pub(super) secrets: &'a Secrets,
    blobs: &'a Path,
}

impl<'a> Materials<'a> {
    /// `blobs` is a folder in which each stored file is named by the digits of its digest.
    pub fn new(secrets: &'a Secrets, blobs: &'a Path) -> Self {
        Self { secrets, blobs }
    }

    pub(super) fn secret(&self, id: &SecretId) -> Result<&'a str, Error> {
        Ok(self.secrets.get(id).ok_or_else(|| Error::MissingSecret(id.clone()))?.expose())
    }

    pub(super) async fn blob(&self, digest: &Digest) -> Result<tokio::fs::File, Error> {
        let file = tokio::fs::File::open(self.blobs.join(digest.hex())).await;
        file.map_err(|source| Error::MissingBlob { digest: digest.clone(), source })
    }

    /// The SHA-256 of a file in hexadecimal; `None` for a folder.
    pub(super) fn digest(&self, body: &Body) -> Result<Option<String>, Error> {
        let digest = match body {
            Body::Directory => return Ok(None),
            Body::Text(text) => Digest::of(text),
            Body::Secret(id) => Digest::of(self.secret(id)?),
            Body::Blob(digest) => digest.clone(),
        };
        Ok(Some(digest.hex().to_owned()))
    }
}
