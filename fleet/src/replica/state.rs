//! What a replica is made of, and how it finds a range's host.

use std::sync::Arc;
use std::time::Duration;

use axum::response::Response;
use plumbline_contracts::{Fix, RangeName, StateId};
use plumbline_control_plane::Limits;
use plumbline_runtime::Dispatcher;
use plumbline_service::ErrorKind;
use plumbline_store::SqlStore;
use reqwest::{Certificate, redirect};

use crate::error::Cause;
use crate::messages::Answer;
use crate::{Error, Key};

const CONNECT_WITHIN: Duration = Duration::from_secs(10);

pub(super) type Answered = Result<Response, Answer>;

/// Places ranges, accepts operations for their hosts, and passes other calls on. Cloning it is cheap.
#[derive(Clone)]
pub struct Replica {
    pub(super) store: SqlStore,
    pub(super) dispatcher: Arc<dyn Dispatcher>,
    pub(super) key: Key,
    pub(super) limits: Limits,
    pub(super) http: reqwest::Client,
}

impl Replica {
    /// A replica on a store that [`SqlStore::oversee`] opened. It trusts the `authorities`, in PEM form, for workers.
    pub fn new(
        store: SqlStore,
        dispatcher: Arc<dyn Dispatcher>,
        key: Key,
        limits: Limits,
        authorities: Option<&[u8]>,
    ) -> Result<Self, Error> {
        let http = client(authorities)
            .map_err(|cause| Error::new("cannot use the workers' certificate authority", cause))?;
        Ok(Self { store, dispatcher, key, limits, http })
    }

    /// The host that a range is bound to. For any other range it is one that can say that there is none.
    pub(super) async fn host_for(&self, range: &RangeName) -> Result<StateId, Answer> {
        let placed = self.store.host_of(range).await?;
        if let Some((host, true)) = placed {
            return Ok(host);
        }
        let mut hosts = self.store.reachable(None).await?;
        let planned = placed.and_then(|(host, _)| hosts.remove_entry(&host));
        planned.or(hosts.pop_first()).map(|(host, _)| host).ok_or_else(no_host)
    }
}

pub(super) fn no_host() -> Answer {
    Answer::advising(
        ErrorKind::Unavailable,
        "no host is reachable; start a worker on one",
        &[Fix::StartWorker],
    )
}

#[allow(deprecated, reason = "the server uses ring too")]
fn client(authorities: Option<&[u8]>) -> Result<reqwest::Client, Cause> {
    // This fails only if a provider has been chosen already.
    let _ = rustls::crypto::ring::default_provider().install_default();
    let trusted = authorities.map(Certificate::from_pem_bundle).transpose()?;
    if trusted.as_ref().is_some_and(Vec::is_empty) {
        return Err("it is not in PEM form".into());
    }
    let builder = reqwest::Client::builder().no_proxy().redirect(redirect::Policy::none());
    Ok(builder
        // So that no request meets a worker that is closing an idle connection.
        .pool_idle_timeout(Limits::default().idle_time / 3)
        .connect_timeout(CONNECT_WITHIN)
        .tls_certs_only(trusted.unwrap_or_default())
        .build()?)
}
