//! The work on one copy: building, resetting, verifying and destroying it. Each is an ordinary operation.

use std::sync::Arc;

use jiff::Timestamp;
use plumbline_contracts::{Envelope, RangeName, Resource, RuntimeDomain, Secrets};
use plumbline_projection::{Boot, Reading, Settings};

use super::crash;
use super::holder::own_checkpoints;
use super::phase::is_pristine;
use super::recipe::Recipe;
use super::{Phase, Pool, PoolError, Pools};
use crate::resets::first_failure;
use crate::task::checkpoints_of;
use crate::{Admitted, BackendError, Binding, Ending, Error, Monitor, Options, Range, causes};

impl Pools {
    /// Does the next thing that `copy` needs, if it still needs one. `binding` is made from [`Pool::settings`].
    ///
    /// A copy that fails is given up, and a later task replaces it; only the pool's own failures are errors.
    /// A task that is cancelled, or whose process dies, is due again.
    pub async fn maintain(
        &self,
        name: &RangeName,
        copy: &RangeName,
        binding: Result<Binding, BackendError>,
        monitor: &Monitor,
    ) -> Result<(), PoolError> {
        let mut runtime = self.0.clone();
        runtime.actor = format!("pool:{name}");
        runtime.ticket = None;
        let mut range = runtime.open(copy, monitor).await?;
        // Read only now: whoever held the lock may have done the work.
        let Some(pool) = self.0.store().pools(Some(name)).await?.pop() else { return Ok(()) };
        let Some(phase) = pool.copies.get(copy).filter(|_| pool.is_due(copy, Timestamp::now()))
        else {
            return Ok(());
        };
        let is_to_be_forked = *phase == Phase::Forking && !pool.parents.contains_key(copy);
        let done = match &binding {
            Ok(binding) if is_to_be_forked && range.record().is_none() => {
                return self.fill(name, range, binding).await;
            }
            Ok(binding) => self.work(&pool, phase, &mut range, binding).await,
            Err(error) => Err(BackendError::new(causes(error)).into()),
        };
        let is_to_be_made_or_removed = !phase.is_built();
        let next = match done {
            Err(Error::Cancelled) => return Err(Error::Cancelled.into()),
            done => done.map_err(|error| causes(&error)),
        };
        if let Err(reason) = &next {
            tracing::warn!(pool = %name, %copy, reason, "a copy is given up");
            if !is_to_be_made_or_removed {
                range.say(&format!("`{copy}` is replaced: {reason}"));
            }
        }
        let record = |pool: &mut Pool| {
            match &next {
                Ok(next) => pool.advance(copy, phase, next.as_ref()),
                Err(reason) if is_to_be_made_or_removed => {
                    pool.fail(copy, reason, Timestamp::now())
                }
                Err(reason) => pool.give_up(copy, reason),
            }
            Ok(())
        };
        self.change(name, record).await
    }

    /// Returns the copy's next phase, or none if it is gone.
    async fn work(
        &self,
        pool: &Pool,
        phase: &Phase,
        range: &mut Range,
        binding: &Binding,
    ) -> Result<Option<Phase>, Error> {
        if matches!(phase, Phase::Resetting { .. } | Phase::Removing) {
            range.forget_runs().await?;
        }
        match (phase, range.record()) {
            (Phase::Building, None) => self.build(pool, range, binding).await?,
            // A fork that is found like this has failed, or has lost its process.
            (Phase::Removing | Phase::Forking, None) => return Ok(None),
            (Phase::Removing | Phase::Forking, Some(_)) => {
                return range.destroy(binding).await.map(|()| None);
            }
            // Its memory and its disks hold a value that the next lease must not have.
            (Phase::Resetting { .. }, Some(_)) if serves_one_run(range)? => {
                return range.destroy(binding).await.map(|()| None);
            }
            (&Phase::Resetting { revision }, Some(record)) if record.revision == revision => {
                for name in own_checkpoints(range) {
                    range.forget_checkpoint(binding, Some(&name)).await?;
                }
                if starts_afresh(pool, range)? {
                    range.rebuild(binding).await?;
                } else if range.reset(binding, None).await?.checkpoint.is_none() {
                    // It has no checkpoint, so every later reset would be a rebuild too.
                    prepare_for_resets(pool, range, binding).await?;
                }
            }
            (&Phase::Ready { revision, .. }, record) if is_pristine(record, revision) => {
                if let Some(drift) = first_failure(&range.verify(binding).await?) {
                    let blueprint = range.existing()?.blueprint()?;
                    let crash = crash::find(range, binding, blueprint, &range.secrets).await;
                    let drift = BackendError::new(format!("it has drifted ({drift})"));
                    return Err(crash.ok().flatten().unwrap_or(drift).into());
                }
            }
            (&Phase::Ready { revision, .. }, record) => {
                return Ok(Some(Phase::spoiled(record, revision)));
            }
            // Its building was cut short, or somebody has changed or destroyed it.
            _ => return Ok(Some(Phase::Removing)),
        }
        readiness(range).await.map(Some)
    }

    async fn build(&self, pool: &Pool, range: &mut Range, binding: &Binding) -> Result<(), Error> {
        let again = |why| BackendError::new(format!("{why}; destroy the pool and create it again"));
        let state_key = self.0.state_key()?;
        let sealed = self.0.store().recipe(&pool.name).await?;
        let recipe = sealed.and_then(|sealed| Recipe::from_bytes(state_key.unseal(&sealed)?));
        let recipe = recipe.ok_or_else(|| again("the key that sealed its scenario is lost"))?;
        let files = self.0.scratch()?;
        let (plan, materials) = recipe.unpack(files.path())?;
        let draft = range.draft_plan(binding, plan, &materials).await?;
        if state_key.whole(&draft)? != pool.fingerprint {
            return Err(again("an image has changed since the pool was made").into());
        }
        // What has failed is kept until its log has been read.
        let options = Options { keep_failed: true, ..Options::default() };
        let admitted = range.admit(binding, draft, options).await?;
        let built = apply_unless_it_crashes(pool, range, binding, admitted).await;
        if built.is_err() && range.record().is_some() {
            range.context.monitor = Monitor::default();
            // The copy is given up next, and a removal that fails then is told of.
            let _ = discard(range, binding).await;
        }
        built
    }
}

/// The phase of a copy that has just been verified. It fails if the copy cannot be leased.
pub(super) async fn readiness(range: &Range) -> Result<Phase, Error> {
    let record = range.runtime.store().record(&range.context.range).await?;
    let revision = record.as_ref().map_or(0, |record| record.revision);
    if !is_pristine(record.as_ref(), revision) {
        let reason = "it is not verified, or somebody was let in before its checkpoint";
        return Err(BackendError::new(reason).into());
    }
    Ok(Phase::Ready { revision, verified_at: Timestamp::now() })
}

/// Removes what a failed build has kept. An apply that was never committed is only undone.
async fn discard(range: &mut Range, binding: &Binding) -> Result<(), Error> {
    if range.in_doubt || range.existing()?.stored().snapshot.envelope.is_some() {
        return range.destroy(binding).await;
    }
    range.settle(binding, &Secrets::new(), Ending::Abandoned).await?;
    range.forget().await
}

async fn apply_unless_it_crashes(
    pool: &Pool,
    range: &mut Range,
    binding: &Binding,
    admitted: Admitted,
) -> Result<(), Error> {
    let blueprint = Arc::clone(admitted.plan().blueprint());
    let secrets = admitted.plan().secrets().clone();
    let built = match range.apply(admitted).await {
        Ok(_) => prepare_for_resets(pool, range, binding).await,
        Err(error) => Err(error),
    };
    let may_have_crashed = match &built {
        Ok(()) => crash::may_go_unchecked(&blueprint),
        Err(error) => matches!(error, Error::Refused(_) | Error::Drifted(_)),
    };
    if !may_have_crashed {
        return built;
    }
    match crash::find(range, binding, &blueprint, &secrets).await {
        Ok(Some(crash)) => Err(crash.into()),
        looked => built.and(looked.map(drop)),
    }
}

async fn prepare_for_resets(
    pool: &Pool,
    range: &mut Range,
    binding: &Binding,
) -> Result<(), Error> {
    let needs_none = serves_one_run(range)? || starts_afresh(pool, range)?;
    if checkpoints_of(binding.backend()).is_ok() && !needs_none {
        range.checkpoint(binding, None).await?;
    }
    Ok(())
}

/// Whether the copy is reset by rebuilding it. A container's checkpoint has no processes, so a reset to one
/// would run each entry point again over what its first run left, and no lease would get what the first did.
fn starts_afresh(pool: &Pool, range: &Range) -> Result<bool, Error> {
    let accepted = range.existing()?;
    let runs_an_image =
        accepted.blueprint()?.instances.values().any(|it| it.node.boot != Boot::Appliance);
    Ok(!pool.fork && runs_an_image && accepted.envelope().runs_containers())
}

/// Whether the range has a generated value that is to be made anew for each run.
fn serves_one_run(range: &Range) -> Result<bool, Error> {
    let accepted = range.existing()?;
    let resources = accepted.stored().snapshot.resources(RuntimeDomain::Provisioning);
    Ok(has_values_for_one_run(resources, accepted.envelope()))
}

pub(super) fn has_values_for_one_run<'a>(
    resources: impl IntoIterator<Item = &'a Resource>,
    envelope: &Envelope,
) -> bool {
    // What cannot be read is not reused.
    let Ok(reading) = Reading::of(resources) else { return true };
    reading.artifacts(&Settings::of(envelope)).iter().any(|artifact| artifact.for_one_run)
}
