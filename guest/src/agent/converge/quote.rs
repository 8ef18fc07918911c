//! Quotes what a failed command has printed.

use crate::failure::Result;
use crate::line::Caller;
use crate::wire::QUOTED;
use crate::wire::frame::Kind;

/// Sends the output that explains a failure as it is, so that the host can find its secrets in it.
pub(super) fn quote(output: &[u8], caller: &Caller) -> Result {
    Ok(caller.send(Kind::Data, &output[output.len().saturating_sub(QUOTED)..])?)
}
