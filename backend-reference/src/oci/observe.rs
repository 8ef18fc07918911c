//! What the engine, the kernel and the containers say of a range. The blueprint only says where to look.

use std::collections::BTreeMap;

use futures_util::future::join_all;
use plumbline_contracts::observed::{
    BootFacts, InstanceFacts, MachineFacts, Observations, Observed, PowerState,
};
use plumbline_contracts::{InstanceName, Strength};
use plumbline_node::blocking;
use plumbline_node::error::Result;
use plumbline_node::observe::{from_inside, or_reason};
use plumbline_projection::Instance;
use plumbline_runtime::Survey;

use super::access::answering;
use super::container::Container;
use super::engine::Engine;
use super::envelope::SUBSTRATE;
use super::images::Loader;
use super::range::Mark;
use super::{Host, Range, links};

type Instances = BTreeMap<InstanceName, InstanceFacts>;

pub(super) async fn observe(host: &Host, range: &Range, survey: &Survey) -> Observations {
    let (mut seen, owned) = (Observations::default(), range.clone());
    let on_the_host = blocking(move || (owned.fabric().observe(), owned.volumes.observe()));
    let ((fabric, volumes), instances) =
        tokio::join!(on_the_host, instances(host, range, &mut seen.strays));
    seen.fabric = or_reason(fabric.map_err(Into::into));
    seen.volumes = or_reason(volumes.map(Observed::by_daemon));
    seen.instances = or_reason(instances.map(Observed::by_daemon));
    let agent = |instance: &Instance| {
        let name = instance.name.clone();
        async move { answering(host, range, &name).await }
    };
    from_inside(&mut seen, survey, &range.fabric(), agent).await;
    seen
}

async fn instances(host: &Host, range: &Range, strays: &mut Vec<String>) -> Result<Instances> {
    let Some(engine) = host.running_engine().await? else { return while_the_engine_is_down(range) };
    let containers = engine.containers(Some(&range.id)).await?;
    let mut newest = BTreeMap::new();
    for container in &containers {
        let other = match container.instance_in(range) {
            Some(name) if !container.is_up() && range.node(name).is(Mark::Deleted) => None,
            Some(name) => newest.insert(name.clone(), container),
            None => Some(container),
        };
        strays.extend(other.filter(|it| it.is_up()).map(|it| format!("container {}", it.name)));
    }
    let loader = Loader::new(host, &engine);
    let machines: Vec<_> = newest.values().map(|it| machine(&engine, &loader, it)).collect();
    let mut found = Instances::new();
    for (name, machine) in newest.into_keys().zip(join_all(machines).await) {
        found.entry(name).or_default().machine = machine?;
    }
    Ok(found)
}

/// The embedded podman's containers end with it, and wait in its storage.
fn while_the_engine_is_down(range: &Range) -> Result<Instances> {
    let mut found = Instances::new();
    for name in
        range.nodes()?.iter().filter(|it| !it.is(Mark::Deleted)).filter_map(|it| it.instance())
    {
        found.entry(name).or_default().machine.power = Observed::by_daemon(PowerState::Stopped);
    }
    Ok(found)
}

async fn machine(
    engine: &Engine,
    loader: &Loader<'_>,
    container: &Container,
) -> Result<MachineFacts> {
    let mut facts = MachineFacts::default();
    facts.power = Observed::by_daemon(match (container.running, container.paused) {
        (true, _) => PowerState::Running,
        (_, true) => PowerState::Paused,
        _ => PowerState::Stopped,
    });
    if !container.running {
        return Ok(facts);
    }
    facts.substrate =
        Observed::found(container.confined.then(|| SUBSTRATE.to_owned()), Strength::Daemon);
    facts.memory_mib = Observed::found(container.memory_mib, Strength::Daemon);
    facts.cpus = Observed::found(container.cpus, Strength::Daemon);

    let (own, base) = (
        loader.inspect(&container.image).await?,
        loader.inspect(&container.base.reference()).await?,
    );
    let architecture = own.as_ref().and_then(|image| image.architecture.clone());
    let architecture =
        architecture.map(|name| if name == "amd64" { "x86_64".to_owned() } else { name });
    facts.architecture = Observed::found(architecture, Strength::Daemon);
    // The label only says which stored image to compare with.
    let [own, base] = [own, base].map(|image| image?.root_fs?.layers);
    let stands_on_it = own.zip(base).is_some_and(|(own, base)| own.starts_with(&base));
    let boot = container.base.digest().map_or(BootFacts::Appliance, BootFacts::Image);
    facts.boot = Observed::found(stands_on_it.then_some(boot), Strength::Daemon);

    let namespace = engine.network_namespace(container.pid);
    facts.macs =
        or_reason(blocking(move || links::macs(&namespace)).await.map(Observed::by_daemon));
    Ok(facts)
}
