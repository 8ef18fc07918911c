//! Gathers what goes into each node, in the order in which it must be placed.

use std::collections::{HashMap, HashSet};

use plumbline_contracts::{Address, Concern, GuestPath, Username};

use super::Builder;
use super::accounts::home;
use crate::spec::{Consumer, FeaturePayload, VolumeSpec};
use crate::{Body, Mount, NoteKind, Package, Placement, Volume};

/// Placements, each with the node that it goes into.
pub(super) type Placed = Vec<(Address, Placement)>;

impl Builder<'_> {
    /// Volumes come first, since the rest may land on them. Content comes last, to win over a package's files.
    pub(super) fn placements(&mut self) -> HashMap<Address, Vec<Placement>> {
        let reading = self.reading;
        let mut placed = Placed::new();
        for (address, volume) in &reading.volumes {
            placed.extend(self.volume(address, &volume.spec));
        }
        for (address, account) in &reading.accounts {
            placed.extend(self.account(address, account));
        }
        for (address, feature) in &reading.features {
            placed.extend(self.feature(address, feature).unwrap_or_default());
        }
        for (address, artifact) in &reading.artifacts {
            placed.extend(self.artifact(address, &artifact.spec).unwrap_or_default());
        }
        for (address, content) in &reading.contents {
            placed.extend(self.content(address, content).unwrap_or_default());
        }
        for address in reading.controllers.keys() {
            self.note(NoteKind::OnlyDescribed, address, "the domain controller");
        }
        let mut by_node: HashMap<Address, Vec<Placement>> = HashMap::new();
        for (node, placement) in placed {
            by_node.entry(node).or_insert_with(|| Vec::with_capacity(1)).push(placement);
        }
        for node in reading.nodes.keys() {
            if let Some(placements) = by_node.get_mut(node) {
                self.refuse_clashes(placements);
                self.fit_binds(node, placements);
                give_to_home_owners(placements);
                self.take_authorized_keys(placements);
            }
        }
        by_node
    }

    /// The node that a placement goes into, unless the placement is only described.
    pub(super) fn target(
        &mut self,
        address: &Address,
        target: &str,
        concern: Concern,
        what: &str,
    ) -> Option<Address> {
        let Some((node, (payload, _))) = self.reading.nodes.get_key_value(target) else {
            let message = format_args!("`{target}` is not a compute node");
            return self.refuse(address, "", message, "place it on one");
        };
        if !payload.is_linux() {
            let text = format!("{what}, on a node that is not Linux");
            self.note(NoteKind::OnlyDescribed, address, &text);
            return None;
        }
        if self.realizes(concern, address, what) { Some(node.clone()) } else { None }
    }

    pub(super) fn path(
        &mut self,
        address: &Address,
        pointer: &str,
        text: &str,
    ) -> Option<GuestPath> {
        match GuestPath::new(text.strip_suffix('/').unwrap_or(text)) {
            Ok(path) if matches!(path.as_str().split('/').nth(1), Some("proc" | "sys" | "dev")) => {
                let message = format_args!("{path} belongs to the guest's kernel");
                self.refuse(address, pointer, message, "choose another path")
            }
            Ok(path) => Some(path),
            Err(error) => self.refuse(address, pointer, error, "for example, /srv/www/index.html"),
        }
    }

    /// Where the consumer at `index` mounts the resource at `address`.
    pub(super) fn mount_destination(
        &mut self,
        address: &Address,
        index: usize,
        consumer: &Consumer,
    ) -> Option<GuestPath> {
        let pointer = format!("/spec/consumers/{index}/mount_destination");
        self.path(address, &pointer, &consumer.mount_destination)
    }

    fn volume(&mut self, address: &Address, spec: &VolumeSpec) -> Placed {
        let mounts = spec.consumers.iter().enumerate().filter_map(|(i, consumer)| {
            let target = &consumer.target_address;
            let node = self.target(address, target, Concern::ContentPlacement, "the volume")?;
            let path = self.mount_destination(address, i, consumer)?;
            let read_only = consumer.access_mode == "read_only";
            Some((node, Placement::Mount(Mount { volume: address.clone(), path, read_only })))
        });
        let mounts: Placed = mounts.collect();
        if !mounts.is_empty() {
            let volume = Volume { address: address.clone(), retain: spec.lifecycle == "retain" };
            self.blueprint.volumes.insert(address.clone(), volume);
        }
        mounts
    }

    fn feature(&mut self, address: &Address, feature: &FeaturePayload) -> Option<Placed> {
        const SOURCE: &str = "/spec/template/source";
        let node =
            self.target(address, &feature.node_address, Concern::FeatureBinding, "the feature")?;
        let template = &feature.spec.template;
        let Some(source) = &template.source else {
            self.note(NoteKind::OnlyDescribed, address, "the feature, which has no `source`");
            return None;
        };
        if !template.environment.is_empty() {
            self.note(NoteKind::OnlyDescribed, address, "the feature's `environment`");
        }
        self.check_pinned_files(address, SOURCE, source);
        if self.inputs.sources.contains_key(address) || template.r#type != "service" {
            let destination =
                self.destination(address, &template.destination, &format!("/opt/{}", feature.name));
            let root = self.path(address, "/spec/template/destination", &destination)?;
            return self.tree(address, &node, SOURCE, &source.name, &root, false);
        }
        let name = &source.name;
        let plain = |c: char| c.is_ascii_alphanumeric() || "+-._".contains(c);
        if !name.starts_with(|c: char| c.is_ascii_alphanumeric()) || !name.chars().all(plain) {
            let message =
                format_args!("`{name}` is neither under sources/ nor the name of a package");
            let hint = "add it under sources/ beside the scenario";
            return self.lack(address, SOURCE, message, hint);
        }
        if !self.boots_an_image(&self.reading.nodes[&node].0) {
            let message = format_args!("the appliance cannot install the package `{name}`");
            let hint = format_args!("give the node a `source` or add sources/{name}");
            return self.unsupported(address, SOURCE, message, hint, Concern::FeatureBinding);
        }
        let version = source.version().map(str::to_owned);
        let package =
            Package { address: address.clone(), name: name.clone(), version, manager: None };
        Some(vec![(node, Placement::Package(package))])
    }

    pub(super) fn destination(
        &mut self,
        address: &Address,
        written: &str,
        default: &str,
    ) -> String {
        if !written.is_empty() {
            return written.to_owned();
        }
        self.note(NoteKind::Substituted, address, &format!("no `destination`, so {default}"));
        default.to_owned()
    }

    /// Two placements may share a folder, and nothing else.
    fn refuse_clashes(&mut self, placements: &mut Vec<Placement>) {
        let mut folders = HashSet::new();
        placements.retain(|placement| match placement {
            Placement::File(file) if file.body == Body::Directory => {
                folders.insert(file.path.clone())
            }
            _ => true,
        });
        let mut owners: HashMap<(&str, &str), &Address> = HashMap::new();
        for placement in placements.iter() {
            let key = match placement {
                Placement::File(file) => ("path", file.path.as_str()),
                Placement::Account(account) => ("user", account.username.as_str()),
                Placement::Mount(mount) => ("mount point", mount.path.as_str()),
                Placement::Bind(bind) => ("mount point", bind.path.as_str()),
                Placement::Package(_) | Placement::Entry(_) => continue,
            };
            if let Some(other) = owners.insert(key, placement.address()) {
                let message = format_args!("the {} `{}` is also placed by {other}", key.0, key.1);
                self.refuse::<()>(placement.address(), "/spec", message, "keep one of the two");
            }
        }
        for placement in placements.iter() {
            let Placement::File(file) = placement else { continue };
            let path = file.path.as_str();
            let above = path.match_indices('/').map(|(end, _)| &path[..end]);
            let mut above = above.filter(|folder| !folders.contains(*folder));
            if let Some((folder, other)) =
                above.find_map(|folder| Some((folder, owners.get(&("path", folder))?)))
            {
                let message =
                    format_args!("`{path}` lies below `{folder}`, which {other} makes a file");
                self.refuse::<()>(&file.address, "/spec", message, "move one of the two");
            }
        }
    }
}

fn give_to_home_owners(placements: &mut [Placement]) {
    let homes = placements.iter().filter_map(|placement| {
        let Placement::Account(account) = placement else { return None };
        Some((home(account)?, account.username.clone()))
    });
    let homes: HashMap<GuestPath, Username> = homes.collect();
    for placement in placements {
        let Placement::File(file) = placement else { continue };
        let mut upwards =
            std::iter::successors(Some(file.path.as_str()), |path| Some(path.rsplit_once('/')?.0));
        if let Some(owner) = upwards.find_map(|path| homes.get(path)) {
            file.owner = owner.clone();
        }
    }
}
