//! Brings a range to a plan's blueprint from whatever state it is in. No container is removed here.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use plumbline_admission::{AdmittedPlan, Subject};
use plumbline_contracts::InstanceName;
use plumbline_contracts::observed::FabricFacts;
use plumbline_guest::Agent;
use plumbline_node::blocking;
use plumbline_node::converge::{self, Nodes, Turn};
use plumbline_node::error::{Result, effect};
use plumbline_projection::{Blueprint, Boot, Impact, Instance};
use plumbline_runtime::{BackendError, Context, Progress, Stage};

use super::checkpoints::Checkpoint;
use super::container::Container;
use super::crew::{Crew, Files};
use super::ids::IdBlock;
use super::images::Loader;
use super::range::Mark;
use super::{Host, Range};

/// New containers have the files of `checkpoint`, if there is one.
pub(super) async fn apply(
    host: &Arc<Host>,
    range: &Range,
    context: &Context,
    plan: &AdmittedPlan,
    checkpoint: Option<&Checkpoint>,
) -> Result<(), BackendError> {
    let wanted = plan.blueprint();
    let ids =
        (!wanted.is_empty()).then(|| range.record(host, &[wanted, plan.previous()])).transpose()?;
    range.volumes.hand_over(plan, context.entered)?;
    let engine = async {
        let engine = if !wanted.instances.is_empty() {
            Some(host.engine().await?)
        } else if range.folder.exists() || host.config.socket.is_none() {
            host.running_engine().await?
        } else {
            None
        };
        let Some(engine) = engine else { return Ok(None) };
        engine.containers(Some(&range.id)).await.map(|found| Some((engine, found)))
    };
    let (fabric, engine) = tokio::join!(prepare(host, range, wanted, plan.previous()), engine);
    let fabric = fabric?;
    if let Some((engine, found)) = &engine? {
        let loader = &Loader::new(host, engine);
        let crew = Crew { host, range, engine, loader, fabric: fabric.as_ref() };
        if let Some(ids) = ids {
            let containers = Containers { crew: &crew, context, plan, found, checkpoint, ids };
            converge::instances(&containers, context, plan, host.parallel_boots()).await?;
        }
        stop_unplanned(&crew, context, plan, found).await?;
    }
    for node in range.nodes()? {
        if let Some(name) = node.instance().filter(|name| !wanted.instances.contains_key(name)) {
            node.mark(Mark::Deleted)?;
            context.monitor.report(Progress::Instance(name, Stage::Removed));
        }
    }
    if wanted.networks.is_empty() {
        let fabric = range.fabric();
        blocking(move || effect("remove the network", || fabric.destroy())).await?;
    }
    Ok(())
}

/// Everything on the host that must stand before a container starts.
pub(super) async fn prepare(
    host: &Arc<Host>,
    range: &Range,
    wanted: &Arc<Blueprint>,
    accepted: &Arc<Blueprint>,
) -> Result<Option<FabricFacts>> {
    let (host, range) = (Arc::clone(host), range.clone());
    let (wanted, accepted) = (Arc::clone(wanted), Arc::clone(accepted));
    blocking(move || {
        range.volumes.converge(&wanted, &accepted)?;
        if !wanted.instances.is_empty() {
            range.supply_agent()?;
        }
        converge::network(&range.fabric(), &wanted, &host.config.egress_policy)
    })
    .await
}

/// The range's containers, as they were found before the operation.
struct Containers<'a> {
    crew: &'a Crew<'a>,
    context: &'a Context,
    plan: &'a AdmittedPlan,
    found: &'a [Container],
    checkpoint: Option<&'a Checkpoint>,
    ids: IdBlock,
}

fn newest<'a>(found: &'a [Container], range: &Range, name: &InstanceName) -> Option<&'a Container> {
    found.iter().rfind(|it| it.instance_in(range) == Some(name))
}

impl Containers<'_> {
    fn newest(&self, name: &InstanceName) -> Option<&Container> {
        newest(self.found, self.crew.range, name)
    }

    /// Whether a service of its image has died, which only its entry point can start again.
    fn has_lost_a_service(&self, instance: &Instance) -> bool {
        let is_lost = |subject: Subject| {
            let mut repairs = self.plan.repairs().iter();
            repairs.any(|it| it.instance.as_ref() == Some(&instance.name) && it.subject == subject)
        };
        let mut services = instance.node.services.iter();
        instance.node.boot != Boot::Appliance
            && services
                .any(|it| is_lost(Subject::Listener { port: it.port, protocol: it.protocol }))
    }

    async fn can_keep(&self, container: &Container, instance: &Instance) -> bool {
        let left_alone = self.plan.spared(&instance.name).contains(&instance.node.address);
        self.plan.renewal(&instance.name).is_none()
            && !self.has_lost_a_service(instance)
            && (left_alone && container.running || self.crew.is_wired(container, instance).await)
    }

    /// The range's block of ids, unless a new container of `instance` cannot have it. That is then said.
    async fn ids_for(&self, instance: &Instance) -> Result<IdBlock> {
        let others = self.plan.blueprint().instances.keys().filter(|it| **it != instance.name);
        let mut others = others.filter_map(|name| self.newest(name));
        let reason = if !self.crew.engine.maps_ids().await? {
            "only podman gives a container a user namespace of its own"
        } else if others
            .any(|it| it.ids != self.ids && it.shares_a_volume(self.crew.range, instance))
        {
            "it shares a volume with a container that an earlier release made; a reset gives both a user namespace"
        } else {
            return Ok(self.ids);
        };
        let warning = format!("root in {} is the host's root: {reason}", instance.name);
        self.context.monitor.report(Progress::Message(warning));
        Ok(IdBlock::HOSTS_OWN)
    }
}

/// Stops each container that was running and is not its planned instance's newest.
async fn stop_unplanned(
    crew: &Crew<'_>,
    context: &Context,
    plan: &AdmittedPlan,
    found: &[Container],
) -> Result<()> {
    let wanted = plan.blueprint();
    let mut stops = Vec::new();
    for container in found {
        match container.instance_in(crew.range) {
            Some(name) if !wanted.instances.contains_key(name) => {
                crew.range.node(name).create(name)?;
                context.monitor.report(Progress::Instance(name.clone(), Stage::Removing));
            }
            Some(name)
                if newest(found, crew.range, name).is_some_and(|it| it.name == container.name) =>
            {
                continue;
            }
            _ => {}
        }
        // When the whole range goes, only what it writes to a volume is worth a clean stop.
        let gently = !wanted.is_empty() || !plan.previous().volumes.is_empty();
        stops.push(crew.displace(container, gently));
    }
    join_all(stops).await.into_iter().collect()
}

impl Nodes for Containers<'_> {
    fn was_running(&self, name: &InstanceName) -> bool {
        self.newest(name).is_some_and(|container| container.running)
    }

    async fn bring_up(&self, instance: &Instance, turn: &Turn<'_>) -> Result<bool> {
        let crew = self.crew;
        let (node, newest) = (crew.range.node(&instance.name), self.newest(&instance.name));
        node.create(&instance.name)?;
        node.unmark(Mark::Deleted)?;
        let replace = self.plan.renewal(&instance.name) == Some(Impact::Replace);
        let with_its_files = newest.filter(|it| !replace && it.boots(&instance.node.boot));
        let fitting = with_its_files.filter(|it| it.fits(crew.engine, crew.range, instance));
        if let Some(container) = fitting
            && self.can_keep(container, instance).await
        {
            turn.unless_stopped(crew.until_ready(&container.name, instance)).await??;
            return Ok(false);
        }
        turn.report(Stage::Booting);
        if let Some(old) = newest {
            crew.displace(old, true).await?;
        }
        let container = match fitting {
            Some(container) => container.clone(),
            None => {
                let generation = newest.map_or(1, |old| old.generation.saturating_add(1));
                let files = match (self.checkpoint, with_its_files) {
                    (Some(checkpoint), _) => Files::Saved(checkpoint),
                    (None, Some(old)) => Files::Inherited(old),
                    (None, None) => Files::Fresh,
                };
                crew.create(instance, generation, self.ids_for(instance).await?, files).await?
            }
        };
        crew.start(&container, instance).await?;
        turn.unless_stopped(crew.until_ready(&container.name, instance)).await??;
        Ok(true)
    }

    fn come_filled(&self) -> bool {
        self.checkpoint.is_some()
    }

    fn agent(&self, name: &InstanceName) -> Agent {
        self.crew.range.node(name).agent()
    }

    fn time_to_listen(&self) -> Duration {
        self.crew.host.boot_deadline()
    }
}
