//! Has the guests try the connections that the rules allow or deny.

use std::collections::BTreeMap;

use plumbline_contracts::InstanceName;
use plumbline_contracts::observed::{Observed, ProbeFacts};
use plumbline_fabric::Fabric;
use plumbline_guest::Agent;
use plumbline_projection::{Expectation, Probe};
use plumbline_runtime::causes;

use crate::blocking::blocking;

type Outcomes = BTreeMap<String, Observed<ProbeFacts>>;

/// Has the guests try each probe briefly, and then with patience those that this has not settled.
pub(super) async fn try_all(
    fabric: &Fabric,
    agents: &BTreeMap<InstanceName, Agent>,
    probes: &[Probe],
) -> Outcomes {
    // One that may never be routed to its rule must not be credited with another's packet.
    let (learnt, planned): (Vec<_>, Vec<_>) =
        probes.iter().cloned().partition(|probe| probe.needs_learnt_routes);
    let mut outcomes = try_together(fabric, agents, &planned).await;
    outcomes.extend(try_together(fabric, agents, &learnt).await);
    outcomes
}

async fn try_together(
    fabric: &Fabric,
    agents: &BTreeMap<InstanceName, Agent>,
    probes: &[Probe],
) -> Outcomes {
    if probes.is_empty() {
        return Outcomes::new();
    }
    let (mut outcomes, drops) =
        counted(fabric, plumbline_guest::probe_briefly(agents, probes)).await;
    let reached = |probe: &Probe| Some(outcomes.get(&probe.id)?.value()?.reached);
    let tried: Vec<_> = probes.iter().map(|probe| (&probe.expect, reached(probe))).collect();
    let open: Vec<_> = unsettled(&tried, &drops).into_iter().map(|index| &probes[index]).collect();
    if !open.is_empty() {
        outcomes.extend(counted(fabric, plumbline_guest::probe(agents, open)).await.0);
    }
    outcomes
}

/// Given whether each probe was reached, the places of those that were not, but for the denials whose counter
/// has dropped exactly one packet of each.
fn unsettled(tried: &[(&Expectation, Option<bool>)], drops: &BTreeMap<String, u64>) -> Vec<usize> {
    let mut sent = BTreeMap::<_, u64>::new();
    for (expected, _) in tried.iter().filter(|(_, reached)| *reached != Some(true)) {
        if let Expectation::Denied(counter) = expected {
            *sent.entry(counter).or_default() += 1;
        }
    }
    let is_settled = |index: &usize| match tried[*index] {
        (Expectation::Denied(counter), Some(false)) => drops.get(counter) == sent.get(counter),
        (_, reached) => reached == Some(true),
    };
    (0..tried.len()).filter(|index| !is_settled(index)).collect()
}

/// Runs `trial` between two readings of the network's denial counters. Also returns by how much each has moved.
async fn counted(
    fabric: &Fabric,
    trial: impl Future<Output = Outcomes>,
) -> (Outcomes, BTreeMap<String, u64>) {
    let counters = async || {
        let fabric = fabric.clone();
        blocking(move || fabric.counters()).await
    };
    let before = counters().await;
    let mut outcomes = trial.await;
    let moved: Result<BTreeMap<_, _>, _> = match (before, counters().await) {
        (Ok(before), Ok(after)) => {
            let rise = |(name, count): (String, u64)| {
                let rise = count.checked_sub(*before.get(&name)?)?;
                if rise > 0 { Some((name, rise)) } else { None }
            };
            Ok(after.into_iter().filter_map(rise).collect())
        }
        (Err(error), _) | (_, Err(error)) => Err(causes(&error)),
    };
    for outcome in outcomes.values_mut() {
        match (outcome.value_mut(), &moved) {
            (Some(facts), Ok(moved)) => facts.counters_moved = moved.keys().cloned().collect(),
            // A connection that got through needs no counter to prove it.
            (Some(facts), Err(reason)) if !facts.reached => {
                *outcome = Observed::NotObserved(reason.clone());
            }
            _ => {}
        }
    }
    (outcomes, moved.unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_brief_silence_settles_a_denial_only_if_its_rule_dropped_every_packet_and_no_other() {
        let pass = Expectation::Pass;
        let denied = Expectation::Denied("rule".to_owned());
        let silent = (&denied, Some(false));
        let tried = [
            silent,
            silent,
            (&denied, Some(true)),
            (&pass, Some(true)),
            (&pass, Some(false)),
            (&pass, None),
        ];
        let after = |drops| unsettled(&tried, &[("rule".to_owned(), drops)].into());
        assert_eq!(after(2), [4, 5]);
        assert_eq!([after(1), after(3), unsettled(&tried, &BTreeMap::new())], [[0, 1, 4, 5]; 3]);
    }
}
