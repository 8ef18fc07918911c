//! Results go to stdout, and everything else to stderr. A closed pipe never stops an operation halfway.

use std::io::{self, BufWriter, IsTerminal, Write};

use plumbline_contracts::printable;
use serde::Serialize;

use crate::failure::{Failure, Result};

/// Ends the process with no exit handler run, so whoever writes to stdout must have flushed it.
///
/// The C libraries under libvirt free their state in such handlers, and so does each thread that used them as it
/// ends. Threads are still ending now, and the two would free the same memory.
pub(crate) fn leave(status: i32) -> ! {
    signal_hook::low_level::exit(status)
}

/// Writes a result.
pub(crate) fn write(write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
    let mut out = BufWriter::with_capacity(1 << 16, io::stdout().lock());
    match write(&mut out).and_then(|()| out.flush()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(Failure::failed(format!("cannot write the result: {error}")))
        }
        _ => Ok(()),
    }
}

pub(crate) fn print(text: &str) -> Result<()> {
    write(|out| writeln!(out, "{}", safe(text.trim_end())))
}

pub(crate) fn json(value: &impl Serialize) -> Result<()> {
    write(|out| {
        serde_json::to_writer_pretty(&mut *out, value)
            .map_err(io::Error::from)
            .and_then(|()| writeln!(out))
    })
}

/// `text` with its line breaks, and with nothing else that could steer a terminal.
pub(crate) fn safe(text: &str) -> String {
    text.split('\n')
        .map(|line| printable(line.trim_end_matches('\r')))
        .collect::<Vec<_>>()
        .join("\n")
}

/// Writes text that is already safe, and may be coloured, to stderr.
pub(crate) fn tell_raw(text: &str) {
    // There is nowhere left to report that stderr is closed.
    let _ = writeln!(io::stderr(), "{}", text.trim_end());
}

pub(crate) fn tell(text: &str) {
    tell_raw(&safe(text));
}

pub(crate) fn warn(text: &str) {
    tell(&format!("warning: {text}"));
}

pub(crate) fn colour() -> bool {
    io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
}

pub(crate) fn can_ask() -> bool {
    io::stdin().is_terminal() && io::stderr().is_terminal()
}

/// Passes if the user agrees to `what`, now or through `--yes`.
pub(crate) fn confirm(what: &str, yes: bool) -> Result<()> {
    if yes {
        return Ok(());
    }
    if !can_ask() {
        return Err(Failure::failed(format!(
            "this would {what}, and there is no terminal to ask on; pass `--yes`"
        )));
    }
    let _ = write!(io::stderr(), "This will {}. Go on? [y/N] ", safe(what));
    let mut answer = String::new();
    if io::stdin().read_line(&mut answer).is_ok()
        && matches!(answer.trim().to_lowercase().as_str(), "y" | "yes")
    {
        return Ok(());
    }
    Err(Failure::failed("nothing was changed"))
}
