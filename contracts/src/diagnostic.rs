//! What went wrong, or deserves notice, in a form that programs and people can both read.

use derive_more::with_trait::Display;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::error::is_word;
use crate::term::vocabulary;

vocabulary! {
    /// How much a diagnostic matters.
    #[derive(Default)]
    Severity {
        #[default]
        Error = "error",
        Warning = "warning",
        Info = "info",
    }
}

/// One finding. It never holds a secret.
#[derive(Clone, Debug, Display, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[display("{message} [{code} at {address}]")]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Diagnostic {
    /// Lower-case words joined by `.` or `-`.
    #[schemars(pattern(r"^[a-z0-9]+([.-][a-z0-9]+)*$"), length(max = 128))]
    pub code: String,
    /// The part of the system that speaks.
    #[schemars(length(min = 1, max = 64))]
    pub domain: String,
    /// What it is about: dotted text in process, a JSON Pointer in a receipt or a status.
    pub address: String,
    /// The cause, and what to do next.
    #[schemars(length(min = 1))]
    pub message: String,
    /// How much it matters.
    #[serde(default)]
    pub severity: Severity,
}

impl Diagnostic {
    const MAX_PORTABLE_MESSAGE: usize = 512;

    /// A diagnostic whose domain is the first word of its code.
    pub fn new(
        severity: Severity,
        code: &str,
        address: impl Display,
        message: impl Into<String>,
    ) -> Self {
        let domain = code.split('.').next().unwrap_or(code).to_owned();
        Self {
            code: code.to_owned(),
            domain,
            address: address.to_string(),
            message: message.into(),
            severity,
        }
    }

    /// An error.
    pub fn error(code: &str, address: impl Display, message: impl Into<String>) -> Self {
        Self::new(Severity::Error, code, address, message)
    }

    /// Whether this is an error.
    pub fn is_error(&self) -> bool {
        self.severity == Severity::Error
    }

    /// The form that receipts and statuses carry: a JSON Pointer, and a message of at most 512 characters.
    pub fn portable(&self) -> Self {
        let mut portable = self.clone();
        if !self.address.starts_with('/') {
            portable.address = format!("/{}", self.address.replace('~', "~0").replace('/', "~1"));
        }
        if self.message.chars().count() > Self::MAX_PORTABLE_MESSAGE {
            portable.message =
                self.message.chars().take(Self::MAX_PORTABLE_MESSAGE - 1).chain(['…']).collect();
        }
        portable
    }

    /// Whether a receipt or a status may carry it as it stands.
    pub fn is_portable(&self) -> bool {
        self.code.len() <= 128
            && self.code.split(['.', '-']).all(is_word)
            && (1..=64).contains(&self.domain.len())
            && (self.address.is_empty() || self.address.starts_with('/'))
            && self.address.len() <= 4096
            && (1..=Self::MAX_PORTABLE_MESSAGE).contains(&self.message.chars().count())
    }
}

/// Escapes whatever could steer a terminal: control characters, and those that reorder or hide text.
pub fn printable(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for character in text.chars() {
        let hidden = matches!(
            character,
            '\u{61c}' | '\u{200b}'..='\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{feff}'
        );
        if hidden || character.is_control() {
            safe.extend(character.escape_default());
        } else {
            safe.push(character);
        }
    }
    safe
}
