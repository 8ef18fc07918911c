//! A caller's files, in a private folder. Its links lead nowhere, so nothing read from it is the server's own.

use std::collections::BTreeMap;
use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use plumbline_contracts::{ResourceSet, ResourceType};
use plumbline_runtime::{
    self as runtime, Authorization, Origin, Role, Runtime, Scratch, Variables, share_source,
    write_source, write_source_link,
};
use plumbline_sdl::{Outline, Problem, Reader, compose};
use serde_json::Value;
use tokio::sync::OwnedSemaphorePermit;

use super::state::Local;
use crate::request::{File, Files, ScenarioFile};
use crate::{Error, Result};

const MOST_FILES: usize = 100_000;
const MOST_LEVELS: usize = 64;
/// What stands before a variable's name in an attachment.
const VARIABLE: &str = "variables/";

pub(super) struct Upload {
    /// An upload of nothing needs no folder.
    folder: Option<Scratch>,
    files: Files,
    /// Held while a large scenario is planned.
    turn: OnceLock<OwnedSemaphorePermit>,
}

/// The members of an upload that a request names.
pub(super) struct Members<'a> {
    pub(super) scenario: &'a str,
    /// The one that has its `x-plumbline`.
    pub(super) block: Option<&'a str>,
}

/// Whether its plan would take more than a few MiB.
fn is_large(scenario: &ResourceSet) -> bool {
    let resources = &scenario.resources;
    let bytes = resources.iter().map(|resource| {
        // A node's authority rows are most of a plan.
        let rows = if resource.resource_type == ResourceType::Node { 24 << 10 } else { 1 << 10 };
        rows + resource.payload.as_str().len() + 64 * resource.ordering_dependencies.len()
    });
    bytes.sum::<usize>() > 4 << 20
}

impl Upload {
    pub(super) fn new(runtime: &Runtime, files: Files) -> Result<Self> {
        if files.len() > MOST_FILES {
            return Err(Error::invalid(format_args!("there are over {MOST_FILES} files")));
        }
        if files.is_empty() {
            return Ok(Self { folder: None, files, turn: OnceLock::new() });
        }
        let folder = runtime.scratch()?;
        let written = files.iter().map(|(name, file)| (name, write(folder.path(), name, file)));
        let shared = files.iter().filter(|(_, file)| file.is_shared());
        let shared = shared.map(|(name, _)| (name, share_source(folder.path(), name)));
        for (name, done) in written.chain(shared) {
            done.map_err(|error| match error.kind() {
                ErrorKind::StorageFull | ErrorKind::QuotaExceeded => {
                    Error::unavailable(format!("the server has no room for an upload: {error}"))
                }
                _ => Error::invalid(format_args!("the file `{name}` cannot be used: {error}")),
            })?;
        }
        Ok(Self { folder: Some(folder), files, turn: OnceLock::new() })
    }

    pub(super) fn folder(&self) -> Option<PathBuf> {
        self.folder.as_ref().map(|folder| folder.path().to_owned())
    }

    fn text(&self, name: &str) -> Result<&str> {
        match self.files.get(name) {
            Some(File::Text(text)) => Ok(text),
            _ => Err(Error::invalid("`with` must name a member of `files` that is text")),
        }
    }

    /// What a plan can name, and its variables, encrypted to be kept with its authorization. The scenario is not.
    pub(super) fn attachment(&self, runtime: &Runtime, origin: &Origin) -> Result<Vec<u8>> {
        let variables = origin.variables.iter().flatten();
        let variables: Files = variables
            .map(|(name, text)| (format!("{VARIABLE}{name}"), File::Text(text.clone())))
            .collect();
        let sources = self.files.iter().filter(|(name, _)| name.starts_with("sources/"));
        let attached: BTreeMap<_, _> = sources.chain(&variables).collect();
        if attached.is_empty() {
            return Ok(Vec::new());
        }
        Ok(runtime
            .state_key()?
            .seal(&serde_json::to_vec(&attached).expect("a map of strings is JSON")))
    }

    /// The upload and the origin that an authorization's [`Self::attachment`] was made from.
    pub(super) fn from_attachment(
        runtime: &Runtime,
        granted: Option<&Authorization>,
    ) -> Result<(Self, Origin)> {
        let mut origin = granted.map(|it| it.origin.clone()).unwrap_or_default();
        let Some(sealed) = granted.map(|it| &it.attachment).filter(|it| !it.is_empty()) else {
            return Ok((Self::new(runtime, Files::new())?, origin));
        };
        let files =
            runtime.state_key()?.unseal(sealed).and_then(|it| serde_json::from_slice(&it).ok());
        let mut files: Files =
            files.ok_or_else(|| Error::unavailable("the plan's files are damaged; plan again"))?;
        files.retain(|name, file| {
            let (Some(name), File::Text(text)) = (name.strip_prefix(VARIABLE), file) else {
                return true;
            };
            origin.variables.get_or_insert_default().insert(name.to_owned(), std::mem::take(text));
            false
        });
        Ok((Self::new(runtime, files)?, origin))
    }
}

impl Local {
    /// Reads an uploaded scenario. Unless they are `reset`, `earlier` variables fill in for those not given.
    pub(super) async fn read_scenario(
        &self,
        upload: &Upload,
        Members { scenario: name, block }: Members<'_>,
        mut variables: Variables,
        reset: bool,
        earlier: impl Future<Output = Result<Variables, runtime::Error>>,
        warnings: &mut Vec<Value>,
    ) -> Result<ScenarioFile> {
        // `sources/` is looked for beside the scenario, and at the top of the upload.
        let folder = match upload.folder() {
            Some(folder) if upload.files.contains_key(name) && !name.contains('/') => folder,
            _ => {
                return Err(Error::invalid(
                    "`scenario` must name a member of `files` that is in no folder",
                ));
            }
        };
        let path = folder.join(name);
        let block = block.map(|name| upload.text(name).map(|text| (name, text))).transpose()?;
        let _turn = self.turns.to_read.acquire().await;
        let outline = if reset { Outline::default() } else { Outline::of_file(&path) };
        if outline.has_others_than(&variables) {
            let kept = outline.kept(earlier.await?, &variables);
            // A scenario could show any of them, and only an operator can read a range's secrets anyway.
            if !kept.is_empty() && !self.has_role(Role::Operator) {
                let names = kept.into_keys().collect::<Vec<_>>().join(", ");
                return Err(Error::conflict(format!(
                    "only an operator may keep the last apply's values; give or reset {names}"
                )));
            }
            variables.extend(kept);
        }
        let shown = |mut problem: Problem| {
            problem.file = problem.file.replace(&format!("{}/", folder.display()), "");
            serde_json::to_value(problem).unwrap_or_default()
        };
        let read = if compose::recognizes(&path, None) {
            // It takes its variables from the caller alone, and keeps none.
            let reader = compose::Reader::new().environment(std::mem::take(&mut variables));
            let mut reader = reader.confined_to(folder.clone());
            if let Some((name, text)) = block {
                reader = reader.with_block(name, text.as_bytes());
            }
            reader.read_files(std::slice::from_ref(&path)).and_then(|project| project.scenario())
        } else {
            let mut reader = Reader::new().vars(&variables);
            if let Some((name, text)) = block {
                reader = reader.with_block(name, text.as_bytes());
            }
            reader.read_file(&path)
        };
        let scenario = read.map_err(|problems| {
            let mut error = Error::invalid("the scenario is not valid");
            error.problem.problems = problems.into_iter().map(shown).collect();
            error
        })?;
        if is_large(scenario.resources())
            && let Ok(turn) = Arc::clone(&self.turns.to_plan_large).acquire_owned().await
        {
            upload.turn.get_or_init(|| turn);
        }
        warnings.extend(scenario.warnings().iter().cloned().map(shown));
        let mut scenario = ScenarioFile::new(&path, scenario, variables);
        // Only `sources/` is kept with an authorization, and a plan finds each source there by its name.
        for (name, path) in std::mem::take(&mut scenario.resources.source_paths) {
            if !path.ends_with(Path::new("sources").join(&name)) {
                let bound = path.file_name().unwrap_or_default().display();
                return Err(Error::invalid(format_args!(
                    "the Compose file binds `{bound}`; upload it as `sources/{name}`, and bind that"
                )));
            }
        }
        Ok(scenario)
    }
}

fn write(folder: &Path, name: &str, file: &File) -> io::Result<()> {
    if name.split('/').any(|part| matches!(part, "" | "." | ".."))
        || name.split('/').count() > MOST_LEVELS
    {
        return Err(io::Error::other(format!(
            "write a relative path of at most {MOST_LEVELS} parts, none of them `.`, `..` or empty"
        )));
    }
    match file {
        File::Directory | File::SharedDirectory => fs::create_dir_all(folder.join(name)),
        File::Link(target) => write_source_link(folder, name, target),
        File::Text(text) => write_source(folder, name, text.as_bytes(), false, false),
        File::Data { base64, executable, private, .. } => {
            let bytes = STANDARD.decode(base64).map_err(io::Error::other)?;
            write_source(folder, name, &bytes, *executable, *private)
        }
    }
}
