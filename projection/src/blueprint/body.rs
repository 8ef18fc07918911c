//! What a placed file holds.

use plumbline_contracts::{Digest, SecretId};

/// What stands at a [`File`](crate::File)'s path.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Body {
    /// A folder.
    Directory,
    /// This text.
    Text(String),
    /// The text of this secret.
    Secret(SecretId),
    /// The stored bytes with this digest.
    Blob(Digest),
}

impl Body {
    pub(super) fn secret(&self) -> Option<&SecretId> {
        if let Self::Secret(id) = self { Some(id) } else { None }
    }
}

impl Body {
    /// Whether a file that holds it is a secret. `is_marked` is the file's own `secret`.
    pub fn is_secret(&self, is_marked: bool) -> bool {
        match self {
            Self::Directory => false,
            Self::Secret(_) => true,
            Self::Text(_) | Self::Blob(_) => is_marked,
        }
    }
}
