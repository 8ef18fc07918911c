//! Places a range when it is planned.
//!
//! Whether a host's envelope and images will do is for admission on that host to say, so the plan is
//! made there. Its answer gives the range's RAM, which is then reserved.

use std::collections::BTreeMap;

use axum::body::Bytes;
use axum::http::{Method, StatusCode};
use axum::response::IntoResponse;
use plumbline_contracts::{Fix, StateId, json};
use plumbline_control_plane::Incoming;
use plumbline_service::{ErrorKind, Verb};
use plumbline_store::HostReport;
use serde::Deserialize;
use serde_json::value::RawValue;

use super::state::{Answered, Replica, no_host};
use crate::messages::{Answer, text};

#[derive(Deserialize)]
struct Asked {
    authorize: Option<bool>,
    copies: Option<u32>,
}

#[derive(Deserialize)]
struct Sized {
    view: Size,
}

#[derive(Deserialize)]
struct Size {
    memory_mib: u64,
}

/// The RAM of the range that a host has planned.
pub(super) fn memory_mib(planned: &Answer) -> Result<u64, Answer> {
    let read = serde_json::from_str::<Sized>(&planned.body);
    let unreadable =
        |error| Answer::unavailable(format!("the host's plan cannot be read: {error}"));
    Ok(read.map_err(unreadable)?.view.memory_mib)
}

/// Whether two hosts admit the same plans.
pub(super) fn are_alike(one: &HostReport, other: &HostReport) -> bool {
    (&one.envelope, &one.images) == (&other.envelope, &other.images)
}

/// A request to authorize plans, as one to judge them.
fn for_sizing(body: &Bytes) -> Bytes {
    edited(body, |request| {
        request.remove("revision");
        request.insert("authorize".to_owned(), RawValue::FALSE);
    })
}

/// A request that cannot be read is left for the host to refuse.
fn edited(body: &Bytes, edit: impl FnOnce(&mut BTreeMap<String, &RawValue>)) -> Bytes {
    let Ok(mut request) = json::read::<BTreeMap<String, &RawValue>>(body) else {
        return body.clone();
    };
    edit(&mut request);
    text(&request).into()
}

impl Replica {
    pub(super) async fn plan(&self, call: Incoming) -> Answered {
        let body = call.bytes().await?;
        let only_authorizes = call.verb == Verb::Authorize;
        let asked = json::read::<Asked>(&body).ok();
        let reserves =
            only_authorizes || asked.as_ref().is_some_and(|it| it.authorize != Some(false));
        let copies = asked.and_then(|it| it.copies);
        let sizing = match copies {
            _ if only_authorizes => for_sizing(&body),
            // They need not all fit on the host that plans.
            Some(_) => edited(&body, |request| _ = request.remove("copies")),
            None => body.clone(),
        };
        let placed = self.place(&call, sizing, reserves).await;
        if reserves && placed.is_err() {
            self.store.unplace(&call.range).await?;
        }
        let (host, planned) = placed?;
        if let Some(copies) = copies {
            self.require_room(&host, memory_mib(&planned)?, copies).await?;
        }
        if !only_authorizes {
            return Ok(planned.into_response());
        }
        let target = format!("/ranges/{}/authorizations", call.range);
        Ok(self.ask(&host, &call.parts, (Method::POST, &target), body).await?.into_response())
    }

    /// Passes if the hosts that have the envelope of `planner` have room for `copies` ranges of this size.
    async fn require_room(
        &self,
        planner: &StateId,
        each_mib: u64,
        copies: u32,
    ) -> Result<(), Answer> {
        let hosts = self.store.reachable(None).await?;
        let envelope = hosts.get(planner).map(|report| &report.envelope);
        let alike = hosts.iter().filter(|(_, report)| Some(&report.envelope) == envelope);
        let alike: Vec<_> = alike.map(|(id, _)| id.clone()).collect();
        let free = self.store.free_mib(&alike).await?;
        let fitting: u64 = free.iter().map(|free| free / each_mib.max(1)).sum();
        if fitting >= copies.into() {
            return Ok(());
        }
        let reason = format!(
            "the hosts have room for {fitting} ranges of {each_mib} MiB, and not for {copies}; destroy a range or add a host"
        );
        Err(Answer::advising(ErrorKind::Unavailable, reason, &[Fix::ListHosts]))
    }

    /// The host that admits the plan which `body` asks for and has room for it, with its answer.
    async fn place(
        &self,
        call: &Incoming,
        body: Bytes,
        reserves: bool,
    ) -> Result<(StateId, Answer), Answer> {
        let range = &call.range;
        let target = format!("/ranges/{range}/plans");
        let mut hosts = self.store.reachable(None).await?;
        let mut failure = None;
        let mut plan: Option<(StateId, Answer)> = None;
        // Each round rules a host out or learns the size, so this bound is met only in a race for the last room.
        for _ in 0..2 * hosts.len() + 2 {
            let memory = plan.as_ref().map_or(Ok(0), |(_, planned)| memory_mib(planned))?;
            let ids: Vec<_> = hosts.keys().cloned().collect();
            let Some(host) = self.store.place(range, memory, &ids, reserves).await? else { break };
            if let Some(plan) = plan.take_if(|(planner, _)| *planner == host) {
                return Ok(plan);
            }
            let asked = self.ask(&host, &call.parts, (Method::POST, &target), body.clone()).await;
            let answer = asked.unwrap_or_else(|failure| failure);
            if answer.is_success() {
                plan = Some((host, answer));
                continue;
            }
            let is_bound = matches!(self.store.host_of(range).await?, Some((_, true)));
            match (StatusCode::from_u16(answer.status), hosts.remove(&host)) {
                (Ok(StatusCode::UNPROCESSABLE_ENTITY), Some(refuser)) if !is_bound => {
                    hosts.retain(|_, other| !are_alike(other, &refuser));
                }
                (Ok(StatusCode::SERVICE_UNAVAILABLE), Some(_)) if !is_bound => {}
                _ => return Err(answer),
            }
            failure.get_or_insert(answer);
        }
        let reason = match (plan, failure) {
            (Some((_, planned)), _) => format!(
                "there is no room for `{range}`, which needs {} MiB of RAM on one host; destroy a range or add a host",
                memory_mib(&planned)?
            ),
            (None, Some(failure)) => return Err(failure),
            (None, None) if hosts.is_empty() => return Err(no_host()),
            (None, None) => "no host takes a new range, since each is draining or full".to_owned(),
        };
        Err(Answer::advising(ErrorKind::Unavailable, reason, &[Fix::ListHosts]))
    }
}
