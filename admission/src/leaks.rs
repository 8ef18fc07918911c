//! Finds secrets in text that a backend wrote.

use plumbline_contracts::Secrets;

/// A secret shorter than this only counts as a whole word: `cat` is not leaked by "allocation".
const SHORT: usize = 8;

/// Where `secret` stands in `text`. Trailing line breaks, which most tools trim, do not count.
pub(crate) fn find<'a>(
    text: &'a str,
    secret: &'a str,
) -> impl Iterator<Item = std::ops::Range<usize>> + 'a {
    let secret = secret.trim();
    let found = text.match_indices(secret).map(|(start, _)| start..start + secret.len());
    found.take_while(|found| !found.is_empty()).filter(|found| {
        let joined = text[..found.start].ends_with(char::is_alphanumeric)
            || text[found.end..].starts_with(char::is_alphanumeric);
        secret.len() >= SHORT || !joined
    })
}

/// `text` with every secret blanked, for a failure's message.
pub fn scrub(text: &str, secrets: &Secrets) -> String {
    let mut secrets: Vec<_> = secrets.values().map(|secret| secret.expose()).collect();
    // The longest first, or blanking one that another contains would leave the rest of that other.
    secrets.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
    let mut text = text.to_owned();
    for secret in secrets {
        for found in find(&text, secret).collect::<Vec<_>>().into_iter().rev() {
            text.replace_range(found, "[secret]");
        }
    }
    text
}
