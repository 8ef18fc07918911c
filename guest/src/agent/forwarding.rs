//! Whether the kernel passes on packets that are for others.

use std::fs;

use crate::failure::{Context, Result};
use crate::wire::Plan;

const IPV4: &str = "/proc/sys/net/ipv4/ip_forward";
/// A kernel without IPv6 lacks it.
const IPV6: &str = "/proc/sys/net/ipv6/conf/all/forwarding";

fn is_on(path: &str) -> Option<bool> {
    fs::read_to_string(path).ok().map(|value| value.trim() != "0")
}

/// Whether it forwards IPv4, and IPv6.
pub(crate) fn observe() -> Option<[bool; 2]> {
    Some([is_on(IPV4)?, is_on(IPV6).unwrap_or(false)])
}

/// Turns it on if the plan says so. It is turned off only if the `earlier` plan had it on: a user may have, too.
pub(crate) fn ensure(plan: &Plan, earlier: &Plan, changes: &mut Vec<String>) -> Result {
    if !plan.forwards && !earlier.forwards {
        return Ok(());
    }
    let (value, word) = if plan.forwards { ("1", "on") } else { ("0", "off") };
    for (path, version) in [(IPV4, "IPv4"), (IPV6, "IPv6")] {
        if is_on(path) == Some(!plan.forwards) {
            fs::write(path, value).context(format_args!("turn {word} forwarding of {version}"))?;
            changes.push(format!("turned {word} forwarding of {version}"));
        }
    }
    Ok(())
}

/// The same, but only if the plan has changed.
pub(crate) fn follow(plan: &Plan, earlier: &Plan, changes: &mut Vec<String>) -> Result {
    if plan.forwards == earlier.forwards { Ok(()) } else { ensure(plan, earlier, changes) }
}
