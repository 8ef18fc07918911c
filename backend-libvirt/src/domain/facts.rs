//! A domain as libvirt describes it, reduced to the fields that libvirt does not rewrite.

use std::path::PathBuf;

use plumbline_contracts::InstanceName;
use plumbline_contracts::observed::PowerState;
use plumbline_guest::{MODULES_DISK_SERIAL, ROOT_DISK_SERIAL};
use plumbline_node::{Machine, VolumeDisks, native_name, range_id};
use roxmltree::{Document, Node};

use super::{Interface, OWNER_NAMESPACE, Owner};
use crate::seed;

/// A live domain that carries an owner's tag.
#[derive(Clone, Debug)]
pub struct DomainFacts {
    pub(crate) name: String,
    pub(super) owner: Owner,
    pub(crate) range_id: String,
    /// The instance that its tag names, unless it is a stray with another name than that would have.
    pub(crate) instance: Option<InstanceName>,
    /// False for a domain that is paused or has crashed.
    pub(crate) running: bool,
    pub(crate) kvm: bool,
    pub(crate) os_type: String,
    pub(crate) architecture: String,
    pub(crate) memory_kib: u64,
    pub(crate) cpus: u32,
    pub(crate) kernel: Option<PathBuf>,
    pub(crate) disks: Vec<DiskFacts>,
    pub(crate) interfaces: Vec<Interface>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct DiskFacts {
    pub(crate) path: PathBuf,
    /// The last file of its backing chain.
    pub(crate) base: Option<PathBuf>,
    pub(crate) serial: String,
    pub(crate) read_only: bool,
}

impl DomainFacts {
    /// Reads a running domain's XML. `None` means that the domain is not one of plumbline's.
    pub(super) fn parse(xml: &str, running: bool) -> Option<Self> {
        let document = Document::parse(xml).ok()?;
        let domain = document.root_element();
        let tag = |node: &Node| node.has_tag_name((OWNER_NAMESPACE, "owner"));
        let owner = child(domain, "metadata")?.children().find(tag)?;
        let owned = |name| owner.attribute(name).map(str::to_owned);
        let os = child(domain, "os")?;
        let devices = child(domain, "devices")?;
        let all = |name| devices.children().filter(move |node| node.has_tag_name(name));
        let current_cpus = attribute(domain, "vcpu", "current");
        let owner = Owner {
            state: owned("state")?,
            range: owned("range")?,
            address: owned("address")?,
            instance: owned("instance")?,
        };
        let name = text(domain, "name")?;
        let range_id = range_id(&owner.state, &owner.range);
        Some(Self {
            instance: owner.instance.parse().ok().filter(|it| domain_name(&range_id, it) == name),
            name,
            owner,
            range_id,
            running,
            kvm: domain.attribute("type") == Some("kvm"),
            os_type: text(os, "type")?,
            architecture: attribute(os, "type", "arch")?,
            // libvirt always answers in KiB, whatever unit it was given.
            memory_kib: text(domain, "memory")?.parse().ok()?,
            cpus: current_cpus.or_else(|| text(domain, "vcpu"))?.parse().ok()?,
            kernel: text(os, "kernel").map(PathBuf::from),
            disks: all("disk").map(disk).collect(),
            interfaces: all("interface").map(interface).collect(),
        })
    }
}

impl Machine for DomainFacts {
    fn describe(&self) -> String {
        format!("libvirt domain {}", self.name)
    }

    fn range_id(&self) -> &str {
        &self.range_id
    }

    fn range_name(&self) -> &str {
        &self.owner.range
    }

    fn instance(&self) -> Option<&InstanceName> {
        self.instance.as_ref()
    }

    fn power(&self) -> PowerState {
        if self.running { PowerState::Running } else { PowerState::Paused }
    }

    fn volume_disks(&self) -> VolumeDisks {
        let own = [ROOT_DISK_SERIAL, MODULES_DISK_SERIAL, seed::SERIAL];
        let volumes = self.disks.iter().filter(|disk| !own.contains(&disk.serial.as_str()));
        volumes.map(|disk| (disk.serial.clone(), disk.read_only)).collect()
    }
}

pub(crate) fn domain_name(range_id: &str, instance: &InstanceName) -> String {
    format!("plumbline-{range_id}-{}", native_name(range_id, instance.as_str()))
}

/// The range's id in a name that [`domain_name`] could have given.
pub(super) fn range_in_name(name: &str) -> Option<&str> {
    let (id, instance) = name.strip_prefix("plumbline-")?.split_once('-')?;
    let is_hash = |part: &str| part.len() == 12 && part.bytes().all(|it| it.is_ascii_hexdigit());
    if is_hash(id) && is_hash(instance) { Some(id) } else { None }
}

fn disk(node: Node) -> DiskFacts {
    let file = |node| attribute(node, "source", "file").map(PathBuf::from);
    let chain = std::iter::successors(child(node, "backingStore"), |it| child(*it, "backingStore"));
    DiskFacts {
        path: file(node).unwrap_or_default(),
        base: chain.filter_map(file).last(),
        serial: text(node, "serial").unwrap_or_default(),
        read_only: child(node, "readonly").is_some(),
    }
}

fn interface(node: Node) -> Interface {
    Interface {
        mac: attribute(node, "mac", "address").unwrap_or_default(),
        tap: attribute(node, "target", "dev").unwrap_or_default(),
    }
}

fn child<'a, 'i>(node: Node<'a, 'i>, name: &str) -> Option<Node<'a, 'i>> {
    node.children().find(|child| child.has_tag_name(name))
}

fn text(node: Node, name: &str) -> Option<String> {
    child(node, name)?.text().map(str::to_owned)
}

fn attribute(node: Node, name: &str, attribute: &str) -> Option<String> {
    child(node, name)?.attribute(attribute).map(str::to_owned)
}
