//! What `fork` has made, and what it has not.

use plumbline_service::view::{FailedFork, Forked};

use super::report::{caveats, differences, failures, summary};
use super::{failure, ports, some};
use crate::failure::{DONE, FAILED, Failure, Result};
use crate::settings::Settings;
use crate::terminal;

/// Shows it, and returns the exit status.
pub(crate) fn forked(settings: &Settings, forked: &Forked) -> Result<u8> {
    if settings.json {
        terminal::json(forked)?;
    } else if !forked.forks.is_empty() {
        terminal::print(&text(settings, forked))?;
    }
    for FailedFork { range, failure: cause, .. } in &forked.failed {
        let mut cause = cause.clone();
        for diagnostic in &mut cause.diagnostics {
            diagnostic.message = format!("the fork `{range}` failed: {}", diagnostic.message);
        }
        failure(Failure { place: settings.place(), ..cause.into() }.after_the_result(), false);
    }
    Ok(if forked.ok { DONE } else { FAILED })
}

/// What a fork has in common with the one before it is not said again.
fn text(settings: &Settings, forked: &Forked) -> String {
    let mut text = String::new();
    let mut last_shown = String::new();
    if !forked.replaced_ports.is_empty() {
        let fixed: Vec<_> = forked.replaced_ports.iter().map(u16::to_string).collect();
        text += &format!("Each fork has free ports of the host in place of {}.\n", some(&fixed));
    }
    for fork in &forked.forks {
        let table = failures(fork.checks.iter().filter(|check| check.rule.is_some()));
        if !fork.ok && table != last_shown {
            text += &table;
            last_shown = table;
        }
        let parent = fork.fork_of.as_ref().map(ToString::to_string).unwrap_or_default();
        let standing = if fork.restored_as_is {
            format!("is a fork of {parent} that matches what was saved{}", differences(fork))
        } else {
            format!("is a fork of {parent}{}", differences(fork))
        };
        text += summary(fork, &standing).trim_end();
        text.push('\n');
        text += &ports::published(settings.server.is_some(), &fork.ports);
    }
    text.extend(forked.forks.iter().max_by_key(|fork| fork.entered).map(caveats));
    text
}
