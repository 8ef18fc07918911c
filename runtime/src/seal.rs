//! Encrypts what a store must keep and must not be able to read.

use chacha20poly1305::aead::{Aead, Payload};
use chacha20poly1305::{KeyInit, XChaCha20Poly1305};
use plumbline_contracts::Digest;
use sha2::{Digest as _, Sha256};

use crate::random;

/// The keys for XChaCha20-Poly1305 and for HMAC that come from one random secret.
///
/// Each is the SHA-256 of the secret and a label. Stored vaults, pools and requests depend on that.
#[derive(Clone)]
pub struct SealingKey {
    cipher: XChaCha20Poly1305,
    fingerprints: [u8; 32],
}

impl SealingKey {
    /// `secret` must hold at least 32 random bytes.
    pub fn new(secret: &[u8]) -> Self {
        let subkey = |label: &str| -> [u8; 32] {
            Sha256::new().chain_update(secret).chain_update(label).finalize().into()
        };
        Self {
            cipher: XChaCha20Poly1305::new(&subkey("seal").into()),
            fingerprints: subkey("fingerprint"),
        }
    }

    /// A digest of `bytes` that nobody without the key can test a guess against.
    pub fn fingerprint(&self, bytes: &[u8]) -> Digest {
        Digest::keyed(&self.fingerprints, bytes)
    }

    /// A random nonce, and then `clear` encrypted. It opens only with the same `context`.
    pub fn seal(&self, context: &[u8], clear: &[u8]) -> Vec<u8> {
        let nonce: [u8; 24] = random::bytes();
        let sealed = self.cipher.encrypt(&nonce.into(), Payload { msg: clear, aad: context });
        [&nonce[..], &sealed.expect("the cipher takes up to 256 GiB")].concat()
    }

    /// `None` unless this key sealed it with this `context`.
    pub fn open(&self, context: &[u8], sealed: &[u8]) -> Option<Vec<u8>> {
        let (nonce, msg) = sealed.split_first_chunk::<24>()?;
        self.cipher.decrypt(nonce.into(), Payload { msg, aad: context }).ok()
    }
}
