//! `plan` and `apply`, which are the same up to the point of no effect.

use plumbline_contracts::{Envelope, Plan, RangeName, RuntimeDomain};
use plumbline_control_plane::view::{Outcome, PlanView};
use plumbline_runtime::{Admitted, Binding, Draft, Error, Materials, Options, Range, Variables};
use plumbline_sdl::SourceMap;

use crate::args::{Change, Detail};
use crate::failure::{DONE, FAILED, Failure, Result};
use crate::input::{self, Input, Plans, Text};
use crate::progress::Watcher;
use crate::settings::Settings;
use crate::{app, secrets, show, terminal};

/// A locked range, and what is to be done to it.
struct Job {
    name: RangeName,
    range: Range,
    binding: Binding,
    materials: Materials,
    options: Options,
    watcher: Watcher,
    map: Option<SourceMap>,
    /// Plans of the other domains, which follow the first.
    others: Vec<Plan>,
}

impl Job {
    async fn start(settings: &Settings, change: &Change) -> Result<(Self, Draft)> {
        let earlier = async |name: &RangeName| match app::existing_runtime(settings).await? {
            Some(runtime) => Ok(runtime.variables(name).await?),
            None => Ok(Variables::new()),
        };
        let (input, variables) = read(change, earlier).await?;
        let name = range_name(change, &input)?;
        let watcher = Watcher::new();
        let range = app::runtime(settings).await?.open(&name, &watcher.monitor).await?;
        let mut choice = settings.choose(range.record().map(|record| &record.setup.settings));
        let secrets = choice.secrets(settings.secrets.as_deref())?;
        let binding = choice.bind(&settings.state)?;
        let (mut materials, mut options) = (Materials::default(), Options::default());
        materials.folder = Some(input::folder_of(&change.source.file));
        materials.operator_secrets = Some(secrets::finder(secrets, choice.is_simulation()));
        (options.rebind, options.no_repair) = (change.rebind, change.no_repair);

        let mut job = Self {
            name,
            range,
            binding,
            materials,
            options,
            watcher,
            map: None,
            others: Vec::new(),
        };
        let draft = match input {
            Input::Scenario(scenario) => {
                input::show_warnings(&scenario);
                let (resources, map) = scenario.into_parts();
                job.map = Some(map);
                job.materials.origin.file = Some(input::origin_of(&change.source.file));
                job.materials.origin.variables = Some(variables);
                job.range.draft(&job.binding, resources, &job.materials).await
            }
            Input::Plans(plans) => job.draft_plans(*plans, change.bind).await,
        };
        let draft = draft.map_err(|error| Failure::located(error, job.map.as_ref()))?;
        Ok((job, draft))
    }

    async fn draft_plans(
        &mut self,
        Plans { mut first, others, .. }: Plans,
        bind: bool,
    ) -> std::result::Result<Draft, Error> {
        let backend = self.binding.backend();
        if bind && first.domain == RuntimeDomain::Provisioning {
            bind_to(backend.envelope(), &mut first)?;
        }
        let (taken, skipped): (Vec<_>, Vec<_>) =
            others.into_iter().partition(|plan| backend.domains().contains(&plan.domain));
        let skipped = skipped.iter().map(|plan| format!("the {} plan", plan.domain));
        let demands = first.observation_demands.first().map(|_| "observation demands".to_owned());
        self.materials.origin.not_executed = Some(skipped.chain(demands).collect());
        self.others = taken;
        self.range.draft_plan(&self.binding, first, &self.materials).await
    }

    async fn admit(&mut self, draft: Draft) -> Result<Admitted> {
        // The scenario's tree is not needed after this, and is large.
        let map = self.map.take();
        self.range
            .admit(&self.binding, draft, self.options)
            .await
            .map_err(|error| Failure::located(error, map.as_ref()))
    }

    fn view(&self, admitted: &Admitted) -> PlanView {
        PlanView::of(&self.name, admitted)
    }
}

/// Reads the file of `change`, with the variables that hold for it.
pub(super) async fn read(
    change: &Change,
    earlier: impl AsyncFnOnce(&RangeName) -> Result<Variables>,
) -> Result<(Input, Variables)> {
    let text = Text::load(&change.source)?;
    let variables = if change.reset_vars {
        change.source.variables.iter().cloned().collect()
    } else {
        text.variables(change.range.as_ref(), earlier).await?
    };
    Ok((text.read(&variables)?, variables))
}

pub(super) fn bind_to(envelope: &Envelope, plan: &mut Plan) -> std::result::Result<(), Error> {
    plan.envelope = Some(envelope.identity());
    let (id, digest) = (envelope.id(), plan.runtime_digest()?);
    terminal::tell(&format!("bound to {id}; the plan's digest is now {digest}"));
    Ok(())
}

pub(super) fn range_name(change: &Change, input: &Input) -> Result<RangeName> {
    let stem = || change.source.file.file_name()?.to_str()?.split('.').next();
    let name = match (&change.range, input) {
        (Some(name), _) => return Ok(name.clone()),
        (None, Input::Scenario(scenario)) => Some(scenario.resources().name.as_str()),
        (None, Input::Plans(plans)) => plans.name.as_deref().or_else(stem),
    };
    RangeName::new(name.unwrap_or_default())
        .map_err(|error| Failure::usage(format!("{error}; pass `--range NAME`")))
}

pub(super) async fn plan(settings: &Settings, change: &Change, reveal: bool) -> Result<u8> {
    let (mut job, draft) = Job::start(settings, change).await?;
    if !settings.json {
        let admitted = job.admit(draft).await?;
        terminal::print(&show::plan::whole(&job.view(&admitted)))?;
        return Ok(DONE);
    }
    let mut shown = draft.plan().clone();
    if !reveal {
        shown.redact().map_err(Error::from)?;
    }
    terminal::json(&shown)?;
    let admitted = job.admit(draft).await.map_err(Failure::after_the_result)?;
    terminal::tell(&show::plan::summary(&job.view(&admitted)));
    Ok(DONE)
}

pub(super) async fn apply(
    settings: &Settings,
    change: &Change,
    yes: bool,
    keep_failed: bool,
    detail: Detail,
) -> Result<u8> {
    let (mut job, draft) = Job::start(settings, change).await?;
    job.options.keep_failed = keep_failed;
    let admitted = job.admit(draft).await?;
    agree(&job.view(&admitted), yes)?;
    job.watcher.catch_signals();
    let applied = job.range.apply(admitted).await?;
    job.watcher.clear();
    applied.diagnostics().iter().for_each(|remark| terminal::tell(&remark.message));
    for plan in std::mem::take(&mut job.others) {
        let draft = job.range.draft_plan(&job.binding, plan, &job.materials).await?;
        let admitted = job.admit(draft).await?;
        job.range
            .apply(admitted)
            .await?
            .diagnostics()
            .iter()
            .for_each(|remark| terminal::tell(&remark.message));
    }
    conclude(settings, change, &Outcome::applied(&job.range, &job.binding, &applied)?, detail)
}

/// Drift that showed only once a machine was up has been left alone, and fails an apply that was to repair.
pub(super) fn conclude(
    settings: &Settings,
    change: &Change,
    outcome: &Outcome,
    detail: Detail,
) -> Result<u8> {
    show::report::applied(settings, outcome, detail)?;
    Ok(if outcome.ok || change.no_repair { DONE } else { FAILED })
}

/// Shows what `plan` will do, and passes if the user accepts what it loses.
pub(super) fn agree(plan: &PlanView, yes: bool) -> Result<()> {
    terminal::tell(&show::plan::summary(plan));
    let losses = show::plan::losses(&plan.losses);
    if losses.is_empty() {
        return Ok(());
    }
    terminal::confirm(&losses.join(" and "), yes)
}
