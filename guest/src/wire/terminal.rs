//! A terminal's input, which carries changes of its size among the keys.
//!
//! The byte 255, which no UTF-8 text holds, starts each: `255 0` is that byte itself, and `255 1` is followed by
//! the rows and the columns, each as two bytes with the high one first.

use serde::{Deserialize, Serialize};

const ESCAPE: u8 = 255;
const LITERAL: u8 = 0;
const RESIZE: u8 = 1;

/// The size of a terminal, in characters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Size {
    /// Its height.
    pub rows: u16,
    /// Its width.
    pub columns: u16,
}

/// Something that happens at a terminal.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum TerminalInput {
    /// These bytes are typed.
    Keys(Vec<u8>),
    /// It gets this size.
    Resize(Size),
}

impl TerminalInput {
    /// Its bytes in a terminal's input.
    pub fn encode(&self) -> Vec<u8> {
        match self {
            Self::Keys(keys) => {
                let between: Vec<_> = keys.split(|key| *key == ESCAPE).collect();
                between.join(&[ESCAPE, LITERAL][..])
            }
            Self::Resize(Size { rows, columns }) => {
                [[ESCAPE, RESIZE], rows.to_be_bytes(), columns.to_be_bytes()].concat()
            }
        }
    }

    /// Takes the first from `bytes`, once it has arrived whole.
    pub(crate) fn decode(bytes: &mut Vec<u8>) -> Option<Self> {
        let (length, input) = match bytes[..] {
            [ESCAPE, RESIZE, a, b, c, d, ..] => {
                let rows = u16::from_be_bytes([a, b]);
                let columns = u16::from_be_bytes([c, d]);
                (6, Self::Resize(Size { rows, columns }))
            }
            [] | [ESCAPE] | [ESCAPE, RESIZE, ..] => return None,
            [ESCAPE, _, ..] => (2, Self::Keys(vec![ESCAPE])),
            _ => {
                let length = memchr::memchr(ESCAPE, bytes).unwrap_or(bytes.len());
                (length, Self::Keys(bytes[..length].to_vec()))
            }
        };
        bytes.drain(..length);
        Some(input)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_and_sizes_come_out_as_they_went_in_wherever_the_stream_is_cut() {
        let keys = vec![b'a', ESCAPE, RESIZE, ESCAPE, ESCAPE, LITERAL];
        let size = Size { rows: 0xFF01, columns: 0x00FF };
        let sent = [TerminalInput::Keys(keys.clone()), TerminalInput::Resize(size)];
        let stream = sent.map(|input| input.encode()).concat();
        for length in 1..=stream.len() {
            let mut arrived = Vec::new();
            let mut typed = Vec::new();
            let mut sizes = Vec::new();
            for chunk in stream.chunks(length) {
                arrived.extend(chunk);
                while let Some(input) = TerminalInput::decode(&mut arrived) {
                    match input {
                        TerminalInput::Keys(more) => typed.extend(more),
                        TerminalInput::Resize(size) => sizes.push((typed.len(), size)),
                    }
                }
            }
            assert_eq!((typed, sizes), (keys.clone(), vec![(keys.len(), size)]));
        }
    }
}
