//! Forms that several of RAES's payloads share.

use std::fmt::Display;
use std::str::FromStr;

use serde::de::Error as _;
use serde::{Deserialize, Deserializer};

use super::Invalid;

/// RAES writes a reference to nothing as `""` or as `null`.
pub(super) fn unless_blank<'de, D, T>(deserializer: D) -> Result<Option<T>, D::Error>
where
    D: Deserializer<'de>,
    T: FromStr<Err: Display>,
{
    let text = Option::<String>::deserialize(deserializer)?.filter(|text| !text.is_empty());
    text.map(|text| text.parse().map_err(D::Error::custom)).transpose()
}

#[derive(Deserialize)]
pub(super) struct Source {
    pub(super) name: String,
}

/// The names and values in a list of `KEY=VALUE`.
pub(super) fn environment(
    owner: impl Display,
    list: &[String],
) -> Result<Vec<(String, String)>, Invalid> {
    let split = |item: &String| match item.split_once('=') {
        Some((key, value)) if !key.is_empty() => Ok((key.to_owned(), value.to_owned())),
        _ => Err(Invalid::new(&owner, "has an item in `environment` that is not `KEY=VALUE`")),
    };
    list.iter().map(split).collect()
}

/// How many of `count` things must be true.
pub(super) fn needed(
    owner: impl Display,
    quantifier: &str,
    threshold: Option<usize>,
    count: usize,
) -> Result<usize, Invalid> {
    let needed = match quantifier {
        "all" | "all_of" => Some(count),
        "any" | "any_of" => Some(1),
        "at_least" => threshold,
        _ => None,
    };
    // To need none would be to pass with no reading.
    needed.filter(|needed| (1..=count).contains(needed)).ok_or_else(|| {
        Invalid::new(
            owner,
            format_args!("asks for `{quantifier}` of {count}, which decides nothing"),
        )
    })
}
