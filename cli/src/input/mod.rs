//! Finds and reads the files that a command is given: Compose files, a Dockerfile, a scenario or a plan.

mod description;
mod plans;

use std::borrow::Cow;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use plumbline_contracts::RangeName;
use plumbline_runtime::Variables;
use plumbline_sdl::{Outline, Reader, compose, decode_text};

pub(crate) use self::description::Description;
use self::plans::is_plan;
pub(crate) use self::plans::{Plans, plans};
use crate::args::Source;
use crate::failure::{Failure, Result, TOKEN};
use crate::{show, terminal};

/// A plan takes about 45 KB for each node when it is indented.
const MAX_JSON_BYTES: u64 = 512 << 20;
const STDIN: &str = "/dev/stdin";

pub(crate) enum Input {
    Description(Box<Description>),
    Plans(Box<Plans>),
}

/// The first of the files, and what they all say.
pub(crate) fn read(source: &Source) -> Result<(PathBuf, Input)> {
    let text = Text::load(source)?;
    Ok((text.file().to_owned(), text.read(None, source.reading.variables())?))
}

/// A command's files, before they are understood.
pub(crate) struct Text<'a> {
    source: &'a Source,
    /// At least one, and more only for Compose.
    files: Vec<PathBuf>,
    /// The first. A pipe can be read only once, so it is read whole. A file is, only if it starts like JSON.
    bytes: Option<Vec<u8>>,
    is_compose: bool,
}

impl<'a> Text<'a> {
    pub(crate) fn load(source: &'a Source) -> Result<Self> {
        let files = files_of(source)?;
        let file = &files[0];
        let is_needed = file.exists() && (is_stream(file) || starts_like_json(file));
        let bytes = if is_needed { Some(read_bytes(file)?) } else { None };
        let is_compose = compose::recognizes(file, bytes.as_deref());
        let reading = &source.reading;
        let has_its_options =
            files.len() > 1 || !reading.profiles.is_empty() || !reading.env_files.is_empty();
        if has_its_options && !is_compose && file.exists() {
            return Err(Failure::usage(format!(
                "{} is not a Compose file, so it takes no second file, `--profile` or `--env-file`",
                file.display()
            )));
        }
        Ok(Self { source, files, bytes, is_compose })
    }

    pub(crate) fn file(&self) -> &Path {
        &self.files[0]
    }

    /// The variables that are given, and those that the range or pool `name` was given before.
    ///
    /// With no `name`, it is the scenario's.
    pub(crate) async fn variables(
        &self,
        name: Option<&RangeName>,
        earlier: impl AsyncFnOnce(&RangeName) -> Result<Variables>,
    ) -> Result<Variables> {
        let file = self.file();
        let mut all = self.source.reading.variables();
        let outline = match &self.bytes {
            _ if self.is_compose => return Ok(all),
            Some(bytes) if is_plan(file, bytes) => return Ok(all),
            Some(bytes) => Outline::of(bytes),
            None => Outline::of_file(file),
        };
        if !outline.has_others_than(&all) {
            return Ok(all);
        }
        let Some(name) = name.cloned().or_else(|| outline.name()?.parse().ok()) else {
            return Ok(all);
        };
        let kept = outline.kept(earlier(&name).await?, &all);
        if !kept.is_empty() {
            let names = show::some(&kept.keys().cloned().collect::<Vec<_>>());
            terminal::tell(&format!("keeping what was given before for {names}"));
        }
        all.extend(kept);
        Ok(all)
    }

    /// `name` replaces that of a Compose project.
    pub(crate) fn read(self, name: Option<&RangeName>, variables: Variables) -> Result<Input> {
        let file = self.file();
        if self.is_compose {
            let project = self.project(name, variables)?;
            return Ok(Input::Description(Description::of_project(file, project)?.into()));
        }
        let mut reader = Reader::new().vars(&variables);
        let block = self.block()?;
        if let Some((name, bytes)) = &block {
            reader = reader.with_block(name, bytes);
        }
        let scenario = match &self.bytes {
            Some(bytes) if is_plan(file, bytes) && block.is_some() => {
                return Err(Failure::usage("a plan takes no `--with`; give it to its scenario"));
            }
            Some(bytes) if is_plan(file, bytes) => {
                return match variables.keys().next() {
                    Some(name) => Err(Failure::usage(format!(
                        "a plan has no variables; give `--var {name}` to its scenario"
                    ))),
                    None => Ok(Input::Plans(Box::new(plans(bytes)?))),
                };
            }
            Some(bytes) if is_stream(file) => reader.read_bytes(&file.display().to_string(), bytes),
            _ => reader.read_file(file),
        };
        Ok(Input::Description(Description::of_scenario(file, scenario?, variables).into()))
    }

    /// The name and the text of the file for `x-plumbline`, if there is one.
    fn block(&self) -> Result<Option<(String, Vec<u8>)>> {
        let Some(file) = &self.source.reading.block else { return Ok(None) };
        Ok(Some((file.display().to_string(), read_bytes(file)?)))
    }

    fn project(&self, name: Option<&RangeName>, variables: Variables) -> Result<compose::Project> {
        let text = |it: std::ffi::OsString| it.to_string_lossy().into_owned();
        let own = std::env::vars_os().map(|(name, value)| (text(name), text(value)));
        // Somebody else's file must not hand the server's token to its services.
        let own = own.filter(|(name, _)| name != TOKEN);
        let mut reader = compose::Reader::new()
            .environment(own.chain(variables).collect())
            .env_files(self.source.reading.env_files.clone())
            .profiles(self.source.reading.profiles.clone());
        if let Some(name) = name {
            reader = reader.project_name(name.to_string());
        }
        if let Some((name, bytes)) = self.block()? {
            reader = reader.with_block(&name, &bytes);
        }
        let file = self.file();
        match &self.bytes {
            Some(bytes) if is_stream(file) && self.files.len() == 1 => {
                Ok(reader.read_bytes(&file.display().to_string(), bytes, Path::new("."))?)
            }
            Some(_) if is_stream(file) => Err(Failure::usage(
                "a Compose file from a pipe takes no second file; save it first",
            )),
            _ => Ok(reader.read_files(&self.files)?),
        }
    }
}

/// A folder stands for the Compose files or the Dockerfile in it. With no file at all, that is the current one.
fn files_of(source: &Source) -> Result<Vec<PathBuf>> {
    let mut given: Vec<_> = source.file.iter().chain(&source.reading.files).cloned().collect();
    if given.is_empty() {
        given.push(".".into());
    }
    let mut files = Vec::new();
    for path in given {
        if path == Path::new("-") {
            files.push(STDIN.into());
        } else if !path.is_dir() {
            files.push(path);
        } else {
            let found = compose::discover(&path);
            if found.is_empty() {
                return Err(Failure::usage(format!(
                    "the folder `{}` has no compose.yaml, docker-compose.yml or Dockerfile; name a file",
                    path.display()
                )));
            }
            files.extend(found.iter().map(|it| it.strip_prefix(".").unwrap_or(it).to_owned()));
        }
    }
    Ok(files)
}

fn is_stream(file: &Path) -> bool {
    !file.is_file() || file == Path::new(STDIN)
}

fn starts_like_json(file: &Path) -> bool {
    let starts = |head: &[u8]| encoding_rs::UTF_8.decode(head).0.trim_start().starts_with('{');
    File::open(file).and_then(|file| BufReader::new(file).fill_buf().map(starts)).unwrap_or(false)
}

/// A file of text, in UTF-8 however it was saved.
pub(crate) fn read_bytes(file: &Path) -> Result<Vec<u8>> {
    let too_large =
        || io::Error::other(format!("it is over the limit of {} MiB", MAX_JSON_BYTES >> 20));
    let read = || {
        let opened = File::open(file)?;
        let length = opened.metadata()?.len();
        if length > MAX_JSON_BYTES {
            return Err(too_large());
        }
        let mut bytes = Vec::with_capacity(usize::try_from(length).unwrap_or_default());
        if opened.take(MAX_JSON_BYTES + 1).read_to_end(&mut bytes)? as u64 > MAX_JSON_BYTES {
            return Err(too_large());
        }
        match decode_text(&bytes).map_err(io::Error::other)? {
            // A large plan is not copied.
            Cow::Borrowed(text) if text.len() == bytes.len() => Ok(bytes),
            text => Ok(text.into_owned().into_bytes()),
        }
    };
    read().map_err(|error: io::Error| {
        Failure::usage(format!("cannot read {}: {error}", file.display()))
    })
}
