//! Refusals that come before any effect: what no host can build, and what this one cannot now.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use plumbline_admission::AdmittedPlan;
use plumbline_contracts::{Address, Fix};
use plumbline_fabric::subprocess::require_root;
use plumbline_guest::workload_refusal;
use plumbline_projection::Blueprint;
use plumbline_runtime::BackendError;

use super::call::{Call, require_same_daemon};
use super::network::needs_egress;
use crate::doctor::{self, Finding, Health, finding};
use crate::driver::{Driver, Room};
use crate::envelope::beyond_the_appliance;
use crate::error::{Context, Error, Result};
use crate::files;

pub(crate) fn validate<D: Driver>(driver: &D, wanted: &Blueprint) -> Result<(), BackendError> {
    for instance in wanted.instances.values() {
        let of_the_workload = || workload_refusal(instance.node.workload.as_ref()?);
        let fault = beyond_the_appliance(instance).or_else(of_the_workload);
        if let Some(fault) = fault.or_else(|| driver.refusal(instance)) {
            let message = format!("{} {fault}", instance.name);
            return Err(BackendError::new(message).at(&instance.node.address));
        }
        if let Some(privilege) = driver.withheld_privilege(instance) {
            let message = format!(
                "{} cannot have {privilege}, since a container shares the host's kernel; \
                 remove that, or run the range as virtual machines",
                instance.name
            );
            let error = BackendError::new(message).at(&instance.node.address);
            return Err(error.fixed_by(Fix::UseVirtualMachines));
        }
        if let Some(owner) = &instance.network_owner
            && !D::SHARES_NETWORK_STACKS
        {
            let message = format!(
                "{} cannot use the network stack of {}, since each virtual machine has its own kernel; \
                 give it a network of its own, or run the range as containers",
                instance.name, owner.name
            );
            let error = BackendError::new(message).at(&instance.node.address);
            return Err(error.fixed_by(Fix::UseContainers));
        }
    }
    if D::LAYOUT.volumes_are_disks { refuse_shared_disks(wanted) } else { Ok(()) }
}

fn refuse_shared_disks(wanted: &Blueprint) -> Result<(), BackendError> {
    let mut read_only = BTreeMap::<&Address, Vec<bool>>::new();
    for mount in wanted.instances.values().flat_map(|instance| instance.node.mounts()) {
        read_only.entry(&mount.volume).or_default().push(mount.read_only);
    }
    for (volume, read_only) in read_only {
        let times = read_only.len();
        if times > 1 && read_only.contains(&false) {
            let message = format!(
                "the volume is mounted {times} times and written to, but it is a disk, which a writer \
                 cannot share; give it one consumer with a count of 1, or make every consumer read-only"
            );
            return Err(BackendError::new(message).at(volume).fixed_by(Fix::UseContainers));
        }
    }
    Ok(())
}

pub(crate) async fn preflight<D: Driver>(call: &Call<'_, D>, plan: &AdmittedPlan) -> Result<()> {
    let wanted = Arc::clone(plan.blueprint());
    let starts_nothing = plan.is_a_stop() || plan.stopped().is_whole_range();
    call.blocking(move |driver, range| {
        require_same_daemon(driver, range)?;
        if starts_nothing {
            return Ok(require_root(D::NAME)?);
        }
        require_network(&wanted)?;
        range.fabric().require_free_ports(&wanted)?;
        if wanted.instances.is_empty() { Ok(()) } else { driver.require_tools(range, &wanted) }
    })
    .await?;
    if starts_nothing || plan.blueprint().instances.is_empty() {
        return Ok(());
    }
    require_room_for(call, plan, 1).await
}

/// Passes if the host has room for `copies` times what `plan` adds.
pub(super) async fn require_room_for<D: Driver>(
    call: &Call<'_, D>,
    plan: &AdmittedPlan,
    copies: u32,
) -> Result<()> {
    let mut needed = call.driver.room_needed(&call.range, plan).await?;
    if call.driver.settings().overcommit {
        return Ok(());
    }
    needed.memory_mib = needed.memory_mib.saturating_mul(copies.into());
    needed.disk_mib = needed.disk_mib.saturating_mul(copies.into());
    let subject = match copies {
        1 => "the range needs".to_owned(),
        _ => format!("the {copies} ranges need"),
    };
    call.blocking(move |driver, _| require_room(&driver.settings().state, &subject, needed)).await
}

pub(super) fn require_network(wanted: &Blueprint) -> Result<()> {
    if wanted.networks.is_empty() {
        return Ok(());
    }
    let missing = plumbline_fabric::missing_prerequisites(needs_egress(wanted)).into_iter().next();
    missing.map_or(Ok(()), |missing| Err(missing.into()))
}

/// `subject` says who needs it, such as "the range needs".
pub(super) fn require_room(state: &Path, subject: &str, needed: Room) -> Result<()> {
    let memory = ("RAM", needed.memory_mib, free_memory_mib()?);
    let disk = ("disk", needed.disk_mib, files::free_mib(state)?);
    for (what, needed, free) in [memory, disk] {
        if needed > free {
            let problem =
                format!("{subject} {needed} MiB more {what}, and the host has {free} MiB free");
            let remedy = "make room or ask for less, or allow overcommitting to try anyway";
            return Err(Error::refused(problem, remedy).fixed_by(Fix::Overcommit));
        }
    }
    Ok(())
}

/// What the host has and lacks. Looking needs no root.
pub(crate) fn examine<D: Driver>(driver: &D) -> Vec<Finding> {
    let settings = driver.settings();
    let root = require_root(D::NAME).map(|()| "root".to_owned()).map_err(Error::from);
    let mut findings = vec![finding("privilege", Health::Missing, root)];
    findings.extend(driver.examine());
    findings.extend(doctor::network(settings.egress));
    let in_mib = |mib| format!("{mib} MiB");
    findings.push(finding("free RAM", Health::Limited, free_memory_mib().map(in_mib)));
    findings.push(finding(
        "free disk",
        Health::Limited,
        files::free_mib(&settings.state).map(in_mib),
    ));
    findings
}

fn free_memory_mib() -> Result<u64> {
    const PATH: &str = "/proc/meminfo";
    let table = std::fs::read_to_string(PATH).at("read", PATH)?;
    let field = table.lines().find_map(|line| line.strip_prefix("MemAvailable:"));
    let kib = field.and_then(|field| field.split_whitespace().next()?.parse::<u64>().ok());
    kib.map(|kib| kib / 1024).ok_or(std::io::ErrorKind::InvalidData).at("understand", PATH)
}
