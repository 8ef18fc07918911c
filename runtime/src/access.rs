//! The ways into a running machine, which a backend may offer.

use std::path::{Path, PathBuf};
use std::time::Duration;

use async_trait::async_trait;
use plumbline_contracts::InstanceName;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncRead, AsyncWrite};

use crate::{BackendError, Context};

/// A program to run in a guest.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Command {
    /// The program and its arguments. No shell reads them.
    pub argv: Vec<String>,
    /// Who runs it, as `USER` or `USER:GROUP`. If nobody is named it is root, or the user that a
    /// container's image states.
    pub user: Option<String>,
    /// Where it runs. If nowhere is named it is the user's home, or with no user named, the working folder
    /// that a container's image states.
    pub cwd: Option<String>,
    /// What is added to its environment.
    pub env: Vec<(String, String)>,
    /// When it is ended, with all that it started.
    pub timeout: Option<Duration>,
    /// Whether it goes without a service's variables, unless it runs as root or as that service's user.
    pub withholds_secrets: bool,
    /// The size of its terminal, if it is to have one. With no `argv`, it is then the user's shell.
    pub terminal: Option<TerminalSize>,
}

/// The size of a terminal, in characters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct TerminalSize {
    /// Its height.
    pub rows: u16,
    /// Its width.
    pub columns: u16,
}

impl Command {
    /// Runs `argv` as root, with no time limit.
    pub fn new(argv: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { argv: argv.into_iter().map(Into::into).collect(), ..Self::default() }
    }
}

/// The caller's ends of a program's three streams.
pub struct Streams<'a> {
    /// What it reads.
    pub stdin: &'a mut (dyn AsyncRead + Send + Unpin),
    /// Where its output goes.
    pub stdout: &'a mut (dyn AsyncWrite + Send + Unpin),
    /// Where its errors go.
    pub stderr: &'a mut (dyn AsyncWrite + Send + Unpin),
}

/// Whether a copy could be made as a stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub enum Streamed {
    /// It is whole.
    Done,
    /// The stream has not been touched. Copy by way of a path instead.
    Unsupported,
}

/// The ways into a backend's machines.
#[async_trait]
pub trait Access: Send + Sync {
    /// Runs `command`, and returns its exit status: 128 plus the signal if one ended it, 124 if its time ran out.
    async fn exec(
        &self,
        context: &Context,
        instance: &InstanceName,
        command: &Command,
        streams: Streams<'_>,
    ) -> Result<u8, BackendError>;

    /// Like [`Self::exec`], on a terminal of `size`. The input is a series of `plumbline_guest::TerminalInput`.
    async fn terminal(
        &self,
        _context: &Context,
        _instance: &InstanceName,
        _command: &Command,
        _size: TerminalSize,
        _streams: Streams<'_>,
    ) -> Result<u8, BackendError> {
        Err(lacks("open a terminal"))
    }

    /// Copies a file or a folder into the guest, as `cp -r` would.
    async fn copy_in(
        &self,
        _context: &Context,
        _instance: &InstanceName,
        _from: &Path,
        _to: &str,
    ) -> Result<(), BackendError> {
        Err(lacks("copy files"))
    }

    /// Copies a file or a folder out of the guest, as `cp -r` would. Nothing is written outside `to`.
    async fn copy_out(
        &self,
        _context: &Context,
        _instance: &InstanceName,
        _from: &str,
        _to: &Path,
    ) -> Result<(), BackendError> {
        Err(lacks("copy files"))
    }

    /// Like [`Self::copy_in`], from a stream in the format of `plumbline_guest::tree` whose source is called
    /// `name`. Without this, a server keeps each copy on its own disk first.
    async fn stream_in(
        &self,
        _context: &Context,
        _instance: &InstanceName,
        _tree: &mut (dyn AsyncRead + Send + Unpin),
        _name: &str,
        _to: &str,
    ) -> Result<Streamed, BackendError> {
        Ok(Streamed::Unsupported)
    }

    /// Like [`Self::copy_out`], to such a stream. Files may come in pieces only if `in_pieces` is set.
    async fn stream_out(
        &self,
        _context: &Context,
        _instance: &InstanceName,
        _from: &str,
        _in_pieces: bool,
        _tree: &mut (dyn AsyncWrite + Send + Unpin),
    ) -> Result<Streamed, BackendError> {
        Ok(Streamed::Unsupported)
    }

    /// What the guest has written to its console. These are a guest's bytes: escape them for a terminal.
    async fn logs(
        &self,
        _context: &Context,
        _instance: &InstanceName,
    ) -> Result<Vec<u8>, BackendError> {
        Err(lacks("show a console"))
    }

    /// Joins the streams to the guest's console, until the input ends or the guest stops.
    async fn console(
        &self,
        _context: &Context,
        _instance: &InstanceName,
        _streams: Streams<'_>,
    ) -> Result<(), BackendError> {
        Err(lacks("show a console"))
    }

    /// The folder in which the range's `plumbline-fabric` is kept. Captures and forwarded ports go through it.
    fn fabric_folder(&self, _context: &Context) -> Result<PathBuf, BackendError> {
        Err(lacks("open a range's network"))
    }
}

fn lacks(ability: &str) -> BackendError {
    BackendError::new(format!("this backend cannot {ability}"))
}
