//! What travels when a caller reaches into a machine.

use std::collections::BTreeMap;
use std::num::NonZero;

use plumbline_runtime::TerminalSize;
use plumbline_service::view::Failure;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// With this in its `Prefer` header, a client says that it reads trees whose files come in pieces.
pub(crate) const PIECES: &str = "pieces";

/// A program to run. It is the first line of the request's body, and the rest of the body is its input.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct ExecRequest {
    /// The program and its arguments. No shell reads them. With a `terminal`, none means the user's shell.
    pub argv: Vec<String>,
    /// Who runs it. If nobody is named it is root, or the user that a container's image states.
    #[serde(default)]
    pub user: Option<String>,
    /// Where it runs. If nowhere is named it is the user's home, or with no user named, the working folder
    /// that a container's image states.
    #[serde(default)]
    pub cwd: Option<String>,
    /// What is added to its environment.
    #[serde(default)]
    pub env: BTreeMap<String, String>,
    /// When it is ended, with status 124.
    #[serde(default)]
    pub timeout_seconds: Option<NonZero<u64>>,
    /// Gives it a terminal of this size. In the input, the bytes `255 0` then stand for 255, and `255 1` starts a new
    /// size: the rows and the columns, each as two bytes with the high one first.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub terminal: Option<TerminalSize>,
}

/// One line of the answer to an [`ExecRequest`]. The last is `exit` or `failed`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum ExecEvent {
    /// Some of the program's output, in Base64.
    Stdout(String),
    /// Some of its errors, in Base64.
    Stderr(String),
    /// Its exit status: 128 plus the signal if one ended it.
    Exit(u8),
    /// It could not be run, or the machine was lost.
    Failed(Failure),
}

/// Which of a machine's files is meant, and in what form it travels.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct FileQuery {
    /// The path in the machine.
    pub path: String,
    /// Whether the body is a tree, which keeps modes and may be a folder, and not one file's bytes.
    #[serde(default)]
    pub tree: bool,
    /// The name that an upload takes if `path` is a folder. A folder with no name gives what it holds.
    #[serde(default)]
    pub name: Option<String>,
}

/// How a copy went. It is the answer to an upload, and the first line of a downloaded tree.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Copied {
    /// What was left out and why, and what changed while it was read.
    pub skipped: Vec<String>,
}
