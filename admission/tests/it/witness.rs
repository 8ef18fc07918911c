//! The observations of a host on which a blueprint is exactly realized. Tests spoil them one field at a time.

use plumbline_contracts::observed::*;
use plumbline_contracts::{Digest, Secret, Secrets, Strength};
use plumbline_projection::{Account, Blueprint, Body, Expectation, Instance, Placement, Rule};
use sha_crypt::{PasswordHasher, ShaCrypt};

use crate::fixture::challenge;

/// A value that may grow, built from its default.
pub(crate) fn made<T: Default>(fill: impl FnOnce(&mut T)) -> T {
    let mut value = T::default();
    fill(&mut value);
    value
}

pub(crate) fn hash(password: &str) -> PasswordFacts {
    PasswordFacts::Hash(Secret::new(
        ShaCrypt::default()
            .hash_password_with_salt(password.as_bytes(), &[7; 12])
            .unwrap()
            .to_string(),
    ))
}

fn rules(rules: &[Rule]) -> Vec<RuleFacts> {
    let facts = |r: Rule| RuleFacts {
        direction: r.direction,
        from: r.from,
        to: r.to,
        protocol: r.protocol,
        ports: r.ports,
        action: r.action,
    };
    rules.iter().cloned().map(facts).collect()
}

pub(crate) fn observe(blueprint: &Blueprint, secrets: &Secrets) -> Observations {
    let instances = blueprint.instances.iter().map(|(name, instance)| {
        let facts = made(|facts: &mut InstanceFacts| {
            (facts.machine, facts.guest) =
                (machine(instance), Observed::by_guest(guest(instance, secrets)));
        });
        (name.clone(), facts)
    });
    let volumes = blueprint
        .volumes
        .values()
        .map(|v| (v.address.clone(), made(|facts: &mut VolumeFacts| facts.retained = v.retain)));
    let probes = blueprint.probes().into_iter().map(|probe| {
        let facts = made(|facts: &mut ProbeFacts| {
            (facts.listening, facts.reached) = (true, probe.expect == Expectation::Pass);
            if let Expectation::Denied(counter) = probe.expect {
                facts.counters_moved.insert(counter);
            }
        });
        (probe.id, Observed::by_guest(facts))
    });
    made(|seen: &mut Observations| {
        seen.challenge = Some(challenge());
        seen.fabric = Observed::found(
            (!blueprint.networks.is_empty()).then(|| fabric(blueprint)),
            Strength::Daemon,
        );
        (seen.instances, seen.volumes) =
            (Observed::by_daemon(instances.collect()), Observed::by_daemon(volumes.collect()));
        seen.probes = probes.collect();
    })
}

fn fabric(blueprint: &Blueprint) -> FabricFacts {
    let mut fabric = FabricFacts::default();
    for (address, network) in &blueprint.networks {
        let facts = fabric.networks.entry(address.clone()).or_default();
        (facts.up, facts.egress, facts.links, facts.rules) =
            (true, network.egress, network.links.clone(), rules(&network.rules));
        facts.gateways.extend(network.subnet.map(|subnet| subnet.interface(subnet.gateway)));
    }
    for (name, instance) in &blueprint.instances {
        fabric.instance_rules.insert(name.clone(), rules(&instance.node.rules));
        for nic in &instance.nics {
            fabric.networks.get_mut(&nic.network).unwrap().ports.insert(name.clone());
        }
    }
    fabric
}

fn machine(Instance { node, nics, .. }: &Instance) -> MachineFacts {
    made(|facts: &mut MachineFacts| {
        facts.power = Observed::by_daemon(PowerState::Running);
        (facts.substrate, facts.architecture) =
            (Observed::by_daemon("virtual-machine".into()), Observed::by_daemon("x86_64".into()));
        (facts.memory_mib, facts.cpus) =
            (Observed::by_daemon(node.memory_mib), Observed::by_daemon(node.cpus));
        facts.boot = Observed::by_daemon(
            node.boot.digest().cloned().map_or(BootFacts::Appliance, BootFacts::Image),
        );
        facts.macs = Observed::by_daemon(nics.iter().map(|nic| nic.mac).collect());
    })
}

fn guest(instance: &Instance, secrets: &Secrets) -> GuestFacts {
    let (node, mut facts) = (&instance.node, GuestFacts::default());
    (facts.challenge, facts.hostname) = (Some(challenge()), Some(instance.hostname.clone()));
    let distribution = node.os.distribution.clone().unwrap_or("debian".into());
    facts.os = Some(OsFacts { family: "linux".into(), distribution, version: "12".into() });
    (facts.architecture, facts.memory_mib, facts.cpus) =
        (Some("x86_64".into()), Some(node.memory_mib - 1), Some(node.cpus));
    facts.interfaces =
        instance.nics.iter().map(|nic| (nic.mac, nic.address.into_iter().collect())).collect();
    facts.default_routes = instance.default_routes().into_iter().collect();
    facts.lookups = instance
        .lookups
        .iter()
        .map(|lookup| (lookup.name.clone(), lookup.addresses.iter().copied().collect()))
        .collect();
    facts.listeners =
        node.services.iter().map(|service| (service.protocol, service.port)).collect();
    for placement in &node.placements {
        match placement {
            Placement::File(file) => {
                let kind = match &file.body {
                    Body::Directory => FileKind::Directory,
                    Body::Text(text) => FileKind::File(Digest::of(text)),
                    Body::Secret(id) => FileKind::File(Digest::of(secrets[id].expose())),
                    Body::Blob(digest) => FileKind::File(digest.clone()),
                };
                let seen = made(|seen: &mut FileFacts| {
                    (seen.kind, seen.mode, seen.owner) = (kind, file.mode, file.owner.to_string())
                });
                facts.files.insert(file.path.clone(), Some(seen));
            }
            Placement::Account(planned) => {
                _ = facts.accounts.insert(planned.username.clone(), Some(account(planned, secrets)))
            }
            Placement::Package(package) => {
                _ = facts.packages.insert(package.name.clone(), Some("1.2.3-1".into()))
            }
            Placement::Mount(mount) => {
                facts.mounts.insert(
                    mount.path.clone(),
                    made(|seen: &mut MountFacts| seen.serial = mount.serial()),
                );
            }
            // A test of inventories brings the facts about them.
            Placement::Entry(_) => {}
            other => panic!("no witness for {other:?}"),
        }
    }
    facts
}

fn account(planned: &Account, secrets: &Secrets) -> AccountFacts {
    made(|facts: &mut AccountFacts| {
        (facts.uid, facts.primary_group, facts.disabled) =
            (1000, planned.username.to_string(), planned.disabled);
        facts.groups = planned.groups.iter().map(ToString::to_string).collect();
        (facts.shell, facts.home) = ("/bin/bash".into(), format!("/home/{}", planned.username));
        facts.password = planned
            .password
            .as_ref()
            .map_or(PasswordFacts::Locked, |id| hash(secrets[id].expose()));
        facts.keys = planned.keys.iter().map(|id| Digest::of(secrets[id].expose())).collect();
    })
}
