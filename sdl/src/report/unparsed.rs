//! Which text is safe to show from a file that could not be parsed, so that its secrets are not known.

use std::ops::Range;

/// Fields of a credential or of sensitive content that hold no secret.
pub(super) const OPEN_FIELDS: &[&str] = &[
    "credential_id",
    "purpose",
    "auth_method",
    "classification",
    "type",
    "target",
    "path",
    "destination",
    "sensitive",
];
/// A file with none of these words has no secret that we could recognise.
const TELLTALES: &[&str] = &["sensitiv", "credential", "material", "secret", "passw", "parameters"];
/// Sections that never hold a secret, unless an anchor lends their text to another.
const OPEN_SECTIONS: &[&str] = &["nodes:", "infrastructure:", "features:"];

/// How much of a line can be shown from a file that could not be parsed.
pub(super) fn safe_until(text: &str, line: Range<usize>) -> usize {
    let lower = text.to_ascii_lowercase();
    if !TELLTALES.iter().any(|word| lower.contains(word)) {
        return line.end;
    }
    let shown = &lower[line.clone()];
    let heading =
        lower[..line.end].lines().rev().find(|l| !l.is_empty() && !l.starts_with([' ', '\t', '#']));
    let in_open_section =
        heading.is_some_and(|heading| OPEN_SECTIONS.iter().any(|open| heading.starts_with(open)));
    if in_open_section && !text.contains('&') && !TELLTALES.iter().any(|w| shown.contains(w)) {
        return line.end;
    }
    let content = shown.trim_start_matches([' ', '\t']);
    let field = content.split_once(':').map(|(key, _)| key).filter(|key| {
        OPEN_FIELDS.contains(key) || ["value", "text", "material", "default"].contains(key)
    });
    line.end - content.len() + field.map_or(0, |key| key.len() + 1)
}
