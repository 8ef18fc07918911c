//! Running a command in a guest.

use std::io::Cursor;

use tokio::io::{AsyncRead, AsyncWrite};

use super::Agent;
use super::call::{Limit, OUT_OF_TURN};
use super::transport::Length;
use crate::wire::{Reply, Request};
use crate::{Command, Error, Exit};

const OUTPUT_LIMIT: usize = 16 * 1024 * 1024;

/// All that a command printed, and how it ended.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Output {
    /// How it ended.
    pub exit: Exit,
    /// Its standard output.
    pub stdout: Vec<u8>,
    /// Its standard error.
    pub stderr: Vec<u8>,
}

impl Agent {
    /// Runs a command, with its three streams connected as they flow.
    ///
    /// If the future is dropped, or this process dies, the command ends with every process that it
    /// started. What a command leaves running when it ends by itself stays.
    pub async fn exec(
        &self,
        command: &Command,
        stdin: impl AsyncRead + Unpin,
        stdout: impl AsyncWrite + Unpin,
        stderr: impl AsyncWrite + Unpin,
    ) -> Result<Exit, Error> {
        let limit = command.timeout.map(|timeout| timeout.saturating_add(self.patience));
        let limit = limit.map_or(Limit::None, Limit::Total);
        let mut call = self.call(&Request::Exec(command.clone()), Length::Long, limit).await?;
        match call.exchange(Some(stdin), stdout, stderr).await? {
            Reply::Exited(exit) => Ok(exit),
            _ => Err(OUT_OF_TURN),
        }
    }

    /// Runs a command and gathers its output. More than 16 MiB on either stream is an error.
    pub async fn output(&self, command: &Command, stdin: &[u8]) -> Result<Output, Error> {
        // Pages that are never written to cost nothing.
        let [mut stdout, mut stderr] = [(); 2].map(|()| vec![0; OUTPUT_LIMIT]);
        let mut out = Cursor::new(&mut stdout[..]);
        let mut err = Cursor::new(&mut stderr[..]);
        let exit = match self.exec(command, stdin, &mut out, &mut err).await {
            Err(Error::Host(error)) if error.kind() == std::io::ErrorKind::WriteZero => {
                Err(Error::guest("the command printed more than 16 MiB"))
            }
            exit => exit,
        }?;
        let written = |cursor: Cursor<&mut [u8]>| {
            let length = usize::try_from(cursor.position()).unwrap_or(OUTPUT_LIMIT);
            cursor.into_inner()[..length].to_vec()
        };
        Ok(Output { exit, stdout: written(out), stderr: written(err) })
    }
}
