//! Removes what a fork command has left when it was killed: forks that were never committed, and what it saved for them.

use std::sync::Arc;

use async_trait::async_trait;
use plumbline_contracts::{RangeName, Secrets, StateId};

use crate::{
    BackendError, Binding, CheckpointAction, Ending, Error, Holding, LeftoverFinder, Monitor,
    Range, Record, Runtime,
};

impl Range {
    /// Whether it is a fork that was never committed.
    pub fn is_unfinished_fork(&self) -> bool {
        self.record().is_some_and(|record| record.setup.is_unfinished_fork)
    }

    /// Removes all of the range but its journal, if it is a fork that was never committed. Returns whether it was.
    pub async fn discard_if_unfinished(&mut self, binding: &Binding) -> Result<bool, Error> {
        if self.in_doubt {
            self.reload().await?;
        }
        if !self.is_unfinished_fork() {
            return Ok(false);
        }
        let backend = self.existing()?.envelope().backend();
        if backend != binding.backend().envelope().backend() {
            return Err(Error::OtherBackend(backend.to_owned()));
        }
        self.settle(binding, &Secrets::new(), Ending::Abandoned).await?;
        self.forget().await?;
        self.say(&format!("the unfinished fork `{}` is removed", self.context.range));
        Ok(true)
    }
}

impl Runtime {
    /// Finds those, for [`Self::leftovers`]. `bind` makes a range's backend.
    pub fn unfinished_forks(
        &self,
        bind: impl Fn(&Record) -> Result<Binding, BackendError> + Send + Sync + 'static,
    ) -> Arc<dyn LeftoverFinder> {
        Arc::new(Unfinished { runtime: self.clone(), bind })
    }
}

struct Unfinished<B> {
    runtime: Runtime,
    bind: B,
}

impl<B: Fn(&Record) -> Result<Binding, BackendError>> Unfinished<B> {
    /// What the range has left over, in a few words.
    async fn left_in(&self, record: &Record) -> Result<Option<&'static str>, Error> {
        if record.setup.is_unfinished_fork {
            return Ok(Some("unfinished fork"));
        }
        if record.unsettled.is_none() {
            return Ok(None);
        }
        let last = self.runtime.store().journal(&record.name, 1).await?.pop();
        match last.and_then(|it| it.intent.checkpoint_action) {
            Some(CheckpointAction::SaveForForks) => Ok(Some("what was saved for forks")),
            Some(CheckpointAction::LendVolumes) => Ok(Some("machines held still for forks")),
            _ => Ok(None),
        }
    }

    async fn find(&self) -> Result<Vec<Holding>, Error> {
        let mut holdings = Vec::new();
        for record in self.runtime.store().ranges().await? {
            let Some(part) = self.left_in(&record).await? else { continue };
            let folder = self.runtime.folder_of(&record.name);
            let holding = Holding::new(Some(record.name), folder, vec![part.to_owned()]);
            holdings.push(Holding { disowned: true, ..holding });
        }
        Ok(holdings)
    }

    async fn remove(&self, name: &RangeName) -> Result<(), Error> {
        let context = self.runtime.context(name, &Monitor::default());
        // Its leftover holds the lock.
        let mut range = Range::load(self.runtime.clone(), context, Box::new(())).await?;
        let Some(record) = range.record().cloned() else { return Ok(()) };
        // The command may have finished between the search and the lock.
        if self.left_in(&record).await?.is_none() {
            return Ok(());
        }
        let binding = (self.bind)(&record)?;
        if !range.discard_if_unfinished(&binding).await?
            && let Some(ending) = record.unsettled
        {
            let secrets = range.secrets.clone();
            range.settle(&binding, &secrets, ending).await?;
        }
        Ok(())
    }
}

#[async_trait]
impl<B> LeftoverFinder for Unfinished<B>
where
    B: Fn(&Record) -> Result<Binding, BackendError> + Send + Sync,
{
    async fn holdings(&self, _: &StateId, _: &[RangeName]) -> Result<Vec<Holding>, BackendError> {
        self.find().await.map_err(|cause| BackendError::caused("cannot list the forks", cause))
    }

    async fn release(&self, holding: &Holding) -> Result<(), BackendError> {
        let Some(name) = &holding.range else { return Ok(()) };
        let failed = |cause| BackendError::caused(format!("cannot clean up `{name}`"), cause);
        self.remove(name).await.map_err(failed)
    }
}
