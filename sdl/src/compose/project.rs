//! A Compose project that has been read, and what can be made of it.

use std::collections::BTreeMap;
use std::path::Path;

use plumbline_contracts::recipe::{Build, Dockerfile, ImageRecipe, PullPolicy};

use super::{export, lower, model, paths};
use crate::report::{Reporter, Sources};
use crate::tree::Node;
use crate::{Problem, Problems, Scenario, SourceMap};

/// A valid Compose project. It may still ask for what a range cannot have, which [`Self::scenario`] refuses.
#[derive(Clone, derive_more::Debug)]
pub struct Project {
    name: String,
    #[debug(skip)]
    pub(super) model: Node,
    warnings: Vec<Problem>,
    sources: Sources,
    chosen_images: BTreeMap<String, String>,
}

impl Project {
    pub(super) fn new(name: String, model: Node, warnings: Vec<Problem>, sources: Sources) -> Self {
        Self { name, model, warnings, sources, chosen_images: BTreeMap::new() }
    }

    /// Its name, which has only lower-case letters, digits, `-` and `_`.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// What was read in a way that its author may not expect, such as a variable that is not set.
    pub fn warnings(&self) -> &[Problem] {
        &self.warnings
    }

    /// How to get the image of each service that runs, by the service's name.
    pub fn images(&self) -> BTreeMap<String, ImageRecipe> {
        let services = self.model.entries_of("services").iter();
        let running = services.filter(|service| model::replicas(&service.node) > 0);
        running.map(|it| (it.key.to_string(), self.recipe(&it.key, &it.node))).collect()
    }

    /// The service with `x-default: true`, in which Inspect's model acts. Of several, it is the last by name.
    pub fn default_service(&self) -> Option<&str> {
        let services = self.model.entries_of("services").iter();
        let marked = services.filter(|it| it.node.is_on("x-default"));
        marked.map(|service| &*service.key).max()
    }

    /// Has a service run the image that the image store calls `store_name`.
    pub fn use_image(&mut self, service: &str, store_name: impl Into<String>) {
        self.chosen_images.insert(service.into(), store_name.into());
    }

    /// Its resources. The scenario's warnings include the project's.
    pub fn scenario(&self) -> Result<Scenario, Problems> {
        let mut report = Reporter::about(self.sources.clone());
        let lowered = lower::lower(self, &mut report);
        let (problems, sources) = report.finish();
        let problems = self.warnings.iter().cloned().chain(problems);
        match lowered {
            Some((resources, places)) => Ok(Scenario::new(
                resources,
                problems.collect(),
                SourceMap::of_compose(places, sources),
            )),
            None => Err(problems.collect()),
        }
    }

    /// The model, as `docker compose config --format json` prints it. It shows the values of variables.
    pub fn config(&self) -> serde_json::Value {
        export::config(self)
    }

    /// One Compose file that gives the same resources with no environment, no build and no other file.
    ///
    /// Its binds and its secrets' files are `./sources/NAME`, by the names in the resources' `source_paths`.
    /// It shows the values of variables.
    pub fn portable(&self) -> String {
        export::portable(self)
    }

    pub(super) fn image_of(&self, name: &str, service: &Node) -> String {
        let chosen = self.chosen_images.get(name).map(String::as_str);
        chosen.or(service.stated("image")).map_or_else(|| self.label(name), str::to_owned)
    }

    fn label(&self, service: &str) -> String {
        format!("{}-{}", self.name, service.to_lowercase())
    }

    fn recipe(&self, name: &str, service: &Node) -> ImageRecipe {
        let mut recipe = ImageRecipe::default();
        recipe.label = self.label(name);
        recipe.reference = service.stated("image").map(str::to_owned);
        recipe.build = service.get("build").and_then(build);
        recipe.policy =
            service.text_of("pull_policy").and_then(|it| it.parse().ok()).unwrap_or_default();
        if service.get("x-local").and_then(Node::typed) == Some("true")
            && recipe.policy != PullPolicy::Build
        {
            recipe.policy = PullPolicy::Never;
        }
        recipe
    }
}

fn build(build: &Node) -> Option<Build> {
    let context = paths::clean(Path::new(build.text_of("context")?));
    let dockerfile = match build.stated("dockerfile_inline") {
        Some(text) => Dockerfile::Inline(text.into()),
        None => Dockerfile::File(paths::clean(&context.join(build.text_of("dockerfile")?))),
    };
    let args = build.entries_of("args").iter();
    let args = args.filter_map(|it| Some((it.key.to_string(), it.node.text()?.to_owned())));
    Some(Build {
        context,
        dockerfile,
        args: args.collect(),
        target: build.stated("target").map(str::to_owned),
    })
}
