//! From an instance of the blueprint to a plan for its agent, and the call that carries it out.

use std::collections::BTreeSet;
use std::time::Duration;

use plumbline_contracts::net::{Mac, Protocol};
use plumbline_contracts::{Address, Digest, GuestPath};
use plumbline_projection::{Account, Body, Boot, File, Instance, MTU, Mount, Placement, Service};
use sha_crypt::{PasswordHasher, ShaCrypt};

use super::call::{Limit, OUT_OF_TURN};
use super::materials::Materials;
use super::transport::Length;
use super::{Agent, binds, hooks, inventory, network};
use crate::Error;
use crate::error::tame;
use crate::tree::Format;
use crate::wire::{self, Leave, Plan, Reply, Request, Step, Transport};

/// Installing packages on an emulated processor is slow.
const DEADLINE: Duration = Duration::from_secs(3600);

/// What stays as it is found in a guest. On a disk where nothing was ever placed, only what is inherited does.
#[derive(Default)]
pub struct Spared {
    /// Placements. The node's own address stands for its host name, its NICs and its stand-ins.
    pub addresses: BTreeSet<Address>,
    /// Its host name and its NICs.
    pub settings: bool,
    /// Whether the machine has only just started. Then a file that no start keeps is placed all the same.
    pub after_start: bool,
    /// Paths on volumes. Whatever stands at one already stays, on a new disk too.
    pub inherited: BTreeSet<GuestPath>,
    /// Every NIC keeps its MTU, but for these. Neighbours may have agreed on another.
    pub mtus_but: BTreeSet<Mac>,
}

/// A request, and the body of each of its plan's steps.
struct Draft<'a> {
    plan: Plan,
    leave: Leave,
    bodies: Vec<Option<&'a Body>>,
}

impl Agent {
    /// Makes the guest as `instance` says, and takes away what an earlier call placed and this one
    /// does not. Returns what was changed, in plain words: nothing, if all was as planned.
    pub async fn converge(
        &self,
        instance: &Instance,
        materials: Materials<'_>,
        spared: &Spared,
    ) -> Result<Vec<String>, Error> {
        let Draft { plan, mut leave, bodies } =
            self.draft(instance, materials, &spared.addresses).await?;
        leave.settings = spared.settings;
        // The first release's agent leaves its settings only together with its stand-ins.
        if leave.settings && !leave.node && instance.node.boot != Boot::Appliance {
            leave.node = self.is_of_the_first_release().await?;
        }
        leave.after_start = spared.after_start;
        leave.inherited = spared.inherited.iter().map(ToString::to_string).collect();
        leave.mtus_but = spared.mtus_but.iter().map(|mac| (mac.0, MTU)).collect();
        let request = Request::Converge { plan: Box::new(plan), leave };
        let mut call = self.call(&request, Length::Short, Limit::Total(DEADLINE)).await?;
        let mut reply = call.reply().await?;
        loop {
            let body = match reply {
                Reply::Converged(changes) => return Ok(changes.iter().map(|c| tame(c)).collect()),
                // By index, so that a guest can ask for nothing but its own files.
                Reply::Want(step) => bodies.get(step).copied().flatten(),
                Reply::WantBind(index) => {
                    let bind = instance.node.bind_copies().nth(index).ok_or(OUT_OF_TURN)?;
                    reply = binds::send(&mut call, bind, materials).await?;
                    continue;
                }
                _ => None,
            };
            reply = match body {
                Some(Body::Text(text)) => call.feed(text.as_bytes()).await?,
                Some(Body::Secret(id)) => call.feed(materials.secret(id)?.as_bytes()).await?,
                Some(Body::Blob(digest)) => call.feed(materials.blob(digest).await?).await?,
                Some(Body::Directory) | None => return Err(OUT_OF_TURN),
            };
        }
    }

    async fn draft<'a>(
        &self,
        instance: &'a Instance,
        materials: Materials<'_>,
        left: &BTreeSet<Address>,
    ) -> Result<Draft<'a>, Error> {
        let mut plan = network::plan(instance);
        plan.workload = super::workload::planned(&instance.node, materials)?;
        let scripts = &instance.node.hooks;
        plan.reloads = hooks::reloads(scripts);
        plan.setup = scripts.setup.iter().map(|step| step.name.clone()).collect();
        plan.placed_once = scripts.placed_once.iter().map(ToString::to_string).collect();
        let mut bodies = Vec::new();
        let mut salt = None;
        let mut leave = Leave { node: left.contains(&instance.node.address), ..Leave::default() };
        for placement in &instance.node.placements {
            if left.contains(placement.address()) {
                match placement {
                    Placement::Mount(_) => leave.volumes.insert(plan.volumes.len()),
                    Placement::Account(_) => leave.accounts.insert(plan.accounts.len()),
                    Placement::Bind(_) => leave.binds.insert(plan.binds.len()),
                    Placement::Entry(_) => leave.entries.insert(plan.entries.len()),
                    _ => leave.steps.insert(plan.steps.len()),
                };
            }
            match placement {
                Placement::Mount(mount) => plan.volumes.push(volume(mount)),
                Placement::Account(planned) => {
                    if planned.password.is_some() && salt.is_none() {
                        salt = Some(self.salt().await?);
                    }
                    let salt = salt.as_deref().unwrap_or_default();
                    plan.accounts.push(account(planned, salt, materials)?);
                }
                Placement::Package(package) => {
                    let name = package.name.clone();
                    let version = package.version.clone();
                    let manager = package.manager.map(str::to_owned);
                    plan.steps.push(Step::Package(wire::Package { name, version, manager }));
                    bodies.push(None);
                }
                Placement::File(planned) => {
                    plan.steps.push(Step::Path(file(planned, materials)?));
                    bodies.push(Some(&planned.body));
                }
                Placement::Bind(bind) => plan.binds.push(binds::plan(bind, &instance.node)),
                Placement::Entry(entry) => plan.entries.push(inventory::plan(&entry.item)),
                other => return Err(Error::Unsupported(other.address().to_string())),
            }
        }
        if instance.node.boot == Boot::Appliance {
            plan.stand_ins =
                instance.node.services.iter().map(stand_in).collect::<Result<_, _>>()?;
        }
        Ok(Draft { plan, leave, bodies })
    }

    async fn is_of_the_first_release(&self) -> Result<bool, Error> {
        match self.ask(&Request::Hello, DEADLINE).await? {
            Reply::Hello { format, .. } => Ok(format == Format::Whole),
            _ => Err(OUT_OF_TURN),
        }
    }

    async fn salt(&self) -> Result<String, Error> {
        match self.ask(&Request::Salt, DEADLINE).await? {
            Reply::Salt(salt) => Ok(salt),
            _ => Err(OUT_OF_TURN),
        }
    }
}

pub(super) fn volume(mount: &Mount) -> wire::Volume {
    wire::Volume {
        serial: mount.serial(),
        path: mount.path.to_string(),
        read_only: mount.read_only,
    }
}

fn file(planned: &File, materials: Materials<'_>) -> Result<wire::Placement, Error> {
    Ok(wire::Placement {
        path: planned.path.to_string(),
        digest: materials.digest(&planned.body)?,
        mode: planned.mode,
        owner: planned.owner.to_string(),
        is_secret: planned.is_secret(),
    })
}

fn account(
    planned: &Account,
    salt: &str,
    materials: Materials<'_>,
) -> Result<wire::Account, Error> {
    let mut keys = BTreeSet::new();
    for id in &planned.keys {
        let lines = materials.secret(id)?.lines().map(str::trim);
        keys.extend(
            lines.filter(|line| !line.is_empty() && !line.starts_with('#')).map(Into::into),
        );
    }
    let salt = Digest::of(format!("{salt}:{}", planned.username));
    let password = planned.password.as_ref().map(|id| hash(materials.secret(id)?, &salt));
    Ok(wire::Account {
        name: planned.username.to_string(),
        groups: planned.groups.iter().map(ToString::to_string).collect(),
        shell: planned.shell.as_ref().map(ToString::to_string),
        home: planned.home.as_ref().map(ToString::to_string),
        password_hash: password.transpose()?,
        disabled: planned.disabled,
        keys,
    })
}

fn hash(password: &str, salt: &Digest) -> Result<String, Error> {
    // Twelve bytes are written as sixteen characters, the most that crypt(3) reads.
    let salt = &salt.hex().as_bytes()[..12];
    match ShaCrypt::SHA512.hash_password_with_salt(password.as_bytes(), salt) {
        Ok(hash) => Ok(hash.as_str().into()),
        Err(error) => {
            Err(Error::Unsupported(format!("a password that cannot be hashed ({error})")))
        }
    }
}

fn stand_in(service: &Service) -> Result<wire::StandIn, Error> {
    let transport = match service.protocol {
        Protocol::Tcp => Transport::Tcp,
        Protocol::Udp => Transport::Udp,
        other => return Err(Error::Unsupported(format!("a service that speaks {other}"))),
    };
    let name = match service.name.as_str() {
        "" => format!("{}/{}", service.protocol, service.port),
        name => tame(name),
    };
    Ok(wire::StandIn { name, transport, port: service.port })
}
