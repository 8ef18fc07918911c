//! Brings the guest to a plan. Every step looks, compares, and only then acts.

mod change_log;
pub(crate) mod hooks;
mod once;
mod owners;
mod quiet;
mod quote;
mod readers;
pub(crate) mod systemd;
mod undo;
mod units;
mod unread;

use std::collections::BTreeSet;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::Duration;

pub(crate) use self::change_log::ChangeLog;
use crate::failure::{Failure, Result, log};
use crate::ids::FreeIds;
use crate::line::{Caller, Input};
use crate::paths::placements;
use crate::state::{self, Pass, State};
use crate::users::Users;
use crate::wire::{Leave, Plan, Reply, Step, Volume};
use crate::{
    accounts, binds, container, disk, dns_relay, hosts, identity, inventory, machine_id, managers,
    network, observe, packages, paths, privileges, selinux, stand_in, tmpfs, volumes, workload,
};

/// How long a NIC or a disk that was only just plugged in may take to show.
pub(crate) const DEVICE_WAIT: Duration = Duration::from_secs(10);

/// The files that the agent writes, unless the scenario has its own.
const SETTINGS: [&str; 3] = [network::HOSTNAME_FILE, network::RESOLVER_FILE, hosts::FILE];

/// Returns what was changed.
pub(crate) fn to(
    plan: &Plan,
    leave: &Leave,
    caller: &Caller,
    input: &mut Input,
) -> Result<Vec<String>> {
    let _changing = state::lock();
    // A call that waited its turn may be older than the plan that is now in force.
    still_wanted(caller)?;
    let mut state = State::load()?;
    let earlier = std::mem::replace(&mut state.wanted, plan.clone());
    // The host cannot tell a disk that was made anew from one that was only stopped.
    let is_new = earlier == Plan::default();
    let on_a_new_disk = Leave { inherited: leave.inherited.clone(), ..Leave::default() };
    let leave = if is_new { &on_a_new_disk } else { leave };
    if is_new {
        state.first_setup.clone_from(&plan.setup);
    }
    let change_log = if is_new { ChangeLog::default() } else { ChangeLog::with_undo()? };
    let mut pass = Pass { state, changes: Vec::new(), change_log };
    let result = carry_out(plan, &earlier, leave, &mut pass, caller, input);
    let saved = pass.state.save().and(pass.change_log.close());
    let flushed = if pass.changes.is_empty() { Ok(()) } else { flush(plan) };
    result.and(saved).and(flushed).map(|()| pass.changes)
}

fn carry_out(
    plan: &Plan,
    earlier: &Plan,
    leave: &Leave,
    pass: &mut Pass,
    caller: &Caller,
    input: &mut Input,
) -> Result {
    workload::succeed(earlier, &mut pass.state)?;
    if container::is_of_an_image() && *earlier == Plan::default() {
        machine_id::renew()?;
    }
    once::adopt(earlier, &mut pass.state);
    once::let_go(plan, &mut pass.state);
    paths::withdraw_unplanned(plan, pass)?;
    if leave.node || leave.settings {
        follow_neighbours(plan, earlier, &mut pass.changes);
    } else {
        join_network(plan, earlier, &leave.mtus_but, &mut pass.changes)?;
    }
    // The workload's start does both too, but one that runs or has completed is not started.
    if let Some(workload) =
        plan.workload.as_ref().filter(|it| Some(*it) == earlier.workload.as_ref())
    {
        privileges::make_devices(workload)?;
        if leave.after_start || !(leave.node || leave.settings) {
            privileges::set_sysctls(workload)?;
        }
    }
    // A name server of the machine's own may have taken the port.
    log(dns_relay::ensure(plan));
    take_back_settings(plan, earlier, pass)?;
    packages::remove_unplanned(plan, pass)?;
    accounts::withdraw_unplanned(plan, pass)?;
    volumes::unmount_unplanned(plan, pass)?;

    tmpfs::ensure_outside_volumes(plan)?;
    for volume in volumes_in_order(plan, &leave.volumes) {
        pass.state.mounts.insert(volume.path.clone());
        pass.state.save()?;
        volumes::ensure_while_running(volume, DEVICE_WAIT, &mut pass.changes)?;
    }
    tmpfs::ensure(plan)?;
    // Before an account's home is made, and filled.
    let inherited = placements(&plan.steps).filter(|it| leave.inherited.contains(&it.path));
    let taken: BTreeSet<_> =
        inherited.filter(|it| paths::is_taken(it)).map(|it| &it.path).collect();
    let due_accounts = except(&plan.accounts, &leave.accounts);
    let free_ids = FreeIds::default();
    let entries: Vec<_> =
        except(&plan.entries, &leave.entries).into_iter().map(|it| it.1).collect();
    // Before the accounts, which would take the ids that these state.
    inventory::prepare(&entries, &free_ids, pass)?;
    for (_, account) in &due_accounts {
        still_wanted(caller)?;
        accounts::ensure(account, &free_ids, pass)?;
    }
    for (index, bind) in except(&plan.binds, &leave.binds) {
        still_wanted(caller)?;
        binds::ensure(bind, plan, pass, || {
            caller.reply(&Reply::WantBind(index))?;
            Ok(&mut *input)
        })?;
    }
    // A package may overwrite a file that was placed before it, so it earns a second pass.
    let is_due = |(index, step): &(usize, &Step)| {
        let is_left = leave.steps.contains(index);
        match step {
            Step::Path(it) if taken.contains(&it.path) => false,
            Step::Path(it) if leave.after_start && disk::is_volatile(it.path.as_ref()) => true,
            Step::Path(it) if once::is_given(&it.path, &pass.state) => false,
            _ => !is_left,
        }
    };
    let steps: Vec<_> = plan.steps.iter().enumerate().filter(is_due).collect();
    if take_steps(&steps, pass, caller, input)? {
        take_steps(&steps, pass, caller, input)?;
    }
    let placed = placements(steps.iter().map(|(_, step)| *step));
    let found = placements(&plan.steps).filter(|it| taken.contains(&it.path));
    once::record(placed.chain(found), &mut pass.state);
    inventory::finish(&entries, &free_ids, pass)?;
    // Only now, since a package may give an account's home to somebody else.
    identity::record(due_accounts.iter().map(|(_, it)| it.name.as_str()), &mut pass.state)?;
    if !leave.accounts.iter().filter_map(|at| plan.accounts.get(*at)).any(|it| it.name == "root") {
        accounts::allow_root_password(plan, &mut pass.changes)?;
    }
    relabel(pass)?;
    inventory::set_units(&entries, &mut pass.changes)?;
    if leave.node { Ok(()) } else { stand_in::ensure(&plan.stand_ins, &mut pass.changes) }
}

fn except<'a, T>(items: &'a [T], left: &BTreeSet<usize>) -> Vec<(usize, &'a T)> {
    items.iter().enumerate().filter(|(index, _)| !left.contains(index)).collect()
}

/// Outer ones first, or they would hide what is mounted inside them.
fn volumes_in_order<'a>(plan: &'a Plan, left: &BTreeSet<usize>) -> Vec<&'a Volume> {
    let mut volumes: Vec<_> = except(&plan.volumes, left).into_iter().map(|it| it.1).collect();
    volumes.sort_by_key(|volume| &volume.path);
    volumes
}

fn join_network(
    plan: &Plan,
    earlier: &Plan,
    mtus: &[([u8; 6], u32)],
    changes: &mut Vec<String>,
) -> Result {
    network::set_hostname(&plan.hostname, changes)?;
    managers::update(&plan.nics, changes)?;
    // First, because too small an MTU turns IPv6 off.
    mtus.iter().try_for_each(|&(mac, mtu)| network::set_mtu(mac, mtu, changes))?;
    network::configure(&plan.nics, &earlier.nics, DEVICE_WAIT, changes)?;
    crate::forwarding::ensure(plan, earlier, changes)?;
    write_settings(plan, earlier, |path| path != network::RESOLVER_FILE, changes)?;
    // Last, so that it is not blamed for what else kept a name from resolving.
    let is_due =
        |path: &str| path == network::RESOLVER_FILE && !network::resolver_serves(plan, earlier);
    write_settings(plan, earlier, is_due, changes)
}

/// Changes only the routes and the names that follow from the rest of the range, and undoes nobody's work.
fn follow_neighbours(plan: &Plan, earlier: &Plan, changes: &mut Vec<String>) {
    // A NIC that was left as it is may be unable to take a route, which a verification then shows.
    log(network::reroute(&plan.nics, &earlier.nics, changes));
    log(crate::forwarding::follow(plan, earlier, changes));
    if plan.hosts != earlier.hosts && !places(plan, hosts::FILE) {
        log(network::set_hosts(plan, earlier, false, changes));
    }
}

fn places(plan: &Plan, path: &str) -> bool {
    placements(&plan.steps).any(|it| it.path == path) || plan.binds.iter().any(|it| it.path == path)
}

/// Writes each of the agent's files in whose place the `earlier` plan had its own.
fn take_back_settings(plan: &Plan, earlier: &Plan, pass: &mut Pass) -> Result {
    for path in SETTINGS.into_iter().filter(|it| places(earlier, it) && !places(plan, it)) {
        write_settings(plan, plan, |it| it == path, &mut pass.changes)?;
        // Or it would be reported as left over from that plan.
        let seen = observe::see_path(path, &pass.state, &Users::read()?)?;
        pass.state.returned_paths.extend(seen.map(|seen| (path.to_owned(), seen)));
    }
    Ok(())
}

/// Writes those of the [`SETTINGS`] that are `due`.
fn write_settings(
    plan: &Plan,
    earlier: &Plan,
    due: impl Fn(&str) -> bool,
    changes: &mut Vec<String>,
) -> Result {
    // A scenario's own file wins over the one that the agent would write.
    let is_ours = |path| due(path) && !places(plan, path);
    if is_ours(network::HOSTNAME_FILE) {
        network::record_hostname(&plan.hostname, changes)?;
    }
    if is_ours(network::RESOLVER_FILE) {
        network::set_resolver(plan, earlier, changes)?;
    }
    if is_ours(hosts::FILE) {
        network::set_hosts(plan, earlier, true, changes)?;
    }
    Ok(())
}

/// Says whether a package was installed.
fn take_steps(
    steps: &[(usize, &Step)],
    pass: &mut Pass,
    caller: &Caller,
    input: &mut Input,
) -> Result<bool> {
    let mut installed = false;
    // Paths are claimed a run at a time: one write of the state, and after the packages before.
    for run in steps.split_inclusive(|(_, step)| matches!(step, Step::Package(_))) {
        paths::claim(placements(run.iter().map(|(_, step)| *step)), &mut pass.state)?;
        for (index, step) in run {
            still_wanted(caller)?;
            match step {
                Step::Package(package) => {
                    // It may start a service that reads what has been placed so far.
                    relabel(pass)?;
                    installed |= packages::ensure(package, pass)?;
                }
                Step::Path(placement) => paths::ensure(placement, pass, || {
                    caller.reply(&Reply::Want(*index))?;
                    Ok(&mut *input)
                })?,
            }
        }
    }
    Ok(installed)
}

/// Has SELinux label all that the agent writes, if it has changed anything.
fn relabel(pass: &Pass) -> Result {
    if pass.changes.is_empty() || !selinux::is_in_use() {
        return Ok(());
    }
    let state = &pass.state;
    let plan = &pass.state.wanted;
    let settings = SETTINGS.map(PathBuf::from);
    let volumes = plan.volumes.iter().filter(|volume| !volume.read_only).map(|it| &it.path);
    let placed = state.paths.keys().chain(&state.parents).chain(state.returned_paths.keys());
    let named =
        volumes.chain(placed).chain(inventory::paths(plan).map(|it| &it.path)).map(PathBuf::from);
    selinux::relabel(settings.into_iter().chain(named).chain(accounts::files(plan)?))
}

fn still_wanted(caller: &Caller) -> Result {
    if caller.is_gone() { Err(Failure("the client has gone".into())) } else { Ok(()) }
}

/// The host may cut the power as soon as it has its answer.
fn flush(plan: &Plan) -> Result {
    state::flush()?;
    let volumes = plan.volumes.iter().map(|volume| volume.path.as_str());
    let folders = ["/", "/etc", "/home", "/var"].into_iter().chain(volumes);
    folders.filter_map(|folder| File::open(folder).ok()).try_for_each(|it| disk::flush_all(&it))
}

/// Brings back what a reboot loses. Files and accounts are on the disk, edits and all.
pub(crate) fn restore_machine() -> Result {
    let plan = log(State::load()).unwrap_or_default().wanted;
    let changes = &mut Vec::new();
    if !plan.hostname.is_empty() {
        log(network::set_hostname(&plan.hostname, changes));
        log(write_settings(&plan, &plan, has_lost, changes));
    }
    log(tmpfs::ensure_outside_volumes(&plan));
    for volume in volumes_in_order(&plan, &BTreeSet::new()) {
        log(volumes::ensure(volume, Duration::ZERO, changes));
    }
    log(tmpfs::ensure(&plan));
    binds::restore(&plan);
    log(crate::forwarding::ensure(&plan, &plan, changes));
    network::configure(&plan.nics, &[], Duration::ZERO, changes)
}

/// Puts `volumes` in the place of those of an abandoned plan. Returns whether that took a mount.
pub(crate) fn revert_volumes(volumes: Vec<Volume>, state: &mut State) -> Result<bool> {
    if state.wanted.volumes == volumes {
        return Ok(false);
    }
    state.mounts.extend(volumes.iter().map(|volume| volume.path.clone()));
    state.wanted.volumes = volumes;
    let mut changes = Vec::new();
    // An engine mounts them itself.
    if !container::is_inside() {
        for volume in volumes_in_order(&state.wanted, &BTreeSet::new()) {
            volumes::ensure(volume, DEVICE_WAIT, &mut changes)?;
        }
    }
    state.save()?;
    Ok(!changes.is_empty())
}

pub(crate) fn restore_stand_ins() -> Result {
    stand_in::ensure(&State::load()?.wanted.stand_ins, &mut Vec::new())
}

/// Whether the file at `path` is not as the node left it, since the engine keeps it out of the container's layer.
fn has_lost(path: &str) -> bool {
    let is_mounted =
        || volumes::mounts().is_ok_and(|all| all.iter().any(|it| it.path == Path::new(path)));
    container::is_inside() && (!Path::new(path).exists() || is_mounted())
}
