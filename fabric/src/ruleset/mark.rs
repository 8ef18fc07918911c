//! The packet mark: the sending port's number in its low half, the receiving port's in its high half.

/// Matches or selects the sender's half.
pub(super) const SENDER: &str = "meta mark & 0xffff";
/// Matches or selects the receiver's half.
pub(super) const RECEIVER: &str = "meta mark & 0xffff0000";

// The numbers below are above `wiring::MAX_NUMBER`, so no port or switch has one of them.

/// As sender or receiver: a gateway.
pub(super) const GATEWAY: u16 = 0xffff;
/// As receiver: the world outside the range. An answer from there keeps the mark of its question.
pub(super) const OUTSIDE: u16 = 0xfffe;
/// As receiver, until the bridge has chosen one: the frame came from a gateway.
/// It is also the tracking zone of all routed connections.
pub(super) const ROUTED: u16 = 0xfffd;
/// As receiver, until the bridge has chosen one: the frame is addressed to a gateway.
pub(super) const TO_BE_ROUTED: u16 = 0xfffc;

pub(super) fn sender(number: u16) -> String {
    format!("{number:#x}")
}

pub(super) fn receiver(number: u16) -> String {
    format!("{:#x}", u32::from(number) << 16)
}

/// The statement that fills in the receiver's half.
pub(super) fn set_receiver(number: u16) -> String {
    format!("meta mark set {SENDER} | {}", receiver(number))
}
