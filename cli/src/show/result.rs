//! Prints a command's result: as JSON if the settings ask for that, and else as text.

use serde::Serialize;

use super::table;
use crate::failure::{DONE, Result};
use crate::settings::Settings;
use crate::terminal;

/// Prints `value` or `text`, and returns the status of a command that is done.
pub(crate) fn done(settings: &Settings, value: &impl Serialize, text: &str) -> Result<u8> {
    if settings.json { terminal::json(value) } else { terminal::print(text) }.map(|()| DONE)
}

/// The same for a list, whose text is a table. An empty one has none, and `if_none` is told instead.
pub(crate) fn list<T: Serialize, const N: usize>(
    settings: &Settings,
    items: &[T],
    if_none: &str,
    header: [&str; N],
    row: impl Fn(&T) -> [String; N],
) -> Result<u8> {
    if items.is_empty() && !settings.json {
        terminal::tell(if_none);
        return Ok(DONE);
    }
    done(settings, &items, &table(header, items.iter().map(row)))
}
