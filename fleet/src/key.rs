//! The key that replicas and workers share. It is in neither PostgreSQL nor Temporal.

use std::path::Path;

use chacha20poly1305::aead::{Aead, Payload};
use chacha20poly1305::{KeyInit, XChaCha20Poly1305};
use plumbline_contracts::{Digest, OperationId};
use sha2::{Digest as _, Sha256};

use crate::Error;

const SHORTEST: usize = 32;

/// Seals a request, which may hold secrets, from its acceptance until its host has run it.
#[derive(Clone)]
pub struct Key {
    cipher: XChaCha20Poly1305,
    fingerprints: [u8; 32],
}

impl Key {
    /// Reads a file of at least 32 random bytes.
    pub fn read(file: &Path) -> Result<Self, Error> {
        let unusable = format!("cannot use the fleet's key {}", file.display());
        let bytes = std::fs::read(file).map_err(|cause| Error::new(&unusable, cause))?;
        if bytes.len() < SHORTEST {
            let advice = format!("it is too short; make it with `head -c {SHORTEST} /dev/urandom`");
            return Err(Error::new(unusable, advice));
        }
        let subkey = |purpose| Sha256::new().chain_update(&bytes).chain_update(purpose).finalize();
        let cipher = XChaCha20Poly1305::new(&<[u8; 32]>::from(subkey("seal")).into());
        Ok(Self { cipher, fingerprints: subkey("fingerprint").into() })
    }

    /// No part can pass for the end of another.
    pub(crate) fn fingerprint(&self, parts: &[&[u8]]) -> Digest {
        let digests: Vec<u8> = parts.iter().flat_map(Sha256::digest).collect();
        Digest::keyed(&self.fingerprints, &digests)
    }

    /// What it returns opens only as the request of `operation`.
    pub(crate) fn seal(&self, operation: &OperationId, msg: &[u8]) -> Vec<u8> {
        let mut nonce = [0; 24];
        getrandom::fill(&mut nonce).expect("the operating system has a source of randomness");
        let payload = Payload { msg, aad: operation.as_str().as_bytes() };
        let sealed = self.cipher.encrypt(&nonce.into(), payload);
        [&nonce[..], &sealed.expect("the cipher takes up to 256 GiB")].concat()
    }

    pub(crate) fn open(&self, operation: &OperationId, sealed: &[u8]) -> Option<Vec<u8>> {
        let (nonce, msg) = sealed.split_first_chunk::<24>()?;
        self.cipher.decrypt(nonce.into(), Payload { msg, aad: operation.as_str().as_bytes() }).ok()
    }
}
