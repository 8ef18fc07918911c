//! The key that replicas and workers share. It is in neither PostgreSQL nor Temporal.

use std::path::Path;

use plumbline_contracts::{Digest, OperationId};
use plumbline_runtime::SealingKey;
use sha2::{Digest as _, Sha256};

use crate::Error;

const SHORTEST: usize = 32;

/// Seals a request, which may hold secrets, from its acceptance until its host has run it.
#[derive(Clone)]
pub struct Key(SealingKey);

impl Key {
    /// Reads a file of at least 32 random bytes.
    pub fn read(file: &Path) -> Result<Self, Error> {
        let unusable = format!("cannot use the fleet's key {}", file.display());
        let bytes = std::fs::read(file).map_err(|cause| Error::new(&unusable, cause))?;
        if bytes.len() < SHORTEST {
            let advice = format!("it is too short; make it with `head -c {SHORTEST} /dev/urandom`");
            return Err(Error::new(unusable, advice));
        }
        Ok(Self(SealingKey::new(&bytes)))
    }

    /// No part can pass for the end of another.
    pub(crate) fn fingerprint(&self, parts: &[&[u8]]) -> Digest {
        let digests: Vec<u8> = parts.iter().flat_map(Sha256::digest).collect();
        self.0.fingerprint(&digests)
    }

    /// What it returns opens only as the request of `operation`.
    pub(crate) fn seal(&self, operation: &OperationId, request: &[u8]) -> Vec<u8> {
        self.0.seal(operation.as_str().as_bytes(), request)
    }

    pub(crate) fn open(&self, operation: &OperationId, sealed: &[u8]) -> Option<Vec<u8>> {
        self.0.open(operation.as_str().as_bytes(), sealed)
    }
}
