//! Forks. Each is a new range whose first operation starts it from a checkpoint of its parent.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::num::NonZero;
use std::sync::{Arc, Mutex, PoisonError};

use futures_util::future::join_all;
use plumbline_admission::{AdmittedSnapshot, Baseline};
use plumbline_contracts::RangeName;
use tokio::sync::Semaphore;

use crate::range::was_visited;
use crate::resets::unchanged;
use crate::scrub::scrubbed;
use crate::task::{Source, Task, forks_of};
use crate::{
    Admitted, Backend, Binding, Checkpoint, CheckpointName, Context, Error, Monitor, Parent,
    Progress, Range, Runtime, Setup, Survey, causes, random,
};

/// The most forks that one call makes.
pub const MOST_FORKS: usize = 64;
/// How many start at once for each processor. A start waits for its daemon and its guests about half of the time.
const STARTS_PER_PROCESSOR: usize = 2;

impl Source {
    /// Whether a user has reached the parent by now, and so may have written to a retained volume before it was copied.
    pub(crate) async fn was_entered_since(
        &self,
        runtime: &Runtime,
        backend: &dyn Backend,
    ) -> Result<bool, Error> {
        if self.entered || !has_retained_volumes(&self.baseline) {
            return Ok(false);
        }
        if runtime.record(&self.parent.range).await?.entered {
            return Ok(true);
        }
        if self.baseline.blueprint()?.publications().is_empty() {
            return Ok(false);
        }
        // It asks no guest, since another fork may be holding them still.
        let survey = Survey::new(Arc::default(), Arc::default(), random::bytes().into());
        let seen = backend.observe(&self.context, &survey).await;
        Ok(was_visited(&seen.map_err(|error| scrubbed(error, &self.secrets))?))
    }
}

fn require_distinct(parent: &RangeName, forks: &[RangeName]) -> Result<(), Error> {
    if !(1..=MOST_FORKS).contains(&forks.len()) {
        return Err(Error::ForkCount(forks.len()));
    }
    let mut seen = BTreeSet::from([parent]);
    match forks.iter().find(|name| !seen.insert(name)) {
        Some(name) => Err(Error::NamedTwice(name.clone())),
        None => Ok(()),
    }
}

fn has_retained_volumes(state: &Baseline) -> bool {
    state.blueprint().is_ok_and(|it| it.retained_volume().is_some())
}

impl Runtime {
    /// Locks `parent` and the new ranges `forks`, for [`Range::fork`].
    ///
    /// The locks are taken in the order of the names, so that two such calls cannot wait for each other.
    pub async fn open_for_forks(
        &self,
        parent: &RangeName,
        forks: &[RangeName],
        monitor: &Monitor,
    ) -> Result<(Range, Vec<Range>), Error> {
        require_distinct(parent, forks)?;
        self.record(parent).await?;
        // So that no refusal waits for a range that is busy.
        for name in forks {
            if self.store().record(name).await?.is_some_and(|it| !it.setup.is_unfinished_fork) {
                return Err(Error::Exists(name.clone()));
            }
        }
        let mut locked = BTreeMap::new();
        for name in BTreeSet::from_iter(forks.iter().chain([parent])) {
            locked.insert(name, self.open(name, monitor).await?);
        }
        let mut take = |name| locked.remove(name).expect("each name is locked once");
        Ok((take(parent), forks.iter().map(take).collect()))
    }
}

impl Range {
    /// Makes each of `forks`, which must not exist, a fork of this range at `checkpoint`, or else as it is now.
    ///
    /// An error is one for all of them, and none was made. Otherwise each has its own result, in order, and is whole or
    /// gone. Each has what it started from as its default checkpoint.
    pub async fn fork(
        &mut self,
        binding: &Binding,
        checkpoint: Option<&CheckpointName>,
        forks: &mut [Range],
    ) -> Result<Vec<Result<AdmittedSnapshot, Error>>, Error> {
        let backend = forks_of(binding.backend())?;
        let names: Vec<_> = forks.iter().map(|fork| fork.context.range.clone()).collect();
        require_distinct(&self.context.range, &names)?;
        self.runtime.require_lease(&self.context.range).await?;
        if self.in_doubt {
            self.reload().await?;
        }
        let own = self.admit_task(binding, Task::Apply)?;
        let named = checkpoint.map(|name| self.checkpoint_named(name)?.unless_outdated());
        let named = named.transpose()?;
        if named.is_none() {
            self.require_started()?;
        }
        if let Some(taken) =
            forks.iter().find(|it| it.record().is_some() && !it.is_unfinished_fork())
        {
            return Err(Error::Exists(taken.context.range.clone()));
        }
        for fork in forks.iter_mut() {
            fork.discard_if_unfinished(binding).await?;
        }
        let binding = &own.binding;
        let baseline = own.plan.baseline().forked()?;
        let plan = unchanged(binding, &baseline, &self.secrets)?;
        let id = named.as_ref().map(|it| it.id.as_str());
        let preflight = backend.preflight_forks(&self.context, &plan, id, &names).await;
        preflight.map_err(|error| scrubbed(error, &self.secrets))?;

        let prepared = async {
            let saved = match named {
                Some(named) if has_retained_volumes(&baseline) => {
                    self.settle_wholly(&own).await.map(|()| named)?
                }
                Some(named) => self.settle_earlier(&own).await.map(|()| named)?,
                None => {
                    self.save_as_is(binding, None).await?;
                    self.passing.clone().expect("a committed save leaves its checkpoint")
                }
            };
            let source = self.source(binding, checkpoint, saved, baseline).await?;
            let mut lending = None;
            if has_retained_volumes(&source.baseline) {
                lending = Some(self.begin_lending().await?);
            }
            Ok::<_, Error>((Arc::new(source), lending))
        };
        let prepared = prepared.await;
        let has_saved = self.passing.take().is_some();
        // After a failure the range is unsettled, so its next operation removes what was saved.
        let (source, lending) = prepared?;
        let started = start_all(forks, binding, &source).await;
        let released = match lending {
            Some(status) => self.end_lending(binding, status).await,
            None if has_saved => self.drop_passing(binding).await,
            None => Ok(()),
        };
        // The forks are whole all the same.
        if let Err(cause) = released {
            let error = self.not_cleaned_up(None, cause).await;
            self.say(&format!("`{}`: {}", self.context.range, causes(&error)));
        }
        Ok(started)
    }

    async fn source(
        &mut self,
        binding: &Binding,
        name: Option<&CheckpointName>,
        checkpoint: Checkpoint,
        baseline: Baseline,
    ) -> Result<Source, Error> {
        // A retained volume is copied as it is now, and only a survey shows that a published port was used.
        let remembers = has_retained_volumes(&baseline);
        if remembers && name.is_some() && self.publishes_ports() {
            self.verify(binding).await?;
        }
        let record = self.stored_record().await?;
        let parent = Parent { range: record.name, checkpoint: name.cloned() };
        Ok(Source {
            entered: checkpoint.entered || remembers && record.entered,
            plan: self.runtime.last_plan(&parent.range).await?,
            setup: Setup { fork_of: Some(parent.clone()), ..record.setup },
            context: self.context.clone(),
            vault: self.vault.clone(),
            secrets: self.secrets.clone(),
            parent,
            checkpoint,
            baseline,
        })
    }

    /// Removes what was saved for forks, which is all that the save had left to settle.
    async fn drop_passing(&mut self, binding: &Binding) -> Result<(), Error> {
        let context = Context { monitor: self.context.monitor.renewed(), ..self.context.clone() };
        self.sweep_checkpoints(binding, &context).await?;
        self.mark_settled().await
    }

    async fn start_as_fork(
        &mut self,
        binding: &Binding,
        source: &Arc<Source>,
    ) -> Result<AdmittedSnapshot, Error> {
        if self.context.monitor.is_cancelled() {
            return Err(Error::Cancelled);
        }
        let mut plan = unchanged(binding, &source.baseline, &source.secrets)?;
        source.checkpoint.hold(&mut plan);
        let mut admitted = Admitted::new(self, binding.clone(), plan);
        admitted.task = Task::Fork(Arc::clone(source));
        admitted.is_a_step = true;
        self.apply(admitted).await
    }
}

async fn start_all(
    forks: &mut [Range],
    binding: &Binding,
    source: &Arc<Source>,
) -> Vec<Result<AdmittedSnapshot, Error>> {
    let processors = std::thread::available_parallelism().map_or(1, NonZero::get);
    let turns = &Semaphore::new(processors * STARTS_PER_PROCESSOR);
    let said = Arc::default();
    let mut starts = Vec::new();
    for fork in forks {
        let own = fork.context.monitor.clone();
        fork.context.monitor = without_repeats(&own, Arc::clone(&said));
        starts.push(async move {
            let _turn = turns.acquire().await;
            let started = fork.start_as_fork(binding, source).await;
            fork.context.monitor = own;
            started
        });
    }
    join_all(starts).await
}

/// Passes on each message that has not been `said`. A machine's stage is left out, since every fork has that machine.
fn without_repeats(monitor: &Monitor, said: Arc<Mutex<HashSet<String>>>) -> Monitor {
    let listener = monitor.clone();
    monitor.reporting_to(move |progress| {
        if let Progress::Message(message) = &progress
            && said.lock().unwrap_or_else(PoisonError::into_inner).insert(message.clone())
        {
            listener.report(progress);
        }
    })
}
