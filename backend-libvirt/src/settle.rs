//! Ends an operation: removes what the accepted state lacks, and brings back what it still has.

use std::sync::Arc;

use plumbline_contracts::observed::FabricFacts;
use plumbline_projection::Blueprint;
use plumbline_runtime::{Ending, Monitor};

use crate::apply::{converge_network, release_volumes, remove_unplanned};
use crate::domain::DomainFacts;
use crate::error::{Result, effect};
use crate::files;
use crate::host::{Host, blocking};
use crate::machines::Machines;
use crate::range::Range;

pub(crate) async fn settle(
    host: &Arc<Host>,
    range: &Range,
    accepted: &Arc<Blueprint>,
    ending: Ending,
    monitor: &Monitor,
) -> Result<()> {
    let owned = || (Arc::clone(host), range.clone(), Arc::clone(accepted));
    let (surveyed_host, surveyed_range, _) = owned();
    let found = blocking(move || surveyed_host.survey(&surveyed_range)).await?;
    let found = found.map(|(link, domains)| (Machines::new(host, range, link, monitor), domains));
    if let Some((machines, domains)) = &found {
        remove_unplanned(machines, domains, accepted, false).await?;
    }
    let mut restored = Ok(());
    if ending == Ending::Abandoned && !accepted.is_empty() && range.folder.exists() {
        let (host, range, blueprint) = owned();
        let fabric = blocking(move || {
            roll_back_disks(&range, &blueprint)?;
            converge_network(&host, &range, &blueprint)
        });
        restored = match (fabric.await?, found) {
            (fabric, Some((machines, domains))) => {
                bring_back(&machines, domains, accepted, fabric.as_ref()).await
            }
            (_, None) => Ok(()),
        };
    }
    let (host, range, accepted) = owned();
    blocking(move || sweep(&host, &range, &accepted)).await.and(restored)
}

fn roll_back_disks(range: &Range, accepted: &Blueprint) -> Result<()> {
    accepted.instances.values().try_for_each(|instance| {
        range.node(&instance.name).update(&instance.name, |record| {
            record.roll_back(Some(&instance.node.boot));
            Ok(())
        })
    })
}

/// Starts each machine that the operation stopped or changed, as it was. Nothing waits for its boot.
async fn bring_back(
    machines: &Machines,
    mut domains: Vec<DomainFacts>,
    accepted: &Blueprint,
    fabric: Option<&FabricFacts>,
) -> Result<()> {
    let instance_of = |domain: &_| machines.range.instance_of(domain);
    domains.retain(|it| instance_of(it).is_some_and(|name| accepted.instances.contains_key(&name)));
    let domains = release_volumes(machines, domains, accepted).await?;
    let mut outcome = Ok(());
    for instance in accepted.instances.values() {
        let node = machines.range.node(&instance.name);
        let Some(record) = node.record()? else { continue };
        let domain = domains.iter().find(|it| instance_of(it).as_ref() == Some(&instance.name));
        let Some(disk) = node.usable_disk(&record, instance) else { continue };
        let revive = async {
            match domain {
                None if !record.displaced => return Ok(()),
                None => {}
                Some(domain) if machines.can_keep(domain, instance, &disk, fabric).await? => {
                    return Ok(());
                }
                Some(domain) => machines.stop(domain, true).await?,
            }
            machines.with(instance, move |it, instance| it.start(instance, &disk)).await
        };
        // One machine that cannot come back must not keep the others down.
        outcome = outcome.and(revive.await);
    }
    outcome
}

/// Deletes the files that nothing accepted needs, and with the last of them the daemon.
fn sweep(host: &Host, range: &Range, accepted: &Blueprint) -> Result<()> {
    if accepted.networks.is_empty() {
        effect("remove the network", || range.fabric().destroy())?;
    }
    range.volumes.settle(accepted)?;
    if accepted.is_empty() {
        files::remove(&range.folder)?;
        return host.stop_daemon_if_unused();
    }
    for node in range.nodes()? {
        match node.record()?.and_then(|record| accepted.instances.get(&record.instance)) {
            None => files::remove(&node.folder)?,
            Some(instance) => {
                node.update(&instance.name, |record| {
                    (record.set_aside, record.displaced) = (None, false);
                    Ok(())
                })?;
                node.sweep()?;
            }
        }
    }
    Ok(())
}
