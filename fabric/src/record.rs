//! What the fabric remembers between calls, in its folder.

use std::fs;
use std::path::Path;

use plumbline_contracts::Digest;
use serde::{Deserialize, Serialize};
use tempfile::NamedTempFile;

use crate::error::{Context, Error, Result, if_present};
use crate::ruleset::{self, Outline};
use crate::wiring::Wiring;

const VERSION: u32 = 1;
const FILE: &str = "fabric.json";
const DRAFT_PREFIX: &str = "fabric.json.new";
const SCRIPT: &str = "rules.nft";

#[derive(Serialize, Deserialize)]
pub(crate) struct Record {
    version: u32,
    pub(crate) wiring: Wiring,
    /// The digest of the script that was loaded.
    pub(crate) script: Digest,
    /// What the kernel made of that script.
    pub(crate) outline: Outline,
}

#[derive(Deserialize)]
struct Versioned {
    version: u32,
}

impl Record {
    pub(crate) fn new(wiring: Wiring, script: Digest, outline: Outline) -> Self {
        Self { version: VERSION, wiring, script, outline }
    }

    /// A damaged record counts as none: all of it can be made again from the blueprint.
    pub(crate) fn read(dir: &Path) -> Result<Option<Self>> {
        let path = dir.join(FILE);
        let Some(bytes) = if_present(fs::read(&path)).on("read", &path)? else { return Ok(None) };
        match serde_json::from_slice(&bytes) {
            Ok(Versioned { version }) if version > VERSION => {
                Err(Error::NewerFormat { path, version })
            }
            _ => Ok(serde_json::from_slice(&bytes).ok()),
        }
    }

    pub(crate) fn write(&self, dir: &Path) -> Result<()> {
        let path = dir.join(FILE);
        let draft = NamedTempFile::with_prefix_in(DRAFT_PREFIX, dir).on("create a file in", dir)?;
        fs::write(&draft, serde_json::to_vec(self).on("encode", &path)?).on("write", &path)?;
        draft.persist(&path).map(drop).on("replace", &path)
    }

    /// Keeps the script that is in force, for [`Self::faults`].
    pub(crate) fn keep_script(dir: &Path, script: &str) -> Result<()> {
        let path = dir.join(SCRIPT);
        let kept = if_present(fs::read(&path)).on("read", &path)?;
        if kept.as_deref() == Some(script.as_bytes()) {
            return Ok(());
        }
        fs::write(&path, script).on("write", &path)
    }

    /// How the ruleset that was `found` differs from the one that was loaded.
    ///
    /// Another version of nft spells one ruleset differently. So what differs from the recorded outline is
    /// held against what today's nft makes of the same script.
    pub(crate) fn faults(&self, dir: &Path, found: &Outline) -> Result<Vec<String>> {
        if self.outline == *found {
            return Ok(Vec::new());
        }
        let path = dir.join(SCRIPT);
        let expected = match if_present(fs::read_to_string(&path)).on("read", &path)? {
            Some(script) if Digest::of(&script) == self.script => &ruleset::rehearse(&script)?,
            _ => &self.outline,
        };
        Ok(expected.faults(found, |object| self.wiring.owner(object)))
    }

    pub(crate) fn remove(dir: &Path) -> Result<()> {
        for entry in fs::read_dir(dir).on("list", dir)? {
            let entry = entry.on("list", dir)?;
            let name = entry.file_name();
            // A process that was killed leaves its draft.
            if name == SCRIPT || name == FILE || name.to_string_lossy().starts_with(DRAFT_PREFIX) {
                if_present(fs::remove_file(entry.path())).on("remove", &entry.path())?;
            }
        }
        Ok(())
    }
}
