//! Puts a run's results into the snapshot, once admission has held them against its log.

use plumbline_contracts::operation::{State, Status};
use plumbline_contracts::{Digest, RangeName, RuntimeDomain};
use plumbline_exercise::{Judge, Results};

use super::files::RunFiles;
use super::reader::Reader;
use crate::{BackendError, Commit, Error, Intent, Monitor, Purpose, Range, Runtime, now, random};

impl Runtime {
    /// Commits what a controller has `claimed`, unless the range has left that run behind.
    pub(super) async fn commit_run(
        &self,
        name: &RangeName,
        run: &RunFiles,
        claimed: Results,
        monitor: &Monitor,
    ) -> Result<(), Error> {
        // What counts is what the disk has, and not what the controller remembers.
        let reader = Reader::of(run)?;
        let mut range = self.open(name, monitor).await?;
        match self.require_lease(name).await {
            Err(Error::NoSuchLease) => return Ok(()),
            held => held?,
        }
        if run.is_closed() {
            return Ok(());
        }
        if let Some(damage) = &reader.damage {
            run.close(Some(reader.summary(run, false)))?;
            return Err(BackendError::new(damage.clone()).into());
        }
        let purpose = Purpose::RecordRun(run.number);
        let committed = range.commit_results(purpose, &reader.judge, claimed).await;
        match &committed {
            Ok(()) => {}
            // It would be refused again.
            Err(refusal @ Error::Refused(_)) => run.refuse(&crate::causes(refusal))?,
            Err(_) => return committed,
        }
        run.close(Some(reader.summary(run, false)))?;
        committed
    }
}

impl Range {
    /// One journalled operation, which changes nothing but the snapshot's results.
    pub(super) async fn commit_results(
        &mut self,
        purpose: Purpose,
        log: &Judge,
        claimed: Results,
    ) -> Result<(), Error> {
        let admitted = self.existing()?.admit_run(log, claimed)?;
        let record = self.stored_record().await?;
        let runtime = self.runtime.clone();
        let store = runtime.store();
        let name = &record.name;
        let sealed_secrets = &store.contents(name).await?.sealed_secrets;
        let request = Digest::of(format!("{purpose} of {}", log.header().plan));
        let id = random::bytes().into();
        let domain = RuntimeDomain::Evaluation;
        let mut status = Status::running(id, name, domain, &runtime.actor, request, now());
        let mut intent = Intent {
            inputs: admitted.state().stored().inputs.digest()?,
            revision: record.revision,
            touched: Default::default(),
            claim: None,
            checkpoint_action: None,
            purpose: Some(purpose),
        };
        runtime.stamp(&mut status, &mut intent, true);
        self.in_doubt = true;
        store.begin(name, &record.setup, &status, &intent).await?;
        let mut succeeded = status.clone();
        succeeded.finish(State::Succeeded, &[], now());
        let commit = Commit {
            admitted: &admitted,
            follows: record.revision,
            setup: &record.setup,
            sealed_secrets,
            status: &succeeded,
            verification: None,
            checkpoints: &record.checkpoints,
            entered: None,
        };
        if let Err(cause) = store.commit(name, commit).await
            && let Err(failure) = self.confirm(record.revision, cause).await
        {
            if !matches!(failure, Error::Unconfirmed(_)) {
                status.finish(State::Failed, &failure.diagnostics("runtime.run"), now());
                // If this fails too, the range's next operation ends it.
                let _ = store.end(name, &status, None).await;
            }
            return Err(failure);
        }
        self.reload().await?;
        runtime.follow_holder(&self.stored_record().await?).await;
        Ok(())
    }
}
