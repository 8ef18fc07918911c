//! `plan` and `apply`, which are the same until the user has agreed.

use std::path::Path;
use std::sync::Arc;

use plumbline_contracts::{RangeName, RuntimeDomain};
use plumbline_runtime::{Error, Variables};
use plumbline_sdl::compose::Project;
use plumbline_service::request::{self, Purpose, ScenarioFile, folder_of};
use plumbline_service::{ErrorKind, Planned, Service};
use serde_json::value::RawValue;
use serde_transcode::Transcoder;

use crate::args::{Change, Detail};
use crate::backends::CommandBackends;
use crate::failure::{DONE, FAILED, Failure, Result};
use crate::images::{self, Missing, Resolved};
use crate::input::{Description, Input, Plans, Text};
use crate::progress::Watcher;
use crate::settings::Settings;
use crate::{app, show, terminal};

pub(super) async fn plan(
    settings: &Settings,
    change: &Change,
    reveal: bool,
    domain: Option<RuntimeDomain>,
) -> Result<u8> {
    if reveal && !settings.json {
        return Err(Failure::usage("`--reveal` goes with `--json`"));
    }
    if domain.is_some() && !settings.json {
        return Err(Failure::usage("`--domain` goes with `--json`"));
    }
    let domain = domain.filter(|domain| *domain != RuntimeDomain::Provisioning);
    let purpose = if settings.json { Purpose::Export { reveal } } else { Purpose::Preview };
    let (planned, remarks) = make_plan(settings, change, purpose, domain, &Watcher::new()).await?;
    match &planned.document {
        Some(document) => {
            terminal::json(document)?;
            terminal::tell(&(show::plan::summary(&planned.view) + &remarks));
        }
        None => terminal::print(&(show::plan::whole(&planned.view) + &remarks))?,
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
    let (Planned { view, handle, .. }, remarks) =
        make_plan(settings, change, Purpose::Apply, None, &watcher).await?;
    terminal::tell(&(show::plan::summary(&view) + &remarks));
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

/// The plan, and the lines that only its reader has to add.
async fn make_plan(
    settings: &Settings,
    change: &Change,
    purpose: Purpose,
    exported_domain: Option<RuntimeDomain>,
    watcher: &Watcher,
) -> Result<(Planned, String)> {
    let text = Text::load(&change.source)?;
    let file = text.file().to_owned();
    let variables = if change.reset_vars {
        change.source.reading.variables()
    } else {
        text.variables(change.range.as_ref(), async |name| earlier(settings, name).await).await?
    };
    let input = text.read(change.range.as_ref(), variables)?;
    let name = range_name(change, &file, &input)?;
    let service = app::service_with_store(settings, CommandBackends::new(settings)).await?;
    let planner = Planner { exported_domain, ..Planner::new(&*service, name, change, watcher) };
    match input {
        Input::Description(description) => {
            description.show_warnings();
            planner.of_description(&file, *description, purpose).await
        }
        Input::Plans(plans) => Ok((planner.of_plans(&file, *plans, purpose).await?, String::new())),
    }
}

pub(super) struct Planner<'a> {
    service: &'a dyn Service,
    name: RangeName,
    change: &'a Change,
    exported_domain: Option<RuntimeDomain>,
    /// How many such ranges there must be room for.
    pub(super) copies: Option<u32>,
    watcher: &'a Watcher,
}

impl<'a> Planner<'a> {
    pub(super) fn new(
        service: &'a dyn Service,
        name: RangeName,
        change: &'a Change,
        watcher: &'a Watcher,
    ) -> Self {
        Self { service, name, change, exported_domain: None, copies: None, watcher }
    }

    /// The plan, and the lines that only its reader has to add.
    pub(super) async fn of_description(
        &self,
        file: &Path,
        description: Description,
        purpose: Purpose,
    ) -> Result<(Planned, String)> {
        let Some(project) = description.project else {
            let remarks = show::plan::remarks(&description.scenario.resources().remarks, &[]);
            let mut scenario = ScenarioFile::new(file, description.scenario, description.variables);
            scenario.reset_variables = self.change.reset_vars;
            return Ok((self.plan(request::Change::of(scenario), purpose).await?, remarks));
        };
        let remarks = &description.scenario.resources().remarks;
        let (planned, missing) = self.of_project(file, project, purpose).await?;
        Ok((planned, show::plan::remarks(remarks, &missing)))
    }

    /// Only an apply gets the images that are missing, and only once a plan that assumes them has been admitted.
    async fn of_project(
        &self,
        file: &Path,
        mut project: Project,
        purpose: Purpose,
    ) -> Result<(Planned, Vec<Missing>)> {
        let recipes = project.images();
        let monitor = &self.watcher.monitor;
        let mut request = |images: &Resolved| -> Result<request::Change> {
            let scenario = ScenarioFile::of_project(file, &mut project, &images.names)?;
            let mut request = request::Change::of(scenario);
            request.assumed_images = images.assumed();
            Ok(request)
        };
        let mut images =
            images::resolve(self.service, &self.name, &recipes, false, monitor).await?;
        if purpose == Purpose::Apply && !images.missing.is_empty() {
            drop(self.plan(request(&images)?, Purpose::Preview).await?);
            self.watcher.catch_signals();
            images = images::resolve(self.service, &self.name, &recipes, true, monitor).await?;
            self.watcher.release_signals();
        }
        Ok((self.plan(request(&images)?, purpose).await?, images.missing))
    }

    async fn of_plans(&self, file: &Path, plans: Plans, purpose: Purpose) -> Result<Planned> {
        let Plans { mut first, others, .. } = plans;
        if self.change.bind && first.domain == RuntimeDomain::Provisioning {
            let envelope = self.service.envelope(Some(&self.name)).await?;
            first.envelope = Some(envelope.identity());
            let digest = first.runtime_digest().map_err(Error::from)?;
            let id = envelope.id();
            terminal::tell(&format!("bound to {id}; the plan's digest is now {digest}"));
        }
        let folder = Some(folder_of(file));
        let input = request::Input::Plans { folder, first: first.into(), others };
        self.plan(request::Change::new(input), purpose).await
    }

    async fn plan(&self, mut request: request::Change, purpose: Purpose) -> Result<Planned> {
        let map = match &request.input {
            request::Input::Scenario(scenario) => Some(Arc::clone(&scenario.map)),
            request::Input::Plans { .. } => None,
        };
        request.exported_domain = self.exported_domain;
        request.copies = self.copies;
        request.rebind = self.change.rebind;
        request.no_repair = self.change.no_repair;
        let planned = self.service.plan(&self.name, request, purpose, &self.watcher.monitor);
        let mut error = match planned.await {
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
}

async fn earlier(settings: &Settings, name: &RangeName) -> Result<Variables> {
    match app::service(settings).await?.variables(name).await {
        // The server says so if this token would need them.
        Err(error) if error.kind == ErrorKind::Forbidden => Ok(Variables::new()),
        answer => Ok(answer?),
    }
}

fn range_name(change: &Change, file: &Path, input: &Input) -> Result<RangeName> {
    let stem = || file.file_name()?.to_str()?.split('.').next();
    let name = match (&change.range, input) {
        (Some(name), _) => return Ok(name.clone()),
        (None, Input::Description(it)) => Some(it.scenario.resources().name.as_str()),
        (None, Input::Plans(plans)) => plans.name.as_deref().or_else(stem),
    };
    RangeName::new(name.unwrap_or_default())
        .map_err(|error| Failure::usage(format!("{error}; pass `--range NAME`")))
}

fn print_refused(plan: &RawValue) -> Result<()> {
    terminal::json(&Transcoder::new(&mut serde_json::Deserializer::from_str(plan.get())))
}
