//! A server's pools and their leases.

use std::time::Duration;

use plumbline_contracts::{OperationId, RangeName};
use plumbline_runtime::pool::Lease;
use plumbline_runtime::{self as runtime, Monitor, Variables, async_trait};
use plumbline_service::request::{LeaseRequest, PoolRequest, ScenarioFile, Term};
use plumbline_service::view::PoolView;
use plumbline_service::{Pools, Result};
use reqwest::{Method, RequestBuilder};

use super::http::{read, send};
use super::{Client, upload};

/// How often a pool is looked at while its copies are built.
const LOOK_AGAIN: Duration = Duration::from_millis(200);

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
        size: Option<u32>,
        scenario: ScenarioFile,
        monitor: &Monitor,
    ) -> Result<PoolView> {
        let mut request = PoolRequest::default();
        request.scenario = upload::scenario(&scenario, &mut request.files)?;
        request.size = size;
        request.variables = scenario.variables;
        request.reset_variables = scenario.reset_variables;
        let mut view: PoolView = read(self.of_pool(Method::PUT, pool, "").json(&request)).await?;
        while !view.is_built()? {
            unless_cancelled(monitor, tokio::time::sleep(LOOK_AGAIN)).await?;
            view = self.pool(pool).await?;
        }
        Ok(view)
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
        request.wait_seconds = wait.as_secs();
        unless_cancelled(monitor, read(self.of_pool(Method::POST, pool, "/leases").json(&request)))
            .await?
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
