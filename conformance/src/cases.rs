//! The cases. Admission judges each apply and each verification; these add what it cannot see in one.

use std::sync::Arc;

use plumbline_admission::{CheckResults, Stored, Subject};
use plumbline_contracts::{Digest, Plan, RuntimeDomain};
use plumbline_runtime::{Context, Ending};
use serde_json::Value;

use crate::Case;
use crate::lab::{Lab, Result, require};
use crate::scenario::{self, FILE, FIRST, SECOND};

/// Starts a process that only a restart of the node would end.
const LEAVE_A_WITNESS: &str = "sleep 86400 </dev/null >/dev/null 2>&1 & echo $! >/tmp/witness";
const FIND_THE_WITNESS: &str =
    "grep -q 86400 /proc/$(cat /tmp/witness)/cmdline && echo alive || true";

/// Notes each case in `tried` before it is.
pub(crate) async fn all(lab: &Lab, tried: &mut Vec<Case>) -> Result {
    let base = scenario::of(lab.envelope(), &[FIRST], "one");

    tried.push(Case::Apply);
    let built = apply(lab, &base).await?;
    let context = lab.context().await?;
    tried.push(Case::NoOp);
    no_op(lab, &base, &built.0).await?;
    tried.push(Case::Update);
    update(lab, &context).await?;
    tried.push(Case::Refusal);
    refusal(lab, &context).await?;
    lab.verified().await?;
    tried.push(Case::Destroy);
    destroy(lab, &context).await?;

    tried.push(Case::RelayParity);
    relay_parity(lab, &base, &built).await?;
    tried.push(Case::Drift);
    drift(lab, &base, &context).await?;

    // Both again, now with a range that was repaired and with none at all.
    tried.push(Case::Destroy);
    destroy(lab, &context).await?;
    tried.pop();
    tried.push(Case::Refusal);
    refusal(lab, &context).await?;
    tried.pop();
    Ok(())
}

async fn apply(lab: &Lab, base: &Value) -> Result<(Stored, CheckResults)> {
    lab.apply(base).await?;
    let report = lab.verified().await?;
    holds_text(lab, "one").await?;
    lab.shell(LEAVE_A_WITNESS).await?;
    Ok((lab.stored().await?, report))
}

async fn holds_text(lab: &Lab, text: &str) -> Result {
    if !scenario::has_files(lab.envelope()) {
        return Ok(());
    }
    let found = lab.shell(&format!("cat {FILE}")).await?;
    require(
        found.as_ref().is_none_or(|it| it == text),
        format_args!("{FILE} holds {found:?}, not {text:?}"),
    )
}

async fn kept_running(lab: &Lab, booted: &[String]) -> Result {
    let witness = lab.shell(FIND_THE_WITNESS).await?;
    let kept = witness.is_none_or(|it| it == "alive") && booted.iter().all(|name| name != FIRST);
    require(kept, "a node was restarted although nothing asked for that")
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
    forged
        .envelope
        .iter_mut()
        .for_each(|envelope| envelope.digest = Digest::of("another envelope"));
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

async fn drift(lab: &Lab, base: &Value, context: &Context) -> Result {
    let edit = format!("echo defaced >{FILE}");
    if scenario::has_files(lab.envelope()) && lab.shell(&edit).await?.is_some() {
        let file = FILE.parse().expect("a valid path");
        is_reported_and_repaired(lab, base, "an edited file", Subject::File(file)).await?;
    }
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
