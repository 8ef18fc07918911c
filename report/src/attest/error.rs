//! Why a key or an attestation is refused.

use plumbline_contracts::Fix;

/// Why a key or an attestation is not accepted.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A private key cannot be made or read.
    #[error("{0}")]
    Key(String),
    /// A public key cannot be read.
    #[error("it is not an Ed25519 public key in PEM form ({0}); ask the signer for the public key")]
    PublicKey(String),
    /// It is not an envelope with a statement of plumbline's in it.
    #[error("it is not an attestation of a range: {0}")]
    Malformed(String),
    /// It names no signature by this key.
    #[error("it was not signed with the key {0}; ask its signer for the right public key")]
    OtherKey(String),
    /// The signature is not one of this statement.
    #[error("its signature does not match, so it was altered after it was signed")]
    Altered,
    /// The signature is valid, but something around the statement is not as it was written.
    #[error(
        "its signature is valid, but the file was reformatted or added to; get the original file"
    )]
    Rewritten,
    /// A log was given, and the statement binds no run.
    #[error("the attestation is of no run; attest the range again after running its exercise")]
    NoRun,
    /// A log is not the one that was signed.
    #[error("it is not the log of run {0} as that was signed")]
    OtherLog(u32),
    /// The log that was signed does not bear out the verdicts that were signed with it.
    #[error("it is the log that was signed, but {0}")]
    Misjudged(String),
}

impl Error {
    /// The action that gets past it.
    pub fn fix(&self) -> Option<Fix> {
        match self {
            Self::PublicKey(_) | Self::OtherKey(_) => Some(Fix::PrintPublicKey),
            _ => None,
        }
    }
}
