//! `plan` and `apply` through a server. The file is read here first, so that faults are shown at its lines.

use plumbline_contracts::{Plan, RangeName, RuntimeDomain};
use plumbline_control_plane::api::{self, PlanRequest, Planned, SubmitQuery};
use plumbline_control_plane::client::Error;
use plumbline_control_plane::view::Outcome;
use plumbline_runtime::Variables;
use plumbline_sdl::SourceMap;
use serde_json::value::{RawValue, to_raw_value};
use serde_transcode::Transcoder;

use super::{Remote, located, observed, parcel};
use crate::args::{Change, Detail};
use crate::commands::apply::{agree, bind_to, conclude, range_name, read};
use crate::failure::{DONE, Failure, Result};
use crate::input::{self, Input, Plans};
use crate::progress::Watcher;
use crate::{show, terminal};

/// What is asked of the server.
struct Job {
    name: RangeName,
    request: PlanRequest,
    map: Option<SourceMap>,
}

impl Remote<'_> {
    pub(super) async fn plan(&self, change: &Change, reveal: bool) -> Result<u8> {
        let mut job = self.prepare(change).await?;
        let planned = self.ask(&mut job, reveal).await;
        let json = self.settings.json;
        let refused = planned.as_ref().err().and_then(|error| error.problem()?.plan.clone());
        match (planned, refused) {
            (Ok(planned), _) if json => {
                print(&planned.plan)?;
                terminal::tell(&show::plan::summary(&planned.view));
            }
            (Ok(planned), _) => terminal::print(&show::plan::whole(&planned.view))?,
            (Err(error), Some(plan)) if json => {
                print(&plan)?;
                return Err(located(error, job.map.as_ref()).after_the_result());
            }
            (Err(error), _) => return Err(located(error, job.map.as_ref())),
        }
        Ok(DONE)
    }

    pub(super) async fn apply(
        &self,
        change: &Change,
        yes: bool,
        keep_failed: bool,
        detail: Detail,
    ) -> Result<u8> {
        let mut job = self.prepare(change).await?;
        let planned =
            self.ask(&mut job, true).await.map_err(|error| located(error, job.map.as_ref()))?;
        agree(&planned.view, yes)?;
        let mut how = SubmitQuery::default();
        how.keep_failed = keep_failed;
        how.accept_losses = !planned.view.losses.is_empty();
        let watcher = Watcher::new();
        watcher.catch_signals();
        let submit = async |domain, plan: &RawValue| -> Result<Outcome> {
            let work = self.client.submit(&job.name, domain, plan, how).await?;
            let outcome = observed(&watcher, work).await?;
            outcome.remarks.iter().for_each(|remark| terminal::tell(&remark.message));
            Ok(outcome)
        };
        let mut outcome = submit(planned.domain, &planned.plan).await?;
        let mut plans = job.request.plans.unwrap_or_default();
        for domain in planned.others {
            if let Some(plan) = slot(&mut plans, domain) {
                outcome.revision = submit(domain, plan).await?.revision;
            }
        }
        conclude(self.settings, change, &outcome, detail)
    }

    /// A plan that keeps its secrets can be submitted, so it is authorized too.
    async fn ask(&self, job: &mut Job, reveal: bool) -> std::result::Result<Planned, Error> {
        (job.request.reveal, job.request.authorize) = (reveal, reveal);
        match self.client.plan(&job.name, &job.request).await {
            // Only a planner vouches for a plan made elsewhere, and one may have done so already.
            Err(error) if error.status() == Some(403) && reveal && job.request.plans.is_some() => {
                job.request.authorize = false;
                self.client.plan(&job.name, &job.request).await
            }
            answer => answer,
        }
    }

    async fn prepare(&self, change: &Change) -> Result<Job> {
        let earlier = async |name: &RangeName| match self.client.variables(name).await {
            // The server says so if this token would need them.
            Err(error) if error.status() == Some(403) => Ok(Variables::new()),
            answer => Ok(answer?),
        };
        let (file, (input, variables)) = (&change.source.file, read(change, earlier).await?);
        let (name, mut request) = (range_name(change, &input)?, PlanRequest::default());
        (request.rebind, request.no_repair) = (change.rebind, change.no_repair);
        let map = match input {
            Input::Scenario(scenario) => {
                input::show_warnings(&scenario);
                let (resources, map) = scenario.into_parts();
                request.scenario = Some(parcel::scenario(file, &map, &mut request.files)?);
                request.origin = Some(input::origin_of(file));
                request.variables = variables;
                request.reset_variables = change.reset_vars;
                parcel::sources(file, &resources.resources, Some(&map), &mut request.files)?;
                Some(map)
            }
            Input::Plans(plans) => {
                let Plans { mut first, others, .. } = *plans;
                if first.domain == RuntimeDomain::Provisioning {
                    if change.bind {
                        bind_to(&self.client.envelope(Some(&name)).await?, &mut first)?;
                    }
                    parcel::sources(file, first.resources(), None, &mut request.files)?;
                }
                request.plans = Some(bundle([first].into_iter().chain(others))?);
                None
            }
        };
        Ok(Job { name, request, map })
    }
}

fn bundle(plans: impl Iterator<Item = Plan>) -> Result<api::Plans> {
    let mut bundle = api::Plans::default();
    for plan in plans {
        *slot(&mut bundle, plan.domain) = Some(to_raw_value(&plan).map_err(|e| Failure::of(&e))?);
    }
    Ok(bundle)
}

fn slot(plans: &mut api::Plans, domain: RuntimeDomain) -> &mut Option<Box<RawValue>> {
    match domain {
        RuntimeDomain::Evaluation => &mut plans.evaluation,
        RuntimeDomain::Orchestration => &mut plans.orchestration,
        _ => &mut plans.provisioning,
    }
}

/// Prints the plan as this host would have. One that is refused even by the decoder is only indented.
fn print(plan: &RawValue) -> Result<()> {
    match input::plans(plan.get().as_bytes()) {
        Ok(decoded) => terminal::json(&decoded.first),
        Err(_) => {
            terminal::json(&Transcoder::new(&mut serde_json::Deserializer::from_str(plan.get())))
        }
    }
}
