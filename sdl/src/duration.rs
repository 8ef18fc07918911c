//! Times as scripts and workflows write them, such as `90`, `5 min` or `1h 30m`.

const SECOND: u128 = 1_000_000_000;
const DAY: u128 = 86_400 * SECOND;

/// Each unit's length in nanoseconds, and its spellings.
const UNITS: &[(u128, &[&str])] = &[
    (365 * DAY, &["y", "year", "years"]),
    (30 * DAY, &["mon", "month", "months"]),
    (7 * DAY, &["w", "week", "weeks"]),
    (DAY, &["d", "day", "days"]),
    (3_600 * SECOND, &["h", "hr", "hour", "hours"]),
    (60 * SECOND, &["m", "min", "mins", "minute", "minutes"]),
    (SECOND, &["", "s", "sec", "secs", "second", "seconds"]),
    (1_000_000, &["ms", "msec", "millisecond", "milliseconds"]),
    (1_000, &["us", "usec", "usecond", "microsecond", "microseconds"]),
    (1, &["ns", "nsec", "nanosecond", "nanoseconds"]),
];

/// The sum of the terms, rounded up to whole seconds.
pub(crate) fn seconds(text: &str) -> Option<i64> {
    let text = text.trim().replace(['_', ' '], "").replace('µ', "u").to_ascii_lowercase();
    let mut rest = text.trim_start_matches('+');
    let mut total: u128 = 0;
    loop {
        let (amount, after) = rest.split_at(length(rest, |c| c.is_ascii_digit() || c == '.'));
        let (unit, after) = after.split_at(length(after, |c| c.is_ascii_alphabetic()));
        let (nanoseconds, _) = UNITS.iter().find(|(_, spellings)| spellings.contains(&unit))?;
        total = total.checked_add(billionths(amount)?.checked_mul(*nanoseconds)?)?;
        rest = after.trim_start_matches('+');
        if rest.is_empty() {
            return i64::try_from(total.div_ceil(SECOND * SECOND)).ok();
        }
    }
}

/// The length of the start of `text` whose characters all pass.
fn length(text: &str, passes: impl Fn(char) -> bool) -> usize {
    text.find(|c| !passes(c)).unwrap_or(text.len())
}

/// A decimal number, rounded up to nine places. Floats would make `0.1 min` a little more than 6 s.
fn billionths(amount: &str) -> Option<u128> {
    let (whole, fraction) = amount.split_once('.').unwrap_or((amount, "0"));
    if whole.is_empty() || fraction.is_empty() || fraction.contains('.') {
        return None;
    }
    let (kept, dropped) = fraction.split_at(fraction.len().min(9));
    let exact: u128 = format!("{whole}{kept:0<9}").parse().ok()?;
    exact.checked_add(u128::from(dropped.contains(|digit| digit != '0')))
}
