//! `plan` and `apply`, which are the same until the user has agreed.

use std::sync::Arc;

use plumbline_contracts::{RangeName, RuntimeDomain};
use plumbline_runtime::{Error, Monitor, Variables};
use plumbline_service::request::{self, Purpose, ScenarioFile, folder_of};
use plumbline_service::{ErrorKind, Planned};
use serde_json::value::RawValue;
use serde_transcode::Transcoder;

use crate::args::{Change, Detail};
use crate::backends::CommandBackends;
use crate::failure::{DONE, FAILED, Failure, Result};
use crate::input::{self, Input, Plans, Text};
use crate::progress::Watcher;
use crate::settings::Settings;
use crate::{app, show, terminal};

pub(super) async fn plan(settings: &Settings, change: &Change, reveal: bool) -> Result<u8> {
    if reveal && !settings.json {
        return Err(Failure::usage("`--reveal` goes with `--json`"));
    }
    let purpose = if settings.json { Purpose::Export { reveal } } else { Purpose::Preview };
    let planned = make_plan(settings, change, purpose, &Watcher::new().monitor).await?;
    match &planned.document {
        Some(document) => {
            terminal::json(document)?;
            terminal::tell(&show::plan::summary(&planned.view));
        }
        None => terminal::print(&show::plan::whole(&planned.view))?,
    }
    Ok(DONE)
}

pub(super) async fn apply(
    settings: &Settings,
    change: &Change,
    yes: bool,
    keep_failed: bool,
    detail: Detail,
) -> Result<u8> {
    let watcher = Watcher::new();
    let Planned { view, handle, .. } =
        make_plan(settings, change, Purpose::Apply, &watcher.monitor).await?;
    terminal::tell(&show::plan::summary(&view));
    if !view.losses.is_empty() {
        terminal::confirm(&show::plan::losses(&view.losses).join(" and "), yes)?;
    }
    drop(view);
    watcher.catch_signals();
    let outcome = handle.apply(keep_failed).await?;
    watcher.clear();
    outcome.remarks.iter().for_each(|remark| terminal::tell(&remark.message));
    show::report::applied(settings, &outcome, detail)?;
    // Drift that showed only once a machine was up has been left alone, and fails an apply that was to repair.
    Ok(if outcome.ok || change.no_repair { DONE } else { FAILED })
}

async fn make_plan(
    settings: &Settings,
    change: &Change,
    purpose: Purpose,
    monitor: &Monitor,
) -> Result<Planned> {
    let file = &change.source.file;
    let text = Text::load(&change.source)?;
    let variables = if change.reset_vars {
        change.source.variables.iter().cloned().collect()
    } else {
        text.variables(change.range.as_ref(), async |name| earlier(settings, name).await).await?
    };
    let input = text.read(&variables)?;
    let name = range_name(change, &input)?;
    let service = app::service_with_store(settings, CommandBackends::new(settings)).await?;
    let mut map = None;
    let mut request = match input {
        Input::Scenario(scenario) => {
            input::show_warnings(&scenario);
            let mut scenario = ScenarioFile::new(file, *scenario, variables);
            scenario.reset_variables = change.reset_vars;
            map = Some(Arc::clone(&scenario.map));
            request::Change::of(scenario)
        }
        Input::Plans(plans) => {
            let Plans { mut first, others, .. } = *plans;
            if change.bind && first.domain == RuntimeDomain::Provisioning {
                let envelope = service.envelope(Some(&name)).await?;
                first.envelope = Some(envelope.identity());
                let digest = first.runtime_digest().map_err(Error::from)?;
                terminal::tell(&format!(
                    "bound to {}; the plan's digest is now {digest}",
                    envelope.id()
                ));
            }
            request::Change::new(request::Input::Plans {
                folder: Some(folder_of(file)),
                first: first.into(),
                others,
            })
        }
    };
    request.rebind = change.rebind;
    request.no_repair = change.no_repair;
    let mut error = match service.plan(&name, request, purpose, monitor).await {
        Ok(planned) => return Ok(planned),
        Err(error) => error,
    };
    let refused = error.problem.plan.take();
    let failure = Failure::from(error).located(map.as_deref());
    match (refused, purpose) {
        (Some(plan), Purpose::Export { .. }) => {
            print_refused(&plan).and(Err(failure.after_the_result()))
        }
        _ => Err(failure),
    }
}

async fn earlier(settings: &Settings, name: &RangeName) -> Result<Variables> {
    match app::service(settings).await?.variables(name).await {
        // The server says so if this token would need them.
        Err(error) if error.kind == ErrorKind::Forbidden => Ok(Variables::new()),
        answer => Ok(answer?),
    }
}

fn range_name(change: &Change, input: &Input) -> Result<RangeName> {
    let stem = || change.source.file.file_name()?.to_str()?.split('.').next();
    let name = match (&change.range, input) {
        (Some(name), _) => return Ok(name.clone()),
        (None, Input::Scenario(scenario)) => Some(scenario.resources().name.as_str()),
        (None, Input::Plans(plans)) => plans.name.as_deref().or_else(stem),
    };
    RangeName::new(name.unwrap_or_default())
        .map_err(|error| Failure::usage(format!("{error}; pass `--range NAME`")))
}

fn print_refused(plan: &RawValue) -> Result<()> {
    terminal::json(&Transcoder::new(&mut serde_json::Deserializer::from_str(plan.get())))
}
