//! Reads facts off the simulated host. The survey says where to look, and supplies no answer.

use std::collections::BTreeSet;
use std::net::{IpAddr, Ipv4Addr};

use plumbline_contracts::observed::{
    AccountFacts, BindFacts, BootFacts, FabricFacts, FileFacts, FileKind, GuestFacts,
    InstanceFacts, MachineFacts, MountFacts, NetworkFacts, Observations, Observed, PasswordFacts,
    PowerState, PublishedFacts, RuleFacts, VolumeFacts,
};
use plumbline_contracts::{InstanceName, Secret, Strength};
use plumbline_projection::Placement;
use plumbline_runtime::Survey;

use super::dns::Dns;
use super::envelope::{ARCHITECTURE, SUBSTRATE};
use super::names::Resolver;
use super::simulated::{Bound, Filter, Inode, Machine, SimulatedHost, User};

/// All of it is the simulation's own word.
fn reported<T>(value: T) -> Observed<T> {
    Observed::Value(value, Strength::Driver)
}

fn rules(filters: &[Filter]) -> Vec<RuleFacts> {
    let facts = |(direction, from, to, protocol, ports, action)| RuleFacts {
        direction,
        from,
        to,
        protocol,
        ports,
        action,
    };
    filters.iter().cloned().map(facts).collect()
}

impl SimulatedHost {
    pub(super) fn observe(&self, survey: &Survey) -> Observations {
        let names = Dns::of(self);
        let instances = self.machines.iter().map(|(name, machine)| {
            let mut facts = InstanceFacts::default();
            let owner = machine.network_of.as_ref().unwrap_or(name);
            let networked = self.machines.get(owner).unwrap_or(machine);
            facts.machine = machine.outside(networked);
            facts.machine.network_stack = reported(owner.to_string());
            if machine.running {
                facts.guest =
                    reported(machine.inside(name, survey, |it| names.look_up(networked, it)));
            }
            (name.clone(), facts)
        });
        let volumes = self.volumes.iter().map(|(address, &retained)| {
            let mut facts = VolumeFacts::default();
            facts.retained = retained;
            (address.clone(), facts)
        });
        let mut observations = Observations::default();
        observations.challenge = Some(survey.challenge.clone());
        let fabric = if self.switches.is_empty() { None } else { Some(self.fabric()) };
        observations.fabric = Observed::found(fabric, Strength::Driver);
        observations.instances = reported(instances.collect());
        observations.volumes = reported(volumes.collect());
        observations
    }

    fn fabric(&self) -> FabricFacts {
        let mut fabric = FabricFacts::default();
        for (address, switch) in &self.switches {
            let mut facts = NetworkFacts::default();
            facts.up = true;
            facts.egress = switch.egress;
            facts.domains.clone_from(&switch.domains);
            facts.rules = rules(&switch.rules);
            facts.gateways = switch.gateway.into_iter().collect();
            facts.links = switch.links.clone();
            fabric.networks.insert(address.clone(), facts);
        }
        for (name, machine) in self.machines.iter().filter(|(_, machine)| machine.running) {
            for (switch, ..) in &machine.nics {
                fabric.networks.entry(switch.clone()).or_default().ports.insert(name.clone());
            }
            fabric.instance_rules.insert(name.clone(), rules(&machine.rules));
        }
        for &(protocol, port, target) in &self.published {
            let listens = [(Ipv4Addr::LOCALHOST, port).into()].into();
            fabric.published.push(PublishedFacts { protocol, listens, target });
        }
        fabric
    }
}

impl Machine {
    /// `networked` is the machine whose NICs it has.
    fn outside(&self, networked: &Self) -> MachineFacts {
        let mut facts = MachineFacts::default();
        facts.power =
            reported(if self.running { PowerState::Running } else { PowerState::Stopped });
        facts.substrate = reported(SUBSTRATE.to_owned());
        facts.architecture = reported(ARCHITECTURE.to_owned());
        facts.memory_mib = reported(self.memory_mib);
        facts.cpus = reported(self.cpus);
        facts.boot = reported(self.image.clone().map_or(BootFacts::Appliance, BootFacts::Image));
        facts.macs = reported(networked.nics.iter().map(|(_, mac, _)| *mac).collect());
        facts
    }

    fn inside(
        &self,
        name: &InstanceName,
        survey: &Survey,
        look_up: impl Fn(&str) -> BTreeSet<IpAddr>,
    ) -> GuestFacts {
        let mut facts = GuestFacts::default();
        facts.challenge = Some(survey.challenge.clone());
        facts.hostname = Some(self.hostname.clone());
        for (_, mac, address) in &self.nics {
            facts.interfaces.insert(*mac, address.iter().copied().collect());
        }
        facts.workload = self.workload.as_ref().map(|it| it.facts(&survey.challenge).into());
        facts.resolver = self.names.as_ref().map(Resolver::facts);
        facts.default_routes = self.routes.iter().copied().collect();
        if let Some(router) = &self.router {
            router.report(&mut facts);
        }
        facts.listeners = self.listeners.iter().copied().collect();
        facts.files =
            self.files.iter().map(|(path, inode)| (path.clone(), Some(inode.facts()))).collect();
        for (path, content) in self.given.clone() {
            facts
                .hooks
                .placed_once
                .insert(path, content.map_or(FileKind::Directory, FileKind::File));
        }
        for (name, user) in &self.users {
            facts.accounts.insert(name.clone(), Some(user.facts(name.as_str())));
        }
        for (path, (serial, read_only)) in &self.mounts {
            let mut mount = MountFacts::default();
            mount.serial = serial.clone();
            mount.read_only = *read_only;
            facts.mounts.insert(path.clone(), mount);
        }
        facts.binds = self.binds.iter().map(|(path, it)| (path.clone(), it.facts())).collect();
        let Some(asked) = survey.blueprint.instances.get(name) else { return facts };
        for lookup in &asked.lookups {
            facts.lookups.insert(lookup.name.clone(), look_up(&lookup.name));
        }
        for placement in &asked.node.placements {
            match placement {
                Placement::File(file) => _ = facts.files.entry(file.path.clone()).or_default(),
                Placement::Account(account) => {
                    _ = facts.accounts.entry(account.username.clone()).or_default()
                }
                _ => {}
            }
        }
        facts
    }
}

impl Inode {
    fn facts(&self) -> FileFacts {
        let mut facts = FileFacts::default();
        facts.kind = self.content.clone().map_or(FileKind::Directory, FileKind::File);
        facts.mode = self.mode;
        facts.owner = self.owner.to_string();
        facts
    }
}

impl Bound {
    fn facts(&self) -> BindFacts {
        let mut facts = BindFacts::default();
        facts.version.clone_from(&self.version);
        for (path, (content, mode)) in self.files.clone() {
            facts.found.insert(path, (content.map_or(FileKind::Directory, FileKind::File), mode));
        }
        for (path, text) in self.links.clone() {
            facts.found.insert(path, (FileKind::Link(text), 0o777));
        }
        facts
    }
}

impl User {
    fn facts(&self, name: &str) -> AccountFacts {
        let mut facts = AccountFacts::default();
        facts.uid = if name == "root" { 0 } else { 1000 };
        facts.primary_group = name.to_owned();
        facts.groups = self.groups.iter().map(ToString::to_string).collect();
        facts.shell = self.shell.clone();
        facts.home = self.home.clone();
        facts.disabled = self.disabled;
        facts.password = self
            .password_hash
            .as_deref()
            .map_or(PasswordFacts::Locked, |hash| PasswordFacts::Hash(Secret::new(hash)));
        facts.keys = self.keys.iter().cloned().collect();
        facts
    }
}
