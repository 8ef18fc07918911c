//! What the driver adds to a range's folder.
//!
//! ```text
//! libvirt/ranges/ID/appliance/          links to the cached kernel and initramfs
//!                   nodes/ID/           sockets, console.log, node.json and disk-*/
//!                   checkpoints/ID/     saved disks and memory
//! ```
//!
//! Root owns every folder. QEMU's user can enter its own range's, and write only to its disks.

pub(crate) mod checkpoints;
mod disks;
mod folder;
mod layers;

use std::os::unix::fs::chown;
use std::path::Path;

use plumbline_contracts::RangeName;
use plumbline_contracts::net::Mac;
use plumbline_node::{Context, Layout, RANGE_RECORD, Result, files, native_name};
use serde::{Deserialize, Serialize};

pub(crate) use self::disks::{RootDisk, give_to_qemu, image_digest};
pub(crate) use self::folder::{DomainFolder, MachineRecord, Mark};
pub(crate) use self::layers::{SAVED_LAYER, merge_into};

const VOLUME_GIB: u32 = 16;

pub(crate) const LAYOUT: Layout = Layout {
    folder: "libvirt",
    volume_content: "disk.qcow2",
    // Formatted here, because a guest that may only read it could not.
    make_volume: |path| disks::new_volume(path, VOLUME_GIB),
    volumes_are_disks: true,
};

pub(crate) type Range = plumbline_node::Range<DomainFolder>;

#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
struct RangeRecord {
    name: RangeName,
    /// The system libvirt that holds its domains, if the embedded one does not.
    connect: Option<String>,
}

/// Makes the range's folder, which only root and QEMU's group may enter.
pub(crate) fn create(range: &Range, connect: Option<String>, group: u32) -> Result<()> {
    files::create_dir(&range.folder)?;
    chown(&range.folder, None, Some(group)).at("set the group of", &range.folder)?;
    files::set_mode(&range.folder, 0o710)?;
    let record = RangeRecord { name: range.name.clone(), connect };
    let path = range.folder.join(RANGE_RECORD);
    if files::read_record(&path)?.as_ref() != Some(&record) {
        files::write_record(&path, &record)?;
    }
    Ok(())
}

pub(crate) fn tap_name(range: &Range, mac: Mac) -> String {
    format!("pl{}", native_name(&range.id, &mac.to_string()))
}

/// Whether the range in the folder `range` has a disk made from the image with this digest.
pub(crate) fn uses_image(range: &Path, sha256: &str) -> Result<bool> {
    for folder in Range::machines_in(range)? {
        if folder.record()?.is_some_and(|it| it.disks().any(|disk| disk.digest() == Some(sha256))) {
            return Ok(true);
        }
    }
    Ok(false)
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;
    use crate::domain::domain_name;

    fn range(state: u8, name: &str) -> Range {
        Range::new(LAYOUT, Path::new("/state"), &[state; 16].into(), &name.parse().unwrap())
    }

    #[test]
    fn native_names_have_one_length_and_differ_however_alike_their_sources_are() {
        let long = "corporate-network-".repeat(3);
        let ranges = [range(1, "a"), range(2, "a"), range(1, &format!("{long}a"))];
        let mut domains = BTreeSet::new();
        let mut taps = BTreeSet::new();
        for (range, index) in ranges.iter().flat_map(|range| (0..2000).map(move |i| (range, i))) {
            let [high, low] = u16::to_be_bytes(index);
            domains.insert(domain_name(&range.id, &format!("{long}{index}").parse().unwrap()));
            taps.insert(tap_name(range, Mac([0x52, 0x54, 0, 0, high, low])));
        }
        assert_eq!((domains.len(), taps.len()), (6000, 6000));
        assert!(domains.iter().all(|name| name.len() == 35));
        assert!(taps.iter().all(|name| name.len() == 14));
        let uids: BTreeSet<_> = ranges.iter().map(Range::uid).collect();
        assert_eq!(uids.range(0x7000_0000..0x7800_0000).count(), 3);
    }
}
