//! What an operation repairs in a range that exists, what it leaves as it is found, and whose work that costs.

mod hooks;

use std::collections::{BTreeMap, BTreeSet, HashSet};

use plumbline_contracts::net::Mac;
use plumbline_contracts::observed::{FileKind, Observations};
use plumbline_contracts::{Action, Address, Concern, GuestPath, InstanceName, Operation, Secrets};
use plumbline_projection::{Body, Boot, File, Impact, Instance, Nic, Placement, Volume};

use super::{AdmittedPlan, Edit};
use crate::{Check, CheckResults, Subject, Verdict};

impl AdmittedPlan {
    /// Takes on what `drift`, a report on the baseline, found wrong.
    ///
    /// With `repair` off, drift in a guest is left alone and does not fail the result, unless the plan
    /// changes that same resource. The network, which contains the range, is always repaired.
    #[must_use]
    pub fn with_drift(mut self, drift: &CheckResults, repair: bool) -> Self {
        let changed = self.changed_resources();
        for check in drift.failures() {
            let is_sparable = !repair && check.is_about_a_guest();
            if self.gives_away(check) || is_sparable && matches!(check.subject, Subject::Setup(_)) {
                continue;
            }
            match &check.instance {
                Some(name)
                    if is_sparable
                        && self.keeps_its_disk(name)
                        && !self.changes(name, check, &changed) =>
                {
                    if check.is_setting() {
                        self.repairs.spared_settings.insert(name.clone());
                        // The first release's agent leaves the settings only together with the stand-ins.
                        self.spare(name, self.unchanged_appliance(name));
                    } else {
                        self.spare(name, [check.address.clone()]);
                    }
                }
                _ => self.repairs.checks.push(check.clone()),
            }
        }
        if !repair && !drift.passed() {
            self.spare_connections(drift);
        }
        self.spare_own_networks();
        self
    }

    /// A service that manages its network keeps the routes that it has set, unless it has broken something.
    fn spare_own_networks(&mut self) {
        let listed = by_instance(self.repairs.checks.iter().filter(|check| check.is_setting()));
        let stays = |(before, after): &(&Instance, &Instance)| {
            after.manages_its_network
                && has_same_settings(before, after)
                && !listed.contains_key(&after.name)
        };
        let names: Vec<_> =
            self.kept_instances().filter(stays).map(|it| it.1.name.clone()).collect();
        self.repairs.spared_settings.extend(names);
    }

    /// The node's address, if `name` is an appliance that keeps running with the same services.
    fn unchanged_appliance(&self, name: &InstanceName) -> Option<Address> {
        let before = &self.previous.instances.get(name)?.node;
        let after = &self.blueprint.instances.get(name)?.node;
        let keeps_running = self.impacts.get(name).is_none_or(|&it| it < Impact::Restart);
        let is_same = after.boot == Boot::Appliance && before.services == after.services;
        if keeps_running && is_same { Some(after.address.clone()) } else { None }
    }

    /// Whether the plan changes what `check` is about, given the `changed` resources.
    fn changes(&self, name: &InstanceName, check: &Check, changed: &BTreeSet<Address>) -> bool {
        let both = self.previous.instances.get(name).zip(self.blueprint.instances.get(name));
        match both {
            Some((before, after)) if check.is_setting() => !has_same_settings(before, after),
            // A node also changes with its count, which is nothing to the instances that stay.
            Some((_, after))
                if check.address == after.node.address && !self.impacts.contains_key(name) =>
            {
                false
            }
            // An entry of an inventory is no resource of its own.
            Some((before, after)) if !self.is_a_resource(&check.address) => {
                placed_in(before).get(&check.address) != placed_in(after).get(&check.address)
            }
            _ => changed.contains(&check.address),
        }
    }

    fn is_a_resource(&self, address: &Address) -> bool {
        self.baseline.stored().snapshot.entries.contains_key(address)
    }

    /// Drift that is left in one machine can break any connection with it, even one that is new in this plan.
    fn spare_connections(&mut self, drift: &CheckResults) {
        let mut machines = self.repairs.spared_settings.clone();
        let is_left = |it: &&Instance| self.spared(&it.name).contains(&it.node.address);
        machines
            .extend(self.blueprint.instances.values().filter(is_left).map(|it| it.name.clone()));
        let failed: HashSet<_> = drift.failures().map(|check| &check.subject).collect();
        // With the network broken, which is always repaired, a connection says nothing about its ends.
        if drift.network_is_intact() {
            for probe in self.previous.probes() {
                if failed.contains(&Subject::Connection(probe.id)) {
                    machines.extend([probe.from, probe.to]);
                }
            }
        }
        let mut probes = self.blueprint.probes();
        probes.retain(|probe| machines.contains(&probe.from) || machines.contains(&probe.to));
        self.repairs.spared_connections = probes.into_iter().map(|probe| probe.id).collect();
    }

    /// Confines the plan to what it changes and what [`Self::with_drift`] has listed. All else in a guest
    /// stays as it is found, even if it turns out to have drifted.
    ///
    /// `secrets` are the baseline's.
    #[must_use]
    pub fn confined(mut self, drift: &CheckResults, secrets: &Secrets) -> Self {
        // Then a name that does not resolve is no guest's doing.
        let network_is_broken = !drift.network_is_intact();
        for check in std::mem::take(&mut self.repairs.checks) {
            let is_kept = check.instance.as_ref().is_some_and(|name| self.keeps_its_disk(name));
            let is_seen = check.verdict == Verdict::Diverged;
            if is_kept && (self.is_placed(&check) || check.is_setting()) {
                if !is_seen || check.is_setting() && network_is_broken {
                    continue;
                }
                // A step overwrites nothing that could be named. It is asked about as a step.
                if !matches!(check.subject, Subject::Setup(_)) {
                    self.repairs.edits.extend(Edit::of(&check));
                }
            }
            self.repairs.checks.push(check);
        }

        let listed = by_instance(self.repairs.checks.iter());
        let seen =
            by_instance(drift.checks().iter().filter(|it| it.verdict != Verdict::Unverified));
        let mut verdicts = Vec::new();
        for (before, after) in self.kept_instances() {
            let name = &after.name;
            let has = |checks: &BTreeMap<_, Vec<&Check>>, test: &dyn Fn(&Check) -> bool| {
                checks.get(name).is_some_and(|checks| checks.iter().any(|check| test(check)))
            };
            let mut spared = Vec::new();
            let mut unseen = Vec::new();
            let planned = placed_in(after);
            for (address, placed) in placed_in(before) {
                let is_about_it = |check: &Check| check.address == *address;
                let mut ids = placed.iter().flat_map(|placement| placement.secrets());
                let is_same = planned.get(address) == Some(&placed)
                    && ids.all(|id| secrets.get(id) == self.secrets.get(id));
                let (given, managed): (Vec<_>, Vec<_>) =
                    placed.iter().copied().partition(|it| hooks::is_placed_once(it, before));
                // Nothing has looked at what the participant has made of these.
                let taken_back = hooks::taken_back(&given, after);
                if is_same && taken_back.is_empty() && !has(&listed, &is_about_it) {
                    spared.push(address.clone());
                } else if !is_same && !has(&seen, &is_about_it) {
                    let managed =
                        managed.into_iter().filter(|it| !hooks::is_placed_once(it, after));
                    unseen.extend(managed.filter_map(subject));
                }
                unseen.extend(taken_back);
            }
            let keeps_settings =
                has_same_settings(before, after) && !has(&listed, &Check::is_setting);
            verdicts.push((name.clone(), spared, unseen, keeps_settings));
        }
        for (name, spared, unseen, keeps_settings) in verdicts {
            self.spare(&name, spared);
            let edit = |subject| Edit { instance: name.clone(), subject, seen: false };
            self.repairs.edits.extend(unseen.into_iter().map(edit));
            if keeps_settings {
                self.repairs.spared_settings.insert(name);
            }
        }
        self
    }

    /// Takes out of `observations` the files and accounts that stand where the plan places new ones, and
    /// counts each as an edit, as it does those that a silent guest may have. They come from a survey of the baseline that looked for the plan's too.
    pub fn take_occupants(&mut self, observations: &mut Observations) {
        let mut edits = Vec::new();
        for (before, after) in self.kept_instances() {
            let facts = observations.instances.value_mut().and_then(|it| it.get_mut(&after.name));
            let mut guest = facts.and_then(|facts| facts.guest.value_mut());
            let known: HashSet<_> = before.node.placements.iter().filter_map(subject).collect();
            let folders = before.node.placements.iter().filter(|it| is_folder(it) == Some(true));
            let folders: HashSet<_> = folders.filter_map(subject).collect();
            for placement in &after.node.placements {
                let Some(subject) = subject(placement) else { continue };
                let edit =
                    |seen| Edit { instance: after.name.clone(), subject: subject.clone(), seen };
                if known.contains(&subject) {
                    // Nothing looks at what a participant has put into a folder.
                    if is_folder(placement) == Some(false) && folders.contains(&subject) {
                        edits.push(edit(false));
                    }
                    continue;
                }
                let is_taken = match (guest.as_deref_mut(), placement) {
                    (Some(guest), Placement::File(file)) => {
                        let found = guest.files.remove(&file.path).flatten();
                        found.is_some_and(|found| found.kind != FileKind::Directory)
                    }
                    (Some(guest), Placement::Account(account)) => {
                        guest.accounts.remove(&account.username).flatten().is_some()
                    }
                    _ => true,
                };
                if is_taken {
                    // No survey looks for a new entry of an inventory.
                    edits.push(edit(guest.is_some() && !matches!(placement, Placement::Entry(_))));
                }
            }
        }
        self.repairs.edits.append(&mut edits);
    }

    /// Leaves alone the planned files that stand on a volume already, for each instance that gets a new disk. They
    /// may be a participant's work, though no survey of that instance could show it.
    pub fn spare_what_volumes_hold(&mut self) {
        let outlives = |it: &Volume| it.retain || self.previous.volumes.contains_key(&it.address);
        let is_new = |it: &Instance| {
            !self.keeps_its_disk(&it.name) || !self.previous.instances.contains_key(&it.name)
        };
        self.repairs.inherited = self.files_on_volumes(is_new, outlives);
    }

    /// The same for a reset, which brings back all but the retained volumes, and those that a machine which it
    /// passes over mounts.
    pub fn spare_what_retained_volumes_hold(&mut self) {
        let others = self.blueprint.instances.values().filter(|it| self.is_about_another(&it.name));
        let shared: HashSet<_> =
            others.flat_map(|it| it.node.mounts()).map(|it| &it.volume).collect();
        let stays = |volume: &Volume| volume.retain || shared.contains(&volume.address);
        self.repairs.inherited = self.files_on_volumes(|_| true, stays);
    }

    fn files_on_volumes(
        &self,
        of_instance: impl Fn(&Instance) -> bool,
        on_volume: impl Fn(&Volume) -> bool,
    ) -> BTreeMap<InstanceName, BTreeMap<GuestPath, Address>> {
        let mut found = BTreeMap::<_, BTreeMap<_, _>>::new();
        for instance in self.blueprint.instances.values().filter(|it| of_instance(it)) {
            for placement in &instance.node.placements {
                let Placement::File(File { path, address, .. }) = placement else { continue };
                let above = instance.node.mounts().filter(|mount| path.is_below(&mount.path));
                let innermost = above.max_by_key(|mount| mount.path.as_str().len());
                if innermost.is_some_and(|mount| on_volume(&self.blueprint.volumes[&mount.volume]))
                {
                    let files = found.entry(instance.name.clone()).or_default();
                    files.insert(path.clone(), address.clone());
                }
            }
        }
        found
    }

    /// The planned paths of `instance` at which whatever stands already must be left as it is.
    pub fn inherited(&self, instance: &InstanceName) -> impl Iterator<Item = &GuestPath> {
        self.repairs.inherited.get(instance).into_iter().flat_map(BTreeMap::keys)
    }

    /// Makes the operation one about `instance` alone. A restart places nothing anew, and nothing changes another machine.
    pub(super) fn spare_all_but(&mut self, instance: &InstanceName) {
        self.only = Some(instance.clone());
        for (name, instance) in &std::sync::Arc::clone(&self.blueprint).instances {
            match self.renewal(name) {
                Some(Impact::Replace) => continue,
                None if !self.is_about_another(name) => continue,
                _ if !self.passes_over(name) => {
                    self.spare(name, placed_in(instance).into_keys().cloned());
                }
                _ => {
                    let all = instance.node.placements.iter().map(Placement::address);
                    self.spare(name, all.chain([&instance.node.address]).cloned());
                }
            }
            self.repairs.spared_settings.insert(name.clone());
        }
    }

    /// The drift that it repairs.
    pub fn repairs(&self) -> &[Check] {
        &self.repairs.checks
    }

    /// The NICs of `instance` whose MTU it repairs.
    pub fn wrong_mtus(&self, instance: &Instance) -> BTreeSet<Mac> {
        let is_wrong = |nic: &&Nic| {
            let subject = Subject::Mtu(self.blueprint.networks[&nic.network].name.clone());
            let mut checks = self.repairs.checks.iter();
            checks.any(|it| it.subject == subject && it.instance.as_ref() == Some(&instance.name))
        };
        instance.nics.iter().filter(is_wrong).map(|nic| nic.mac).collect()
    }

    /// What it would overwrite or delete in guests, once it is [confined](Self::confined).
    pub fn edits(&self) -> &[Edit] {
        &self.repairs.edits
    }

    /// The placements of `instance` that must be left as they are found, unless its disk turns out to be new.
    /// The node's own address stands for the machine, its NICs and its services.
    pub fn spared(&self, instance: &InstanceName) -> &BTreeSet<Address> {
        static NONE: BTreeSet<Address> = BTreeSet::new();
        self.repairs.spared.get(instance).unwrap_or(&NONE)
    }

    /// Whether the host name, addresses, routes and resolver of `instance` must be left as they are found.
    pub fn spares_settings(&self, instance: &InstanceName) -> bool {
        self.repairs.spared_settings.contains(instance)
    }

    /// Whether the operation is about another machine, so that nothing at all may be done to `instance`.
    /// One that uses the other's network stack must start again with it.
    pub fn passes_over(&self, instance: &InstanceName) -> bool {
        let owner = self.blueprint.instances.get(instance).map(|it| &it.networked().name);
        owner.into_iter().chain([instance]).all(|name| self.is_about_another(name))
    }

    pub(super) fn is_about_another(&self, instance: &InstanceName) -> bool {
        self.only.as_ref().is_some_and(|only| only != instance)
    }

    pub(super) fn is_inherited(
        &self,
        instance: &InstanceName,
        address: &Address,
        subject: &Subject,
    ) -> bool {
        let Subject::File(path) = subject else { return false };
        self.repairs.inherited.get(instance).and_then(|files| files.get(path)) == Some(address)
    }

    /// Whether the result may fail `check`.
    pub(crate) fn spares(&self, check: &Check) -> bool {
        let Some(name) = &check.instance else { return false };
        if !check.is_about_a_guest() {
            return false;
        }
        // A connection needs two machines, and a renewal answers for one.
        let is_connection = check.concern == Some(Concern::Acl);
        if self.passes_over(name)
            || self.is_inherited(name, &check.address, &check.subject)
            || self.only.is_some() && is_connection
        {
            return true;
        }
        if self.leaves_undone(check) {
            return true;
        }
        if let Some(as_is) = self.as_is.as_ref().filter(|_| !self.is_about_another(name)) {
            return as_is.allows(check, &self.envelope);
        }
        self.spared(name).contains(&check.address)
            || self.spares_settings(name) && check.is_setting()
            || matches!(&check.subject, Subject::Connection(id) if self.repairs.spared_connections.contains(id))
    }

    pub(super) fn spare(
        &mut self,
        instance: &InstanceName,
        addresses: impl IntoIterator<Item = Address>,
    ) {
        self.repairs.spared.entry(instance.clone()).or_default().extend(addresses);
    }

    fn keeps_its_disk(&self, instance: &InstanceName) -> bool {
        self.impacts.get(instance).is_none_or(|&impact| impact < Impact::Replace)
    }

    /// Each instance that keeps its disk, before and after.
    fn kept_instances(&self) -> impl Iterator<Item = (&Instance, &Instance)> {
        let kept = self.blueprint.instances.values().filter(|it| self.keeps_its_disk(&it.name));
        kept.filter_map(|after| Some((self.previous.instances.get(&after.name)?, after)))
    }

    /// Mounting a volume again overwrites nothing.
    fn is_placed(&self, check: &Check) -> bool {
        check.is_placement() && !self.previous.volumes.contains_key(&check.address)
    }

    fn changed_resources(&self) -> BTreeSet<Address> {
        let stored = self.baseline.stored();
        let differs = |operation: &&Operation| {
            let entry = stored.snapshot.entries.get(operation.address());
            operation.action == Action::Delete
                || entry.is_none_or(|entry| entry.resource != operation.resource)
        };
        let mut changed = self.inputs.changed_from(&stored.inputs);
        changed.extend(self.plan.operations.iter().filter(differs).map(|it| it.address().clone()));
        changed
    }
}

impl Edit {
    fn of(check: &Check) -> Option<Self> {
        Some(Self { instance: check.instance.clone()?, subject: check.subject.clone(), seen: true })
    }
}

/// Routes and pinned names follow the rest of the range even where the settings are left alone.
fn has_same_settings(before: &Instance, after: &Instance) -> bool {
    let old = before.networked();
    let new = after.networked();
    before.hostname == after.hostname
        && old.nics == new.nics
        && old.nameservers() == new.nameservers()
        && old.search_domains() == new.search_domains()
}

fn by_instance<'a>(
    checks: impl Iterator<Item = &'a Check>,
) -> BTreeMap<&'a InstanceName, Vec<&'a Check>> {
    let mut grouped = BTreeMap::<_, Vec<_>>::new();
    for check in checks {
        if let Some(instance) = &check.instance {
            grouped.entry(instance).or_default().push(check);
        }
    }
    grouped
}

/// What lies on the instance's own disk, by the resource that asks for it.
pub(super) fn placed_in(instance: &Instance) -> BTreeMap<&Address, Vec<&Placement>> {
    let mut grouped = BTreeMap::<_, Vec<_>>::new();
    for placement in &instance.node.placements {
        if !matches!(placement, Placement::Mount(_)) {
            grouped.entry(placement.address()).or_default().push(placement);
        }
    }
    grouped
}

/// What to call a placement that a participant can edit.
fn subject(placement: &Placement) -> Option<Subject> {
    match placement {
        Placement::Mount(_) => None,
        Placement::Entry(entry) if entry.item.overwrites() => Some(Subject::of_item(&entry.item)),
        _ => Subject::of(placement),
    }
}

fn is_folder(placement: &Placement) -> Option<bool> {
    match placement {
        Placement::File(file) => Some(file.body == Body::Directory),
        _ => None,
    }
}
