//! Turns the bytes of a file that a person saved into text.

use std::borrow::Cow;

use encoding_rs::{Encoding, UTF_8};

pub(crate) const SAVE_AS_UTF8: &str = "save the file as UTF-8";

/// Bytes that are not text. It holds none of them, since they may be a secret.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{cause} (line {line}); {SAVE_AS_UTF8}")]
pub struct InvalidText {
    cause: Cause,
    line: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Cause {
    #[error("the file is not valid {}", .0.name())]
    Malformed(&'static Encoding),
    #[error(
        "the file has a zero character (U+0000), so it may be UTF-32, or UTF-16 with no byte-order mark"
    )]
    Zero,
}

pub(crate) struct Decoded<'a> {
    pub text: Cow<'a, str>,
    pub encoding: &'static Encoding,
    /// Where in `text` it stops being text, and why.
    pub invalid: Option<(usize, Cause)>,
}

pub(crate) fn decode(bytes: &[u8]) -> Decoded<'_> {
    let (text, encoding, is_malformed) = UTF_8.decode(bytes);
    let invalid = match text.find('\0') {
        Some(at) => Some((at, Cause::Zero)),
        None if is_malformed => {
            let at = text.find(char::REPLACEMENT_CHARACTER).unwrap_or_default();
            Some((at, Cause::Malformed(encoding)))
        }
        None => None,
    };
    Decoded { text, encoding, invalid }
}

/// The text of a file in UTF-8, or in UTF-16 with a byte-order mark. A mark is dropped, and line endings are kept.
pub fn decode_text(bytes: &[u8]) -> Result<Cow<'_, str>, InvalidText> {
    let Decoded { text, invalid, .. } = decode(bytes);
    match invalid {
        None => Ok(text),
        Some((at, cause)) => Err(InvalidText { cause, line: text[..at].matches('\n').count() + 1 }),
    }
}
