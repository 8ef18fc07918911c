//! The one path that every operation takes: admit, journal, act, observe, admit again, commit, clean up.

use std::collections::BTreeSet;
use std::sync::Arc;

use plumbline_admission::AdmittedSnapshot;
use plumbline_contracts::observed::Observations;
use plumbline_contracts::operation::{State, Status};
use plumbline_contracts::{Address, Diagnostic, RuntimeDomain, Secrets, Severity};

use crate::now;
use crate::range::was_visited;
use crate::scrub::{scrubbed, without_secrets};
use crate::task::{Save, Task};
use crate::{
    Admitted, Binding, Commit, Context, Ending, Error, Intent, Range, Record, Setup, StoreError,
    Survey, Verification, blobs, causes, random,
};

impl Range {
    /// Carries out an admitted plan. Accepted state becomes what this returns, or stays exactly as it was.
    #[tracing::instrument(skip_all, fields(range = %self.context.range))]
    pub async fn apply(&mut self, mut admitted: Admitted) -> Result<AdmittedSnapshot, Error> {
        if admitted.range != self.context.range || admitted.revision != self.revision() {
            return Err(Error::Superseded);
        }
        self.runtime.require_lease(&self.context.range).await?;
        self.context.disk_parts = self.runtime.disk_parts(&self.context.range).await?;
        let inherits = self.spare_volumes(&mut admitted).await?;
        let Admitted { binding, plan, .. } = &admitted;
        // Forks have passed a preflight of their own, all together.
        if !matches!(admitted.task, Task::Fork(_)) {
            let preflight = binding.backend.preflight(&self.context, plan).await;
            preflight.map_err(|error| scrubbed(error, plan.secrets()))?;
        }
        self.make_way_for(&admitted).await?;
        self.settle_earlier(&admitted).await?;
        let setup = self.setup_after(&admitted);
        let (mut status, follows) = self.begin(&admitted, &setup).await?;
        tracing::info!(operation = %status.operation_id, "journalled");

        let committed = match self.realize(&admitted, inherits).await {
            Ok(snapshot) => self.commit(&admitted, snapshot, setup, status.clone(), follows).await,
            Err(error) => Err(error),
        };
        match committed {
            Ok(snapshot) => match self.clean_up(&admitted, Ending::Committed).await {
                Ok(()) => Ok(snapshot),
                Err(cause) => Err(self.not_cleaned_up(None, cause).await),
            },
            Err(unconfirmed @ Error::Unconfirmed(_)) => Err(unconfirmed),
            Err(failure) => Err(self.fail(&admitted, &mut status, failure).await),
        }
    }

    /// Keeps the operation from overwriting what participants may have left on volumes that outlive it.
    ///
    /// Returns whether it takes up a volume or a machine that an entered range has left behind.
    async fn spare_volumes(&self, admitted: &mut Admitted) -> Result<bool, Error> {
        let Admitted { binding, plan, task, .. } = admitted;
        let inherits = match task {
            Task::Fork(source) => Ok(source.entered),
            _ => binding.backend.inherits_entered_volume(&self.context, plan).await,
        };
        let inherits = inherits.map_err(|error| scrubbed(error, plan.secrets()))?;
        if inherits || self.is_entered().await? {
            match task {
                Task::Apply => plan.spare_what_volumes_hold(),
                Task::Save(_) => {}
                _ => plan.spare_what_retained_volumes_hold(),
            }
        }
        Ok(inherits)
    }

    /// Cleans up after an operation that was cut short, so that this one cannot take the disks which that one
    /// set aside for its own: it would bring back one that a commit has replaced, or drop one that is accepted.
    pub(crate) async fn settle_earlier(&mut self, admitted: &Admitted) -> Result<(), Error> {
        if self.in_doubt {
            self.reload().await?;
            if admitted.revision != self.revision() {
                return Err(Error::Superseded);
            }
        }
        match self.record().and_then(|record| record.unsettled) {
            Some(Ending::Committed) => self.clean_up(admitted, Ending::Committed).await,
            // Nothing is brought back only to be destroyed.
            Some(Ending::Abandoned) if !admitted.plan.blueprint().is_empty() => {
                // What cannot come back may be just what this plan is to mend.
                if let Err(error) = self.clean_up(admitted, Ending::Abandoned).await {
                    self.say(&format!(
                        "the last operation is not wholly undone: {}",
                        causes(&error)
                    ));
                }
                Ok(())
            }
            _ => Ok(()),
        }
    }

    /// The same, but a failure that cannot be undone is an error. What takes the range as it is must not accept its work.
    pub(crate) async fn settle_wholly(&mut self, admitted: &Admitted) -> Result<(), Error> {
        if self.in_doubt {
            self.reload().await?;
        }
        match self.record().and_then(|record| record.unsettled) {
            Some(ending) => self
                .clean_up(admitted, ending)
                .await
                .map_err(|cause| Error::NotCleanedUp { failure: None, cause: cause.into() }),
            None => Ok(()),
        }
    }

    fn setup_after(
        &self,
        Admitted { binding, plan, exercise, origin, task, .. }: &Admitted,
    ) -> Setup {
        let before = match task {
            Task::Fork(source) => Some(&source.setup),
            _ => self.record().map(|record| &record.setup).filter(|it| !it.is_unfinished_fork),
        };
        let not_executed = origin.not_executed.as_ref().or(before.map(|it| &it.not_executed));
        let participants = origin.exercise.as_ref().map(|it| &it.participants);
        let participants = participants.or(before.map(|it| &it.participants));
        let awaited = origin.followed_by.as_ref().or(before.map(|it| &it.awaited_plans));
        let mut awaited_plans = awaited.cloned().unwrap_or_default();
        let applied = [plan.plan()].into_iter().chain(&exercise.plans).map(|it| it.domain);
        let applied: Vec<_> = applied.collect();
        awaited_plans.retain(|domain| !applied.contains(domain));
        let is_of_the_exercise = plan.plan().domain != RuntimeDomain::Provisioning;
        let has_scenario_exercise = match &origin.exercise {
            Some(wanted) => wanted.has_entries(),
            None if is_of_the_exercise && plan.plan().changes().next().is_some() => false,
            None => before.is_some_and(|it| it.has_scenario_exercise),
        };
        Setup {
            participants: participants.cloned().unwrap_or_default(),
            awaited_plans,
            has_scenario_exercise,
            settings: binding.settings.clone(),
            envelope: plan.envelope().clone(),
            file: origin.file.clone().or_else(|| before?.file.clone()),
            not_executed: not_executed.cloned().unwrap_or_default(),
            sealed_variables: before.map(|it| it.sealed_variables.clone()).unwrap_or_default(),
            fork_of: before.and_then(|it| it.fork_of.clone()),
            is_unfinished_fork: matches!(task, Task::Fork(_)),
            restored_as_is: task.restored_as_is(before.is_some_and(|it| it.restored_as_is)),
            stopped: plan.stopped().clone(),
        }
    }

    /// Returns the operation, and the revision that it follows.
    async fn begin(&mut self, admitted: &Admitted, setup: &Setup) -> Result<(Status, u64), Error> {
        let plan = &admitted.plan;
        let store = self.runtime.store();
        let name = &self.context.range;
        let mut intent = Intent {
            inputs: plan.inputs().digest()?,
            revision: match self.revision() {
                Some(revision) => revision,
                // A name's revisions go on from where its last range left them.
                None => store.revision(name).await?,
            },
            touched: touched_by(admitted),
            claim: None,
            checkpoint_action: admitted.task.checkpoint_action(),
            purpose: admitted.purpose(),
        };
        let commitment = plan.plan().request_commitment()?;
        let mut status = Status::running(
            random::bytes().into(),
            name,
            plan.plan().domain,
            &self.runtime.actor,
            commitment,
            now(),
        );
        self.runtime.stamp(&mut status, &mut intent, admitted.is_a_step);
        // A fork's plan starts from its parent's state, but a failure must leave nothing of it.
        let accepted = self.baseline(&admitted.binding)?;
        self.in_doubt = true;
        store.begin(name, setup, &status, &intent).await?;
        self.runtime.announce(&status);
        let record = self.stored_record().await?;
        self.in_doubt = false;
        let follows = record.revision;
        self.context.entered = record.entered;
        self.accepted = Some((record, accepted));
        Ok((status, follows))
    }

    pub(crate) async fn stored_record(&self) -> Result<Record, Error> {
        self.runtime.record(&self.context.range).await
    }

    async fn realize(
        &mut self,
        admitted: &Admitted,
        inherits_entered_volume: bool,
    ) -> Result<AdmittedSnapshot, Error> {
        let Admitted { binding: Binding { backend, .. }, plan, .. } = admitted;
        let failed = |error| scrubbed(error, plan.secrets());
        blobs::import(&self.context.blobs, &admitted.origins)?;
        if self.context.monitor.is_cancelled() {
            return Err(Error::Cancelled);
        }
        if let Task::Fork(source) = &admitted.task {
            self.vault.inherit(&source.vault)?;
            blobs::link_all(&source.context.blobs, &self.context.blobs)?;
            self.context.entered = source.entered;
        }
        if inherits_entered_volume {
            self.runtime.store().enter(&self.context.range).await?;
        }
        let proposal = admitted.task.carry_out(&**backend, &self.context, plan).await;
        let mut candidate = plan.review(proposal.map_err(failed)?)?;
        if admitted.task.resets(plan) {
            candidate = candidate.without_results();
        }
        // Drawn only now, so that nothing observed before the backend had finished can answer it.
        let survey = Survey::new(
            Arc::clone(candidate.blueprint()),
            Arc::clone(plan.previous()),
            random::bytes().into(),
        );
        let observations = if admitted.provisions() {
            backend.observe(&self.context, &survey).await.map_err(failed)?
        } else {
            Observations::default()
        };
        let is_entered = match &admitted.task {
            Task::Save(_) => was_visited(&observations),
            Task::Fork(source) => source.was_entered_since(&self.runtime, &**backend).await?,
            _ => false,
        };
        if is_entered {
            self.runtime.store().enter(&self.context.range).await?;
        }
        self.record_exercise(admitted, candidate.admit(&survey.challenge, &observations)?).await
    }

    async fn commit(
        &mut self,
        admitted: &Admitted,
        snapshot: AdmittedSnapshot,
        mut setup: Setup,
        mut status: Status,
        follows: u64,
    ) -> Result<AdmittedSnapshot, Error> {
        let remarks = snapshot.diagnostics().iter().cloned().chain(admitted.task.remark());
        status.finish(State::Succeeded, &remarks.collect::<Vec<_>>(), now());
        status.changed_addresses = snapshot.changed_addresses().to_vec();
        let verification = admitted.provisions().then(|| Verification::of(snapshot.report()));
        let saved = self.saved_by(admitted, &snapshot).await?;
        let checkpoints = self.checkpoints_after(admitted, saved.as_ref());
        setup.is_unfinished_fork = false;
        let entered = admitted.task.entered(&admitted.plan);
        let sealed_secrets = &self.vault.seal(admitted.plan.secrets())?;
        self.seal_variables(&admitted.origin, &mut setup)?;
        let commit = Commit {
            admitted: &snapshot,
            follows,
            setup: &setup,
            sealed_secrets,
            status: &status,
            verification: verification.as_ref(),
            checkpoints: &checkpoints,
            entered,
        };
        if let Err(cause) = self.runtime.store().commit(&self.context.range, commit).await {
            self.confirm(follows, cause).await?;
        }
        tracing::info!(operation = %status.operation_id, "committed");

        // Nothing may fail from here on: a failure would undo on the host what the store has accepted.
        let entered = self.stored_record().await.map_or(true, |record| record.entered);
        if let Some((record, baseline)) = &mut self.accepted {
            record.checkpoints = checkpoints;
            record.entered = entered;
            record.revision = follows + 1;
            record.setup = setup;
            *baseline = snapshot.state().clone();
            if let Some(verification) = verification {
                record.suspects.clone_from(&verification.failed);
                record.verification = Some(verification);
                record.unsettled = Some(Ending::Committed);
            }
        }
        self.secrets.clone_from(admitted.plan.secrets());
        if let Task::Save(Save { name: None, .. }) = admitted.task {
            self.passing = saved;
        }
        Ok(snapshot)
    }

    /// Passes if the commit that failed with `cause` was made all the same.
    pub(crate) async fn confirm(&mut self, follows: u64, cause: StoreError) -> Result<(), Error> {
        match self.stored_record().await {
            Ok(record) if record.revision == follows => Err(cause.into()),
            // The lock is ours, so no other commit can have moved it.
            Ok(record) if record.revision == follows + 1 => {
                self.say(&format!("the store made the commit, but reported: {}", causes(&cause)));
                Ok(())
            }
            _ => {
                self.in_doubt = true;
                Err(Error::Unconfirmed(cause))
            }
        }
    }

    /// Journals `failure`, removes what the operation made, and returns what the caller should hear.
    async fn fail(
        &mut self,
        admitted: &Admitted,
        status: &mut Status,
        mut failure: Error,
    ) -> Error {
        let partial =
            if let Error::Backend(error) = &mut failure { error.partial.take() } else { None };
        let partial = partial.map(|snapshot| without_secrets(*snapshot, admitted.plan.secrets()));
        tracing::warn!(operation = %status.operation_id, %failure, "failed");
        let mut cleaned = if admitted.keep_failed {
            Ok(())
        } else {
            self.clean_up(admitted, Ending::Abandoned).await
        };
        let state = if matches!(failure, Error::Cancelled) && cleaned.is_ok() {
            State::Cancelled
        } else {
            State::Failed
        };
        let mut diagnostics = failure.diagnostics(&format!("runtime.apply.{}", status.domain));
        diagnostics.extend(admitted.task.remark());
        status.finish(state, &diagnostics, now());
        let ended = self.runtime.store().end(&self.context.range, status, partial.as_ref()).await;
        self.in_doubt |= ended.is_err();
        cleaned = cleaned.and(ended.map_err(Error::from));
        if cleaned.is_ok() && !admitted.keep_failed && admitted.revision.is_none() {
            cleaned = self.forget().await;
        }
        match cleaned {
            Ok(()) => failure,
            Err(cause) => self.not_cleaned_up(Some(failure), cause).await,
        }
    }

    /// Adds to the last operation's status that cleaning up after it failed, and returns the same for the caller.
    pub(crate) async fn not_cleaned_up(&self, failure: Option<Error>, cause: Error) -> Error {
        let error = Error::NotCleanedUp { failure: failure.map(Box::new), cause: cause.into() };
        let store = self.runtime.store();
        let name = &self.context.range;
        let reason = causes(&error);
        tracing::warn!(reason, "not cleaned up");
        let remark =
            Diagnostic::new(Severity::Warning, "runtime.not-cleaned-up", "runtime.apply", reason);
        let add = async {
            let last = store.journal(name, 1).await?.pop();
            let Some(mut last) = last.filter(|it| it.status.state.is_final()) else {
                return Ok(());
            };
            last.status.diagnostics.push(remark.portable());
            store.end(name, &last.status, last.partial.as_ref()).await
        };
        if let Err(error) = add.await {
            tracing::warn!(error = causes(&error), "cannot journal that");
        }
        error
    }

    async fn clean_up(&mut self, admitted: &Admitted, ending: Ending) -> Result<(), Error> {
        if !admitted.provisions() {
            return Ok(());
        }
        self.settle(&admitted.binding, admitted.plan.secrets(), ending).await
    }

    /// Has the host hold only what is accepted. `secrets` are kept out of any error.
    pub(crate) async fn settle(
        &mut self,
        binding: &Binding,
        secrets: &Secrets,
        ending: Ending,
    ) -> Result<(), Error> {
        let accepted = self.baseline(binding)?;
        // With no blueprint to keep, a sweep would take the whole range.
        let Ok(blueprint) = accepted.blueprint() else { return Ok(()) };
        let monitor = self.context.monitor.renewed();
        let context =
            Context { monitor, stopped: accepted.stopped().clone(), ..self.context.clone() };
        // A checkpoint that cannot be removed must not keep the guests paused.
        let swept = self.sweep_checkpoints(binding, &context).await;
        let settled = binding.backend.settle(&context, blueprint, ending).await;
        settled.map_err(|error| scrubbed(error, secrets))?;
        swept?;
        blobs::prune(&context.blobs, &accepted.stored().inputs)?;
        // So that a kill leaves the next operation to remove what was saved for forks.
        if self.passing.is_some() {
            return Ok(());
        }
        self.mark_settled().await
    }

    pub(crate) async fn mark_settled(&mut self) -> Result<(), Error> {
        self.runtime.store().settled(&self.context.range).await?;
        self.accepted.iter_mut().for_each(|(record, _)| record.unsettled = None);
        Ok(())
    }
}

/// What is suspect from now until the range is observed again.
fn touched_by(admitted: &Admitted) -> BTreeSet<Address> {
    let plan = &admitted.plan;
    if !admitted.provisions() {
        return BTreeSet::new();
    }
    let mut touched: BTreeSet<_> = plan.plan().changes().map(|it| it.address().clone()).collect();
    touched.extend(plan.repairs().iter().map(|check| check.address.clone()));
    // Whatever is not named may still be harmed by an operation that fails.
    let is_about_all = touched.is_empty() || admitted.task.checkpoint_action().is_some();
    let instances = plan.blueprint().instances.values().filter(|it| !plan.passes_over(&it.name));
    if is_about_all {
        touched.extend(instances.map(|it| it.node.address.clone()));
    }
    if touched.is_empty() {
        touched.extend(plan.blueprint().networks.keys().cloned());
    }
    touched
}
