//! Reads JSON that a stranger wrote, in at most ten times its size in memory, plus 16 MiB.
//!
//! `{"a":0}` takes a hundred times its size once it is decoded, so a document is weighed first.

use serde::Deserialize;
use serde::de::Error as _;

use crate::ContractError;

/// What decoding may take for each byte of a document, and what any document may take besides.
const ALLOWED_PER_BYTE: usize = 7;
const ALLOWED_ANYWAY: usize = 16 << 20;
/// The decoder refuses anything deeper.
const DEEPEST: usize = 128;
const LONGEST_MESSAGE: usize = 2000;

/// The bytes that a decoded value takes. A map starts with room for 11 members, and a list for 4.
const MAP: usize = 640;
const LIST: usize = 144;
const FURTHER_MEMBER: usize = 128;
const FURTHER_ITEM: usize = 64;
const TEXT: usize = 24;
/// An error that quotes a text spells the character DEL as `\u{7f}`, and is then copied.
const DELETE: usize = 24;

/// Decodes `json`, unless [`check_weight`] refuses it. An error quotes only the start of a long value.
pub fn read<'a, T: Deserialize<'a>>(json: &'a [u8]) -> Result<T, ContractError> {
    check_weight(json)?;
    serde_json::from_slice(json).map_err(|error| {
        let message = error.to_string();
        match message.char_indices().nth(LONGEST_MESSAGE) {
            Some((cut, _)) => serde_json::Error::custom(format!("{}...", &message[..cut])).into(),
            None => error.into(),
        }
    })
}

/// Refuses a document that would take too much memory for its size. It need not be valid JSON.
pub fn check_weight(json: &[u8]) -> Result<(), ContractError> {
    let allowed = json.len().saturating_mul(ALLOWED_PER_BYTE).saturating_add(ALLOWED_ANYWAY);
    if weight(json) > allowed { Err(ContractError::TooDense) } else { Ok(()) }
}

/// Where a value stands, which decides how it is held.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Place {
    /// A document, or one that it wraps.
    Top,
    /// One of the long collections that make up most of a real document.
    Rows,
    /// A member of one.
    Row,
    /// A row's payload, and a member of that. Both are held as text, and then as a small struct.
    Payload,
    Spec,
    /// Another part of a row, which is shared and is copied only one at a time.
    Part,
    /// Anything else. All of it may be copied at once.
    Other,
}

impl Place {
    /// The place of the value under `key`. A key that is spelt with escapes gets the heaviest.
    fn within(self, key: &[u8]) -> Self {
        match (self, key) {
            (Self::Top, b"plans" | b"provisioning" | b"evaluation" | b"orchestration") => Self::Top,
            (Self::Top, b"operations" | b"realization_authority" | b"startup_order")
            | (Self::Top, b"entries" | b"realization_provenance" | b"files" | b"argv") => {
                Self::Rows
            }
            (Self::Rows, _) => Self::Row,
            (Self::Row, b"payload") => Self::Payload,
            (Self::Payload, _) => Self::Spec,
            (Self::Row, b"ordering_dependencies" | b"refresh_dependencies")
            | (Self::Row, b"constraint_document" | b"structure" | b"bounds")
            | (Self::Spec | Self::Part, _) => Self::Part,
            _ => Self::Other,
        }
    }
}

/// A collection whose end has not been seen.
struct Open {
    place: Place,
    is_map: bool,
    members: usize,
}

#[derive(Default)]
struct Scale {
    total: usize,
    other: usize,
    part: usize,
    largest_part: usize,
}

impl Scale {
    fn add(&mut self, place: Place, bytes: usize) {
        self.total += if matches!(place, Place::Payload | Place::Spec) { bytes / 4 } else { bytes };
        match place {
            Place::Top | Place::Other => self.other += bytes,
            Place::Payload | Place::Spec | Place::Part => self.part += bytes,
            Place::Rows | Place::Row => self.part = 0,
        }
        self.largest_part = self.largest_part.max(self.part);
    }
}

/// An estimate of the most that decoding, hashing and admitting `json` hold at one time.
pub fn weight(json: &[u8]) -> usize {
    let mut scale = Scale::default();
    let mut open: Vec<Open> = Vec::new();
    let mut last_text: &[u8] = b"";
    let mut at = 0;
    while at < json.len() && open.len() <= DEEPEST {
        let byte = json[at];
        at += 1;
        match (byte, open.last_mut()) {
            (b'"', parent) => {
                let (length, deletes) = text_length(&json[at..]);
                last_text = &json[at..at + length];
                at += length + 1;
                let place = parent.map_or(Place::Other, |parent| parent.place);
                let (place, held) = match (place, json.get(at) == Some(&b':')) {
                    (Place::Row, true) => (place, 0),
                    (Place::Payload | Place::Spec, false) => (Place::Part, TEXT + length),
                    _ => (place, TEXT + length),
                };
                scale.add(place, held + DELETE * deletes);
            }
            (b'{' | b'[', parent) => {
                let is_file =
                    parent.as_ref().is_some_and(|it| it.place == Place::Rows && it.is_map);
                let place = parent.map_or(Place::Top, |parent| {
                    parent.place.within(if parent.is_map { last_text } else { b"" })
                });
                let bytes = match (byte, json.get(at)) {
                    (b'[', Some(b']')) => 0,
                    (b'{', _) if !is_file => MAP,
                    _ => LIST,
                };
                scale.add(place, bytes);
                open.push(Open { place, is_map: byte == b'{', members: 1 });
            }
            (b'}' | b']', _) => drop(open.pop()),
            (b',', Some(parent)) if parent.place != Place::Row => {
                parent.members += 1;
                let (room, each) =
                    if parent.is_map { (11, FURTHER_MEMBER) } else { (4, FURTHER_ITEM) };
                let bytes = match parent.members.saturating_sub(room) {
                    0 => 0,
                    // It outgrows its first room here.
                    1 => room * each,
                    _ => each,
                };
                scale.add(parent.place, bytes);
            }
            _ => {}
        }
    }
    scale.total + 2 * (scale.other + scale.largest_part)
}

/// How many bytes stand before the closing quote, and how many of them are DEL.
fn text_length(rest: &[u8]) -> (usize, usize) {
    let mut length = 0;
    let mut deletes = 0;
    while length < rest.len() {
        match rest[length] {
            b'"' => return (length, deletes),
            b'\\' => length += 1,
            0x7f => deletes += 1,
            _ => {}
        }
        length += 1;
    }
    (rest.len(), deletes)
}
