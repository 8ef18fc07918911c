//! Finds `${name}` in text.

use std::ops::Range;

use plumbline_contracts::is_identifier;

/// Each `${name}` in the text. Anything else after a `$`, such as `${HOME}`, is plain text.
pub(crate) fn tokens(text: &str) -> impl Iterator<Item = (Range<usize>, &str)> {
    text.match_indices('$').filter_map(|(start, _)| {
        let rest = text[start + 1..].strip_prefix('{')?;
        let length = rest.find(|c: char| !(c.is_ascii_alphanumeric() || "_-.".contains(c)))?;
        let name = &rest[..length];
        let is_token = rest[length..].starts_with('}') && name.split('.').all(is_identifier);
        is_token.then_some((start..start + length + 3, name))
    })
}

pub(crate) fn names_in(text: &str) -> impl Iterator<Item = &str> {
    tokens(text).map(|(_, name)| name)
}

/// The variable's name, if the text is one `${name}` and nothing else.
pub(crate) fn whole(text: &str) -> Option<&str> {
    tokens(text).next().filter(|(range, _)| range.len() == text.len()).map(|(_, name)| name)
}
