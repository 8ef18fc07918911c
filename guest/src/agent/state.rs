//! The record, on the guest's disk, of what the agent has placed and of what was there before.
//!
//! A claim is saved before the thing is touched, so that a change that is cut short can be undone.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{DirBuilder, File};
use std::io::Read;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

use serde::{Deserialize, Serialize};

use crate::container;
use crate::converge::ChangeLog;
use crate::disk::{self, Access};
use crate::failure::{Context, Failure, Result};
use crate::wire::{Identity, Login, Plan, SeenPath, Workload};

const FOLDER: &str = "/var/lib/plumbline-agent";
/// Running guests have it under this name.
const FILE: &str = "ledger.json";
const FORMAT: u32 = 1;

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct State {
    format: u32,
    /// The last plan that was asked for. A reboot brings this one back.
    pub(crate) wanted: Plan,
    /// The workload before the last change, in case that change is abandoned.
    pub(crate) former_workload: Option<Workload>,
    pub(crate) paths: BTreeMap<String, Claim>,
    /// Folders that were made only to hold something planned.
    pub(crate) parents: BTreeSet<String>,
    /// Each account, with what it was before if the image brought it.
    pub(crate) accounts: BTreeMap<String, Option<Login>>,
    /// The guest's own files and accounts that have been put back, as they were then seen.
    pub(crate) returned_paths: BTreeMap<String, SeenPath>,
    pub(crate) returned_accounts: BTreeMap<String, Login>,
    /// Every user id ever given out. Files outlive an account, and must not pass to another.
    pub(crate) uids: BTreeMap<String, u32>,
    /// What each account was when it was last set up.
    pub(crate) identities: BTreeMap<String, Identity>,
    /// The packages that the image did not have.
    pub(crate) packages: BTreeSet<String>,
    pub(crate) mounts: BTreeSet<String>,
    /// The digest of each file that was placed once; `None` for a folder.
    pub(crate) given: BTreeMap<String, Option<String>>,
    /// The paths whose last placed content was a secret. A plan may have failed, or let go of them.
    pub(crate) secrets: BTreeSet<String>,
    /// The id of each `setup` step that has run.
    pub(crate) setup: BTreeMap<String, String>,
    /// The steps that this disk has had from the start, and that have yet to run.
    pub(crate) first_setup: BTreeSet<String>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Claim {
    pub(crate) before: Before,
    /// The size of the file that was placed, which bounds how much is read to check it.
    pub(crate) size: u64,
    /// Whether it is the guest's own folder, whose owner and mode are left alone.
    #[serde(default)]
    pub(crate) is_kept: bool,
}

/// What stood at a path before it was claimed.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum Before {
    Nothing,
    Folder(Access),
    /// Its bytes are kept at [`displaced`].
    File(Access),
    Link(PathBuf),
}

/// One pass over the guest: its state, and what has been changed so far, in plain words.
pub(crate) struct Pass {
    pub(crate) state: State,
    pub(crate) changes: Vec<String>,
    pub(crate) change_log: ChangeLog,
}

/// Held by whoever changes the guest.
pub(crate) fn lock() -> MutexGuard<'static, ()> {
    static CHANGING: Mutex<()> = Mutex::new(());
    CHANGING.lock().unwrap_or_else(PoisonError::into_inner)
}

impl State {
    pub(crate) fn load() -> Result<Self> {
        let Some(bytes) = disk::read(file(FILE))? else {
            return Ok(Self { format: FORMAT, ..Self::default() });
        };
        let unusable = format!("{FOLDER}/{FILE} is unusable (replace the machine)");
        match serde_json::from_slice::<Self>(&bytes).context(&unusable)? {
            state if state.format == FORMAT => Ok(state),
            state => Err(Failure(format!("{unusable}: it has format {}", state.format))),
        }
    }

    pub(crate) fn save(&self) -> Result {
        make_folder()?;
        let bytes = serde_json::to_vec(self)?;
        disk::ensure(&file(FILE), &bytes, Access::root(0o600)).map(drop)
    }

    /// How much of the file at `path` is worth reading: what was placed, and room for an edit.
    pub(crate) fn read_limit(&self, path: &str) -> u64 {
        self.paths.get(path).map_or(0, |claim| claim.size).saturating_add(16 * 1024 * 1024)
    }
}

/// A container's other files are left to the host to write out, but a machine that lost this one would be unusable.
pub(crate) fn flush() -> Result {
    if container::is_inside() { File::open(file(FILE))?.sync_all().context(FOLDER) } else { Ok(()) }
}

/// Where the file that a placement at `path` displaced is kept.
pub(crate) fn displaced(path: &str) -> Result<PathBuf> {
    make_folder()?;
    let (name, _) = disk::copy_hashing(path.as_bytes(), std::io::sink())?;
    Ok(file("displaced").join(name))
}

/// The guest's own source of password salts. With it, hashing a password again gives the same
/// hash, so an account that is as planned is left alone.
pub(crate) fn salt() -> Result<String> {
    let _changing = lock();
    let mut salt = disk::text(file("salt"))?;
    if salt.is_empty() {
        make_folder()?;
        (salt, _) = disk::copy_hashing(File::open("/dev/urandom")?.take(32), std::io::sink())?;
        disk::ensure(&file("salt"), salt.as_bytes(), Access::root(0o600))?;
    }
    Ok(salt)
}

pub(crate) fn file(name: &str) -> PathBuf {
    Path::new(FOLDER).join(name)
}

pub(crate) fn make_folder() -> Result {
    std::fs::create_dir_all("/var/lib")?;
    DirBuilder::new().recursive(true).mode(0o700).create(FOLDER).context(FOLDER)
}
