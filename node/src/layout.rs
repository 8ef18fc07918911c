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

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use plumbline_contracts::RangeName;
use serde::Deserialize;
use serde_json::Value;

use crate::error::{Context, Result};
use crate::files;

/// The name of the record in a range's folder.
pub const RANGE_RECORD: &str = "range.json";

/// How one driver keeps ranges on disk.
#[derive(Clone, Copy, Debug)]
pub struct Layout {
    /// Its folder in the state folder.
    pub folder: &'static str,
    /// The key of a range's record that holds [`Settings::address`](crate::Settings::address).
    pub address_key: &'static str,
    /// The name of the file or folder that holds a volume's data.
    pub volume_content: &'static str,
    /// Makes an empty volume at a path, where an earlier try may have left part of one.
    pub make_volume: fn(&Path) -> Result<()>,
    /// Whether a volume is a disk, which a machine that writes to it cannot share.
    pub volumes_are_disks: bool,
}

/// The part of a range's record that every driver writes.
pub(crate) struct RangeRecord {
    pub(crate) name: RangeName,
    /// The daemon that holds its machines, if the embedded one does not.
    pub(crate) address: Option<String>,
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
                names.extend(self.record(&folder)?.map(|record| record.name.to_string()));
            }
        }
        names.sort();
        Ok(names)
    }

    /// There is none if the process died while it made the folder, or removed it.
    pub(crate) fn record(&self, range: &Path) -> Result<Option<RangeRecord>> {
        #[derive(Deserialize)]
        struct Stored {
            name: RangeName,
            #[serde(flatten)]
            rest: BTreeMap<String, Value>,
        }
        let path = range.join(RANGE_RECORD);
        let Some(Stored { name, mut rest }) = files::read_record(&path)? else { return Ok(None) };
        let address = rest.remove(self.address_key).unwrap_or_default();
        let address = serde_json::from_value(address).at("decode", &path)?;
        Ok(Some(RangeRecord { name, address }))
    }
}
