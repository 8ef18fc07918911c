//! Ends a request that is under way once its token is revoked or its lease has ended.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, HttpBody};
use axum::http::StatusCode;
use axum::response::Response;
use futures_util::{StreamExt, stream};
use plumbline_contracts::{OperationId, RangeName};
use plumbline_runtime::{Error, Runtime, Token};

use super::call::Call;
use super::rejection::Rejection;

/// Another process may revoke a token, and tells nobody.
const LOOK_EVERY: Duration = Duration::from_secs(1);

/// What a request was let in on.
#[derive(Clone)]
pub(super) struct Rights {
    runtime: Runtime,
    token: Arc<Token>,
    /// The copy that it has come to through a lease.
    leased: Option<RangeName>,
}

impl Call {
    /// The lease that the call has come to its range through.
    pub(super) fn held_lease(&self) -> Option<OperationId> {
        self.lease().ok().filter(|_| self.range.as_str() != self.parameter("pool"))
    }

    pub(super) fn rights(&self) -> Rights {
        let lease = self.held_lease();
        Rights {
            leased: lease.as_ref().map(|_| self.range.clone()),
            runtime: self.runtime().with_lease(lease),
            token: Arc::clone(&self.ticket.caller),
        }
    }
}

impl Rights {
    /// Waits until they are gone. A store that cannot be read for a while has not taken them away.
    pub(super) async fn lapse(self) -> Rejection {
        loop {
            tokio::time::sleep(LOOK_EVERY).await;
            if self.runtime.is_revoked(&self.token).await.unwrap_or(false) {
                return Rejection::new(StatusCode::UNAUTHORIZED, "the token was revoked");
            }
            if let Some(copy) = &self.leased
                && let Err(ended @ Error::NoSuchLease) = self.runtime.require_lease(copy).await
            {
                return ended.into();
            }
        }
    }

    /// `response`, broken off if they lapse while its body still flows.
    pub(super) fn bound(self, response: Response) -> Response {
        if response.body().size_hint().exact().is_some() {
            return response;
        }
        response.map(|body| {
            let state = Some((body.into_data_stream(), Box::pin(self.lapse())));
            Body::from_stream(stream::unfold(state, async |state| {
                let (mut chunks, mut lapse) = state?;
                tokio::select! {
                    chunk = chunks.next() => Some((chunk?.map_err(io::Error::other), Some((chunks, lapse)))),
                    rejection = &mut lapse => Some((Err(io::Error::other(rejection.problem.detail)), None)),
                }
            }))
        })
    }
}
