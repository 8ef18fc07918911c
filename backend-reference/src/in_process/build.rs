//! Brings the simulated host to a blueprint.

use std::collections::{BTreeSet, HashSet};
use std::path::Path;

use plumbline_admission::AdmittedPlan;
use plumbline_contracts::{Address, Digest, SecretId};
use plumbline_projection::{
    Account, BindCopy, BindEntry, Blueprint, Body, File, Instance, Placement, Rule,
};
use plumbline_runtime::BackendError;
use sha_crypt::{PasswordHasher, ShaCrypt};

use super::names::Resolver;
use super::simulated::{Bound, Filter, Inode, Machine, SimulatedHost, Switch, User};
use super::workload::Process;

/// Where the simulation starts to give out free ports.
const FIRST_FREE_PORT: u16 = 49_152;

fn filters(rules: &[Rule]) -> Vec<Filter> {
    let filter = |it: Rule| (it.direction, it.from, it.to, it.protocol, it.ports, it.action);
    rules.iter().cloned().map(filter).collect()
}

impl SimulatedHost {
    pub(super) fn converge(
        &mut self,
        plan: &AdmittedPlan,
        blobs: &Path,
    ) -> Result<(), BackendError> {
        let blueprint = plan.blueprint();
        self.volumes.extend(blueprint.volumes.values().map(|it| (it.address.clone(), it.retain)));
        for (name, instance) in &blueprint.instances {
            let spared = plan.spared(name).contains(&instance.node.address);
            if !spared || self.machines.contains_key(name) {
                self.machines.entry(name.clone()).or_default().converge(instance, plan, blobs)?;
            }
        }
        for name in plan.stopped().machines().iter().filter(|name| !plan.passes_over(name)) {
            self.machines.entry(name.clone()).and_modify(|machine| machine.running = false);
        }
        self.converge_network(blueprint);
        self.sweep(blueprint);
        if plan.stopped().is_whole_range() {
            self.switches.clear();
            self.published.clear();
        }
        Ok(())
    }

    /// The switches, the rules and the published ports, which no checkpoint holds.
    pub(super) fn converge_network(&mut self, blueprint: &Blueprint) {
        for (address, network) in &blueprint.networks {
            let gateway = network.platform_address();
            let switch = Switch {
                gateway,
                links: network.links.clone(),
                egress: network.egress,
                domains: network.allowed_domains().map(|all| all.iter().cloned().collect()),
                rules: filters(&network.rules),
            };
            self.switches.insert(address.clone(), switch);
        }
        for (name, instance) in &blueprint.instances {
            if let Some(machine) = self.machines.get_mut(name) {
                machine.rules = filters(&instance.node.rules);
            }
        }
        let publications = blueprint.publications().into_iter().zip(FIRST_FREE_PORT..);
        self.published = publications
            .map(|(it, free)| (it.port.protocol, it.port.published.unwrap_or(free), it.target))
            .collect();
    }

    /// Removes all that `blueprint` lacks, but for retained volumes.
    pub(super) fn sweep(&mut self, blueprint: &Blueprint) {
        if blueprint.is_empty() {
            self.checkpoints.clear();
        }
        self.switches.retain(|address, _| blueprint.networks.contains_key(address));
        self.volumes
            .retain(|address, retained| *retained || blueprint.volumes.contains_key(address));
        self.machines.retain(|name, machine| {
            blueprint.instances.get(name).map(|instance| machine.sweep(instance)).is_some()
        });
    }
}

impl Machine {
    fn converge(
        &mut self,
        instance: &Instance,
        plan: &AdmittedPlan,
        blobs: &Path,
    ) -> Result<(), BackendError> {
        let node = &instance.node;
        let spared = plan.spared(&instance.name);
        let had_booted = self.boots > 0;
        if !spared.contains(&node.address) {
            self.start(instance, plan);
            self.workload = Process::start(node, plan);
        }
        self.names = Resolver::of(instance, plan.blueprint());
        // On a new disk there is nothing to spare.
        let spared = if had_booted { spared } else { &BTreeSet::new() };
        for placement in
            node.placements.iter().filter(|placement| !spared.contains(placement.address()))
        {
            match placement {
                Placement::File(file) if node.hooks.is_placed_once(&file.path) => {
                    if !self.given.contains_key(&file.path) {
                        let planned = inode(file, plan, blobs)?;
                        let placed = self.files.entry(file.path.clone()).or_insert(planned);
                        self.given.insert(file.path.clone(), placed.content.clone());
                    }
                }
                Placement::File(file) => {
                    self.given.remove(&file.path);
                    self.files.insert(file.path.clone(), inode(file, plan, blobs)?);
                }
                Placement::Bind(bind)
                    if node.hooks.is_placed_once(&bind.path)
                        && self.binds.contains_key(&bind.path) => {}
                Placement::Account(account) => {
                    drop(self.users.insert(account.username.clone(), user(account, plan)?))
                }
                Placement::Mount(mount) => {
                    drop(self.mounts.insert(mount.path.clone(), (mount.serial(), mount.read_only)))
                }
                Placement::Bind(bind) => {
                    drop(self.binds.insert(bind.path.clone(), bound(bind, plan, blobs)?))
                }
                other => {
                    return Err(
                        BackendError::new("the simulation cannot place this").at(other.address())
                    );
                }
            }
        }
        Ok(())
    }

    fn start(&mut self, instance: &Instance, plan: &AdmittedPlan) {
        let node = &instance.node;
        if self.image.as_ref() != node.boot.digest() || plan.replaces(&instance.name) {
            *self = Self { image: node.boot.digest().cloned(), ..Self::default() };
        }
        let same_nics =
            self.nics.iter().map(|(_, mac, _)| *mac).eq(instance.nics.iter().map(|nic| nic.mac));
        if !self.running
            || plan.renewal(&instance.networked().name).or(plan.renewal(&instance.name)).is_some()
            || !same_nics
            || (self.memory_mib, self.cpus) != (node.memory_mib, node.cpus)
        {
            self.boots += 1;
        }
        self.running = true;
        self.memory_mib = node.memory_mib;
        self.cpus = node.cpus;
        self.hostname.clone_from(&instance.hostname);
        self.nics =
            instance.nics.iter().map(|nic| (nic.network.clone(), nic.mac, nic.address)).collect();
        self.network_of = instance.network_owner.as_ref().map(|owner| owner.name.clone());
        self.routes = instance.default_routes();
        self.router = super::names::Router::of(instance);
        self.listeners =
            node.services.iter().map(|service| (service.protocol, service.port)).collect();
    }

    fn sweep(&mut self, instance: &Instance) {
        let mut paths = HashSet::new();
        let mut users = HashSet::new();
        for placement in &instance.node.placements {
            match placement {
                Placement::File(file) => paths.insert(&file.path),
                Placement::Account(account) => users.insert(&account.username),
                _ => false,
            };
        }
        self.files.retain(|path, _| paths.contains(path));
        self.users.retain(|name, _| users.contains(name));
        self.mounts.retain(|path, _| instance.node.mounts().any(|mount| mount.path == *path));
    }
}

fn secret<'a>(plan: &'a AdmittedPlan, id: &SecretId) -> Result<&'a str, BackendError> {
    let lacking = || BackendError::new(format!("the plan lacks the secret {id}"));
    Ok(plan.secrets().get(id).ok_or_else(lacking)?.expose())
}

fn content(
    body: &Body,
    address: &Address,
    plan: &AdmittedPlan,
    blobs: &Path,
) -> Result<Option<Digest>, BackendError> {
    Ok(match body {
        Body::Directory => None,
        Body::Text(text) => Some(Digest::of(text)),
        Body::Secret(id) => Some(Digest::of(secret(plan, id)?)),
        Body::Blob(digest) => {
            let bytes = std::fs::read(blobs.join(digest.hex()));
            Some(Digest::of(bytes.map_err(|cause| {
                BackendError::caused("cannot read a source file", cause).at(address)
            })?))
        }
    })
}

fn inode(file: &File, plan: &AdmittedPlan, blobs: &Path) -> Result<Inode, BackendError> {
    let content = content(&file.body, &file.address, plan, blobs)?;
    Ok(Inode { content, mode: file.mode, owner: file.owner.clone() })
}

fn bound(bind: &BindCopy, plan: &AdmittedPlan, blobs: &Path) -> Result<Bound, BackendError> {
    let mut bound = Bound { version: bind.version.hex().to_owned(), ..Bound::default() };
    for (path, entry) in &bind.entries {
        match entry {
            BindEntry::Link(text) => drop(bound.links.insert(path.clone(), text.clone())),
            BindEntry::Plain { body, mode, .. } => {
                bound
                    .files
                    .insert(path.clone(), (content(body, &bind.address, plan, blobs)?, *mode));
            }
        }
    }
    Ok(bound)
}

fn user(account: &Account, plan: &AdmittedPlan) -> Result<User, BackendError> {
    let hash = |id| {
        let mut salt = [0; 12];
        getrandom::fill(&mut salt)
            .map_err(|cause| BackendError::caused("cannot draw a salt", cause.to_string()))?;
        let hash = ShaCrypt::default().hash_password_with_salt(secret(plan, id)?.as_bytes(), &salt);
        hash.map(|hash| hash.to_string())
            .map_err(|cause| BackendError::caused("cannot hash a password", cause.to_string()))
    };
    let mut keys = Vec::new();
    for id in &account.keys {
        keys.extend(plumbline_contracts::authorized_keys(secret(plan, id)?).map(Digest::of));
    }
    Ok(User {
        groups: account.groups.iter().cloned().collect(),
        shell: account.shell.as_ref().map_or("/bin/sh", |shell| shell.as_str()).to_owned(),
        home: account
            .home
            .as_ref()
            .map_or_else(|| format!("/home/{}", account.username), ToString::to_string),
        password_hash: account.password.as_ref().map(hash).transpose()?,
        keys,
        disabled: account.disabled,
    })
}
