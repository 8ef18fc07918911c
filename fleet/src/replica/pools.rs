//! A pool across hosts. Each host keeps a share of it as a pool of its own, and a replica adds them up.

use std::collections::BTreeMap;
use std::time::Duration;

use axum::Json;
use axum::http::{Method, StatusCode};
use axum::response::IntoResponse;
use futures_util::future::join_all;
use plumbline_contracts::{Digest, Fix, OperationId, RangeName, StateId, json};
use plumbline_control_plane::Incoming;
use plumbline_runtime::pool::{MOST_COPIES, MOST_LEASED_FORKS, PoolError};
use plumbline_runtime::{IdempotencyKey, Variables};
use plumbline_service::request::{Growth, LeaseForks, LeaseRequest, PlanRequest, PoolRequest};
use plumbline_service::view::{CopyState, PoolView};
use plumbline_service::{Error, ErrorKind, Verb};
use plumbline_store::Host;
use tokio::time::Instant;

use super::planning::{are_alike, memory_mib};
use super::state::{Answered, Replica, no_host};
use crate::messages::{Answer, text};

const LOOK_AGAIN: Duration = Duration::from_millis(250);

fn no_such_pool(name: &RangeName) -> Answer {
    Error::from(PoolError::NoSuchPool(name.clone())).into()
}

/// The share that has the lease `wanted`.
fn holder_of<'a>(shares: &'a [(StateId, PoolView)], wanted: &OperationId) -> Option<&'a StateId> {
    let has_it = |share: &PoolView| {
        share.copies.iter().flat_map(|copy| &copy.lease).any(|it| it.lease == *wanted)
    };
    shares.iter().find(|(_, share)| has_it(share)).map(|(host, _)| host)
}

/// The copy that the lease `wanted` is on.
fn copy_under<'a>(
    shares: &'a [(StateId, PoolView)],
    wanted: &OperationId,
) -> Option<&'a RangeName> {
    let copies = shares.iter().flat_map(|(_, share)| &share.copies);
    copies.flat_map(|copy| &copy.lease).find(|it| it.lease == *wanted).map(|it| &it.range)
}

impl Replica {
    pub(super) async fn list_pools(&self, call: Incoming) -> Answered {
        let mut pools = self.pools(None).await?;
        pools.retain(|pool| call.ticket.caller.reaches(&pool.pool));
        Ok(Json(pools).into_response())
    }

    pub(super) async fn pool_variables(&self, call: Incoming) -> Answered {
        Ok(Json(self.variables(&call).await?).into_response())
    }

    async fn shares(&self, name: &RangeName) -> Result<Vec<(StateId, PoolView)>, Answer> {
        let shares = self.store.shares(Some(name)).await?.into_iter();
        let shares: Vec<_> = shares.map(|(host, pool)| (host, pool.into())).collect();
        if shares.is_empty() { Err(no_such_pool(name)) } else { Ok(shares) }
    }

    /// The copies on a host that is unreachable are left out, and the pool's fault says so.
    async fn pools(&self, only: Option<&RangeName>) -> Result<Vec<PoolView>, Answer> {
        let reachable = self.store.reachable(None).await?;
        let mut pools = Vec::<PoolView>::new();
        for (host, share) in self.store.shares(only).await? {
            let mut share = PoolView::from(share);
            if !reachable.contains_key(&host) {
                share.copies.clear();
                share.fault =
                    Some(format!("the host `{}` is unreachable", self.name_of(&host).await));
            }
            match pools.last_mut().filter(|whole| whole.pool == share.pool) {
                Some(whole) => {
                    whole.size += share.size;
                    whole.fault = whole.fault.take().or(share.fault);
                    whole.in_use |= share.in_use;
                    whole.copies.append(&mut share.copies);
                }
                None => pools.push(share),
            }
        }
        Ok(pools)
    }

    pub(super) async fn pool(&self, name: &RangeName) -> Answered {
        let pool = self.pools(Some(name)).await?.pop().ok_or_else(|| no_such_pool(name))?;
        Ok(Json(pool).into_response())
    }

    pub(super) async fn create_pool(&self, call: Incoming) -> Answered {
        let mut request: PoolRequest = call.json().await?;
        if request.size == Some(0) {
            let reason = "a pool has at least one copy";
            return Err(Answer::refusal(StatusCode::UNPROCESSABLE_ENTITY, reason));
        }
        let now = self.store.shares(Some(&call.range)).await?;
        if let Some((_, share)) = now.first() {
            request.fork.get_or_insert(share.fork);
            request.temporary.get_or_insert(share.temporary);
        }
        let is_resized = request.size.is_some();
        let now: BTreeMap<_, _> = now.into_iter().map(|(host, pool)| (host, pool.size)).collect();
        let size = request.size.unwrap_or(now.values().sum::<u32>().max(1));
        // A host that is new to the pool knows nothing of them.
        if !std::mem::replace(&mut request.reset_variables, true) {
            let given = std::mem::replace(&mut request.variables, self.variables(&call).await?);
            request.variables.extend(given);
        }
        let (hosts, memory) = self.hosts_for(&call, &request).await?;
        let target = format!("/pools/{}", call.range);
        let shares = spread(size, memory, &now, &hosts).ok_or_else(|| {
            let reason = format!("there is no room for {size} copies of {memory} MiB each");
            Answer::advising(ErrorKind::Unavailable, reason, &[Fix::ListHosts])
        })?;
        // A host that keeps its share refuses another scenario, before any other has taken it.
        let (kept, new): (Vec<_>, Vec<_>) =
            shares.into_iter().partition(|it| now.contains_key(&it.0));
        let (dropped, kept): (Vec<_>, Vec<_>) = kept.into_iter().partition(|it| it.1 == 0);
        for (host, size) in [kept, new, dropped].concat() {
            // Another caller may have had the share grow meanwhile.
            request.size = if is_resized || !now.contains_key(&host) { Some(size) } else { None };
            let (method, body) = if size == 0 {
                (Method::DELETE, String::new())
            } else {
                (Method::PUT, text(&request))
            };
            self.ask(&host, &call.parts, (method, &target), body).await?.or_refusal()?;
        }
        self.pool(&call.range).await
    }

    /// The hosts that have a share of the pool, and can be reached.
    async fn hosts_with(&self, name: &RangeName) -> Result<Vec<StateId>, Answer> {
        let shares = self.store.shares(Some(name)).await?;
        let reachable = self.store.reachable(None).await?;
        Ok(shares
            .into_iter()
            .map(|(host, _)| host)
            .filter(|host| reachable.contains_key(host))
            .collect())
    }

    async fn variables(&self, call: &Incoming) -> Result<Variables, Answer> {
        let Some(host) = self.hosts_with(&call.range).await?.pop() else {
            return Ok(Variables::new());
        };
        let target = format!("/pools/{}/variables", call.range);
        let answer =
            self.ask(&host, &call.parts, (Method::GET, &target), "").await?.or_refusal()?;
        serde_json::from_str(&answer.body).map_err(|error| {
            Answer::unavailable(format!("the host's answer cannot be read: {error}"))
        })
    }

    /// Only the hosts that have a share know the scenario. The smallest share grows first.
    pub(super) async fn grow_pool(&self, call: Incoming) -> Answered {
        let Growth { size } = call.json().await?;
        let mut shares = self.shares(&call.range).await?;
        let total: u32 = shares.iter().map(|(_, share)| share.size).sum();
        let reachable = self.store.reachable(None).await?;
        shares.retain(|(host, _)| reachable.contains_key(host));
        let mut sizes: Vec<_> = shares.iter().map(|(host, share)| (share.size, host)).collect();
        for _ in total..size {
            let (smallest, _) = sizes.iter_mut().min().ok_or_else(no_host)?;
            *smallest += 1;
            if *smallest > MOST_COPIES {
                let reason = format!("a host keeps at most {MOST_COPIES} copies of a pool");
                return Err(Answer::refusal(StatusCode::UNPROCESSABLE_ENTITY, reason));
            }
        }
        let request = (Method::POST, call.parts.uri.path());
        for (size, host) in sizes {
            let body = text(&Growth { size });
            self.ask(host, &call.parts, request.clone(), body).await?.or_refusal()?;
        }
        self.pool(&call.range).await
    }

    pub(super) async fn tell_each_share(&self, call: Incoming) -> Answered {
        let body = call.bytes().await?;
        let target = call.parts.uri.path_and_query().map_or("/", |it| it.as_str());
        let mut shares = self.shares(&call.range).await?;
        // A share that is being removed would refuse, though the pool goes on.
        if shares.iter().any(|(_, share)| share.size > 0) {
            shares.retain(|(_, share)| share.size > 0);
        }
        let reachable = self.store.reachable(None).await?;
        for (host, _) in shares.iter().filter(|(host, _)| reachable.contains_key(host)) {
            self.ask(host, &call.parts, (Method::POST, target), body.clone())
                .await?
                .or_refusal()?;
        }
        self.pool(&call.range).await
    }

    /// The hosts that can take more copies, all of one kind, and the RAM of a copy.
    async fn hosts_for(
        &self,
        call: &Incoming,
        request: &PoolRequest,
    ) -> Result<(Vec<Host>, u64), Answer> {
        let mut plan = PlanRequest::default();
        plan.with.clone_from(&request.with);
        plan.scenario = Some(request.scenario.clone());
        plan.authorize = false;
        plan.variables = request.variables.clone();
        plan.files = request.files.clone();
        plan.reset_variables = true;
        let target = format!("/ranges/{}/plans", call.range);
        let mut failure = None;
        let mut hosts = self.store.hosts().await?;
        hosts.retain(|host| host.reachable && !host.draining);
        while let Some(first) = hosts.first().cloned() {
            let answer =
                self.ask(&first.id, &call.parts, (Method::POST, &target), text(&plan)).await?;
            hosts.retain(|host| are_alike(&host.report, &first.report) == answer.is_success());
            if answer.is_success() {
                return Ok((hosts, memory_mib(&answer)?));
            }
            failure.get_or_insert(answer);
        }
        Err(failure.unwrap_or_else(no_host))
    }

    pub(super) async fn destroy_pool(&self, call: Incoming) -> Answered {
        let target = call.parts.uri.path_and_query().map_or("/", |it| it.as_str());
        let shares = self.shares(&call.range).await?;
        // Each host would refuse only for its own leases, after the others had gone ahead.
        let is_leased =
            |(_, share): &&(_, PoolView)| share.in_use || share.count(CopyState::Leased) > 0;
        let (leased, idle): (Vec<_>, Vec<_>) = shares.iter().partition(is_leased);
        for group in [leased, idle] {
            let asked =
                group.iter().map(|it| self.ask(&it.0, &call.parts, (Method::DELETE, target), ""));
            for answer in join_all(asked.collect::<Vec<_>>()).await {
                answer?.or_refusal()?;
            }
        }
        Ok(StatusCode::NO_CONTENT.into_response())
    }

    pub(super) async fn lease(&self, call: Incoming) -> Answered {
        let mut request: LeaseRequest = call.json().await?;
        let wait = Duration::from_secs(std::mem::take(&mut request.wait_seconds));
        let deadline = Instant::now() + wait.min(self.limits.operation_time);
        let target = format!("/pools/{}/leases", call.range);
        let claim = call.key()?.map(|key| {
            IdempotencyKey::new(
                &call.ticket.caller,
                &call.range,
                call.verb.name(),
                key,
                Digest::of(""),
            )
        });
        let ask = async |host: StateId| {
            self.ask(&host, &call.parts, (Method::POST, &target), text(&request)).await
        };
        loop {
            let mut shares = self.shares(&call.range).await?;
            // A request that is sent again goes to the host that has its lease.
            let holder = claim.as_ref().and_then(|claim| holder_of(&shares, &claim.lease_id()));
            if let Some(host) = holder {
                return Ok(ask(host.clone()).await?.into_response());
            }
            let reachable = self.store.reachable(None).await?;
            shares.retain(|(host, _)| reachable.contains_key(host));
            shares.sort_by_key(|(_, it)| {
                (it.count(CopyState::Ready), it.size > 0, it.fault.is_none())
            });
            let (host, best) = shares.pop().ok_or_else(no_host)?;
            let is_late = Instant::now() >= deadline;
            let will_refuse = best.fault.is_some() || best.size == 0;
            // A request that a temporary pool does not hear of cannot keep it from lapsing.
            if is_late || best.count(CopyState::Ready) > 0 || will_refuse || best.temporary {
                let answer = ask(host).await?;
                if is_late || answer.status != StatusCode::SERVICE_UNAVAILABLE {
                    return Ok(answer.into_response());
                }
            }
            tokio::time::sleep(LOOK_AGAIN).await;
        }
    }

    /// A lease that no host has is for any of them to refuse.
    pub(super) async fn under_lease(&self, call: Incoming) -> Answered {
        let shares = self.shares(&call.range).await?;
        let lease = call.lease()?;
        let host = holder_of(&shares, &lease).unwrap_or(&shares[0].0);
        if call.verb != Verb::ForkCopy {
            return self.forward(host, &call.parts, call.stream()).await;
        }
        let body = call.bytes().await?;
        let copy = copy_under(&shares, &lease);
        // A request that cannot be read, or asks for too many, is left for the host to refuse.
        if let (Some(copy), Ok(request)) = (copy, json::read::<LeaseForks>(&body))
            && request.count <= MOST_LEASED_FORKS
        {
            self.require_room_for_forks(copy, request.count as usize).await?;
        }
        self.forward(host, &call.parts, body.into()).await
    }
}

/// Each host's share of `size` copies. A copy stays where it is, and a new one goes where most RAM is free.
fn spread(
    size: u32,
    memory: u64,
    now: &BTreeMap<StateId, u32>,
    hosts: &[Host],
) -> Option<BTreeMap<StateId, u32>> {
    let mut shares = now.clone();
    let total: u32 = shares.values().sum();
    for _ in size..total {
        *shares.values_mut().max()? -= 1;
    }
    let free = |host: &Host| host.report.memory_mib.saturating_sub(host.used_mib);
    let mut free: Vec<_> = hosts.iter().map(|host| (free(host), &host.id)).collect();
    for _ in total..size {
        free.retain(|(_, host)| shares.get(*host).is_none_or(|share| *share < MOST_COPIES));
        let (room, host) = free.iter_mut().max()?;
        *room = room.checked_sub(memory.max(1))?;
        *shares.entry((*host).clone()).or_default() += 1;
    }
    Some(shares)
}
