//! Instances and volumes, as their host has them.

use std::collections::{BTreeMap, BTreeSet};

use plumbline_contracts::envelope::terms;
use plumbline_contracts::observed::{
    BootFacts, FabricFacts, InstanceFacts, MachineFacts, Observed, PowerState, VolumeFacts,
};
use plumbline_contracts::{Address, Concern, InstanceName};
use plumbline_projection::Instance;

use super::{At, Finding, Judge, Observer, list, part, unplanned};
use crate::Subject;
use crate::check::WHOLE_RANGE;

impl Judge<'_> {
    pub(super) fn instances(
        &mut self,
        seen: &Observed<BTreeMap<InstanceName, InstanceFacts>>,
        fabric: &Observed<FabricFacts>,
    ) {
        let blueprint = self.blueprint;
        for instance in blueprint.instances.values() {
            let at = At::resource(&instance.node.address, Concern::Topology).on(&instance.name);
            let is_stopped = self.stopped.has(&instance.name);
            match part(seen, |instances| instances.get(&instance.name)) {
                Observed::Value(facts, _) if is_stopped => {
                    self.stopped_machine(at, &facts.machine.power);
                }
                missing if is_stopped => self.stopped_machine(at, &part(&missing, |_| None)),
                Observed::Value(facts, _) => {
                    if self.machine(at, instance, &facts.machine) {
                        self.ports(at, instance, fabric);
                        self.guest(at, instance, &facts.guest);
                    }
                }
                missing => self.check(at, Subject::Machine, PowerState::Running, &missing, |_| {
                    Finding::Missing
                }),
            }
        }
        self.nothing_else(seen, "machine", |name, _| blueprint.instances.contains_key(name));
    }

    /// Returns whether it runs. One that does not has nothing more to show, and one failure says so best.
    fn machine(&mut self, at: At<'_>, instance: &Instance, seen: &MachineFacts) -> bool {
        self.check(at, Subject::Machine, PowerState::Running, &seen.power, |power| {
            Finding::of(*power == PowerState::Running, power)
        });
        if seen.power.value().is_some_and(|power| *power != PowerState::Running) {
            return false;
        }
        let node = &instance.node;
        let envelope = self.envelope;
        let about = |concern| at.about(concern, Observer::Host);
        let substrate = envelope.substrate().to_owned();
        self.equal(about(Concern::ComputeSubstrate), "substrate", &substrate, &seen.substrate);
        let architecture = &envelope.configuration().architecture;
        self.equal(about(Concern::Architecture), "architecture", architecture, &seen.architecture);
        let size = about(Concern::ResourceAllocation);
        let mib = |mib: &u64| format!("{mib} MiB");
        self.equal(size, "RAM", &mib(&node.memory_mib), &part(&seen.memory_mib, |m| Some(mib(m))));
        self.equal(size, "CPUs", &node.cpus, &seen.cpus);
        let planned = node.boot.digest().cloned().map_or(BootFacts::Appliance, BootFacts::Image);
        let subject = Subject::other("image");
        self.check(about(Concern::Image), subject, image(&planned), &seen.boot, |boot| {
            Finding::of(*boot == planned, image(boot))
        });
        let macs: BTreeSet<_> = instance.networked().nics.iter().map(|nic| nic.mac).collect();
        let subject = Subject::other("NICs");
        self.check(about(Concern::Topology), subject, list(&macs), &seen.macs, |seen| {
            Finding::of(*seen == macs, list(seen))
        });
        true
    }

    pub(super) fn shared_networks(
        &mut self,
        seen: &Observed<BTreeMap<InstanceName, InstanceFacts>>,
    ) {
        let stack = |name| Some(&seen.value()?.get(name)?.machine.network_stack);
        for instance in self.blueprint.instances.values() {
            let Some(owner) = &instance.network_owner else { continue };
            if self.stopped.has(&instance.name) {
                continue;
            }
            let Some(own) = stack(&instance.name) else { continue };
            let at = At::resource(&instance.node.address, Concern::Topology).on(&instance.name);
            let expected = format!("that of {}", owner.name);
            self.check(at, Subject::other("network stack"), &expected, own, |own| {
                let is_shared = stack(&owner.name).and_then(Observed::value) == Some(own);
                Finding::of(is_shared, if is_shared { &expected } else { "another" })
            });
        }
    }

    pub(super) fn volumes(&mut self, seen: &Observed<BTreeMap<Address, VolumeFacts>>) {
        let blueprint = self.blueprint;
        let lifecycle = |retained: bool| if retained { "retained" } else { "ephemeral" };
        for volume in blueprint.volumes.values() {
            let found =
                part(seen, |volumes| Some(lifecycle(volumes.get(&volume.address)?.retained)));
            let at = At::resource(&volume.address, Concern::ContentPlacement);
            self.equal(at, "volume", &lifecycle(volume.retain), &found);
        }
        let supported = &self.envelope.configuration().supported_content_types;
        let claimed = supported.iter().any(|kind| kind == terms::PERSISTENT_VOLUME);
        if claimed || seen.value().is_some() {
            self.nothing_else(seen, "volume", |address, facts| {
                facts.retained || blueprint.volumes.contains_key(address)
            });
        }
    }

    /// O3 needs a whole list: without one, a teardown that did nothing would pass.
    fn nothing_else<K: std::fmt::Display, V>(
        &mut self,
        seen: &Observed<BTreeMap<K, V>>,
        kind: &str,
        wanted: impl Fn(&K, &V) -> bool,
    ) {
        let mut others = 0;
        let listed = match seen {
            Observed::NotObserved(reason) => Observed::NotObserved(reason.clone()),
            Observed::Absent(strength) => Observed::Value((), *strength),
            Observed::Value(all, strength) => {
                for (name, _) in all.iter().filter(|(name, facts)| !wanted(name, facts)) {
                    self.unplanned(None, unplanned(kind, name), *strength);
                    others += 1;
                }
                Observed::Value((), *strength)
            }
        };
        if others == 0 {
            let at = At::resource(&WHOLE_RANGE, Concern::Topology);
            self.check(at, Subject::other(format_args!("other {kind}s")), "none", &listed, |()| {
                Finding::of(true, "none")
            });
        }
    }
}

fn image(boot: &BootFacts) -> &str {
    match boot {
        BootFacts::Image(digest) => &digest.as_str()[..19],
        _ => "appliance",
    }
}
