//! `pool resolve`: a Compose project as a server takes it, for programs that make pools over HTTP.

use std::collections::BTreeMap;

use plumbline_contracts::recipe::{Build, Dockerfile, ImageRecipe, PullPolicy};
use plumbline_contracts::{Digest, Resource};
use plumbline_control_plane::client::files_of;
use plumbline_service::request::ScenarioFile;
use serde_json::json;

use crate::args::Resolve;
use crate::failure::{DONE, Failure, Result};
use crate::input::{Input, Text};
use crate::progress::Watcher;
use crate::settings::Settings;
use crate::{app, images, terminal};

const CLOSED: &str = "a Compose network that is not `internal` reaches the internet under Docker, and \
     here it does not, because egress is off; to open it, start the server with PLUMBLINE_EGRESS=true";

pub(super) async fn resolve(settings: &Settings, options: Resolve) -> Result<u8> {
    let Resolve { pool, source, no_build, dry_run } = options;
    let not_compose = || Failure::usage("this is not a Compose file or a Dockerfile");
    let input = Text::load(&source)?.read(Some(&pool), source.reading.variables())?;
    let Input::Description(description) = input else { return Err(not_compose()) };
    let problems = description.validate()?;
    let mut project = description.project.ok_or_else(not_compose)?;
    let service = app::service(settings).await?;

    let resources = description.scenario.resources();
    let problems = problems.iter().map(|it| format!("{}:{}: {}", it.file, it.line, it.message));
    let mut warnings: Vec<_> = problems.collect();
    if resources.resources.iter().any(is_an_open_network)
        && !service.envelope(Some(&pool)).await?.configuration().has_egress()
    {
        warnings.push(CLOSED.to_owned());
    }
    let mut answer = json!({
        "ok": true,
        "services": Vec::from_iter(project.images().into_keys()),
        "default": project.default_service(),
        "warnings": warnings,
        "remarks": resources.remarks,
    });
    if !dry_run {
        let recipes = recipes(project.images(), no_build);
        let obtain =
            async |monitor: &_| images::resolve(&*service, &pool, &recipes, true, monitor).await;
        let images = Watcher::watch(obtain).await?;
        let scenario = ScenarioFile::of_project(&description.file, &mut project, &images.names)?;
        let (scenario, files) = files_of(&scenario)?;
        answer["request"] = json!({"scenario": scenario, "files": files});
    }
    terminal::json(&answer).map(|()| DONE)
}

fn is_an_open_network(resource: &Resource) -> bool {
    resource.payload.to_value()["spec"]["infrastructure"]["properties"]["internal"] == false
}

/// What has a `build` is built, as by `docker compose build`, or else its image is taken as it is.
fn recipes(
    mut recipes: BTreeMap<String, ImageRecipe>,
    no_build: bool,
) -> BTreeMap<String, ImageRecipe> {
    for recipe in recipes.values_mut() {
        let Some(build) = recipe.build.take() else { continue };
        if !no_build {
            // A build removes the earlier ones with its label, and many projects may share this name.
            recipe.label = format!("{}-{:.8}", recipe.label, identity(&build).hex());
            recipe.policy = PullPolicy::Build;
            recipe.build = Some(build);
        } else if recipe.reference.is_none() {
            recipe.policy = PullPolicy::Never;
        }
    }
    recipes
}

/// It stays the same when the files that are built change.
fn identity(Build { context, dockerfile, args, target }: &Build) -> Digest {
    let dockerfile = match dockerfile {
        Dockerfile::File(path) => path.to_string_lossy(),
        Dockerfile::Inline(text) => text.into(),
    };
    Digest::of(json!([context.to_string_lossy(), dockerfile, args, target]).to_string())
}
