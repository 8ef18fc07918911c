//! Calls that take a while, report progress, and can be cancelled. They go on if their future is dropped.

use plumbline_contracts::{Fix, InstanceName, Plan, RangeName, RuntimeDomain};
use plumbline_report::Report;
use plumbline_runtime::{CheckpointName, Monitor, Progress, SourceRoots, async_trait};
use plumbline_service::request::{
    Change, ForkRequest, Input, PlanRequest, Plans, Purpose, ResetTo, SubmitQuery,
};
use plumbline_service::view::{Failure, Forked, Outcome, PlanAnswer};
use plumbline_service::{Error, ErrorKind, Operations, PlanHandle, Planned, Result};
use reqwest::header::{ACCEPT, CONTENT_TYPE};
use reqwest::{Method, RequestBuilder};
use serde_json::value::{RawValue, to_raw_value};

use super::http::{failed_here, read, send, unreadable};
use super::lines::Lines;
use super::{Client, upload};
use crate::api::Event;

/// Plans that the server has authorized, in the order to submit them.
struct Handle {
    client: Client,
    range: RangeName,
    monitor: Monitor,
    first: (RuntimeDomain, Box<RawValue>),
    others: Vec<(RuntimeDomain, Box<RawValue>)>,
    has_losses: bool,
}

#[async_trait]
impl Operations for Client {
    async fn plan(
        &self,
        range: &RangeName,
        change: Change,
        purpose: Purpose,
        monitor: &Monitor,
    ) -> Result<Planned> {
        let mut request = plan_request(change, purpose)?;
        let mut answer = read::<PlanAnswer>(self.post(range, "plans").json(&request)).await;
        // Only a planner vouches for a plan made elsewhere, and one may have done so already.
        let is_forbidden = answer.as_ref().is_err_and(|error| error.kind == ErrorKind::Forbidden);
        if is_forbidden && request.authorize && request.plans.is_some() {
            request.authorize = false;
            answer = read(self.post(range, "plans").json(&request)).await;
        }
        let PlanAnswer { domain, plan, view, others, .. } = answer?;
        let document = match purpose {
            Purpose::Export { .. } => {
                Some(Plan::from_json(domain, plan.get().as_bytes()).map_err(unreadable)?)
            }
            Purpose::Preview | Purpose::Apply => None,
        };
        let mut sent = request.plans.unwrap_or_default();
        let others = others.into_iter().filter_map(|it| Some((it, sent.slot(it).take()?)));
        let handle = Handle {
            client: self.clone(),
            range: range.clone(),
            monitor: monitor.clone(),
            first: (domain, plan),
            others: others.collect(),
            has_losses: !view.losses.is_empty(),
        };
        Ok(Planned { view, document, handle: Box::new(handle) })
    }

    async fn verify(&self, range: &RangeName, monitor: &Monitor) -> Result<Outcome> {
        self.outcome(range, self.post(range, "verify"), monitor).await
    }

    async fn report(&self, range: &RangeName, _: &Monitor) -> Result<Report> {
        read(self.post(range, "report")).await
    }

    async fn destroy(&self, range: &RangeName, monitor: &Monitor) -> Result<()> {
        self.follow(range, self.post(range, "destroy"), monitor).await.map(drop)
    }

    async fn stop(
        &self,
        range: &RangeName,
        instance: Option<&InstanceName>,
        monitor: &Monitor,
    ) -> Result<Outcome> {
        self.outcome(range, self.post(range, &path_for(instance, "stop")), monitor).await
    }

    async fn start(
        &self,
        range: &RangeName,
        instance: Option<&InstanceName>,
        monitor: &Monitor,
    ) -> Result<Outcome> {
        self.outcome(range, self.post(range, &path_for(instance, "start")), monitor).await
    }

    async fn restart(
        &self,
        range: &RangeName,
        instance: &InstanceName,
        monitor: &Monitor,
    ) -> Result<Outcome> {
        self.outcome(range, self.post(range, &format!("instances/{instance}/restart")), monitor)
            .await
    }

    async fn replace(
        &self,
        range: &RangeName,
        instance: &InstanceName,
        monitor: &Monitor,
    ) -> Result<Outcome> {
        self.outcome(range, self.post(range, &format!("instances/{instance}/replace")), monitor)
            .await
    }

    async fn checkpoint(
        &self,
        range: &RangeName,
        name: Option<&CheckpointName>,
        monitor: &Monitor,
    ) -> Result<Outcome> {
        self.outcome(range, self.post(range, "checkpoints").query(&[("name", name)]), monitor).await
    }

    async fn checkpoint_as_is(
        &self,
        range: &RangeName,
        name: Option<&CheckpointName>,
        monitor: &Monitor,
    ) -> Result<Outcome> {
        let request = self.post(range, "checkpoints?as_is=true").query(&[("name", name)]);
        self.outcome(range, request, monitor).await
    }

    async fn delete_checkpoint(
        &self,
        range: &RangeName,
        name: Option<&CheckpointName>,
        _: &Monitor,
    ) -> Result<()> {
        let request = self.request(Method::DELETE, Some(range), "checkpoints");
        send(request.query(&[("name", name)])).await.map(drop)
    }

    async fn reset(&self, range: &RangeName, to: &ResetTo, monitor: &Monitor) -> Result<Outcome> {
        self.outcome(range, self.post(range, &reset_path(to)), monitor).await
    }

    async fn reset_instance(
        &self,
        range: &RangeName,
        instance: &InstanceName,
        to: &ResetTo,
        monitor: &Monitor,
    ) -> Result<Outcome> {
        let request = self.post(range, &reset_path(to)).query(&[("instance", instance)]);
        self.outcome(range, request, monitor).await
    }

    async fn fork(
        &self,
        range: &RangeName,
        request: &ForkRequest,
        monitor: &Monitor,
    ) -> Result<Forked> {
        match self.follow(range, self.post(range, "forks").json(request), monitor).await? {
            Event::Forked(forked) => Ok(*forked),
            _ => Err(unreadable("it does not say which forks were made")),
        }
    }
}

fn path_for(instance: Option<&InstanceName>, action: &str) -> String {
    instance.map_or(action.to_owned(), |instance| format!("instances/{instance}/{action}"))
}

fn reset_path(to: &ResetTo) -> String {
    match to {
        ResetTo::Default => "reset".to_owned(),
        ResetTo::Checkpoint(name) => format!("reset?name={name}"),
        ResetTo::Plan => "reset?rebuild=true".to_owned(),
    }
}

fn plan_request(change: Change, purpose: Purpose) -> Result<PlanRequest> {
    let mut request = PlanRequest::default();
    request.bind = change.bind;
    request.rebind = change.rebind;
    request.no_repair = change.no_repair;
    request.copies = change.copies;
    request.reveal = matches!(purpose, Purpose::Apply | Purpose::Export { reveal: true });
    // A plan that keeps its secrets can be submitted, so it is authorized too.
    request.domain = change.exported_domain;
    request.authorize =
        request.reveal && change.assumed_images.is_empty() && request.domain.is_none();
    request.assumed_images = change.assumed_images;
    request.submit_next = purpose == Purpose::Apply;
    match change.input {
        Input::Scenario(scenario) => {
            request.scenario = Some(upload::scenario(&scenario, &mut request.files)?);
            request.with = upload::block(&scenario, &mut request.files);
            request.origin = scenario.origin;
            request.variables = scenario.variables;
            request.reset_variables = scenario.reset_variables;
        }
        Input::Plans { folder, first, others } => {
            if let Some(folder) = folder {
                let resources = first.resources().chain(others.iter().flat_map(Plan::resources));
                upload::sources(&SourceRoots::under(Some(&folder)), resources, &mut request.files)?;
            }
            let plans = request.plans.insert(Plans::default());
            for plan in [*first].into_iter().chain(others) {
                *plans.slot(plan.domain) = Some(to_raw_value(&plan).map_err(failed_here)?);
            }
        }
    }
    Ok(request)
}

#[async_trait]
impl PlanHandle for Handle {
    async fn apply(self: Box<Self>, keep_failed: bool) -> Result<Outcome> {
        let Self { client, range, monitor, first, others, has_losses } = *self;
        let mut how = SubmitQuery::default();
        how.keep_failed = keep_failed;
        how.accept_losses = has_losses;
        let submit = |(domain, plan): (RuntimeDomain, Box<RawValue>)| {
            let request = client.post(&range, &format!("operations/{domain}")).query(&how);
            let plan = String::from(Box::<str>::from(plan));
            client.outcome(
                &range,
                request.header(CONTENT_TYPE, "application/json").body(plan),
                &monitor,
            )
        };
        let mut outcome = submit(first).await?;
        for plan in others {
            outcome.add(submit(plan).await?);
        }
        Ok(outcome)
    }
}

impl Client {
    fn post(&self, range: &RangeName, path: &str) -> RequestBuilder {
        self.request(Method::POST, Some(range), path)
    }

    async fn outcome(
        &self,
        range: &RangeName,
        request: RequestBuilder,
        monitor: &Monitor,
    ) -> Result<Outcome> {
        match self.follow(range, request, monitor).await? {
            Event::Done { outcome: Some(outcome) } => Ok(*outcome),
            _ => Err(unreadable("it does not say what was observed")),
        }
    }

    /// Passes the job's progress on until its last event, and asks the server to cancel it once `monitor` is.
    async fn follow(
        &self,
        range: &RangeName,
        request: RequestBuilder,
        monitor: &Monitor,
    ) -> Result<Event> {
        let mut lines = Lines::new(send(request.header(ACCEPT, "text/event-stream")).await?);
        let mut cancel = None;
        loop {
            let event = tokio::select! {
                event = next_event(&mut lines) => event.map_err(lost)?,
                () = monitor.cancelled(), if cancel.is_some() => {
                    // If it has ended meanwhile, the stream says how.
                    if let Some(request) = cancel.take() && let Err(error) = send(request).await {
                        monitor.report(Progress::Message(format!("it was not cancelled: {error}")));
                    }
                    continue;
                }
            };
            match event {
                Event::Accepted { operation_id } => {
                    cancel = Some(self.post(range, &format!("operations/{operation_id}/cancel")))
                }
                Event::Progress(view) => monitor.report(view.into()),
                Event::Journalled(_) => {}
                Event::Done { .. } | Event::Forked(_) => return Ok(event),
                Event::Failed { problem } => {
                    return Err(Error { kind: ErrorKind::Failed, problem });
                }
                Event::Ended(_) => return Err(unreadable("it tells of earlier work")),
            }
        }
    }
}

pub(super) async fn next_event(lines: &mut Lines) -> Result<Event> {
    loop {
        if let Some(data) = lines.next().await?.strip_prefix(b"data:") {
            return serde_json::from_slice(data).map_err(unreadable);
        }
    }
}

fn lost(cause: Error) -> Error {
    let failure = Failure::failed(format!("lost the server, where the work may go on: {cause}"));
    Error::of(ErrorKind::Unreachable, failure.fixed_by(Fix::ListOperations))
}
