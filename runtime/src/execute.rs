//! The one path that every operation takes: admit, journal, act, observe, admit again, commit, clean up.

use std::sync::Arc;

use plumbline_admission::{AdmittedPlan, AdmittedSnapshot, Refusal, scrub};
use plumbline_contracts::observed::Observations;
use plumbline_contracts::operation::{State, Status};
use plumbline_contracts::{
    Action, Diagnostic, RangeName, RuntimeDomain, Secrets, Severity, Snapshot, authorized_keys,
};
use plumbline_projection::{Fault, FaultKind, Placement};
use serde_json::Value;

use crate::blobs::{self, Origins};
use crate::episodes::Work;
use crate::runtime::now;
use crate::{
    BackendError, Binding, Commit, Context, Draft, Ending, Error, Intent, Range, Record, Setup,
    StoreError, Survey, Verification, causes, random,
};

/// How a plan is applied.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Options {
    /// Move the range to the backend's envelope from the one that it was built under.
    pub rebind: bool,
    /// Leave drift in guests alone, and only report it.
    pub no_repair: bool,
    /// After a failure, leave what the operation made, to be looked at. The next apply or destroy removes it.
    pub keep_failed: bool,
}

/// An admitted plan, ready for [`Range::apply`].
pub struct Admitted {
    pub(crate) binding: Binding,
    pub(crate) plan: AdmittedPlan,
    pub(crate) work: Work,
    pub(crate) range: RangeName,
    /// The revision that it was admitted against, if the range existed.
    pub(crate) revision: Option<u64>,
    pub(crate) origins: Origins,
    pub(crate) keep_failed: bool,
}

impl Admitted {
    pub(crate) fn new(range: &Range, binding: Binding, plan: AdmittedPlan) -> Self {
        Self {
            binding,
            plan,
            work: Work::Apply,
            range: range.context.range.clone(),
            revision: range.revision(),
            origins: Origins::new(),
            keep_failed: false,
        }
    }

    /// The plan, with its blueprint, its cost and its repairs.
    pub fn plan(&self) -> &AdmittedPlan {
        &self.plan
    }

    fn provisions(&self) -> bool {
        self.plan.plan().domain == RuntimeDomain::Provisioning
    }
}

impl Range {
    fn revision(&self) -> Option<u64> {
        self.record().map(|record| record.revision)
    }

    /// Has admission judge `draft`, then observes the range to find what must be repaired. There is no effect.
    pub async fn admit(
        &self,
        binding: &Binding,
        draft: Draft,
        options: Options,
    ) -> Result<Admitted, Error> {
        let baseline = self.baseline(binding)?;
        let (mut request, mut pinned) = draft.into_request(self, &baseline)?;
        // Another backend cannot see what this one built, and so could never remove it.
        request.rebind =
            options.rebind && baseline.envelope().backend() == binding.target.envelope().backend();
        let mut plan = binding.target.admit(&baseline, request).map_err(|refusal| {
            let first = &refusal.first().diagnostic;
            let cause =
                pinned.unresolved.iter().position(|fault| fault.address.as_str() == first.address);
            match cause.filter(|_| first.code == "runtime.plan-redacted") {
                Some(i) => Error::Input(pinned.unresolved.swap_remove(i)),
                None => Error::Refused(refusal),
            }
        })?;
        // An interrupted first apply leaves no entry for admission to hold against the backend.
        if baseline.envelope().backend() != binding.target.envelope().backend() {
            return Err(Error::OtherBackend(baseline.envelope().backend().to_owned()));
        }
        keys_are_public(&plan)?;
        binding.backend.validate(&plan).map_err(|error| scrubbed(error, plan.secrets()))?;
        if plan.plan().domain == RuntimeDomain::Provisioning && !plan.previous().is_empty() {
            plan = plan.with_drift(&self.observe(binding, &baseline).await?, !options.no_repair);
        }
        Ok(Admitted {
            origins: pinned.origins,
            keep_failed: options.keep_failed,
            ..Admitted::new(self, binding.clone(), plan)
        })
    }

    /// Carries out an admitted plan. Accepted state becomes what this returns, or stays exactly as it was.
    #[tracing::instrument(skip_all, fields(range = %self.context.range))]
    pub async fn apply(&mut self, admitted: Admitted) -> Result<AdmittedSnapshot, Error> {
        if admitted.range != self.context.range || admitted.revision != self.revision() {
            return Err(Error::Superseded);
        }
        let Admitted { binding, plan, .. } = &admitted;
        binding
            .backend
            .preflight(&self.context, plan)
            .await
            .map_err(|error| scrubbed(error, plan.secrets()))?;
        self.settle_earlier(&admitted).await?;
        let setup = Setup { settings: binding.settings.clone(), envelope: plan.envelope().clone() };
        let (mut status, follows) = self.begin(&admitted, &setup).await?;
        tracing::info!(operation = %status.operation_id, "journalled");

        let committed = match self.realize(&admitted).await {
            Ok(snapshot) => self.commit(&admitted, snapshot, &setup, status.clone(), follows).await,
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

    /// Returns the operation, and the revision that it follows.
    async fn begin(&mut self, admitted: &Admitted, setup: &Setup) -> Result<(Status, u64), Error> {
        let (plan, episode) = (&admitted.plan, admitted.work.episode());
        let (store, name) = (self.runtime.store(), &self.context.range);
        let changing =
            plan.plan().operations.iter().filter(|operation| operation.action != Action::Unchanged);
        let touched = changing
            .map(|operation| operation.address())
            .chain(plan.repairs().iter().map(|check| &check.address))
            .chain(
                episode
                    .iter()
                    .flat_map(|_| plan.blueprint().instances.values().map(|it| &it.node.address)),
            );
        let touched = touched
            .filter(|_| plan.plan().domain == RuntimeDomain::Provisioning)
            .cloned()
            .collect();
        let mut intent = Intent {
            inputs: plan.inputs().digest()?,
            revision: match self.revision() {
                Some(revision) => revision,
                // A name's revisions go on from where its last range left them.
                None => store.revision(name).await?,
            },
            touched,
            claim: None,
            episode,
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
        self.runtime.stamp(&mut status, &mut intent);
        self.in_doubt = true;
        store.begin(name, setup, &status, &intent).await?;
        self.runtime.announce(&status);
        let record = self.stored_record().await?;
        self.in_doubt = false;
        let follows = record.revision;
        self.accepted = Some((record, plan.baseline().clone()));
        Ok((status, follows))
    }

    pub(crate) async fn stored_record(&self) -> Result<Record, Error> {
        let name = &self.context.range;
        self.runtime.store().record(name).await?.ok_or_else(|| Error::NoSuchRange(name.clone()))
    }

    async fn realize(&self, admitted: &Admitted) -> Result<AdmittedSnapshot, Error> {
        let Admitted { binding: Binding { backend, .. }, plan, .. } = admitted;
        let failed = |error| scrubbed(error, plan.secrets());
        blobs::import(&self.context.blobs, &admitted.origins)?;
        if self.context.monitor.is_cancelled() {
            return Err(Error::Cancelled);
        }
        let proposal = admitted.work.carry_out(&**backend, &self.context, plan).await;
        let candidate = plan.review(proposal.map_err(failed)?)?;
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
        Ok(candidate.admit(&survey.challenge, &observations)?)
    }

    async fn commit(
        &mut self,
        admitted: &Admitted,
        snapshot: AdmittedSnapshot,
        setup: &Setup,
        mut status: Status,
        follows: u64,
    ) -> Result<AdmittedSnapshot, Error> {
        let remarks = snapshot.diagnostics().iter().cloned().chain(admitted.work.remark());
        status.finish(State::Succeeded, &remarks.collect::<Vec<_>>(), now());
        status.changed_addresses = snapshot.changed_addresses().to_vec();
        let verification = admitted.provisions().then(|| Verification::of(snapshot.report()));
        let checkpoints = self.checkpoints_after(admitted, &snapshot).await?;
        let entered = admitted.work.entered(&admitted.plan);
        let sealed_secrets = &self.vault.seal(admitted.plan.secrets())?;
        let commit = Commit {
            admitted: &snapshot,
            follows,
            setup,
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
        let entered = match entered {
            Some(_) => Some(self.stored_record().await.map_or(true, |record| record.entered)),
            None => None,
        };
        if let Some((record, baseline)) = &mut self.accepted {
            (record.checkpoints, record.entered) = (checkpoints, entered.unwrap_or(record.entered));
            (record.revision, record.setup, *baseline) =
                (follows + 1, setup.clone(), snapshot.state().clone());
            if let Some(verification) = verification {
                (record.suspects, record.verification) =
                    (verification.failed.clone(), Some(verification));
                record.unsettled = Some(Ending::Committed);
            }
        }
        self.secrets.clone_from(admitted.plan.secrets());
        Ok(snapshot)
    }

    /// Passes if the commit that failed with `cause` was made all the same.
    async fn confirm(&mut self, follows: u64, cause: StoreError) -> Result<(), Error> {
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
        if self.context.monitor.is_cancelled() {
            failure = Error::Cancelled;
        }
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
        diagnostics.extend(admitted.work.remark());
        status.finish(state, &diagnostics, now());
        let ended = self.runtime.store().end(&self.context.range, status, partial.as_ref()).await;
        self.in_doubt |= ended.is_err();
        cleaned = cleaned.and(ended.map_err(Error::from));
        if cleaned.is_ok() && !admitted.keep_failed && admitted.revision.is_none() {
            cleaned = self.vacate().await;
        }
        match cleaned {
            Ok(()) => failure,
            Err(cause) => self.not_cleaned_up(Some(failure), cause).await,
        }
    }

    /// Adds to the last operation's status that cleaning up after it failed, and returns the same for the caller.
    pub(crate) async fn not_cleaned_up(&self, failure: Option<Error>, cause: Error) -> Error {
        let error = Error::NotCleanedUp { failure: failure.map(Box::new), cause: cause.into() };
        let (store, name, reason) = (self.runtime.store(), &self.context.range, causes(&error));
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
        let accepted = self.baseline(&admitted.binding)?;
        // With no blueprint to keep, a sweep would take the whole range.
        let Some(blueprint) = accepted.blueprint().ok().filter(|_| admitted.provisions()) else {
            return Ok(());
        };
        let context = Context { monitor: self.context.monitor.renewed(), ..self.context.clone() };
        // A checkpoint that cannot be removed must not keep the guests paused.
        let swept = self.sweep_checkpoints(&admitted.binding, &context).await;
        let settled = admitted.binding.backend.settle(&context, blueprint, ending).await;
        settled.map_err(|error| scrubbed(error, admitted.plan.secrets()))?;
        swept?;
        blobs::prune(&context.blobs, &accepted.stored().inputs)?;
        self.runtime.store().settled(&context.range).await?;
        self.accepted.iter_mut().for_each(|(record, _)| record.unsettled = None);
        Ok(())
    }
}

/// A backend's failure, with its causes, and with no secret that a tool may have echoed.
pub(crate) fn scrubbed(mut error: BackendError, secrets: &Secrets) -> Error {
    if let Some(refusal) = error.cause.as_ref().and_then(|cause| cause.downcast_ref::<Refusal>()) {
        return Error::Refused(refusal.clone());
    }
    error.message = scrub(&error.message, secrets);
    if let Some(cause) = &mut error.cause {
        let text = causes(&**cause);
        let clean = scrub(&text, secrets);
        if clean != text {
            *cause = clean.into();
        }
    }
    Error::Backend(error)
}

fn without_secrets(mut partial: Snapshot, secrets: &Secrets) -> Value {
    fn clean(value: &mut Value, secrets: &Secrets) {
        match value {
            Value::String(text) => *text = scrub(text, secrets),
            Value::Array(items) => items.iter_mut().for_each(|item| clean(item, secrets)),
            Value::Object(members) => {
                members.values_mut().for_each(|member| clean(member, secrets))
            }
            _ => {}
        }
    }
    partial.entries.retain(|_, entry| entry.resource.redact().is_ok());
    let mut value = serde_json::to_value(partial).unwrap_or_default();
    clean(&mut value, secrets);
    value
}

/// Anything else in `authorized_keys` would let nobody in, and a private key there would be given away.
fn keys_are_public(plan: &AdmittedPlan) -> Result<(), Fault> {
    let is_key = |line: &str| {
        line.split_whitespace()
            .any(|word| ["ssh-", "ecdsa-", "sk-"].iter().any(|kind| word.starts_with(kind)))
    };
    for placement in
        plan.blueprint().instances.values().flat_map(|instance| &instance.node.placements)
    {
        let Placement::Account(account) = placement else { continue };
        for (id, secret) in account.keys.iter().filter_map(|id| plan.secrets().get_key_value(id)) {
            let mut lines = authorized_keys(secret.expose()).peekable();
            if lines.peek().is_none() || !lines.all(is_key) {
                let (message, hint) = (
                    format_args!("{id} is not an SSH public key"),
                    "give it the line from a `.pub` file",
                );
                return Err(Fault::new(
                    FaultKind::Unavailable,
                    &account.address,
                    "/spec/credential_bindings",
                    message,
                    hint,
                ));
            }
        }
    }
    Ok(())
}
