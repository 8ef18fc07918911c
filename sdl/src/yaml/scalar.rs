//! What an unquoted scalar means under YAML 1.2's core schema.

use crate::limits;
use crate::tree::Meaning;

pub(crate) fn meaning(text: &str) -> Meaning {
    match text {
        "" | "~" | "null" | "Null" | "NULL" => Meaning::Null,
        "true" | "True" | "TRUE" => Meaning::Bool(true),
        "false" | "False" | "FALSE" => Meaning::Bool(false),
        ".nan" | ".NaN" | ".NAN" => Meaning::Inexact,
        _ => number(text).unwrap_or(Meaning::Text),
    }
}

fn number(text: &str) -> Option<Meaning> {
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    if !unsigned.starts_with(|c: char| c.is_ascii_digit() || c == '.') {
        return None;
    }
    if matches!(unsigned, ".inf" | ".Inf" | ".INF") {
        return Some(Meaning::Inexact);
    }
    if let Some(digits) = text.strip_prefix("0x") {
        return all_digits(digits, 16).then(|| integer(digits, 16));
    }
    if let Some(digits) = text.strip_prefix("0o") {
        return all_digits(digits, 8).then(|| integer(digits, 8));
    }
    if all_digits(unsigned, 10) {
        return Some(integer(text, 10));
    }
    // After a leading digit or point, Rust's grammar for floats is the core schema's.
    let float: f64 = text.parse().ok()?;
    Some(if float.is_finite() { Meaning::Float(float) } else { Meaning::Inexact })
}

fn all_digits(text: &str, radix: u32) -> bool {
    !text.is_empty() && text.chars().all(|c| c.is_digit(radix))
}

fn integer(text: &str, radix: u32) -> Meaning {
    match i64::from_str_radix(text, radix) {
        Ok(value) if (-limits::INTEGER..=limits::INTEGER).contains(&value) => {
            Meaning::Integer(value)
        }
        _ => Meaning::Inexact,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn follows_the_core_schema_and_not_yaml_1_1() {
        for text in ["yes", "no", "on", "2020-01-01", "1_000", "0b11", "52:54", "1.2.3", ".", "inf"]
        {
            assert_eq!(meaning(text), Meaning::Text, "{text}");
        }
        assert_eq!(meaning("010"), Meaning::Integer(10));
        assert_eq!(meaning("0x10"), Meaning::Integer(16));
        assert_eq!(meaning("0o10"), Meaning::Integer(8));
        assert_eq!(meaning("-1e3"), Meaning::Float(-1000.0));
        assert_eq!(meaning("9007199254740992"), Meaning::Inexact);
    }
}
