//! What a generator makes, and which of it an output's name selects.

use serde_json::Value;

/// One thing that a generator makes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BundlePart {
    /// The private key of the authority.
    AuthorityKey,
    /// The authority's certificate.
    Authority,
    /// The private key of the leaf certificate, or of the SSH key pair.
    PrivateKey,
    /// The leaf certificate, and then the authority's.
    Chain,
    /// The leaf certificate.
    Leaf,
    /// The public key of the SSH key pair.
    PublicKey,
    /// The random value.
    Value,
}

impl Generator {
    /// The part that the words of an output's name select, or else how to name one.
    pub(crate) fn part(&self, output: &str) -> Result<BundlePart, &'static str> {
        let has = |choices: &[&str]| output.split(['-', '_']).any(|word| choices.contains(&word));
        let is_authority = has(&["ca", "root", "authority"]);
        let is_key = has(&["key", "private"]);
        match self {
            Self::Certificates(_) if is_authority && is_key => Ok(BundlePart::AuthorityKey),
            Self::Certificates(_) if is_authority => Ok(BundlePart::Authority),
            Self::Certificates(_) if is_key => Ok(BundlePart::PrivateKey),
            Self::Certificates(_) if has(&["chain", "fullchain", "bundle"]) => {
                Ok(BundlePart::Chain)
            }
            Self::Certificates(_) if has(&["cert", "crt", "certificate", "leaf"]) => {
                Ok(BundlePart::Leaf)
            }
            Self::Certificates(_) => Err("name it with `ca`, `ca-key`, `cert`, `key` or `chain`"),
            Self::SshKeys if has(&["pub", "public", "authorized"]) => Ok(BundlePart::PublicKey),
            Self::SshKeys if is_key || has(&["id", "identity"]) => Ok(BundlePart::PrivateKey),
            Self::SshKeys => Err("name it with `public` or `private`"),
            Self::Random(_) => Ok(BundlePart::Value),
        }
    }
}

/// How a generated artifact is made.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Generator {
    /// A new authority, and a leaf certificate for these host names.
    Certificates(Vec<String>),
    /// An SSH key pair.
    SshKeys,
    /// A random value, by RAES's recipe.
    Random(Value),
}
