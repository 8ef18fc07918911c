//! Runs of an exercise. Each has a thread of this process, which no call waits for.

use std::sync::Arc;
use std::time::Duration;

use plumbline_contracts::RangeName;
use plumbline_exercise::{RunState, RunSummary};
use plumbline_runtime::{
    self as runtime, Begun, Monitor, RunError, RunOptions, Runtime, async_trait,
};
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::sync::OwnedSemaphorePermit;

use super::controllers::MOST_RUNS;
use super::state::Local;
use crate::request::{RunRequest, RunTarget};
use crate::view::{How, RunStart, RunView};
use crate::{Result, Runs};

impl Local {
    /// Leaves each run of this process where it can be resumed, and starts no more.
    pub async fn leave_runs(&self) {
        const TIME: Duration = Duration::from_secs(20);
        self.controllers.leave.cancel();
        let left = self.controllers.places.acquire_many(MOST_RUNS.into());
        if tokio::time::timeout(TIME, left).await.is_err() {
            tracing::warn!("leaving a run that did not stop");
        }
    }

    /// The runtime for `target`, if its lease is the caller's.
    async fn runtime_for(&self, target: &RunTarget) -> Result<Runtime> {
        self.require_own_copy(&target.range, target.lease.as_ref()).await?;
        Ok(self.runtime().with_lease(target.lease.clone()))
    }

    /// A name that never was a range's is taken for a typing error.
    async fn require_known(&self, range: &RangeName) -> Result<()> {
        crate::Reads::exists(self, range).await.map(drop)
    }

    async fn carry_out(
        &self,
        runtime: &Runtime,
        range: &RangeName,
        begun: Begun,
        place: OwnedSemaphorePermit,
    ) -> Result<RunStart> {
        let (how, controller) = match begun {
            Begun::Started(controller) => (How::Started, controller),
            Begun::Resumed(controller) => (How::Resumed, controller),
            Begun::Live(number) => {
                let summary = runtime.run(range, Some(number)).await?.result.summary;
                return Ok(RunStart { how: How::Joined, summary });
            }
        };
        let summary = controller.summary();
        Arc::clone(&self.controllers).drive(controller, place);
        Ok(RunStart { how, summary })
    }
}

#[async_trait]
impl Runs for Local {
    async fn start_run(
        &self,
        target: &RunTarget,
        request: &RunRequest,
        monitor: &Monitor,
    ) -> Result<RunStart> {
        let runtime = self.runtime_for(target).await?;
        let name = &target.range;
        let binding = self.backend_of(&runtime.record(name).await?)?;
        runtime.require_lease(name).await?;
        let mut options = RunOptions::default();
        options.speed = request.speed;
        options.as_is = request.as_is;
        let start = match runtime.live_run(name).await? {
            Some(summary) => RunStart { how: How::Joined, summary },
            None => {
                let place = self.controllers.take_a_place()?;
                let begun = runtime.open(name, monitor).await?.begin_run(&binding, options).await?;
                self.carry_out(&runtime, name, begun, place).await?
            }
        };
        options.fit(&start.summary).map_err(runtime::Error::from)?;
        Ok(start)
    }

    async fn cancel_run(
        &self,
        target: &RunTarget,
        number: Option<u32>,
        monitor: &Monitor,
    ) -> Result<RunSummary> {
        let runtime = self.runtime_for(target).await?;
        let name = &target.range;
        let binding = self.backend_of(&runtime.record(name).await?)?;
        let summary = runtime.cancel_run(name, number).await?;
        if summary.state == RunState::Interrupted {
            // Its compensations need a controller.
            let place = self.controllers.take_a_place()?;
            let mut range = runtime.open(name, monitor).await?;
            let begun = range.resume_run(&binding, RunOptions::default()).await?;
            drop(range);
            if let Some(begun) = begun {
                return Ok(self.carry_out(&runtime, name, begun, place).await?.summary);
            }
        }
        Ok(summary)
    }

    async fn runs(&self, target: &RunTarget) -> Result<Vec<RunSummary>> {
        let runs = self.runtime_for(target).await?.runs(&target.range).await?;
        if runs.is_empty() {
            self.require_known(&target.range).await?;
        }
        Ok(runs)
    }

    async fn run(&self, target: &RunTarget, number: Option<u32>, since: usize) -> Result<RunView> {
        let stored = self.runtime_for(target).await?.run(&target.range, number).await;
        if let Err(runtime::Error::Run(RunError::NoSuchRun { .. })) = stored {
            self.require_known(&target.range).await?;
        }
        let stored = stored?;
        let mut result = stored.result;
        let next = result.timeline.len();
        result.timeline.drain(..since.min(next));
        let fault = self.controllers.fault_of(&result.summary);
        Ok(RunView { result, next, live: stored.is_live, log: stored.log, fault })
    }

    async fn run_log(
        &self,
        target: &RunTarget,
        number: Option<u32>,
    ) -> Result<Box<dyn AsyncRead + Send + Unpin>> {
        let log = self.runtime_for(target).await?.run_log(&target.range, number).await?;
        let length = log.limit();
        Ok(Box::new(tokio::fs::File::from_std(log.into_inner()).take(length)))
    }
}
