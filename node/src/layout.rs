//! Where a driver's files lie in a state folder.
//!
//! ```text
//! DRIVER/daemon.json, daemon.log       the embedded daemon's
//! DRIVER/ranges/ID/range.json
//!                  fabric/             the network's
//!                  nodes/ID/           one machine's
//!                  checkpoints/ID/     one checkpoint's
//! DRIVER/volumes/RANGE/SERIAL/         outside, because a volume may outlive its range
//! ```

use std::path::{Path, PathBuf};

use plumbline_contracts::RangeName;
use serde::Deserialize;

use crate::error::Result;
use crate::files;

/// The name of the record in a range's folder.
pub const RANGE_RECORD: &str = "range.json";

/// How one driver keeps ranges on disk.
#[derive(Clone, Copy, Debug)]
pub struct Layout {
    /// Its folder in the state folder.
    pub folder: &'static str,
    /// The name of the file or folder that holds a volume's data.
    pub volume_content: &'static str,
    /// Makes an empty volume at a path, where an earlier try may have left part of one.
    pub make_volume: fn(&Path) -> Result<()>,
    /// Whether a volume is a disk, which a machine that writes to it cannot share.
    pub volumes_are_disks: bool,
}

/// The part of a range's record that every driver writes.
#[derive(Deserialize)]
pub(crate) struct RangeRecord {
    pub(crate) name: RangeName,
    /// The daemon that holds its machines, if the embedded one does not.
    #[serde(alias = "connect", alias = "socket")]
    pub(crate) address: Option<String>,
}

impl RangeRecord {
    /// There is none if the process died while it made the folder, or removed it.
    pub(crate) fn of(range: &Path) -> Result<Option<Self>> {
        files::read_record(&range.join(RANGE_RECORD))
    }
}

impl Layout {
    /// The folder of the ranges' folders.
    pub fn ranges(&self, state: &Path) -> PathBuf {
        state.join(self.folder).join("ranges")
    }

    /// The folder in which each range has a folder of volumes.
    pub fn volumes(&self, state: &Path) -> PathBuf {
        state.join(self.folder).join("volumes")
    }

    /// The names of the ranges whose folder `matches`, in order.
    pub fn ranges_where(
        &self,
        state: &Path,
        matches: impl Fn(&Path) -> Result<bool>,
    ) -> Result<Vec<String>> {
        let mut names = Vec::new();
        for folder in files::list(&self.ranges(state))? {
            if matches(&folder)? {
                names.extend(RangeRecord::of(&folder)?.map(|record| record.name.to_string()));
            }
        }
        names.sort();
        Ok(names)
    }
}
