//! Forks of a range, under names that the caller must reach.

use std::sync::Arc;

use plumbline_contracts::RangeName;
use plumbline_runtime::{self as runtime, LeftoverFinder, Monitor, Range};

use super::state::Local;
use crate::request::ForkRequest;
use crate::view::{FailedFork, Failure, Forked, Outcome};
use crate::{Error, Result};

impl Local {
    pub(super) async fn make_forks(
        &self,
        name: &RangeName,
        ForkRequest { names, checkpoint }: &ForkRequest,
        monitor: &Monitor,
    ) -> Result<Forked> {
        if let Some(other) = names.iter().find(|it| !self.reaches(it)) {
            let reason = format!("the token does not reach `{other}`; choose a name that it does");
            let error = Error::forbidden().with(Failure::failed(reason));
            return Err(self.deny(other, error, "the token is for other ranges").await);
        }
        let runtime = self.runtime();
        let (mut parent, mut forks) = runtime.open_for_forks(name, names, monitor).await?;
        for range in forks.iter_mut().chain([&mut parent]) {
            self.discard_if_unfinished(range).await?;
        }
        let record = parent.record().ok_or_else(|| runtime::Error::NoSuchRange(name.clone()))?;
        let binding = self.backend_of(record)?;
        for fork in names {
            self.record_use(fork, &format!("of {name}")).await?;
        }
        let replaced_ports = fixed_ports(&runtime, name).await?;
        let results = parent.fork(&binding, checkpoint.as_ref(), &mut forks).await?;
        let mut made = Vec::new();
        let mut failed = Vec::new();
        for ((name, fork), result) in names.iter().zip(&forks).zip(results) {
            match result.and_then(|admitted| Outcome::applied(fork, &binding, &admitted)) {
                Ok(outcome) => made.push(outcome),
                Err(error) => {
                    failed.push(FailedFork { range: name.clone(), failure: error.into() })
                }
            }
        }
        Ok(Forked {
            ok: failed.is_empty(),
            range: name.clone(),
            forks: made,
            failed,
            replaced_ports,
        })
    }

    /// Removes `range` if it is a fork that was never committed, so that no call takes it for a range.
    pub(super) async fn discard_if_unfinished(&self, range: &mut Range) -> Result<()> {
        if let Some(record) = range.record()
            && range.is_unfinished_fork()
        {
            range.discard_if_unfinished(&self.backend_of(record)?).await?;
        }
        Ok(())
    }

    /// Finds what the fork commands that were killed have left.
    pub fn unfinished_forks(&self) -> Arc<dyn LeftoverFinder> {
        let backends = Arc::clone(&self.backends);
        self.runtime.unfinished_forks(move |record| backends.bind(Some(&record.setup.settings)))
    }
}

async fn fixed_ports(
    runtime: &runtime::Runtime,
    range: &RangeName,
) -> Result<Vec<u16>, runtime::Error> {
    let accepted = runtime.accepted(range).await?;
    Ok(accepted.blueprint()?.publications().iter().filter_map(|it| it.port.published).collect())
}
