//! A server's pools and their leases.

use plumbline_contracts::{OperationId, RangeName};
use plumbline_runtime::Variables;
use plumbline_runtime::pool::Lease;
use reqwest::{Method, RequestBuilder};

use super::{Client, Error, read, send};
use crate::api::{LeaseRequest, PoolRequest, Term};
use crate::view::PoolView;

impl Client {
    /// The pools that the token may see.
    pub async fn pools(&self) -> Result<Vec<PoolView>, Error> {
        read(self.request(Method::GET, None, "pools")).await
    }

    /// One pool.
    pub async fn pool(&self, pool: &RangeName) -> Result<PoolView, Error> {
        read(self.of_pool(Method::GET, pool, "")).await
    }

    /// Records a pool, or its new size. The server builds the copies afterwards.
    pub async fn create_pool(
        &self,
        pool: &RangeName,
        request: &PoolRequest,
    ) -> Result<PoolView, Error> {
        read(self.of_pool(Method::PUT, pool, "").json(request)).await
    }

    /// Removes a pool and its copies. Only `force` ends a lease that still runs.
    pub async fn destroy_pool(&self, pool: &RangeName, force: bool) -> Result<(), Error> {
        send(self.of_pool(Method::DELETE, pool, &format!("?force={force}"))).await.map(drop)
    }

    /// Leases one of a pool's copies.
    pub async fn lease(&self, pool: &RangeName, request: &LeaseRequest) -> Result<Lease, Error> {
        read(self.of_pool(Method::POST, pool, "/leases").json(request)).await
    }

    /// The variables that a pool was made with.
    pub async fn pool_variables(&self, pool: &RangeName) -> Result<Variables, Error> {
        read(self.of_pool(Method::GET, pool, "/variables")).await
    }

    /// Has a lease that still runs end after `term` from now.
    pub async fn renew(
        &self,
        pool: &RangeName,
        lease: &OperationId,
        term: Term,
    ) -> Result<Lease, Error> {
        read(self.of_pool(Method::POST, pool, &format!("/leases/{lease}/renewal")).json(&term))
            .await
    }

    /// Ends a lease. The server resets its copy afterwards.
    pub async fn give_back(&self, pool: &RangeName, lease: &OperationId) -> Result<(), Error> {
        send(self.of_pool(Method::DELETE, pool, &format!("/leases/{lease}"))).await.map(drop)
    }

    /// A client whose calls on a range go to the copy of this lease, and fail once it has ended.
    ///
    /// A lease serves the range's status, programs, copies and logs.
    #[must_use]
    pub fn through(&self, pool: &RangeName, lease: &OperationId) -> Self {
        Self { lease: Some(format!("/pools/{pool}/leases/{lease}")), ..self.clone() }
    }

    fn of_pool(&self, method: Method, pool: &RangeName, rest: &str) -> RequestBuilder {
        self.request(method, None, &format!("pools/{pool}{rest}"))
    }
}
