//! Says why a command failed.

use plumbline_contracts::Diagnostic;
use plumbline_sdl::Problems;
use serde_json::json;

use crate::failure::{FAILED, Failure, INVALID};
use crate::hints::hint;
use crate::terminal;

/// The most diagnostics that are shown as text. A large range can have thousands that say the same.
const SHOWN: usize = 20;

/// Says it, and returns the exit status.
pub(crate) fn failure(failure: Failure, json: bool) -> u8 {
    let Failure { what, problems: located, answered, place } = failure;
    let status = if what.invalid { INVALID } else { FAILED };
    let mut hints = Vec::new();
    for fix in what.fixes.iter().chain(located.iter().flat_map(|problem| &problem.fix)) {
        let hint = hint(fix, &place);
        if hints.len() < SHOWN && !hints.contains(&hint) {
            hints.push(hint);
        }
    }
    if json && !answered {
        // The failure is told on stderr next, whether or not stdout takes it.
        let _ = terminal::json(
            &json!({"ok": false, "diagnostics": what.diagnostics, "problems": located, "hints": hints}),
        );
    }
    if !located.is_empty() {
        problems(&located.into_iter().collect());
        return status;
    }
    for Diagnostic { code, address, message, .. } in what.diagnostics.iter().take(SHOWN) {
        let place = if address.is_empty() || address.starts_with("runtime.") {
            String::new()
        } else {
            format!("{address}: ")
        };
        let code = if code.starts_with("cli.") { String::new() } else { format!("[{code}]") };
        terminal::tell(&format!("error{code}: {place}{message}"));
    }
    if let Some(more @ 1..) = what.diagnostics.len().checked_sub(SHOWN) {
        terminal::tell(&format!("and {more} more; `--json` lists them all"));
    }
    hints.iter().for_each(|hint| terminal::tell(&format!("hint: {hint}")));
    status
}

/// Shows a scenario's errors and warnings, each at its line.
pub(crate) fn problems(problems: &Problems) {
    if !problems.is_empty() {
        terminal::tell_raw(&problems.render(terminal::colour(), |fix| Some(hint(fix, ""))));
    }
}
