//! The way in: files and an environment go in, and a project or problems come out.

use std::path::{Path, PathBuf};

use super::dotenv::EnvFile;
use super::load::{Document, Loader, Scope};
use super::{Environment, Project, paths};
use crate::block::BlockFile;
use crate::imports::read_at_most;
use crate::report::{Reporter, code};
use crate::tree::{Node, Span};
use crate::{Problems, limits};

const PROJECT_NAME: &str = "COMPOSE_PROJECT_NAME";

/// Reads Compose projects.
#[derive(Clone, derive_more::Debug, Default)]
pub struct Reader {
    #[debug(skip)]
    environment: Environment,
    env_files: Vec<PathBuf>,
    profiles: Vec<String>,
    project_name: Option<String>,
    confined_to: Option<PathBuf>,
    block: Option<BlockFile>,
}

impl Reader {
    /// A reader with an empty environment. It never reads that of the process.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets the variables that the files may name. They win over those of `.env`.
    #[must_use]
    pub fn environment(self, environment: Environment) -> Self {
        Self { environment, ..self }
    }

    /// Reads variables from these files, if there are any, and not from the `.env` beside the first Compose file.
    #[must_use]
    pub fn env_files(self, env_files: Vec<PathBuf>) -> Self {
        Self { env_files, ..self }
    }

    /// Activates these profiles, if there are any, and not those of `COMPOSE_PROFILES`. `*` is all of them.
    #[must_use]
    pub fn profiles(self, profiles: Vec<String>) -> Self {
        Self { profiles, ..self }
    }

    /// Names the project, whatever its files say.
    #[must_use]
    pub fn project_name(self, name: String) -> Self {
        Self { project_name: Some(name), ..self }
    }

    /// Refuses every path in the files that leaves `folder`, even by a link.
    #[must_use]
    pub fn confined_to(self, folder: PathBuf) -> Self {
        Self { confined_to: Some(folder), ..self }
    }

    /// Lays the `x-plumbline` in the `bytes` of another file, which problems call `name`, over the project's.
    #[must_use]
    pub fn with_block(self, name: &str, bytes: &[u8]) -> Self {
        Self { block: Some(BlockFile { name: name.into(), bytes: bytes.into() }), ..self }
    }

    /// Reads Compose files, each laid over those before it, or a lone Dockerfile.
    pub fn read_files(&self, files: &[PathBuf]) -> Result<Project, Problems> {
        let folder = files.first().map_or(Path::new(""), |first| paths::folder_of(first));
        self.read(folder, |loader| {
            let mut documents = Vec::new();
            for path in files {
                let Some(bytes) = named_by_the_caller(path, loader.report) else { continue };
                documents.extend(loader.parse(&path.display().to_string(), &bytes, Some(path)));
            }
            if files.is_empty() {
                let nowhere = loader.report.sources.add("", "".into());
                loader.report.error(code::FILE, nowhere, "no Compose file was named", "name one");
            }
            documents
        })
    }

    /// Reads the bytes of a file that problems call `name`, as if it lay in `folder`.
    pub fn read_bytes(
        &self,
        name: &str,
        bytes: &[u8],
        folder: impl AsRef<Path>,
    ) -> Result<Project, Problems> {
        self.read(folder.as_ref(), |loader| loader.parse(name, bytes, None))
    }

    fn read(
        &self,
        folder: &Path,
        parse: impl FnOnce(&mut Loader<'_>) -> Vec<Document>,
    ) -> Result<Project, Problems> {
        let mut report = Reporter::default();
        let mut loader = Loader::new(&mut report, folder, self.confined_to.as_deref());
        let mut documents = parse(&mut loader);
        if let Some(block) = &self.block {
            let mut more = loader.parse(&block.name, &block.bytes, None);
            more.retain(|document| BlockFile::accepts(&document.root, loader.report));
            documents.append(&mut more);
        }
        let loaded = self.load(&mut loader, documents, &paths::absolute(folder));
        let has_errors = report.has_errors();
        let (problems, sources) = report.finish();
        match loaded {
            Some((name, model)) if !has_errors => Ok(Project::new(name, model, problems, sources)),
            _ => Err(problems.into_iter().collect()),
        }
    }

    fn load(
        &self,
        loader: &mut Loader<'_>,
        documents: Vec<Document>,
        folder: &Path,
    ) -> Option<(String, Node)> {
        let start = documents.first()?.root.span;
        let mut environment = self.variables(loader, folder, start);
        let name = self.name(loader, &documents, &environment, folder);
        environment.insert(PROJECT_NAME.into(), name.clone());
        let mut profiles = self.profiles.clone();
        if profiles.is_empty()
            && let Some(listed) = environment.get("COMPOSE_PROFILES")
        {
            profiles.extend(listed.split(',').map(|profile| profile.trim().to_owned()));
        }
        let scope = Scope { folder: folder.into(), environment: environment.into() };
        let mut model = loader.project(documents, &scope);
        if loader.report.has_errors() {
            return None;
        }
        loader.resolve(&mut model, &scope.environment, &profiles);
        Some((name, model))
    }

    fn variables(&self, loader: &mut Loader<'_>, folder: &Path, start: Span) -> Environment {
        let mut variables = Environment::new();
        for path in &self.env_files {
            let Some(bytes) = named_by_the_caller(path, loader.report) else { continue };
            let file = EnvFile { name: &path.display().to_string(), bytes: &bytes, is_raw: false };
            loader.variables(&file, start, &[&self.environment], &mut variables);
        }
        let usual = folder.join(".env");
        if self.env_files.is_empty() && usual.is_file() {
            loader.env_file(&usual, start, false, &[&self.environment], &mut variables);
        }
        variables.extend(self.environment.clone());
        if variables.contains_key("COMPOSE_FILE") {
            let message = "`COMPOSE_FILE` is set, and does not choose the files that are read";
            loader.report.warn(code::VARIABLE, start, message, "name each file");
        }
        variables
    }

    /// The caller's, else that of `COMPOSE_PROJECT_NAME`, else the last file's `name`, else the folder's.
    fn name(
        &self,
        loader: &mut Loader<'_>,
        documents: &[Document],
        environment: &Environment,
        folder: &Path,
    ) -> String {
        let given = self.project_name.as_ref().or(environment.get(PROJECT_NAME));
        let mut span = documents[0].root.span;
        let name = if let Some(given) = given.filter(|given| !given.is_empty()) {
            if *given == tidy(given) { given.clone() } else { String::new() }
        } else {
            let mut written = documents
                .iter()
                .rev()
                .find_map(|it| it.root.filled("name"))
                .map(|it| it.node.clone());
            if let Some(written) = &mut written {
                loader.interpolate(written, environment);
                span = written.span;
            }
            let written =
                written.as_ref().and_then(Node::typed).map(tidy).filter(|name| !name.is_empty());
            written
                .unwrap_or_else(|| tidy(&folder.file_name().unwrap_or_default().to_string_lossy()))
        };
        if name.is_empty() {
            let hint = "give it a `name` of lower-case letters, digits, `-` and `_`, starting with a letter or a digit";
            loader.report.error(code::VALUE, span, "the project has no usable name", hint);
        }
        name
    }
}

fn tidy(name: &str) -> String {
    let mut name = name.to_lowercase();
    name.retain(|c| c.is_ascii_alphanumeric() || "_-".contains(c));
    name.trim_start_matches(['_', '-']).into()
}

fn named_by_the_caller(path: &Path, report: &mut Reporter) -> Option<Vec<u8>> {
    let failed = |error| {
        let start = report.sources.add(&path.display().to_string(), "".into());
        report.error(
            code::FILE,
            start,
            format!("cannot read the file: {error}"),
            "check the path and its permissions",
        );
    };
    read_at_most(path, limits::BYTES).map_err(failed).ok()
}
