//! A server's pools and their leases.

use std::time::{Duration, Instant};

use plumbline_contracts::{OperationId, RangeName};
use plumbline_runtime::pool::{Lease, PoolOptions};
use plumbline_runtime::{
    self as runtime, CheckpointName, Monitor, Progress, Variables, async_trait,
};
use plumbline_service::request::{
    LeaseCheckpoint, LeaseForks, LeaseRequest, LeaseReset, PoolRequest, ScenarioFile, Term,
};
use plumbline_service::view::{Failure, Outcome, PoolView};
use plumbline_service::{ErrorKind, Leases, Pools, Result};
use reqwest::{Method, RequestBuilder};

use super::http::{read, send};
use super::{Client, upload};

/// How often a pool is looked at while its copies are built.
const LOOK_AGAIN: Duration = Duration::from_millis(200);
/// The longest wait of one request for a lease. Only its answer says why no copy is ready.
const ASK_AGAIN: Duration = Duration::from_secs(15);

#[async_trait]
impl Pools for Client {
    async fn pools(&self) -> Result<Vec<PoolView>> {
        self.get(None, "pools").await
    }

    async fn pool(&self, pool: &RangeName) -> Result<PoolView> {
        read(self.of_pool(Method::GET, pool, "")).await
    }

    async fn pool_variables(&self, pool: &RangeName) -> Result<Variables> {
        read(self.of_pool(Method::GET, pool, "/variables")).await
    }

    async fn create_pool(
        &self,
        pool: &RangeName,
        options: PoolOptions,
        scenario: ScenarioFile,
        monitor: &Monitor,
    ) -> Result<PoolView> {
        let mut request = PoolRequest::with(options);
        request.scenario = upload::scenario(&scenario, &mut request.files)?;
        request.with = upload::block(&scenario, &mut request.files);
        request.variables = scenario.variables;
        request.reset_variables = scenario.reset_variables;
        let mut view: PoolView = read(self.of_pool(Method::PUT, pool, "").json(&request)).await?;
        while !view.is_built()? {
            unless_cancelled(monitor, tokio::time::sleep(LOOK_AGAIN)).await?;
            view = self.pool(pool).await?;
        }
        Ok(view)
    }

    async fn heartbeat(&self, pool: &RangeName, time: Duration) -> Result<PoolView> {
        let request = self.of_pool(Method::POST, pool, "/heartbeat");
        read(request.json(&Term { seconds: time.as_secs() })).await
    }

    async fn destroy_pool(&self, pool: &RangeName, force: bool, monitor: &Monitor) -> Result<()> {
        let request = self.of_pool(Method::DELETE, pool, &format!("?force={force}"));
        unless_cancelled(monitor, send(request)).await?.map(drop)
    }

    async fn lease(
        &self,
        pool: &RangeName,
        time: Duration,
        wait: Duration,
        monitor: &Monitor,
    ) -> Result<Lease> {
        let mut request = LeaseRequest::default();
        request.seconds = time.as_secs();
        let started = Instant::now();
        let mut has_told = false;
        loop {
            let rest = wait.saturating_sub(started.elapsed());
            request.wait_seconds =
                rest.min(ASK_AGAIN).as_millis().div_ceil(1000).try_into().unwrap_or(u64::MAX);
            let asking = read(self.of_pool(Method::POST, pool, "/leases").json(&request));
            let error = match unless_cancelled(monitor, asking).await? {
                Err(error) if error.kind == ErrorKind::Unavailable && rest > ASK_AGAIN => error,
                answer => return answer,
            };
            let mut said = error.problem.failure.iter().flat_map(|it| &it.diagnostics);
            let is_short = said.any(|it| it.code == Failure::BUILD_FAILED);
            // Anything else that comes before its time is not for lack of a copy.
            if wait.saturating_sub(started.elapsed()) > rest - ASK_AGAIN {
                return Err(error);
            }
            if is_short && !std::mem::replace(&mut has_told, true) {
                monitor.report(Progress::Message(error.to_string()));
            }
        }
    }

    async fn renew_lease(
        &self,
        pool: &RangeName,
        lease: &OperationId,
        time: Duration,
    ) -> Result<Lease> {
        let request = self.of_pool(Method::POST, pool, &format!("/leases/{lease}/renewal"));
        read(request.json(&Term { seconds: time.as_secs() })).await
    }

    async fn return_lease(&self, pool: &RangeName, lease: &OperationId, _: &Monitor) -> Result<()> {
        send(self.of_pool(Method::DELETE, pool, &format!("/leases/{lease}"))).await.map(drop)
    }
}

#[async_trait]
impl Leases for Client {
    async fn checkpoint_copy(
        &self,
        pool: &RangeName,
        lease: &OperationId,
        name: &CheckpointName,
        monitor: &Monitor,
    ) -> Result<Outcome> {
        let request = self.of_pool(Method::POST, pool, &format!("/leases/{lease}/checkpoints"));
        unless_cancelled(monitor, read(request.json(&LeaseCheckpoint { name: name.clone() })))
            .await?
    }

    async fn reset_copy(
        &self,
        pool: &RangeName,
        lease: &OperationId,
        name: &CheckpointName,
        monitor: &Monitor,
    ) -> Result<Outcome> {
        let request = self.of_pool(Method::POST, pool, &format!("/leases/{lease}/reset"));
        unless_cancelled(monitor, read(request.json(&LeaseReset { checkpoint: name.clone() })))
            .await?
    }

    async fn fork_copy(
        &self,
        pool: &RangeName,
        lease: &OperationId,
        forks: &LeaseForks,
        monitor: &Monitor,
    ) -> Result<Vec<Lease>> {
        let request = self.of_pool(Method::POST, pool, &format!("/leases/{lease}/forks"));
        unless_cancelled(monitor, read(request.json(forks))).await?
    }
}

impl Client {
    fn of_pool(&self, method: Method, pool: &RangeName, rest: &str) -> RequestBuilder {
        self.request(method, None, &format!("pools/{pool}{rest}"))
    }
}

async fn unless_cancelled<T>(monitor: &Monitor, wait: impl Future<Output = T>) -> Result<T> {
    tokio::select! {
        biased;
        done = wait => Ok(done),
        () = monitor.cancelled() => Err(runtime::Error::Cancelled.into()),
    }
}
