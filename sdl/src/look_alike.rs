//! Characters that word processors and web pages put in, and that pass for plain ones or for nothing.

fn kind(character: char) -> Option<&'static str> {
    Some(match character {
        '\u{a0}' | '\u{2007}' | '\u{202f}' => "a no-break space",
        '\u{200b}' => "a zero-width space",
        '\u{feff}' => "a byte-order mark",
        '\u{ad}' => "a soft hyphen",
        '\u{200c}'..='\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{2060}'..='\u{2069}' => {
            "an invisible character"
        }
        '\u{2018}'..='\u{201f}' => "a curly quote",
        '\u{2010}'..='\u{2015}' | '\u{2212}' => "a dash that is not `-`",
        '\u{ff01}'..='\u{ff5e}' => "a full-width character",
        _ if character.is_whitespace() && !character.is_ascii() => {
            "a space that is not a plain one"
        }
        _ => return None,
    })
}

fn named(kind: &str, character: char) -> String {
    format!("{kind} (U+{:04X})", u32::from(character))
}

fn name(character: char) -> Option<String> {
    kind(character).map(|kind| named(kind, character))
}

/// Names the first character of `text` that is invisible or passes for another, as in `a curly quote (U+201C)`.
pub fn look_alike(text: &str) -> Option<String> {
    let is_foreign = |letter: char| matches!(letter, '\u{391}'..='\u{4ff}');
    let among_latin = |(one, next): (char, char)| match (is_foreign(one), is_foreign(next)) {
        (true, false) if next.is_ascii_alphabetic() => Some(one),
        (false, true) if one.is_ascii_alphabetic() => Some(next),
        _ => None,
    };
    text.chars().find_map(name).or_else(|| {
        let letter = text.chars().zip(text.chars().skip(1)).find_map(among_latin)?;
        Some(named("a Greek or Cyrillic letter in a Latin word", letter))
    })
}

/// Names a character that has become part of an unquoted value, although it was hardly meant to.
pub(crate) fn stray(value: &str) -> Option<String> {
    if value.is_ascii() {
        return None;
    }
    let is_quote = |character: char| matches!(character, '\u{2018}'..='\u{201f}');
    if value.starts_with(is_quote) && value.ends_with(is_quote) {
        return value.chars().next().and_then(name);
    }
    let is_stray = |&(at, character): &(usize, char)| {
        let before = &value[..at];
        let after = &value[at + character.len_utf8()..];
        let is_syntax = matches!(before, "" | "-") || after.is_empty() || after.starts_with('#');
        matches!(character, '\u{200b}' | '\u{feff}' | '\u{2060}' | '\u{ad}')
            || character.is_whitespace() && !character.is_ascii() && is_syntax
    };
    value.char_indices().find(is_stray).and_then(|(_, character)| name(character))
}
