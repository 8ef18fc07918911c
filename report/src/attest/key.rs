//! Ed25519 keys, in the PEM forms that OpenSSL reads and writes.

use ed25519_dalek::pkcs8::spki::der::pem::LineEnding;
use ed25519_dalek::pkcs8::{
    DecodePrivateKey, DecodePublicKey, EncodePrivateKey, EncodePublicKey, KeypairBytes,
};
use ed25519_dalek::{SigningKey, VerifyingKey};
use plumbline_contracts::{Digest, Secret};

use super::Error;

const ENCODABLE: &str = "every Ed25519 key has an encoding";

/// Signs attestations. `Debug` shows only its public half.
#[derive(Debug)]
pub struct PrivateKey(pub(super) SigningKey);

/// Checks attestations.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PublicKey(pub(super) VerifyingKey);

impl PrivateKey {
    /// A new key, from the system's randomness.
    pub fn generate() -> Result<Self, Error> {
        let mut seed = [0; 32];
        getrandom::fill(&mut seed)
            .map_err(|error| Error::Key(format!("the system gives no randomness: {error}")))?;
        Ok(Self(SigningKey::from_bytes(&seed)))
    }

    /// Reads a PKCS #8 key that is not encrypted.
    pub fn from_pem(text: &str) -> Result<Self, Error> {
        SigningKey::from_pkcs8_pem(text.trim()).map(Self).map_err(|error| {
            Error::Key(format!(
                "it is not an unencrypted Ed25519 private key in PEM form ({error}); \
                 `openssl genpkey -algorithm ed25519` makes one"
            ))
        })
    }

    /// As PKCS #8. The public half is left out, since OpenSSL 3.0 refuses a key that has it.
    pub fn to_pem(&self) -> Secret {
        let bytes = KeypairBytes { secret_key: self.0.to_bytes(), public_key: None };
        Secret::new(bytes.to_pkcs8_pem(LineEnding::LF).expect(ENCODABLE).as_str())
    }

    /// Its public half.
    pub fn public(&self) -> PublicKey {
        PublicKey(self.0.verifying_key())
    }
}

impl PublicKey {
    /// Reads a `PUBLIC KEY` block.
    pub fn from_pem(text: &str) -> Result<Self, Error> {
        let key = VerifyingKey::from_public_key_pem(text.trim());
        key.map(Self).map_err(|error| Error::PublicKey(error.to_string()))
    }

    /// As a `PUBLIC KEY` block.
    pub fn to_pem(&self) -> String {
        self.0.to_public_key_pem(LineEnding::LF).expect(ENCODABLE)
    }

    /// The SHA-256 of its DER form, in hexadecimal.
    pub fn id(&self) -> String {
        Digest::of(self.0.to_public_key_der().expect(ENCODABLE).as_bytes()).hex().to_owned()
    }
}
