//! A range's secrets at rest. The store holds them sealed; the key is a file of its own, erased at destroy.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::{fs, io};

use plumbline_contracts::{Digest, Secret, SecretId, Secrets};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::{Error, SealingKey, blobs, random};

/// The first byte of a sealed vault: XChaCha20-Poly1305 over a JSON map, after a 24-byte nonce.
const FORMAT: u8 = 1;

#[derive(Clone)]
pub(crate) struct Vault {
    path: PathBuf,
    key: [u8; 32],
    saved: bool,
}

impl Vault {
    /// The vault whose key is at `path`. With no key there, a new one is made, and saved when first needed.
    pub(crate) fn at(path: PathBuf) -> Result<Self, Error> {
        let key = match fs::read(&path) {
            Ok(bytes) => <[u8; 32]>::try_from(bytes).ok(),
            Err(error) if error.kind() == io::ErrorKind::NotFound => None,
            Err(error) => return Err(Error::file(&path)(error)),
        };
        Ok(Self { path, saved: key.is_some(), key: key.unwrap_or_else(random::bytes) })
    }

    /// Takes the key of `parent`, under which a fork's fingerprints were made, and saves a copy of it.
    pub(crate) fn inherit(&mut self, parent: &Self) -> Result<(), Error> {
        self.key = parent.key;
        self.saved = false;
        if parent.saved { self.save() } else { Ok(()) }
    }

    fn save(&mut self) -> Result<(), Error> {
        if !self.saved {
            blobs::publish(&self.path, |file| io::Write::write_all(file, &self.key))?;
            self.saved = true;
        }
        Ok(())
    }

    /// Differs between ids too, so that it does not show which accounts share a password.
    pub(crate) fn fingerprint(&self, id: &SecretId, secret: &Secret) -> Digest {
        let named = [id.as_str(), secret.expose()].join("\0");
        SealingKey::new(&self.key).fingerprint(named.as_bytes())
    }

    pub(crate) fn seal(&mut self, secrets: &Secrets) -> Result<Vec<u8>, Error> {
        self.seal_map(&secrets.iter().map(|(id, secret)| (id, secret.expose())).collect())
    }

    pub(crate) fn seal_map(
        &mut self,
        clear: &BTreeMap<impl Serialize, impl Serialize>,
    ) -> Result<Vec<u8>, Error> {
        if clear.is_empty() {
            return Ok(Vec::new());
        }
        self.save()?;
        let clear = serde_json::to_vec(clear).expect("a map of strings is JSON");
        Ok([vec![FORMAT], SealingKey::new(&self.key).seal(&[], &clear)].concat())
    }

    /// `None` if this key did not seal them, as when the right one is lost.
    pub(crate) fn open(&self, sealed: &[u8]) -> Option<Secrets> {
        let clear = self.open_map::<SecretId>(sealed)?;
        Some(clear.into_iter().map(|(id, text)| (id, Secret::new(text))).collect())
    }

    pub(crate) fn open_map<K: DeserializeOwned + Ord>(
        &self,
        sealed: &[u8],
    ) -> Option<BTreeMap<K, String>> {
        if sealed.is_empty() {
            return Some(BTreeMap::new());
        }
        let clear = SealingKey::new(&self.key).open(&[], sealed.strip_prefix(&[FORMAT])?)?;
        serde_json::from_slice(&clear).ok()
    }
}
