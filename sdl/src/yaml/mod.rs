//! Bytes to a tree: encodings, YAML's own syntax, aliases and merges. Nothing here knows the SDL.

mod decode;
mod parse;
mod scalar;

pub(crate) use scalar::meaning;

use crate::limits::Budget;
use crate::report::Reporter;
use crate::tree::Node;

/// Adds a file to the report and reads it. None means that an error says why not.
pub(crate) fn read(
    name: &str,
    bytes: &[u8],
    budget: &mut Budget,
    report: &mut Reporter,
) -> Option<Node> {
    if let Err(limit) = budget.read(bytes.len()) {
        let start = report.sources.add(name, "".into());
        report.over(limit, start);
        return None;
    }
    let (text, file) = decode::decode(name, bytes, report)?;
    parse::parse(&text, file, budget, report)
}
