//! A caller's files, in a private folder. It holds no link, so nothing read from it is the server's own.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::Path;

use axum::http::StatusCode;
use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use plumbline_runtime::{
    Authorization, Error, Materials, Origin, Record, Role, Scratch, Variables, write_source,
};
use plumbline_sdl::{Outline, Problem, Reader, Scenario};
use serde_json::Value;

use super::call::Call;
use super::rejection::Rejection;
use crate::api::{File, Files};

const MOST_FILES: usize = 100_000;
const MOST_LEVELS: usize = 64;
/// What stands before a variable's name in an attachment.
const VARIABLE: &str = "variables/";

pub(super) struct Upload {
    /// An upload of nothing needs no folder.
    folder: Option<Scratch>,
    files: Files,
}

impl Upload {
    pub(super) fn new(call: &Call, files: Files) -> Result<Self, Rejection> {
        if files.len() > MOST_FILES {
            return Err(Rejection::invalid(format_args!("there are over {MOST_FILES} files")));
        }
        let folder = (!files.is_empty()).then(|| call.scratch()).transpose()?;
        for (folder, (name, file)) in folder.iter().cycle().zip(&files) {
            write(folder.path(), name, file).map_err(|error| match error.kind() {
                ErrorKind::StorageFull | ErrorKind::QuotaExceeded => {
                    Rejection::unavailable(format!("the server has no room for an upload: {error}"))
                }
                _ => Rejection::invalid(format_args!("the file `{name}` cannot be used: {error}")),
            })?;
        }
        Ok(Self { folder, files })
    }

    /// What a plan can name, and its variables, sealed to be kept with its authorization. The scenario is not.
    pub(super) fn attachment(&self, call: &Call, origin: &Origin) -> Vec<u8> {
        let variables = origin.variables.iter().flatten();
        let variables: Files = variables
            .map(|(name, text)| (format!("{VARIABLE}{name}"), File::Text(text.clone())))
            .collect();
        let sources = self.files.iter().filter(|(name, _)| name.starts_with("sources/"));
        let attached: std::collections::BTreeMap<_, _> = sources.chain(&variables).collect();
        if attached.is_empty() {
            return Vec::new();
        }
        call.shared.notary.seal(&serde_json::to_vec(&attached).expect("a map of strings is JSON"))
    }

    /// The upload and the origin that an authorization's [`Self::attachment`] was made from.
    pub(super) fn again(
        call: &Call,
        granted: Option<&Authorization>,
    ) -> Result<(Self, Origin), Rejection> {
        let mut origin = granted.map(|it| it.origin.clone()).unwrap_or_default();
        let Some(sealed) = granted.map(|it| &it.attachment).filter(|it| !it.is_empty()) else {
            return Ok((Self::new(call, Files::new())?, origin));
        };
        let files =
            call.shared.notary.unseal(sealed).and_then(|it| serde_json::from_slice(&it).ok());
        let mut files: Files = files
            .ok_or_else(|| Rejection::unavailable("the plan's files are damaged; plan again"))?;
        files.retain(|name, file| {
            let (Some(name), File::Text(text)) = (name.strip_prefix(VARIABLE), file) else {
                return true;
            };
            origin.variables.get_or_insert_default().insert(name.to_owned(), std::mem::take(text));
            false
        });
        Ok((Self::new(call, files)?, origin))
    }

    pub(super) fn materials(&self, call: &Call, record: Option<&Record>) -> Materials {
        let (mut materials, recorded) = (Materials::default(), record.map(|it| &it.setup.settings));
        materials.folder = self.folder.as_ref().map(|folder| folder.path().to_owned());
        materials.operator_secrets = call.shared.backends.operator_secrets(&call.range, recorded);
        materials
    }

    /// The `given` variables of the scenario `name`, and those of the `earlier` ones that still hold.
    pub(super) async fn variables(
        &self,
        call: &Call,
        name: &str,
        given: &Variables,
        earlier: Option<impl Future<Output = Result<Variables, Error>>>,
    ) -> Result<Variables, Rejection> {
        let (path, mut all) = (self.folder_with(name)?.join(name), given.clone());
        let Some(earlier) = earlier else { return Ok(all) };
        let outline = Outline::of_file(&path);
        if !outline.has_others_than(given) {
            return Ok(all);
        }
        let kept = outline.kept(earlier.await?, given);
        // A scenario could show any of them, and only an operator can read a range's secrets anyway.
        if !kept.is_empty() && !call.has_role(Role::Operator) {
            let names = kept.into_keys().collect::<Vec<_>>().join(", ");
            let reason =
                format!("only an operator may keep the last apply's values; give or reset {names}");
            return Err(Rejection::new(StatusCode::CONFLICT, reason));
        }
        all.extend(kept);
        Ok(all)
    }

    /// `sources/` is looked for beside the scenario, and at the top of the upload.
    fn folder_with(&self, scenario: &str) -> Result<&Path, Rejection> {
        match &self.folder {
            Some(folder) if self.files.contains_key(scenario) && !scenario.contains('/') => {
                Ok(folder.path())
            }
            _ => Err(Rejection::invalid(
                "`scenario` must name a member of `files` that is in no folder",
            )),
        }
    }

    /// Reads the scenario `name`, and returns it with its warnings.
    pub(super) fn scenario(
        &self,
        name: &str,
        reader: &Reader,
    ) -> Result<(Scenario, Vec<Value>), Rejection> {
        let folder = self.folder_with(name)?;
        let shown = |mut problem: Problem| {
            problem.file = problem.file.replace(&format!("{}/", folder.display()), "");
            serde_json::to_value(problem).unwrap_or_default()
        };
        match reader.read_file(folder.join(name)) {
            Ok(scenario) => {
                let warnings = scenario.warnings().iter().cloned().map(shown).collect();
                Ok((scenario, warnings))
            }
            Err(problems) => {
                let mut rejection = Rejection::invalid("the scenario is not valid");
                rejection.problem.problems = problems.into_iter().map(shown).collect();
                Err(rejection)
            }
        }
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
        File::Directory => fs::create_dir_all(folder.join(name)),
        File::Text(text) => write_source(folder, name, text.as_bytes(), false, false),
        File::Data { base64, executable, private } => {
            let bytes = STANDARD.decode(base64).map_err(io::Error::other)?;
            write_source(folder, name, &bytes, *executable, *private)
        }
    }
}
