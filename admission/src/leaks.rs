//! Finds secrets in text that a backend wrote.

use std::collections::BTreeMap;

use plumbline_contracts::{Secret, SecretId, Secrets};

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
    blank(text, secrets.values().map(Secret::expose).collect())
}

/// The same for what a workload has printed, with the value of each variable that is long enough to be a secret.
pub fn scrub_variables(text: &str, secrets: &Secrets) -> String {
    let is_environment =
        |id: &SecretId| id.is_in(SecretId::ENVIRONMENT) || id.is_in(SecretId::VARIABLES);
    let environments = secrets.iter().filter(|(id, _)| is_environment(id));
    let values: Vec<_> = environments.flat_map(|(_, it)| variables(it).into_values()).collect();
    // What is quoted may have been cut, or had its lines joined.
    let parts =
        values.iter().flat_map(|value| value.lines().map(str::trim).chain([value.as_str()]));
    // A variable may also have its value from a generated artifact.
    scrub(&blank(text, parts.filter(|it| it.len() >= SHORT).collect()), secrets)
}

/// The variables in a node's environment.
fn variables(environment: &Secret) -> BTreeMap<String, String> {
    serde_json::from_str(environment.expose()).unwrap_or_default()
}

fn blank(text: &str, mut secrets: Vec<&str>) -> String {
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
