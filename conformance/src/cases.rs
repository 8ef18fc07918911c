//! The cases. Admission judges each apply and each verification; these add what it cannot see in one.

use std::sync::Arc;

use plumbline_admission::{CheckResults, Stored, Subject};
use plumbline_contracts::{Digest, Plan, RuntimeDomain};
use plumbline_runtime::{Context, Ending};
use serde_json::Value;
use strum::VariantArray;

use crate::forks;
use crate::lab::{Lab, Reason, Result, require};
use crate::outcome::{Case, Failure, Outcome};
use crate::scenario::{self, FILE, FIRST, SECOND};
use crate::skips::{applies, why_skipped};

/// Starts a process that only a restart of the node would end.
const START_SLEEPER: &str = "sleep 86400 </dev/null >/dev/null 2>&1 & echo $! >/tmp/sleeper";
const FIND_SLEEPER: &str = "grep -q 86400 /proc/$(cat /tmp/sleeper)/cmdline && echo alive || true";

/// Runs the cases on one range. The checks of `FileContent` and `KeepsRunning` are made along the way.
pub(crate) async fn all(lab: &Lab) -> Result<Outcome, Failure> {
    let during = |case| move |reason: Reason| reason.into_failure(case);
    let base = scenario::of(lab.envelope(), &[FIRST], "one");

    let built = apply(lab, &base).await.map_err(during(Case::Apply))?;
    let context = lab.context().await.map_err(during(Case::Apply))?;
    no_op(lab, &base, &built.0).await.map_err(during(Case::NoOp))?;
    update(lab, &context).await.map_err(during(Case::Update))?;
    refusal(lab, &context).await.map_err(during(Case::Refusal))?;
    lab.verified().await.map_err(during(Case::Refusal))?;
    destroy(lab, &context).await.map_err(during(Case::Destroy))?;

    relay_parity(lab, &base, &built).await.map_err(during(Case::RelayParity))?;
    if applies(lab, Case::FileDrift) {
        file_drift(lab, &base).await.map_err(during(Case::FileDrift))?;
    }
    drift(lab, &base, &context).await.map_err(during(Case::Drift))?;

    if applies(lab, Case::Fork) {
        forks::fork(lab).await.map_err(during(Case::Fork))?;
    }

    // Both again, now with a range that was repaired and with none at all.
    destroy(lab, &context).await.map_err(during(Case::Destroy))?;
    refusal(lab, &context).await.map_err(during(Case::Refusal))?;

    if applies(lab, Case::Fork) {
        let fork = &lab.of_the_fork();
        let context = fork.context().await.map_err(during(Case::Fork))?;
        forks::outlives_its_parent(fork, &base).await.map_err(during(Case::Fork))?;
        forks::instance_reset(fork).await.map_err(during(Case::InstanceReset))?;
        destroy(fork, &context).await.map_err(during(Case::Fork))?;
    }

    let mut outcome = Outcome::default();
    for &case in Case::VARIANTS {
        match why_skipped(lab, case) {
            Some(reason) => outcome.skipped.push((case, reason)),
            None => outcome.passed.push(case),
        }
    }
    Ok(outcome)
}

async fn apply(lab: &Lab, base: &Value) -> Result<(Stored, CheckResults)> {
    lab.apply(base).await?;
    let report = lab.verified().await?;
    holds_text(lab, "one").await?;
    if applies(lab, Case::KeepsRunning) {
        lab.shell(START_SLEEPER).await.map_err(|reason| reason.of(Case::KeepsRunning))?;
    }
    Ok((lab.stored().await?, report))
}

async fn holds_text(lab: &Lab, text: &str) -> Result {
    if !applies(lab, Case::FileContent) {
        return Ok(());
    }
    let check = |found| require(found == text, format!("{FILE} holds {found:?}, not {text:?}"));
    let found = lab.shell(&format!("cat {FILE}")).await;
    found.and_then(check).map_err(|reason| reason.of(Case::FileContent))
}

async fn kept_running(lab: &Lab, booted: &[String]) -> Result {
    const RESTARTED: &str = "a node was restarted although nothing asked for that";
    require(booted.iter().all(|name| name != FIRST), RESTARTED)?;
    if !applies(lab, Case::KeepsRunning) {
        return Ok(());
    }
    let found = lab.shell(FIND_SLEEPER).await;
    let checked = found.and_then(|found| require(found == "alive", RESTARTED));
    checked.map_err(|reason| reason.of(Case::KeepsRunning))
}

async fn no_op(lab: &Lab, base: &Value, before: &Stored) -> Result {
    let again = lab.apply(base).await?;
    require((again.changes, again.repairs) == (0, 0), "the second plan has changes or repairs")?;
    let after = lab.stored().await?;
    let resources = |it: &Stored| {
        it.snapshot.resources(RuntimeDomain::Provisioning).cloned().collect::<Vec<_>>()
    };
    let same = resources(&after) == resources(before) && after.allocations == before.allocations;
    require(same, "accepted state has changed")?;
    kept_running(lab, &again.booted).await
}

async fn update(lab: &Lab, context: &Context) -> Result {
    for (nodes, text) in [(&[FIRST, SECOND][..], "two"), (&[FIRST], "three")] {
        let applied = lab.apply(&scenario::of(lab.envelope(), nodes, text)).await?;
        let has_second = lab.holdings(context).await?.iter().any(|name| name == SECOND);
        require(
            has_second == nodes.contains(&SECOND),
            format_args!("it does not hold just {nodes:?}"),
        )?;
        holds_text(lab, text).await?;
        kept_running(lab, &applied.booted).await?;
    }
    Ok(())
}

async fn refusal(lab: &Lab, context: &Context) -> Result {
    let before = (lab.history().await?, lab.holdings(context).await?);
    let larger = scenario::of(lab.envelope(), &[FIRST, SECOND], "refused");
    let elsewhere =
        lab.draft(&scenario::on_another_substrate(lab.envelope(), larger.clone())).await?;
    require(lab.is_refused(elsewhere).await?, "a plan for another substrate was admitted")?;

    let mut forged = lab.draft(&larger).await?.plan().clone();
    if let Some(envelope) = &mut forged.envelope {
        envelope.digest = Digest::of("another envelope");
    }
    let forged = lab.draft_plan(forged).await?;
    require(lab.is_refused(forged).await?, "a plan for another envelope was admitted")?;

    let after = (lab.history().await?, lab.holdings(context).await?);
    require(after == before, format_args!("a refusal had an effect: {before:?} became {after:?}"))
}

async fn destroy(lab: &Lab, context: &Context) -> Result {
    lab.destroy_if_there().await?;
    let left = lab.holdings(context).await?;
    require(left.is_empty(), format_args!("it still holds {}", left.join(", ")))?;
    // The runtime repeats this after a crash.
    Ok(lab.backend().settle(context, &Arc::default(), Ending::Committed).await?)
}

async fn relay_parity(
    lab: &Lab,
    base: &Value,
    (stored, report): &(Stored, CheckResults),
) -> Result {
    let json = serde_json::to_vec(lab.draft(base).await?.plan())?;
    let relayed = Plan::from_json(RuntimeDomain::Provisioning, &json)?;
    lab.apply_draft(lab.draft_plan(relayed).await?).await?;
    let now = lab.stored().await?;
    let same = now.snapshot == stored.snapshot && now.allocations == stored.allocations;
    require(same, "the relayed plan leaves another accepted state")?;
    let verdicts = |report: &CheckResults| {
        let checks = report.checks().iter();
        checks
            .map(|it| (it.subject.clone(), it.expected.clone(), it.verdict, it.strength))
            .collect::<Vec<_>>()
    };
    require(
        verdicts(&lab.verified().await?) == verdicts(report),
        "the relayed plan verifies otherwise",
    )?;
    holds_text(lab, "one").await
}

async fn file_drift(lab: &Lab, base: &Value) -> Result {
    lab.shell(&format!("echo defaced >{FILE}")).await?;
    let file = FILE.parse().expect("a valid path");
    is_reported_and_repaired(lab, base, "an edited file", Subject::File(file)).await
}

async fn drift(lab: &Lab, base: &Value, context: &Context) -> Result {
    // The one change that any backend can be asked for without the runtime's knowing.
    lab.backend().settle(context, &Arc::default(), Ending::Committed).await?;
    is_reported_and_repaired(lab, base, "a lost machine", Subject::Machine).await
}

async fn is_reported_and_repaired(lab: &Lab, base: &Value, what: &str, subject: Subject) -> Result {
    let noticed = lab.verify().await?.failures().any(|check| check.subject == subject);
    require(noticed, format_args!("{what} is not reported"))?;
    require(lab.apply(base).await?.repairs > 0, format_args!("{what} is not among the repairs"))?;
    lab.verified().await?;
    holds_text(lab, "one").await
}
