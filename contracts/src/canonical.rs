//! RAES's two canonical forms of JSON: RFC 8785 for plans, and Python's sorted ASCII form for envelopes.

use serde::Serialize;
use serde::ser::SerializeMap;
use serde_json::Value;
use serde_json::value::RawValue;

use crate::ContractError;

/// RFC 8785 rounds larger integers, so two different documents would share a digest.
const MAX_EXACT_INTEGER: u64 = (1 << 53) - 1;
/// Leaves room under the JSON decoder's limit of 128 for the document around a value.
const MAX_DEPTH: usize = 96;

/// The RFC 8785 form of `value`.
pub(crate) fn jcs(value: &Value) -> Result<String, ContractError> {
    // Nearly every value is canonical as serde_json writes it, which is several times faster.
    Ok(if is_plain(value, 0)? {
        serde_json::to_string(value)?
    } else {
        serde_json_canonicalizer::to_string(value)?
    })
}

/// Whether `value` has no float and only ASCII keys in order. Fails if it has no exact canonical form.
fn is_plain(value: &Value, depth: usize) -> Result<bool, ContractError> {
    if depth > MAX_DEPTH {
        return Err(ContractError::invalid(format!(
            "a value is nested more than {MAX_DEPTH} deep"
        )));
    }
    let all = |items: &mut dyn Iterator<Item = &Value>| {
        let mut plain = true;
        for item in items {
            plain &= is_plain(item, depth + 1)?;
        }
        Ok::<bool, ContractError>(plain)
    };
    match value {
        Value::Number(number) => match number.as_f64().map(f64::abs) {
            // From 1e21 on a float keeps its exponent, and so never comes back as an integer.
            Some(size) if size > MAX_EXACT_INTEGER as f64 && size < 1e21 => {
                Err(ContractError::invalid(
                    "a number is beyond 2^53 - 1, which JSON cannot carry exactly; write it as a string",
                ))
            }
            _ => Ok(!number.is_f64()),
        },
        Value::Array(items) => all(&mut items.iter()),
        Value::Object(members) => Ok(all(&mut members.values())?
            && members.keys().all(|key| key.is_ascii())
            && members.keys().is_sorted()),
        _ => Ok(true),
    }
}

/// Sorted keys, no white space, and everything outside ASCII as `\uXXXX`.
pub(crate) fn python(mut value: Value) -> String {
    value.sort_all_objects();
    let mut text = String::new();
    for character in value.to_string().chars() {
        if character < '\u{7f}' {
            text.push(character);
        } else {
            text.extend(
                character.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}")),
            );
        }
    }
    text
}

/// Drops null members at every depth, as a plan's digest does. A literal constraint keeps its null value.
fn drop_nulls(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(drop_nulls),
        Value::Object(members) => {
            let literal = members.get("kind").is_some_and(|kind| kind == "literal");
            members.retain(|key, member| !member.is_null() || literal && key == "value");
            members.values_mut().for_each(drop_nulls);
        }
        _ => {}
    }
}

/// The wire form keeps null members. The hashed form drops them, but for those in payloads and diagnostics.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Form {
    Wire,
    Hashed,
}

impl Form {
    pub(crate) fn tree(self, tree: &impl Serialize) -> Result<Box<RawValue>, ContractError> {
        let mut value = serde_json::to_value(tree)?;
        if self == Self::Hashed {
            drop_nulls(&mut value);
        }
        Ok(RawValue::from_string(jcs(&value)?)?)
    }

    pub(crate) fn nullable<M: SerializeMap>(
        self,
        map: &mut M,
        key: &'static str,
        value: Option<impl Serialize>,
    ) -> Result<(), M::Error> {
        if value.is_none() && self == Self::Hashed {
            Ok(())
        } else {
            map.serialize_entry(key, &value)
        }
    }
}
