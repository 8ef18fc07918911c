//! The time, as records have it.

/// The time in RFC 3339 form, as the journal has it.
pub fn now() -> String {
    format!("{:.3}", jiff::Timestamp::now())
}
