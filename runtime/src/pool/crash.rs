//! Finds the machine of a copy whose program has crashed, and what it wrote. The copy is gone before anybody can look.

use std::sync::Arc;

use plumbline_admission::{scrub, scrub_variables};
use plumbline_contracts::observed::WorkloadState;
use plumbline_contracts::{Secrets, printable};
use plumbline_projection::{Blueprint, Boot};

use crate::scrub::scrubbed;
use crate::{BackendError, Binding, Error, Range, Survey, causes, random};

const LOG_LINES: usize = 20;
/// How much of the lines is kept, since they are stored with the pool.
const LONGEST_LINE: usize = 500;

/// Whether a machine runs just as its image says. No check is about such an entry point.
pub(super) fn may_go_unchecked(blueprint: &Blueprint) -> bool {
    let mut nodes = blueprint.instances.values().map(|instance| &instance.node);
    nodes.any(|node| node.boot != Boot::Appliance && node.workload.is_none())
}

/// Observes the machines of `blueprint`, and tells of the first whose program has failed.
pub(super) async fn find(
    range: &Range,
    binding: &Binding,
    blueprint: &Arc<Blueprint>,
    secrets: &Secrets,
) -> Result<Option<BackendError>, Error> {
    let backend = binding.backend();
    let survey = Survey::new(Arc::clone(blueprint), Arc::clone(blueprint), random::bytes().into());
    let seen = backend.observe(&range.context, &survey).await;
    let seen = seen.map_err(|error| scrubbed(error, secrets))?;
    let crashed = seen.instances.value().into_iter().flatten().find_map(|(name, instance)| {
        let workload = instance.guest.value()?.workload.as_ref()?;
        match &workload.state {
            WorkloadState::Failed { .. } => Some((name, format!("has {}", workload.standing()))),
            WorkloadState::NotStarted(cause) => Some((name, format!("cannot be started: {cause}"))),
            _ => None,
        }
    });
    let Some((name, trouble)) = crashed else { return Ok(None) };
    let clean = |text: &str| scrub(&scrub_variables(text, secrets), secrets);
    let mut message = format!("{name} {}", clean(&trouble));
    if let Some(access) = backend.access() {
        let log = match access.logs(&range.context, name).await {
            Ok(log) => clean(&String::from_utf8_lossy(&log)),
            Err(error) => clean(&causes(&error)),
        };
        message += &format!("; the log of {name} ends:{}", quote_end(&log));
    }
    Ok(Some(BackendError::new(message)))
}

fn quote_end(log: &str) -> String {
    let lines: Vec<_> = log.lines().filter(|line| !line.trim().is_empty()).collect();
    let last = lines[lines.len().saturating_sub(LOG_LINES)..].iter();
    let cut = last.map(|line| line.chars().take(LONGEST_LINE).collect::<String>());
    cut.map(|line| format!("\n  | {}", printable(&line))).collect()
}
