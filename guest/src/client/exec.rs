//! Running a command in a guest.

use std::io::Cursor;

use futures_util::FutureExt;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncWrite, BufReader};

use super::Agent;
use super::call::{Call, Limit, OUT_OF_TURN};
use super::transport::Length;
use crate::wire::frame::CHUNK;
use crate::wire::{Reply, Request, UNKNOWN_REQUEST};
use crate::{Command, Error, Exit, Size};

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
    /// started, and never sees the end of its input. What a command leaves running when it ends by itself stays.
    pub async fn exec(
        &self,
        command: &Command,
        stdin: impl AsyncRead + Unpin,
        stdout: impl AsyncWrite + Unpin,
        stderr: impl AsyncWrite + Unpin,
    ) -> Result<Exit, Error> {
        let limit = self.limit_of(command);
        let line = self.line(Length::Long).await?;
        // Each frame that need not be sent saves an emulated guest a millisecond.
        let mut stdin = BufReader::with_capacity(CHUNK, stdin);
        let has_no_input =
            stdin.fill_buf().now_or_never().transpose()?.is_some_and(<[u8]>::is_empty);
        let command =
            Command { has_no_input, follows_a_greeting: line.is_greeted, ..command.clone() };
        let mut call = Call::start(line, &Request::Exec(command), self.patience, limit).await?;
        let stdin = if has_no_input { None } else { Some(stdin) };
        match call.exchange(stdin, stdout, stderr).await? {
            Reply::Exited(exit) => Ok(exit),
            _ => Err(OUT_OF_TURN),
        }
    }

    /// Runs a command on a new terminal. With no words, the command is the user's shell.
    ///
    /// `input` is a series of encoded [`TerminalInput`](crate::TerminalInput). `errors` gets only why a program could
    /// not be loaded. If the future is dropped, the terminal hangs up.
    pub async fn terminal(
        &self,
        command: &Command,
        size: Size,
        input: impl AsyncRead + Unpin,
        output: impl AsyncWrite + Unpin,
        errors: impl AsyncWrite + Unpin,
    ) -> Result<Exit, Error> {
        let request = Request::Terminal(command.clone(), size);
        let mut call = self.call(&request, Length::Long, self.limit_of(command)).await?;
        match call.exchange(Some(input), output, errors).await {
            Ok(Reply::Exited(exit)) => Ok(exit),
            Ok(_) => Err(OUT_OF_TURN),
            Err(Error::Guest(words)) if words.starts_with(UNKNOWN_REQUEST) => {
                Err(Error::NoTerminals)
            }
            Err(error) => Err(error),
        }
    }

    fn limit_of(&self, command: &Command) -> Limit {
        let limit = command.timeout.map(|timeout| timeout.saturating_add(self.patience));
        limit.map_or(Limit::None, Limit::Total)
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
