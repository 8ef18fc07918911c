//! The routes that begin, follow, cancel and settle operations.

use axum::Json;
use axum::http::StatusCode;
use axum::response::IntoResponse;
use plumbline_admission::read_plan;
use plumbline_contracts::operation::{Receipt, Status};
use plumbline_contracts::{Diagnostic, Digest, Plan, RuntimeDomain};
use plumbline_projection::Impact;
use plumbline_runtime::{Binding, Error, Range, Role, Submitted};
use tokio::sync::watch;

use super::call::{Call, apart};
use super::job::{self, End};
use super::rejection::{Answer, Rejection};
use super::upload::Upload;
use crate::api::{Event, Resolution, SubmitQuery};
use crate::view::Outcome;

/// The most diagnostics that a receipt carries.
const MOST_DIAGNOSTICS: usize = 100;

pub(super) async fn submit(mut call: Call, domain: RuntimeDomain) -> Answer {
    let (body, notary) = (call.bytes().await?, call.shared.notary.clone());
    let SubmitQuery { keep_failed, accept_losses } = call.query()?;
    let (mut submitted, body) = apart(async move || {
        let plan = read_plan(domain, &body).map_err(Rejection::undecodable)?;
        let submitted = Submitted::new(&notary, plan)?;
        Ok((submitted, body))
    })
    .await?;
    submitted.keep_failed = keep_failed;
    submitted.accept_losses = accept_losses;
    call.ticket.domain = domain;
    call.claim(submitted.fingerprint().clone())?;
    job::run(call, async move |call, range| {
        match apply(call, range, submitted).await {
            Err(rejection) if rejection.status == StatusCode::FORBIDDEN => {
                Err(unauthorized(call, rejection).await)
            }
            // Only a refusal needs the plan again, so it is read again and not kept.
            Err(rejection) if rejection.status == StatusCode::UNPROCESSABLE_ENTITY => {
                let plan = read_plan(domain, &body).map_err(Rejection::undecodable)?;
                Ok(End::Declined(declined(call, plan, &rejection).into(), rejection))
            }
            applied => applied.map(|outcome| End::Done(Some(outcome))),
        }
    })
    .await
}

async fn apply(call: &Call, range: &mut Range, submitted: Submitted) -> Result<Outcome, Rejection> {
    let (store, binding) = (call.runtime().store(), call.binding(range.record())?);
    let granted = store.authorization(&call.range, submitted.fingerprint()).await?;
    let (upload, origin) = Upload::again(call, granted.as_ref())?;
    let mut materials = upload.materials(call, range.record());
    materials.origin = origin;
    let admitted = range.admit_submitted(&binding, submitted, granted.as_ref(), &materials).await?;
    let applied = range.apply(admitted).await?;
    if let Some(spent) = granted.filter(|it| it.set.is_some() || !it.attachment.is_empty())
        && let Err(error) = store.retire(&call.range, Some(&spent)).await
    {
        // The operation is committed. The rest of its set stays stale, and is refused.
        tracing::warn!(%error, "cannot retire the authorization");
    }
    Ok(Outcome::applied(range, &binding, &applied)?)
}

async fn unauthorized(call: &Call, mut rejection: Rejection) -> Rejection {
    let detail = format!("{} plan is not planner-authorized", call.ticket.domain);
    let reason = std::mem::replace(&mut rejection.problem.detail, detail);
    call.deny(rejection, &reason).await
}

/// The receipt for a plan that was refused before it was journalled.
fn declined(call: &Call, mut plan: Plan, rejection: &Rejection) -> Receipt {
    // A commitment is public, so a plan whose secrets cannot be taken out has that of nothing.
    let commitment = plan.redact().and_then(|_| plan.request_commitment());
    let status = call.ticket.status(&call.range, commitment.unwrap_or_else(|_| Digest::of("")));
    let diagnostics = rejection.problem.failure.iter().flat_map(|failure| &failure.diagnostics);
    let mut receipt = status.receipt();
    receipt.accepted = false;
    receipt.diagnostics = diagnostics.take(MOST_DIAGNOSTICS).map(Diagnostic::portable).collect();
    receipt
}

pub(super) fn recorded_backend(call: &Call, range: &Range) -> Result<Binding, Rejection> {
    call.binding(Some(range.record().ok_or_else(|| Error::NoSuchRange(call.range.clone()))?))
}

pub(super) async fn verify(call: Call) -> Answer {
    call.no_body().await?;
    job::run(call, async |call, range| {
        let report = range.verify(&recorded_backend(call, range)?).await?;
        Ok(End::Done(Some(Outcome::verified(range, &report)?)))
    })
    .await
}

pub(super) async fn renew(mut call: Call, impact: Impact) -> Answer {
    call.no_body().await?;
    let instance = call.instance()?;
    call.claim(Digest::of(instance.as_str()))?;
    job::run(call, async move |call, range| {
        let binding = recorded_backend(call, range)?;
        let applied = range.renew(&binding, &instance, impact).await?;
        Ok(End::Done(Some(Outcome::applied(range, &binding, &applied)?)))
    })
    .await
}

pub(super) async fn destroy(mut call: Call) -> Answer {
    call.no_body().await?;
    call.claim(Digest::of(""))?;
    job::run(call, async |call, range| {
        let store = call.runtime().store();
        // A name that the journal knows is no typing error, so destroying it twice succeeds.
        if range.record().is_some() || store.journal(&call.range, 1).await?.is_empty() {
            range.destroy(&recorded_backend(call, range)?).await?;
        }
        store.retire(&call.range, None).await?;
        Ok(End::Done(None))
    })
    .await
}

pub(super) async fn resolve(mut call: Call) -> Answer {
    let _: Resolution = serde_json::from_slice(&call.bytes().await?).map_err(Rejection::invalid)?;
    let parent = journalled(&call).await?;
    let conflict = || Rejection::new(StatusCode::CONFLICT, "indeterminate resolution conflict");
    if !parent.state.is_final() {
        return Err(conflict());
    }
    call.ticket.domain = parent.domain;
    call.claim(Digest::of(parent.operation_id.as_str())).map_err(|_| conflict())?;
    job::run(call, async move |_, range| {
        if range.resolve(&parent).await? { Ok(End::Done(None)) } else { Err(conflict()) }
    })
    .await
}

/// The operation that the path names. One that has lost its process is settled first.
async fn journalled(call: &Call) -> Result<Status, Rejection> {
    let id = call.operation()?;
    let read = async || {
        let entry = call.runtime().store().operation(&call.range, &id).await?;
        entry.map(|entry| entry.status).ok_or_else(Rejection::no_such_operation)
    };
    let status = read().await?;
    if status.state.is_final() || call.shared.pending.find(&call.range, &id).is_some() {
        return Ok(status);
    }
    call.shared.recover(&call.range).await?;
    read().await
}

/// As in RAES, nobody else learns even that it exists.
async fn own(call: &Call) -> Result<Status, Rejection> {
    let status = Some(journalled(call).await?);
    let own = status.filter(|status| status.context.actor_id == call.ticket.caller.name);
    own.ok_or_else(Rejection::no_such_operation)
}

pub(super) async fn status(call: Call) -> Answer {
    Ok(Json(own(&call).await?).into_response())
}

pub(super) async fn events(call: Call) -> Answer {
    let work = call.shared.pending.find(&call.range, &call.operation()?);
    if let Some(work) = work.filter(|work| work.ticket.caller.name == call.ticket.caller.name) {
        return Ok(job::follow(work.events.subscribe()));
    }
    let status = own(&call).await?;
    if !status.state.is_final() {
        return Err(Rejection::new(StatusCode::CONFLICT, "another process runs the operation"));
    }
    Ok(job::follow(watch::channel(vec![Event::Ended(status.into())]).1))
}

pub(super) async fn cancel(call: Call) -> Answer {
    let may = |actor: &str| call.has_role(Role::Operator) || actor == call.ticket.caller.name;
    if let Some(work) = call.shared.pending.find(&call.range, &call.operation()?)
        && may(&work.ticket.caller.name)
    {
        work.monitor.cancel();
        tracing::info!(cancelled = %work.ticket.id, "asked to stop");
        return Ok(StatusCode::ACCEPTED.into_response());
    }
    let reason = match journalled(&call).await? {
        status if !may(&status.context.actor_id) => return Err(Rejection::no_such_operation()),
        status if status.state.is_final() => format!("the operation has ended: {}", status.state),
        _ => "another process runs the operation".to_owned(),
    };
    Err(Rejection::new(StatusCode::CONFLICT, reason))
}
