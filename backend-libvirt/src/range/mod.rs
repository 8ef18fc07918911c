//! A range's folder, and the native names that follow from its owner.
//!
//! ```text
//! libvirt/ranges/ID/range.json
//!                   fabric/             the network's
//!                   appliance/          links to the cached kernel and initramfs
//!                   nodes/ID/           sockets, console.log, node.json and disk-*/
//!                   checkpoints/ID/     links to the disks that hold a checkpoint
//! libvirt/volumes/RANGE/SERIAL/         outside, because a volume may outlive its range
//! ```
//!
//! Root owns every folder. QEMU's user can enter its own range's, and write only to its disks.

mod abandoned;
mod checkpoints;
mod disks;
mod node;
mod volumes;

use std::os::unix::fs::chown;
use std::path::{Path, PathBuf};

use plumbline_contracts::net::Mac;
use plumbline_contracts::{Digest, InstanceName, RangeName, StateId};
use plumbline_fabric::Fabric;
use plumbline_node::Volumes;
pub(crate) use plumbline_node::names::id_of;
use plumbline_node::names::{self, FIRST_UID};
use plumbline_projection::Instance;
use serde::{Deserialize, Serialize};

pub(crate) use self::abandoned::Abandoned;
pub(crate) use self::checkpoints::{Checkpoint, CheckpointRecord, START_OVER, is_retained, lost};
pub(crate) use self::disks::{RootDisk, blank_file_system, hand_over, image_digest, random_name};
pub(crate) use self::node::{Mark, Node, NodeRecord};
pub(crate) use self::volumes::DISKS;
use crate::daemon::Daemon;
use crate::domain::{DomainFacts, Owner};
use crate::error::{Context, Error, Result};
use crate::files;
use crate::images::{Image, ImageStore};

const RECORD: &str = "range.json";

#[derive(Clone, Debug)]
pub(crate) struct Range {
    state: StateId,
    pub(crate) name: RangeName,
    id: String,
    pub(crate) folder: PathBuf,
    pub(crate) volumes: Volumes,
}

#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct RangeRecord {
    pub(crate) name: RangeName,
    /// The system libvirt that holds its domains, if the embedded one does not.
    pub(crate) connect: Option<String>,
}

impl Range {
    pub(crate) fn new(state_folder: &Path, state: &StateId, name: &RangeName) -> Self {
        let id = id_of(state.as_str(), name.as_str());
        Self {
            folder: Daemon::new(state_folder).ranges().join(&id),
            volumes: Volumes::new(state_folder, DISKS, name),
            state: state.clone(),
            name: name.clone(),
            id,
        }
    }

    /// The user of its QEMU and dnsmasq processes.
    pub(crate) fn uid(&self) -> u32 {
        names::uid_of(&self.id)
    }

    pub(crate) fn record(&self) -> Result<Option<RangeRecord>> {
        files::read_record(&self.folder.join(RECORD))
    }

    /// Makes its folder, which only root and QEMU's group may enter.
    pub(crate) fn create(&self, connect: Option<&str>, group: u32) -> Result<()> {
        files::create_dir(&self.folder)?;
        chown(&self.folder, None, Some(group)).at("set the group of", &self.folder)?;
        files::set_mode(&self.folder, 0o710)?;
        let record = RangeRecord { name: self.name.clone(), connect: connect.map(str::to_owned) };
        if self.record()?.as_ref() != Some(&record) {
            files::write_record(&self.folder.join(RECORD), &record)?;
        }
        Ok(())
    }

    pub(crate) fn fabric(&self) -> Fabric {
        Fabric::new(self.folder.join("fabric"), self.uid())
    }

    pub(crate) fn node(&self, instance: &InstanceName) -> Node {
        Node::new(self.folder.join("nodes").join(self.hash(instance.as_str())))
    }

    /// Every node's folder, planned or not.
    pub(crate) fn nodes(&self) -> Result<Vec<Node>> {
        nodes_in(&self.folder)
    }

    pub(crate) fn domain_name(&self, instance: &InstanceName) -> String {
        format!("plumbline-{}-{}", self.id, self.hash(instance.as_str()))
    }

    pub(crate) fn tap_name(&self, mac: Mac) -> String {
        format!("pl{}", self.hash(&mac.to_string()))
    }

    pub(crate) fn owner(&self, instance: &Instance) -> Owner {
        Owner {
            state: self.state.to_string(),
            range: self.name.to_string(),
            address: instance.node.address.to_string(),
            instance: instance.name.to_string(),
        }
    }

    pub(crate) fn owns(&self, owner: &Owner) -> bool {
        owner.state == self.state.as_str() && owner.range == self.name.as_str()
    }

    /// The instance that one of its domains is. A domain under any other name is a stray.
    pub(crate) fn instance_of(&self, domain: &DomainFacts) -> Option<InstanceName> {
        domain.owner.instance.parse().ok().filter(|name| self.domain_name(name) == domain.name)
    }

    /// The image with this digest and its file: the store's, or else the one that a node of the
    /// range still holds after the name has been given to another image.
    pub(crate) fn find_image(
        &self,
        store: &ImageStore,
        name: &str,
        digest: &Digest,
    ) -> Result<(Image, PathBuf)> {
        let stored = store.list()?.into_iter().filter(|image| image.sha256 == digest.hex());
        if let Some(image) = stored.min_by_key(|image| image.name.split('@').next() != Some(name)) {
            return Ok((image.clone(), store.path(&image)));
        }
        for node in self.nodes()? {
            let record = node.record()?;
            let mut disks = record.iter().flat_map(NodeRecord::disks);
            let held = disks.find(|disk| disk.digest() == Some(digest.hex()));
            if let Some(found) = held.and_then(|disk| disk.image.clone().zip(disk.base(&node))) {
                return Ok(found);
            }
        }
        Err(Error::refused(
            format!("image `{name}` ({digest}) is not in the store"),
            format!("add it with `plumbline image add {name} FILE|URL`"),
        ))
    }

    fn hash(&self, text: &str) -> String {
        files::hash_parts([&self.id, text])[..12].to_owned()
    }
}

fn nodes_in(range: &Path) -> Result<Vec<Node>> {
    Ok(files::list(&range.join("nodes"))?.into_iter().map(Node::new).collect())
}

/// Whether the range in this folder needs the embedded libvirt. One that cannot say is taken to.
pub(crate) fn is_embedded(folder: &Path) -> bool {
    let record = files::read_record::<RangeRecord>(&folder.join(RECORD));
    record.ok().flatten().is_none_or(|record| record.connect.is_none())
}

/// The names of the ranges that have a disk made from `image`.
pub(crate) fn users_of(state_folder: &Path, image: &Image) -> Result<Vec<String>> {
    let mut users = Vec::new();
    for folder in files::list(&Daemon::new(state_folder).ranges())? {
        let mut used = false;
        for node in nodes_in(&folder)? {
            let made_from = |disk: &RootDisk| disk.digest() == Some(image.sha256.as_str());
            used |= node.record()?.is_some_and(|record| record.disks().any(made_from));
        }
        let record = files::read_record::<RangeRecord>(&folder.join(RECORD))?;
        users.extend(record.filter(|_| used).map(|record| record.name.to_string()));
    }
    users.sort();
    Ok(users)
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    fn range(state: u8, name: &str) -> Range {
        Range::new(Path::new("/state"), &[state; 16].into(), &name.parse().unwrap())
    }

    #[test]
    fn native_names_have_one_length_and_differ_however_alike_their_sources_are() {
        let long = "corporate-network-".repeat(3);
        let ranges = [range(1, "a"), range(2, "a"), range(1, &format!("{long}a"))];
        let (mut domains, mut taps) = (BTreeSet::new(), BTreeSet::new());
        for (range, index) in ranges.iter().flat_map(|range| (0..2000).map(move |i| (range, i))) {
            let [high, low] = u16::to_be_bytes(index);
            domains.insert(range.domain_name(&format!("{long}{index}").parse().unwrap()));
            taps.insert(range.tap_name(Mac([0x52, 0x54, 0, 0, high, low])));
        }
        assert_eq!((domains.len(), taps.len()), (6000, 6000));
        assert!(domains.iter().all(|name| name.len() == 35));
        assert!(taps.iter().all(|name| name.len() == 14));
        let uids: BTreeSet<_> = ranges.iter().map(Range::uid).collect();
        assert_eq!(uids.range(FIRST_UID..FIRST_UID + (1 << 27)).count(), 3);
    }
}
