//! The former versions of changed files. They are put back if an operation fails after it has restarted a service.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{lchown, symlink};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::change_log::ChangeLog;
use super::readers::Service;
use super::unread::Unread;
use crate::disk::{self, Access};
use crate::failure::{Context, Failure, Result, log};
use crate::state::{self, State};
use crate::wire::BindEntry;
use crate::{bind_copy, paths, selinux};

const FOLDER: &str = "former";
const RECORD: &str = "record.json";
/// The services that were restarted for the new files. Without it, nothing has run them.
const RESTARTED: &str = "restarted.json";
/// Says that every changed file has been put back.
const UNDONE: &str = "undone";
/// Settings are small, and the copies must not fill the disk.
const LARGEST_FILE: u64 = 1 << 20;
const MOST_BYTES: u64 = 64 << 20;

#[derive(Serialize, Deserialize)]
pub(super) struct Undo {
    /// The ledger before the pass.
    state: State,
    /// In the order in which they were changed.
    entries: Vec<Entry>,
    #[serde(skip)]
    kept: BTreeSet<PathBuf>,
    copies: usize,
    bytes: u64,
}

#[derive(Serialize, Deserialize)]
struct Entry {
    path: PathBuf,
    before: Option<(Former, Access)>,
    /// What the pass left there. Anything else is somebody's later work.
    after: Option<BindEntry>,
    size_after: u64,
}

#[derive(Serialize, Deserialize)]
enum Former {
    Folder,
    /// Its bytes are in this copy.
    File(PathBuf),
    Link(PathBuf),
}

fn file(name: &str) -> PathBuf {
    state::file(FOLDER).join(name)
}

impl Undo {
    /// If an earlier pass was cut short before any restart, services still run the files from before that one.
    pub(super) fn begin() -> Result<Self> {
        if restarted()?.is_none()
            && let Some(mut earlier) = Self::load()?
        {
            earlier.entries.retain(|entry| entry.is_as_left().unwrap_or(false));
            earlier.kept = earlier.entries.iter().map(|entry| entry.path.clone()).collect();
            return Ok(earlier);
        }
        forget()?;
        Ok(Self {
            state: State::load()?,
            entries: Vec::new(),
            kept: BTreeSet::new(),
            copies: 0,
            bytes: 0,
        })
    }

    fn load() -> Result<Option<Self>> {
        match fs::read(file(RECORD)) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            bytes => Ok(Some(serde_json::from_slice(&bytes?)?)),
        }
    }

    /// What cannot be kept stays as the pass leaves it, and shows as drift.
    pub(super) fn keep(&mut self, path: &Path) {
        if self.kept.insert(path.to_owned())
            && let Some(before) = log(self.copy(path).context(path.display()))
        {
            self.entries.push(Entry { path: path.to_owned(), before, after: None, size_after: 0 });
        }
    }

    fn copy(&mut self, path: &Path) -> Result<Option<(Former, Access)>> {
        let Some(found) = disk::inspect(path)? else { return Ok(None) };
        let former = if found.is_dir() {
            Former::Folder
        } else if found.is_symlink() {
            Former::Link(fs::read_link(path)?)
        } else if found.len() > LARGEST_FILE || self.bytes + found.len() > MOST_BYTES {
            return Err(Failure("it is too large to keep its former version".into()));
        } else {
            self.copies += 1;
            let copy = file(&self.copies.to_string());
            let mut original = io::Read::take(disk::open_regular(path)?, LARGEST_FILE);
            self.bytes +=
                disk::replace(&copy, Access::root(0o600), |to| Ok(io::copy(&mut original, to)?))?;
            Former::File(copy)
        };
        Ok(Some((former, Access::of(&found))))
    }

    pub(super) fn save(mut self) -> Result {
        if self.entries.is_empty() {
            return forget();
        }
        for entry in &mut self.entries {
            entry.size_after = disk::inspect(&entry.path)?.map_or(0, |found| found.len());
            entry.after = bind_copy::see(&entry.path, entry.size_after)?;
        }
        disk::ensure(&file(RECORD), &serde_json::to_vec(&self)?, Access::root(0o600)).map(drop)
    }
}

impl Entry {
    fn is_as_left(&self) -> Result<bool> {
        Ok(bind_copy::see(&self.path, self.size_after)? == self.after)
    }

    /// Says whether it has.
    fn put_back(&self, change_log: &mut ChangeLog) -> Result<bool> {
        let path = &self.path;
        paths::check_way(path)?;
        if !self.is_as_left()? {
            return Ok(false);
        }
        change_log.note(path)?;
        let is_folder = disk::inspect(path)?.map(|found| found.is_dir());
        match (is_folder, &self.before) {
            (None, _)
            | (Some(true), Some((Former::Folder, _)))
            | (Some(false), Some((Former::File(_), _))) => {}
            // One that somebody has put something into stays.
            (Some(true), _) if fs::remove_dir(path).is_err() => return Ok(false),
            (Some(true), _) => {}
            (Some(false), _) => fs::remove_file(path)?,
        }
        match &self.before {
            None => {}
            Some((Former::Folder, access)) => {
                fs::create_dir_all(path)?;
                access.apply(&disk::open_folder(path)?)?;
            }
            Some((Former::File(copy), access)) => {
                disk::replace(path, *access, |to| Ok(io::copy(&mut File::open(copy)?, to)?))?;
            }
            Some((Former::Link(target), access)) => {
                symlink(target, path)?;
                lchown(path, Some(access.uid), Some(access.gid))?;
            }
        }
        Ok(true)
    }
}

/// Notes that `services` are about to run the new files, or that a script is.
pub(super) fn note_restarts(services: &BTreeSet<Service>) -> Result {
    if !file(RECORD).exists() {
        return Ok(());
    }
    disk::ensure(&file(RESTARTED), &serde_json::to_vec(services)?, Access::root(0o600)).map(drop)
}

/// Those of the last [`note_restarts`]. A failed restart may have left no sign that they ran.
pub(super) fn restarted() -> Result<Option<BTreeSet<Service>>> {
    disk::read(file(RESTARTED))?.map(|bytes| Ok(serde_json::from_slice(&bytes)?)).transpose()
}

/// Puts back the files of the last pass, if anything has run them. Says whether so.
pub(super) fn put_back() -> Result<bool> {
    if restarted()?.is_none() {
        return Ok(false);
    }
    let Some(Undo { state: mut former, entries, .. }) = Undo::load()? else { return Ok(false) };
    let mut changed = Unread::load()?.map(|unread| unread.paths).unwrap_or_default();
    let mut state = State::load()?;
    let mut change_log = ChangeLog::default();
    for entry in entries.iter().rev() {
        if log(entry.put_back(&mut change_log).context(entry.path.display())) == Some(true) {
            changed.remove(&entry.path);
            let path = entry.path.to_string_lossy();
            take_over(&mut state.paths, &mut former.paths, &path);
            take_over(&mut state.returned_paths, &mut former.returned_paths, &path);
            take_over(&mut state.given, &mut former.given, &path);
            state.secrets.remove(&*path);
            state.secrets.extend(former.secrets.take(&*path));
        }
    }
    state.parents.extend(former.parents);
    state.wanted.steps = former.wanted.steps;
    state.wanted.binds = former.wanted.binds;
    state.wanted.reloads = former.wanted.reloads;
    state.wanted.placed_once = former.wanted.placed_once;
    state.save()?;
    change_log.close()?;
    if changed.is_empty() {
        File::create(file(UNDONE))?;
    }
    selinux::relabel(entries.into_iter().map(|entry| entry.path))?;
    super::flush(&state.wanted).map(|()| true)
}

/// Whether nothing is left of the last pass's files.
pub(super) fn is_whole() -> bool {
    file(UNDONE).exists()
}

fn take_over<T>(now: &mut BTreeMap<String, T>, former: &mut BTreeMap<String, T>, path: &str) {
    now.remove(path);
    now.extend(former.remove_entry(path));
}

/// Deletes the former versions, which may hold what participants are no longer to see.
pub(super) fn forget() -> Result {
    match fs::remove_dir_all(state::file(FOLDER)) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        removed => Ok(removed?),
    }
}
