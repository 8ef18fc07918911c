//! Ends an operation: removes what the accepted state lacks, and brings back what it still has.
//!
//! A settled instance has one container. An operation only ever adds a newer one, so a commit keeps
//! the newest and an abandonment the oldest.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures_util::future::join_all;
use plumbline_contracts::InstanceName;
use plumbline_node::error::{Result, effect};
use plumbline_node::{blocking, files};
use plumbline_projection::{Blueprint, Instance};
use plumbline_runtime::Ending;

use super::apply::prepare;
use super::container::Container;
use super::crew::Crew;
use super::engine::Engine;
use super::images::{self, Loader};
use super::range::Mark;
use super::{Host, Range, checkpoints};

type Kept = BTreeMap<InstanceName, Container>;

pub(super) async fn settle(
    host: &Arc<Host>,
    range: &Range,
    accepted: &Arc<Blueprint>,
    ending: Ending,
) -> Result<()> {
    let mut held = None;
    if let Some(engine) = host.engine_holding(range).await? {
        checkpoints::resume(&engine, range).await?;
        let saved = if accepted.is_empty() { Vec::new() } else { range.checkpoint_ids()? };
        held = Some((keep_only(&engine, range, accepted, ending, &saved).await?, engine));
    }
    if ending == Ending::Abandoned && !accepted.is_empty() && range.folder.exists() {
        let fabric = prepare(host, range, accepted, accepted).await?;
        if let Some((kept, engine)) = &held {
            let loader = &Loader::new(host, engine);
            let crew = Crew { host, range, engine, loader, fabric: fabric.as_ref() };
            let instances = accepted.instances.values();
            let revivals =
                instances.filter_map(|it| Some(bring_back(&crew, kept.get(&it.name)?, it)));
            // One that cannot come back must not keep the others down. The marks stay for another try.
            join_all(revivals.collect::<Vec<_>>()).await.into_iter().collect::<Result<()>>()?;
        }
    }
    let (owned_host, owned_range, blueprint) =
        (Arc::clone(host), range.clone(), Arc::clone(accepted));
    blocking(move || sweep(&owned_host, &owned_range, &blueprint)).await?;
    if accepted.is_empty() { host.stop_service_if_unused().await } else { Ok(()) }
}

/// Removes all containers but one for each accepted instance, and the layers that were saved for them.
async fn keep_only(
    engine: &Engine,
    range: &Range,
    accepted: &Blueprint,
    ending: Ending,
    checkpoints: &[String],
) -> Result<Kept> {
    let mut containers = engine.containers(Some(&range.id)).await?;
    if ending == Ending::Committed {
        containers.reverse();
    }
    let (mut kept, mut doomed) = (Kept::new(), Vec::new());
    for container in containers {
        let instance = container.instance_in(range).and_then(|name| accepted.instances.get(name));
        match instance.filter(|it| container.boots(&it.node.boot) && !kept.contains_key(&it.name)) {
            Some(instance) => drop(kept.insert(instance.name.clone(), container)),
            None => doomed.push(container),
        }
    }
    engine.remove_all(&doomed).await?;
    if !doomed.is_empty()
        || kept.is_empty()
        || range.nodes()?.iter().any(|it| it.is(Mark::Displaced))
    {
        images::remove_layers(engine, &range.id, &kept.values().collect::<Vec<_>>(), checkpoints)
            .await?;
    }
    Ok(kept)
}

/// Starts a container that the operation stopped or rewired, as it was.
async fn bring_back(crew: &Crew<'_>, container: &Container, instance: &Instance) -> Result<()> {
    let node = crew.range.node(&instance.name);
    // One that the operation did not stop needs bringing back only if the network was changed under it.
    if !node.is(Mark::Displaced)
        && (!container.running || !crew.lacks_its_port(container, instance).await)
    {
        return Ok(());
    }
    if !crew.is_wired(container, instance).await {
        node.create(&instance.name)?;
        crew.displace(container, true).await?;
        crew.start(container, instance).await?;
    }
    crew.until_ready(&container.name, instance).await
}

/// Deletes the files that nothing accepted needs.
fn sweep(host: &Host, range: &Range, accepted: &Blueprint) -> Result<()> {
    if accepted.networks.is_empty() {
        effect("remove the network", || range.fabric().destroy())?;
    }
    range.volumes.settle(accepted)?;
    if accepted.is_empty() {
        return files::remove(&range.folder);
    }
    for node in range.nodes()? {
        if node.instance().is_some_and(|name| accepted.instances.contains_key(&name)) {
            [Mark::Deleted, Mark::Displaced].into_iter().try_for_each(|mark| node.unmark(mark))?;
        } else {
            files::remove(&node.folder)?;
        }
    }
    range.record(host, &[accepted]).map(drop)
}

/// Removes every container and empties every volume that is not retained, for the range to be built again.
pub(super) async fn wipe(
    engine: Option<&Engine>,
    range: &Range,
    wanted: &Arc<Blueprint>,
) -> Result<()> {
    if let Some(engine) = engine {
        keep_only(
            engine,
            range,
            &Blueprint::default(),
            Ending::Committed,
            &range.checkpoint_ids()?,
        )
        .await?;
    }
    let (range, wanted) = (range.clone(), Arc::clone(wanted));
    blocking(move || {
        range.end_episode()?;
        range.nodes()?.iter().try_for_each(|node| files::remove(&node.folder))?;
        range.volumes.wipe(&wanted)?;
        let fabric = range.fabric();
        if fabric.observe()?.value().is_none() { Ok(()) } else { Ok(fabric.forget_traffic()?) }
    })
    .await
}
