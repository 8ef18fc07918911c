//! Passes a call on to a worker, in both directions as it arrives. The worker checks the caller's token again.

use std::time::Duration;

use axum::body::{Body, Bytes, HttpBody};
use axum::http::request::Parts;
use axum::http::{HeaderMap, Method, StatusCode, header};
use axum::response::{IntoResponse, Response};
use futures_util::{StreamExt, TryStreamExt, stream};
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use plumbline_contracts::{Fix, StateId};
use plumbline_control_plane::Incoming;
use plumbline_runtime::causes;
use plumbline_service::ErrorKind;
use tokio::io::{copy, split};

use super::state::{Answered, Replica};
use crate::error::Cause;
use crate::messages::Answer;

/// How often a call that waits on a host looks whether the host is still there.
const WATCH: Duration = Duration::from_secs(2);

/// Without the headers that are about one connection.
fn end_to_end(headers: &HeaderMap) -> HeaderMap {
    let mut headers = headers.clone();
    for name in [header::HOST, header::CONNECTION, header::TRANSFER_ENCODING, header::EXPECT] {
        headers.remove(name);
    }
    headers
}

fn target_of(parts: &Parts) -> &str {
    parts.uri.path_and_query().map_or("/", |it| it.as_str())
}

impl Replica {
    /// Has the range's host answer, as the call arrives.
    pub(super) async fn pass_on(&self, call: Incoming) -> Answered {
        self.forward(&self.host_for(&call.range).await?, &call.parts, call.stream()).await
    }

    pub(super) async fn forward(&self, host: &StateId, parts: &Parts, body: Body) -> Answered {
        let target = target_of(parts);
        let body = if body.is_end_stream() {
            None
        } else {
            Some(reqwest::Body::wrap_stream(body.into_data_stream()))
        };
        self.send(host, parts.method.clone(), target, end_to_end(&parts.headers), body).await
    }

    /// Makes another request for the caller of `parts`, and returns the whole answer.
    pub(super) async fn ask(
        &self,
        host: &StateId,
        parts: &Parts,
        (method, target): (Method, &str),
        body: impl Into<Bytes>,
    ) -> Result<Answer, Answer> {
        let mut headers = end_to_end(&parts.headers);
        headers.remove(header::CONTENT_LENGTH);
        Answer::of(self.send(host, method, target, headers, Some(body.into().into())).await?).await
    }

    async fn send(
        &self,
        host: &StateId,
        method: Method,
        target: &str,
        headers: HeaderMap,
        body: Option<reqwest::Body>,
    ) -> Answered {
        let answer = self.request(host, method, target, headers, body).await?;
        Ok(self.passed_back(host, answer))
    }

    /// Has the range's host answer a WebSocket's handshake, and then joins the two connections.
    pub(super) async fn pass_on_upgrade(&self, mut call: Incoming) -> Answered {
        let host = self.host_for(&call.range).await?;
        let upgrade = call.parts.extensions.remove::<OnUpgrade>();
        let mut headers = call.parts.headers.clone();
        headers.remove(header::HOST);
        let answer =
            self.request(&host, Method::GET, target_of(&call.parts), headers, None).await?;
        let (Some(upgrade), StatusCode::SWITCHING_PROTOCOLS) = (upgrade, answer.status()) else {
            return Ok(self.passed_back(&host, answer));
        };
        let response = (answer.status(), answer.headers().clone()).into_response();
        let gone = self.clone().until_gone(host);
        tokio::spawn(async move {
            let (Ok(caller), Ok(worker)) = tokio::join!(upgrade, answer.upgrade()) else {
                return;
            };
            let (mut from_caller, mut to_caller) = split(TokioIo::new(caller));
            let (mut from_worker, mut to_worker) = split(worker);
            // Either end closes both, so the worker's limits hold here too.
            tokio::select! {
                _ = copy(&mut from_caller, &mut to_worker) => {}
                _ = copy(&mut from_worker, &mut to_caller) => {}
                () = gone => {}
            }
        });
        Ok(response)
    }

    async fn request(
        &self,
        host: &StateId,
        method: Method,
        target: &str,
        headers: HeaderMap,
        body: Option<reqwest::Body>,
    ) -> Result<reqwest::Response, Answer> {
        let Some((_, report)) = self.store.reachable(Some(host)).await?.pop_first() else {
            return Err(self.unreachable(host).await);
        };
        let mut request =
            self.http.request(method, format!("{}{target}", report.url)).headers(headers);
        if let Some(body) = body {
            request = request.body(body);
        }
        let sent = tokio::select! {
            sent = request.send() => sent,
            () = self.clone().until_gone(host.clone()) => return Err(self.unreachable(host).await),
        };
        sent.map_err(|error| {
            Answer::unavailable(format!(
                "the host `{}` does not answer: {}",
                report.name,
                causes(&error)
            ))
        })
    }

    fn passed_back(&self, host: &StateId, answer: reqwest::Response) -> Response {
        let gone = Box::pin(self.clone().until_gone(host.clone()));
        let status = answer.status();
        let headers = end_to_end(answer.headers());
        // The body must break, and not end, if the host goes: the caller would take a part for the whole.
        let chunks = answer.bytes_stream().map_err(Cause::from).boxed();
        let chunks = stream::unfold(Some((chunks, gone)), async |state| {
            let (mut chunks, mut gone) = state?;
            tokio::select! {
                chunk = chunks.next() => Some((chunk?, Some((chunks, gone)))),
                () = &mut gone => Some((Err("the host is unreachable".into()), None)),
            }
        });
        let mut response = Response::new(Body::from_stream(chunks));
        *response.status_mut() = status;
        *response.headers_mut() = headers;
        response
    }

    /// A host that is paused or cut off closes no connection, so only its silence tells.
    pub(super) async fn until_gone(self, host: StateId) {
        loop {
            tokio::time::sleep(WATCH).await;
            if self.store.reachable(Some(&host)).await.is_ok_and(|found| found.is_empty()) {
                return;
            }
        }
    }

    pub(super) async fn name_of(&self, host: &StateId) -> String {
        let hosts = self.store.hosts().await.unwrap_or_default();
        hosts.into_iter().find(|it| it.id == *host).map_or(host.to_string(), |it| it.report.name)
    }

    async fn unreachable(&self, host: &StateId) -> Answer {
        let name = self.name_of(host).await;
        let reason =
            format!("the host `{name}` is unreachable; start its worker, or give its ranges up");
        Answer::advising(ErrorKind::Unavailable, reason, &[Fix::AbandonHost])
    }
}
