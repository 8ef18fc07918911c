//! Gathers the files that a server needs for a plan: the scenario, its imports, and the sources that it names.

use std::ffi::OsStr;
use std::fs;
use std::path::Path;

use plumbline_contracts::Resource;
use plumbline_contracts::extension::KEY;
use plumbline_runtime::{self as runtime, SourceMember, SourceRoots, named_sources};
use plumbline_service::request::{File, Files, ScenarioFile, folder_of};
use plumbline_service::{Error, ErrorKind, Result};

const PROJECT: &str = "compose.yaml";

/// The files that a request about `file` carries, after the name of the scenario among them.
pub fn files_of(file: &ScenarioFile) -> Result<(String, Files)> {
    let mut files = Files::new();
    let name = scenario(file, &mut files)?;
    Ok((name, files))
}

/// Adds the scenario, its imports and its sources, and returns the scenario's name among them.
pub(super) fn scenario(scenario: &ScenarioFile, files: &mut Files) -> Result<String> {
    let roots = SourceRoots::of(&scenario.resources, Some(&folder_of(&scenario.path)));
    sources(&roots, scenario.resources.all(), files)?;
    let Some(portable) = &scenario.portable else { return with_imports(scenario, files) };
    files.insert(PROJECT.to_owned(), File::Text(portable.clone()));
    Ok(PROJECT.to_owned())
}

/// Adds the file that has the scenario's `x-plumbline`, and returns its name. A project has the block in itself.
pub(super) fn block(scenario: &ScenarioFile, files: &mut Files) -> Option<String> {
    let (shown, text) = scenario.map.block_file()?;
    let mut name =
        Path::new(shown).file_name().map_or(KEY.into(), OsStr::to_string_lossy).into_owned();
    // It may come from another folder, so its name may be taken.
    while files.keys().any(|taken| Path::new(taken).starts_with(&name)) {
        name.insert_str(0, "with-");
    }
    files.insert(name.clone(), File::Text(text.to_owned()));
    Some(name)
}

fn with_imports(scenario: &ScenarioFile, files: &mut Files) -> Result<String> {
    let file = &scenario.path;
    let mut read = scenario.map.files();
    // The text as it was read, since a pipe cannot be read again.
    let text = read.next().map(|(_, text)| text).unwrap_or_default();
    let real = file.canonicalize().unwrap_or_else(|_| file.to_owned());
    for shown in read.map(|(name, _)| Path::new(name)) {
        let inside = file.parent().and_then(|folder| shown.strip_prefix(folder).ok());
        let inside = inside.unwrap_or(shown);
        // An import may be pinned by the digest of its very bytes.
        let bytes = load(&folder_of(&real).join(inside))?;
        files.insert(inside.to_string_lossy().into_owned(), File::of(&bytes, false, false, false));
    }
    let name = real.file_name().unwrap_or_default().to_string_lossy().into_owned();
    files.insert(name.clone(), File::Text(text.to_owned()));
    Ok(name)
}

/// Adds the sources that `resources` name, and nothing that lies beside them.
pub(super) fn sources<'a>(
    roots: &SourceRoots,
    resources: impl IntoIterator<Item = &'a Resource>,
    files: &mut Files,
) -> Result<()> {
    let named = named_sources(resources, roots).map_err(runtime::Error::Input)?;
    for (name, origin) in named {
        let member = match origin {
            SourceMember::File { path, executable, private, shared } => {
                File::of(&load(&path)?, executable, private, shared)
            }
            SourceMember::Link(target) => File::Link(target),
            SourceMember::Directory { shared: false } => File::Directory,
            SourceMember::Directory { shared: true } => File::SharedDirectory,
        };
        files.insert(name, member);
    }
    Ok(())
}

fn load(path: &Path) -> Result<Vec<u8>> {
    fs::read(path).map_err(|error| {
        Error::new(ErrorKind::Failed, format!("cannot read {}: {error}", path.display()))
    })
}
