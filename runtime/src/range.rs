//! One locked range: its accepted state, its recovery and its verification.

use std::sync::Arc;

use plumbline_admission::{Baseline, CheckResults};
use plumbline_contracts::observed::Observations;
use plumbline_contracts::operation::State;
use plumbline_contracts::{Challenge, Diagnostic, RangeName, Secrets};
use plumbline_projection::Blueprint;

use crate::scrub::scrubbed;
use crate::vault::Vault;
use crate::{
    Binding, Checkpoint, Context, Error, Lock, Monitor, Progress, Record, Runtime, Survey,
    Verification, now, random,
};

/// A range, locked against every other command until this is dropped.
pub struct Range {
    pub(crate) runtime: Runtime,
    pub(crate) context: Context,
    /// The range's record and accepted state, unless it does not exist.
    pub(crate) accepted: Option<(Record, Baseline)>,
    pub(crate) secrets: Secrets,
    pub(crate) vault: Vault,
    /// Whether a write failed in such a way that the store may be ahead of these fields.
    pub(crate) in_doubt: bool,
    /// The checkpoint that was saved for forks, until they have it.
    pub(crate) passing: Option<Checkpoint>,
    _lock: Lock,
}

/// Whether somebody has used a published port.
pub(crate) fn was_visited(seen: &Observations) -> bool {
    seen.fabric.value().is_some_and(|fabric| fabric.was_visited)
}

impl Runtime {
    /// Locks a range, which need not exist, waiting for any command that holds it.
    ///
    /// An operation that a dead process left running is marked indeterminate. Nothing is applied again.
    pub async fn open(&self, name: &RangeName, monitor: &Monitor) -> Result<Range, Error> {
        let lock = self.lock(name, monitor).await?;
        Range::load(self.clone(), self.context(name, monitor), lock).await
    }
}

impl Range {
    pub(crate) async fn load(
        runtime: Runtime,
        context: Context,
        lock: Lock,
    ) -> Result<Self, Error> {
        let vault = Vault::at(runtime.folder_of(&context.range).join("vault.key"))?;
        let mut range = Self {
            runtime,
            context,
            accepted: None,
            secrets: Secrets::new(),
            vault,
            in_doubt: true,
            passing: None,
            _lock: lock,
        };
        range.reload().await?;
        Ok(range)
    }

    pub(crate) async fn reload(&mut self) -> Result<(), Error> {
        let store = self.runtime.store();
        let name = &self.context.range;
        let Some(record) = store.record(name).await? else {
            self.accepted = None;
            self.in_doubt = false;
            return Ok(());
        };
        self.recover().await?;
        let contents = store.contents(name).await?;
        self.secrets = self.vault.open(&contents.sealed_secrets).unwrap_or_else(|| {
            self.say(
                "the key of the range's vault is lost, so the next apply places every secret anew",
            );
            Secrets::new()
        });
        let baseline = Baseline::new(contents.stored, record.setup.envelope.clone())?;
        let baseline = baseline.with_stopped(record.setup.stopped.clone());
        self.accepted = Some((record, baseline));
        self.in_doubt = false;
        Ok(())
    }

    /// The lock is ours, so an operation that is still running has lost its process.
    async fn recover(&self) -> Result<(), Error> {
        let store = self.runtime.store();
        let name = &self.context.range;
        let Some(mut last) =
            store.journal(name, 1).await?.pop().filter(|last| !last.status.state.is_final())
        else {
            return Ok(());
        };
        let message = "the last operation was interrupted; what it touched is suspect until an apply or a verify observes it";
        let diagnostic = Diagnostic::error(
            "runtime.control-plane.recovery-effect-unobservable",
            "runtime.apply",
            message,
        );
        last.status.finish(State::Indeterminate, &[diagnostic], now());
        self.say(message);
        Ok(store.end(name, &last.status, None).await?)
    }

    pub(crate) fn say(&self, message: &str) {
        self.context.monitor.report(Progress::Message(message.to_owned()));
    }

    /// Its record, unless it does not exist.
    pub fn record(&self) -> Option<&Record> {
        self.accepted.as_ref().map(|(record, _)| record)
    }

    /// The state that a plan for `binding` starts from.
    pub(crate) fn baseline(&self, binding: &Binding) -> Result<Baseline, Error> {
        match &self.accepted {
            Some((_, baseline)) => Ok(baseline.clone()),
            None => Ok(Baseline::new(Default::default(), binding.target.envelope().clone())?),
        }
    }

    pub(crate) fn existing(&self) -> Result<&Baseline, Error> {
        self.accepted
            .as_ref()
            .map(|(_, baseline)| baseline)
            .ok_or_else(|| Error::NoSuchRange(self.context.range.clone()))
    }

    /// Observes the range again, and holds that against accepted state.
    pub async fn verify(&mut self, binding: &Binding) -> Result<CheckResults, Error> {
        let baseline = self.existing()?;
        let (challenge, seen) =
            self.survey(binding, baseline, Arc::clone(baseline.blueprint()?)).await?;
        let mut report = baseline.verify(&self.secrets, &challenge, &seen)?;
        if baseline.stored().snapshot.envelope.is_none() {
            report = report.without_a_plan();
        }
        self.runtime.store().observed(&self.context.range, &Verification::of(&report)).await?;
        // Somebody may have been let in while the guests answered.
        let entered = self.stored_record().await?.entered;
        self.accepted.iter_mut().for_each(|(record, _)| record.entered = entered);
        Ok(report)
    }

    /// Has the backend look at `baseline`, and for the files and accounts of `also`, under a fresh challenge.
    pub(crate) async fn survey(
        &self,
        binding: &Binding,
        baseline: &Baseline,
        also: Arc<Blueprint>,
    ) -> Result<(Challenge, Observations), Error> {
        self.look(binding, Arc::clone(baseline.blueprint()?), also).await
    }

    /// Marks the range as entered if a published port has been used. No guest is asked.
    pub(crate) async fn note_visits(&self, binding: &Binding) -> Result<(), Error> {
        self.look(binding, Arc::default(), Arc::default()).await.map(drop)
    }

    async fn look(
        &self,
        binding: &Binding,
        blueprint: Arc<Blueprint>,
        also: Arc<Blueprint>,
    ) -> Result<(Challenge, Observations), Error> {
        let survey = Survey::new(blueprint, also, random::bytes().into());
        let seen = binding.backend.observe(&self.context, &survey).await;
        let seen = seen.map_err(|error| scrubbed(error, &self.secrets))?;
        if was_visited(&seen) {
            self.runtime.store().enter(&self.context.range).await?;
        }
        Ok((survey.challenge, seen))
    }

    /// Whether its ports are a way in, whose use only a survey shows.
    pub(crate) fn publishes_ports(&self) -> bool {
        let blueprint = self.accepted.as_ref().and_then(|(_, it)| it.blueprint().ok());
        blueprint.is_some_and(|it| it.instances.values().any(|it| !it.node.ports.is_empty()))
    }

    /// Whether somebody had been let in when it was opened, or a survey has shown that since.
    pub(crate) async fn is_entered(&self) -> Result<bool, Error> {
        let was_entered = self.record().is_some_and(|record| record.entered);
        Ok(was_entered || self.publishes_ports() && self.stored_record().await?.entered)
    }

    /// Erases the vault's key and the source files, and forgets the range.
    pub(crate) async fn forget(&mut self) -> Result<(), Error> {
        let folder = self.runtime.folder_of(&self.context.range);
        let erase = || crate::blobs::unless_missing(std::fs::remove_dir_all(&folder));
        crate::fault::around("erase the vault", erase).map_err(Error::file(&folder))?;
        self.runtime.store().forget(&self.context.range).await?;
        self.accepted = None;
        self.secrets = Secrets::new();
        self.vault = Vault::at(folder.join("vault.key"))?;
        Ok(())
    }
}
