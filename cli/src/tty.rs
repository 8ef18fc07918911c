//! The user's own terminal, while a guest has its keys.

use std::io::{self, IsTerminal};

use nix::sys::termios::{self, SetArg, Termios};
use plumbline_guest::{Size, TerminalInput};
use plumbline_runtime::TerminalSize;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt, DuplexStream};
use tokio::signal::unix::{SignalKind, signal};

/// Enter, `~` and `.`, as in ssh. Every other key goes to the guest, so a lost server needs a way out.
const HANG_UP: &[u8] = b"\r~.";

/// Passes every key on, Ctrl-C too, until it is dropped.
pub(crate) struct Raw(Termios);

impl Raw {
    /// There is none if the input is no terminal.
    pub(crate) fn enter() -> io::Result<Option<Self>> {
        if !io::stdin().is_terminal() {
            return Ok(None);
        }
        let before = termios::tcgetattr(io::stdin())?;
        let mut raw = before.clone();
        termios::cfmakeraw(&mut raw);
        termios::tcsetattr(io::stdin(), SetArg::TCSANOW, &raw)?;
        Ok(Some(Self(before)))
    }
}

impl Drop for Raw {
    fn drop(&mut self) {
        // A terminal that has gone away needs no restoring.
        let _ = termios::tcsetattr(io::stdin(), SetArg::TCSANOW, &self.0);
    }
}

/// Its size, or the usual one if there is no terminal.
pub(crate) fn size() -> TerminalSize {
    match terminal_size::terminal_size() {
        Some((columns, rows)) => TerminalSize { rows: rows.0, columns: columns.0 },
        None => TerminalSize { rows: 24, columns: 80 },
    }
}

/// Writes what is `typed`, and each new size, to a guest's terminal. It returns only if the user hangs up, or a
/// signal asks for the end: the terminal must be restored first.
pub(crate) async fn feed(typed: impl AsyncRead + Unpin, to: DuplexStream) -> io::Result<()> {
    let mut terminated = signal(SignalKind::terminate())?;
    let mut interrupted = signal(SignalKind::interrupt())?;
    tokio::select! {
        ended = pass_on(typed, to) => ended,
        _ = terminated.recv() => Ok(()),
        _ = interrupted.recv() => Ok(()),
    }
}

async fn pass_on(mut typed: impl AsyncRead + Unpin, mut to: DuplexStream) -> io::Result<()> {
    let mut resized = signal(SignalKind::window_change())?;
    let is_typed_by_hand = io::stdin().is_terminal();
    let mut recent = b"\r".to_vec();
    let mut buffer = [0; 4096];
    loop {
        let input = tokio::select! {
            _ = resized.recv() => {
                let TerminalSize { rows, columns } = size();
                TerminalInput::Resize(Size { rows, columns })
            }
            count = typed.read(&mut buffer) => match &buffer[..count?] {
                [] => break,
                keys => {
                    recent.extend(keys);
                    if is_typed_by_hand && recent.ends_with(HANG_UP) {
                        return Ok(());
                    }
                    recent.drain(..recent.len().saturating_sub(HANG_UP.len()));
                    TerminalInput::Keys(keys.to_vec())
                }
            },
        };
        if to.write_all(&input.encode()).await.is_err() {
            break;
        }
    }
    drop(to);
    std::future::pending().await
}
