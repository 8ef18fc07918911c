//! Turns a file, as an editor saved it, into text with plain line feeds.

use std::sync::Arc;

use crate::report::{Report, code};
use crate::tree::Span;

const SAVE_AS_UTF8: &str = "save the file as UTF-8";

#[derive(Clone, Copy, PartialEq)]
enum Encoding {
    Utf8,
    Utf16(Order),
    Utf32,
}

#[derive(Clone, Copy, PartialEq)]
enum Order {
    Little,
    Big,
}

/// Returns the text and the file's number in the report.
pub(super) fn decode(name: &str, bytes: &[u8], report: &mut Report) -> Option<(Arc<str>, u32)> {
    let encoding = detect(bytes);
    let (text, whole) = match encoding {
        Encoding::Utf8 => from_utf8(bytes),
        Encoding::Utf16(order) => from_utf16(bytes, order),
        Encoding::Utf32 => (String::new(), false),
    };
    let text = with_line_feeds(text.trim_start_matches('\u{feff}'));
    let start = report.sources.add(name, text.clone());
    if !whole {
        // What follows is unknown, and may be what marks this line as a secret.
        report.sources.hide(Span::new(start.file, 0, text.len()));
        let message = match encoding {
            Encoding::Utf8 => "the file is not valid UTF-8 from here on",
            Encoding::Utf16(_) => "the file is not valid UTF-16 from here on",
            Encoding::Utf32 => "the file is in UTF-32",
        };
        let end = Span::new(start.file, text.len(), text.len());
        report.error(code::ENCODING, end, message, SAVE_AS_UTF8);
        return None;
    }
    if encoding != Encoding::Utf8 {
        report.warn(
            code::ENCODING,
            start,
            "the file is in UTF-16, which RAES refuses",
            SAVE_AS_UTF8,
        );
    }
    if let Some((at, character)) = text.char_indices().find(|(_, c)| is_forbidden(*c)) {
        report.error(
            code::ENCODING,
            Span::new(start.file, at, at + character.len_utf8()),
            format!("YAML does not allow the control character U+{:04X}", u32::from(character)),
            "remove it, or write it as an escape inside double quotes",
        );
        return None;
    }
    Some((text, start.file))
}

/// A scenario starts with an ASCII character, so without a byte-order mark the zeros tell.
fn detect(bytes: &[u8]) -> Encoding {
    match bytes {
        [0xff, 0xfe, 0, 0, ..] | [0, 0, 0xfe, 0xff, ..] => Encoding::Utf32,
        [0xff, 0xfe, ..] | [1..0x80, 0, 1..=0xff, ..] => Encoding::Utf16(Order::Little),
        [0xfe, 0xff, ..] | [0, 1..0x80, ..] => Encoding::Utf16(Order::Big),
        _ => Encoding::Utf8,
    }
}

/// The valid start of the text, and whether that is all of it.
fn from_utf8(bytes: &[u8]) -> (String, bool) {
    let valid = bytes.utf8_chunks().next().map_or("", |chunk| chunk.valid());
    (valid.to_owned(), valid.len() == bytes.len())
}

fn from_utf16(bytes: &[u8], order: Order) -> (String, bool) {
    let (pairs, rest) = bytes.as_chunks::<2>();
    let units = pairs.iter().map(|pair| match order {
        Order::Little => u16::from_le_bytes(*pair),
        Order::Big => u16::from_be_bytes(*pair),
    });
    let mut text = String::with_capacity(pairs.len());
    for character in char::decode_utf16(units) {
        let Ok(character) = character else { return (text, false) };
        text.push(character);
    }
    (text, rest.is_empty())
}

fn with_line_feeds(text: &str) -> Arc<str> {
    if text.contains('\r') {
        text.replace("\r\n", "\n").replace('\r', "\n").into()
    } else {
        text.into()
    }
}

fn is_forbidden(character: char) -> bool {
    character.is_control() && !matches!(character, '\n' | '\t')
}
