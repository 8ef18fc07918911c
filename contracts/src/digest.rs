//! SHA-256 digests in their one spelling.

use std::io;

use digest_io::IoWrapper;
use hmac::{Hmac, KeyInit, Mac};
use serde::Serialize;
use serde_json::Value;
use sha2::{Digest as _, Sha256};

use crate::ids::{checked_text, is_hex};
use crate::{ContractError, canonical};

checked_text!(
    /// `sha256:` and 64 lower-case hexadecimal digits.
    Digest,
    "digest",
    "write `sha256:` and 64 lower-case hexadecimal digits",
    r"^sha256:[0-9a-f]{64}$",
    |text| text.strip_prefix("sha256:").is_some_and(|digits| is_hex(digits, 64))
);

impl Digest {
    /// The digest of `bytes`.
    pub fn of(bytes: impl AsRef<[u8]>) -> Self {
        Self::from(<[u8; 32]>::from(Sha256::digest(bytes)))
    }

    /// The digest of a value's RFC 8785 form.
    pub fn of_json(value: &Value) -> Result<Self, ContractError> {
        canonical::jcs(value).map(Self::of)
    }

    /// A fingerprint (HMAC-SHA-256), which says whether a secret changed but cannot be used to guess it.
    pub fn keyed(key: &[u8; 32], bytes: &[u8]) -> Self {
        let mut mac = Hmac::<Sha256>::new_from_slice(key).expect("HMAC takes a key of any length");
        mac.update(bytes);
        Self::from(<[u8; 32]>::from(mac.finalize().into_bytes()))
    }

    /// The 64 digits.
    pub fn hex(&self) -> &str {
        &self.0["sha256:".len()..]
    }

    /// The digest of what `value` serializes to, which is never held in memory.
    pub(crate) fn of_stream(value: &impl Serialize) -> Result<Self, ContractError> {
        let mut hasher = IoWrapper(Sha256::new());
        serde_json::to_writer(io::BufWriter::with_capacity(1 << 16, &mut hasher), value)?;
        Ok(Self::from(<[u8; 32]>::from(hasher.0.finalize())))
    }
}

impl From<[u8; 32]> for Digest {
    fn from(bytes: [u8; 32]) -> Self {
        Self(format!("sha256:{}", hex::encode(bytes)).into())
    }
}
