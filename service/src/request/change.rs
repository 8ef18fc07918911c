//! What a range is to become, as it was read from a file.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use plumbline_contracts::{Plan, ResourceSet, RuntimeDomain};
use plumbline_runtime::Variables;
use plumbline_sdl::compose::Project;
use plumbline_sdl::{Problems, Scenario, SourceMap};

/// What a range is to become, and how.
#[non_exhaustive]
pub struct Change {
    /// The scenario or the plans.
    pub input: Input,
    /// Bind a plan that was made elsewhere to the backend's envelope.
    pub bind: bool,
    /// Move the range to the backend's envelope from the one that it was built under.
    pub rebind: bool,
    /// Leave drift in guests alone.
    pub no_repair: bool,
    /// Images that have yet to be pulled or built, and that a plan may name all the same. It cannot be applied then.
    pub assumed_images: BTreeSet<String>,
    /// The domain whose plan is the document of an [export](Purpose::Export), if that is not the first plan's.
    pub exported_domain: Option<RuntimeDomain>,
    /// Refuse the plan unless there is room for this many new ranges like it.
    pub copies: Option<u32>,
}

/// A scenario, or plans that were made elsewhere.
pub enum Input {
    /// A scenario.
    Scenario(Box<ScenarioFile>),
    /// Plans.
    Plans {
        /// The folder that holds their `sources/`.
        folder: Option<PathBuf>,
        /// The one that is applied first.
        first: Box<Plan>,
        /// Those of the other domains, in order.
        others: Vec<Plan>,
    },
}

/// A scenario that has been read.
#[non_exhaustive]
pub struct ScenarioFile {
    /// Its file. Its imports and its `sources/` lie beside that.
    pub path: PathBuf,
    /// What tells that file from other people's.
    pub origin: Option<String>,
    /// For a Compose project, the one document that a server is sent in place of its files.
    pub portable: Option<String>,
    /// What it describes.
    pub resources: ResourceSet,
    /// Where each part was written.
    pub map: Arc<SourceMap>,
    /// The variables that it was read with.
    pub variables: Variables,
    /// Whether the values of the last apply were left out on purpose.
    pub reset_variables: bool,
}

/// Why a plan is made.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    /// To see what it would do.
    Preview,
    /// To get it as a document.
    Export {
        /// Leave its secrets in, so that it can be applied later.
        reveal: bool,
    },
    /// To apply it now.
    Apply,
}

impl Change {
    /// A change with no option set.
    pub fn new(input: Input) -> Self {
        Self {
            input,
            bind: false,
            rebind: false,
            no_repair: false,
            assumed_images: BTreeSet::new(),
            exported_domain: None,
            copies: None,
        }
    }

    /// The change to `scenario`.
    pub fn of(scenario: ScenarioFile) -> Self {
        Self::new(Input::Scenario(scenario.into()))
    }
}

impl ScenarioFile {
    /// The `scenario` that was read from `path` with these `variables`.
    pub fn new(path: &Path, scenario: Scenario, variables: Variables) -> Self {
        let (resources, map) = scenario.into_parts();
        let origin = match path.canonicalize() {
            Ok(real) if real.is_file() => real.to_string_lossy().into_owned(),
            _ => "a pipe".to_owned(),
        };
        Self {
            path: path.to_owned(),
            origin: Some(origin),
            portable: None,
            resources,
            map: map.into(),
            variables,
            reset_variables: false,
        }
    }

    /// The Compose `project` whose first file is `path`. `images` has the name in the store of each service's image.
    pub fn of_project(
        path: &Path,
        project: &mut Project,
        images: &BTreeMap<String, String>,
    ) -> Result<Self, Problems> {
        for (service, image) in images {
            project.use_image(service, image);
        }
        let file = Self::new(path, project.scenario()?, Variables::new());
        Ok(Self { portable: Some(project.portable()), ..file })
    }
}

/// The folder that holds `file`.
pub fn folder_of(file: &Path) -> PathBuf {
    match file.parent() {
        Some(folder) if !folder.as_os_str().is_empty() => folder.to_owned(),
        _ => PathBuf::from("."),
    }
}
