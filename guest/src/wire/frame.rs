//! Frames on a byte stream that outlives its clients.
//!
//! A serial port has no connections: when a client dies halfway through a frame, the next client's
//! bytes simply follow. So frames are delimited, not counted, and the start of one discards
//! whatever came before it. Each names its call, so late frames of an earlier call are told apart.

/// The version of the protocol. The delimiters and the header are the same in every version.
pub(crate) const VERSION: u8 = 1;
/// The most that one frame carries.
pub(crate) const CHUNK: usize = 60 * 1024;
/// The most that one request or reply carries, over all of its frames.
pub(crate) const MESSAGE_LIMIT: usize = 16 * 1024 * 1024;
/// How many frames of input may be on their way, so that the agent never has to stop reading.
pub(crate) const WINDOW: usize = 16;

/// No UTF-8 text holds this byte, so text is never escaped.
const ESCAPE: u8 = 0xF5;
const LITERAL: u8 = 0;
const START: u8 = 1;
const END: u8 = 2;
const HEADER: usize = 10;

/// What a frame is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    /// A request or a reply in JSON, or the last part of one.
    Message = 0,
    /// An earlier part of a message.
    Part = 1,
    /// Input to the guest, or output from it.
    Data = 2,
    /// The end of the input.
    DataEnd = 3,
    /// A command's standard error.
    Stderr = 4,
    /// The agent has used up one frame of input.
    Credit = 5,
    /// The agent is working on the call.
    Alive = 6,
    /// The agent has just started, and knows of no call.
    Started = 7,
}

impl Kind {
    fn from_byte(byte: u8) -> Option<Self> {
        use Kind::{Alive, Credit, Data, DataEnd, Message, Part, Started, Stderr};
        let kinds = [Message, Part, Data, DataEnd, Stderr, Credit, Alive, Started];
        kinds.into_iter().find(|kind| *kind as u8 == byte)
    }
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Frame {
    pub(crate) call: u64,
    pub(crate) kind: Kind,
    pub(crate) payload: Vec<u8>,
}

/// Something between two delimiters that is not a frame of this protocol.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Flaw {
    TooLong,
    Malformed,
    Version { call: u64, version: u8 },
}

pub(crate) fn encode(call: u64, kind: Kind, payload: &[u8]) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(payload.len() + payload.len() / 64 + 32);
    bytes.extend([ESCAPE, START, VERSION, kind as u8]);
    for mut rest in [&call.to_le_bytes(), payload] {
        while let Some(at) = memchr::memchr(ESCAPE, rest) {
            bytes.extend_from_slice(&rest[..=at]);
            bytes.push(LITERAL);
            rest = &rest[at + 1..];
        }
        bytes.extend_from_slice(rest);
    }
    bytes.extend([ESCAPE, END]);
    bytes
}

/// Encodes a message as as many frames as it needs.
pub(crate) fn encode_message(call: u64, message: &[u8]) -> Vec<u8> {
    let last = message.len().saturating_sub(1) / CHUNK;
    let kind = |index| if index == last { Kind::Message } else { Kind::Part };
    let parts = message.chunks(CHUNK).enumerate();
    parts.map(|(index, part)| encode(call, kind(index), part)).collect::<Vec<_>>().concat()
}

/// Finds frames in bytes as they arrive, and never holds more than one frame's worth.
#[derive(Default)]
pub(crate) struct Decoder {
    /// `None` between frames, where bytes are ignored.
    body: Option<Vec<u8>>,
    escaped: bool,
}

impl Decoder {
    pub(crate) fn push(&mut self, mut bytes: &[u8]) -> Vec<Result<Frame, Flaw>> {
        let mut found = Vec::new();
        while let Some(&first) = bytes.first() {
            if self.escaped {
                // A second escape is the next client's: the last one died right after its own.
                self.escaped = first == ESCAPE;
                match first {
                    LITERAL => found.extend(self.keep(&[ESCAPE]).err().map(Err)),
                    START => self.body = Some(Vec::new()),
                    END => found.extend(self.body.take().map(parse)),
                    _ => self.body = None,
                }
                bytes = &bytes[1..];
            } else {
                let escape = memchr::memchr(ESCAPE, bytes);
                let (plain, rest) = bytes.split_at(escape.unwrap_or(bytes.len()));
                found.extend(self.keep(plain).err().map(Err));
                self.escaped = escape.is_some();
                bytes = rest.get(1..).unwrap_or_default();
            }
        }
        found
    }

    fn keep(&mut self, bytes: &[u8]) -> Result<(), Flaw> {
        let Some(body) = &mut self.body else { return Ok(()) };
        if body.len() + bytes.len() > HEADER + CHUNK {
            self.body = None;
            return Err(Flaw::TooLong);
        }
        body.extend_from_slice(bytes);
        Ok(())
    }
}

fn parse(mut body: Vec<u8>) -> Result<Frame, Flaw> {
    let &[version, kind, ref call @ ..] = body.first_chunk::<HEADER>().ok_or(Flaw::Malformed)?;
    let call = u64::from_le_bytes(*call);
    if version != VERSION {
        return Err(Flaw::Version { call, version });
    }
    let kind = Kind::from_byte(kind).ok_or(Flaw::Malformed)?;
    body.drain(..HEADER);
    Ok(Frame { call, kind, payload: body })
}
