//! A caller's files, in a private folder. It holds no link, so nothing read from it is the server's own.

use std::fs;
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use plumbline_runtime::{Materials, Record, Scratch};
use plumbline_sdl::{Problem, Reader, Scenario};
use serde_json::Value;

use super::call::Call;
use super::rejection::Rejection;
use crate::api::{File, Files};

const MOST_FILES: usize = 100_000;
const MOST_LEVELS: usize = 64;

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

    /// What a plan can name, sealed, to be kept with its authorization. The scenario, with its secrets, is not.
    pub(super) fn attachment(&self, call: &Call) -> Vec<u8> {
        let sources = self.files.iter().filter(|(name, _)| name.starts_with("sources/"));
        let sources: std::collections::BTreeMap<_, _> = sources.collect();
        if sources.is_empty() {
            return Vec::new();
        }
        call.shared.notary.seal(&serde_json::to_vec(&sources).expect("a map of strings is JSON"))
    }

    /// The upload that an [`Self::attachment`] was made from.
    pub(super) fn again(call: &Call, attachment: &[u8]) -> Result<Self, Rejection> {
        if attachment.is_empty() {
            return Self::new(call, Files::new());
        }
        let files =
            call.shared.notary.unseal(attachment).and_then(|it| serde_json::from_slice(&it).ok());
        Self::new(
            call,
            files.ok_or_else(|| {
                Rejection::unavailable("the plan's files are damaged; plan again")
            })?,
        )
    }

    pub(super) fn materials(&self, call: &Call, record: Option<&Record>) -> Materials {
        let (mut materials, recorded) = (Materials::default(), record.map(|it| &it.setup.settings));
        materials.folder = self.folder.as_ref().map(|folder| folder.path().to_owned());
        materials.operator_secrets = call.shared.backends.operator_secrets(&call.range, recorded);
        materials
    }

    /// Reads the scenario `name`, and returns it with its warnings.
    pub(super) fn scenario(
        &self,
        name: &str,
        reader: &Reader,
    ) -> Result<(Scenario, Vec<Value>), Rejection> {
        // `sources/` is looked for beside the scenario, and at the top of the upload.
        let listed = |_: &&Scratch| self.files.contains_key(name) && !name.contains('/');
        let folder = self.folder.as_ref().filter(listed).map(Scratch::path).ok_or_else(|| {
            Rejection::invalid("`scenario` must name a member of `files` that is in no folder")
        })?;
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
    let path = folder.join(name);
    let (bytes, executable) = match file {
        File::Directory => return fs::create_dir_all(path),
        File::Text(text) => (text.as_bytes().to_vec(), false),
        File::Data { base64, executable } => {
            (STANDARD.decode(base64).map_err(io::Error::other)?, *executable)
        }
    };
    fs::create_dir_all(path.parent().unwrap_or(folder))?;
    let mode = if executable { 0o700 } else { 0o600 };
    fs::File::options().write(true).create_new(true).mode(mode).open(path)?.write_all(&bytes)
}
