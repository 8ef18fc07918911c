//! A container as the engine is asked for it.

use std::collections::{BTreeSet, HashMap};
use std::num::NonZero;
use std::path::Path;

use bollard::models::{ContainerCreateBody, HealthConfig, HostConfig, ImageConfig};
use plumbline_node::Result;
use plumbline_projection::{Boot, Instance};

use super::config::OciConfig;
use super::container::{
    Bind, Container, GENERATION_LABEL, IDS_LABEL, IMAGE_LABEL, INSTANCE_LABEL, ImageVolume,
    NAME_LABEL, RANGE_LABEL,
};
use super::engine::Engine;
use super::ids::IdBlock;
use super::images::Tag;
use super::range::{self, Range};

/// Where the agent and its socket are, inside.
pub(super) const OURS: &str = "/.plumbline";
/// As Docker and podman mount `/dev/shm`.
const SHARED_MEMORY: &str = "rw,nosuid,nodev,noexec,mode=1777,size=64m";
const CPU_PERIOD: i64 = 100_000;

/// What root in a node needs for its files, its users and its own NICs. It gets no other.
const CAPABILITIES: [&str; 14] = [
    "AUDIT_WRITE",
    "CHOWN",
    "DAC_OVERRIDE",
    "FOWNER",
    "FSETID",
    "KILL",
    "NET_ADMIN",
    "NET_BIND_SERVICE",
    "NET_RAW",
    "SETFCAP",
    "SETGID",
    "SETPCAP",
    "SETUID",
    "SYS_CHROOT",
];

/// Whether `container` has one of the volumes of `instance`.
pub(super) fn shares_a_volume(container: &Container, range: &Range, instance: &Instance) -> bool {
    instance.node.mounts().any(|mount| {
        let content = range.volumes.content(&mount.volume);
        // The engine may see another folder above it.
        let is_it = |from: &Path| from.iter().rev().take(2).eq(content.iter().rev().take(2));
        container.binds.iter().any(|(from, ..)| is_it(from))
    })
}

/// Whether `container` has what can only be given to a container when it is made.
pub(super) fn fits(
    container: &Container,
    engine: &Engine,
    range: &Range,
    instance: &Instance,
) -> bool {
    // An engine may name a folder by its path without links.
    let real = |binds: &BTreeSet<Bind>| -> BTreeSet<Bind> {
        let real = |(from, to, read_only): &Bind| {
            (from.canonicalize().unwrap_or_else(|_| from.clone()), to.clone(), *read_only)
        };
        binds.iter().map(real).collect()
    };
    container.confined
        && container.memory_mib == Some(instance.node.memory_mib)
        && container.cpus == Some(instance.node.cpus)
        && real(&container.binds) == real(&binds(engine, range, instance))
}

fn binds(engine: &Engine, range: &Range, instance: &Instance) -> BTreeSet<Bind> {
    let ours = [
        (range::programs(range), format!("{OURS}/bin"), true),
        (range.machine(&instance.name).sockets(), format!("{OURS}/run"), false),
    ];
    let volumes = instance.node.mounts().map(|mount| {
        (range.volumes.content(&mount.volume), mount.path.to_string(), mount.read_only)
    });
    let all = ours.into_iter().chain(volumes);
    all.map(|(from, to, read_only)| (engine.view(&from), to, read_only)).collect()
}

/// What a new container is made from.
pub(super) struct Origin<'a> {
    pub(super) base: &'a Tag,
    /// The settings of that image.
    pub(super) settings: ImageConfig,
    /// That image, or a layer on top of it.
    pub(super) image: String,
    /// The volumes of that image that it takes over from another container.
    pub(super) volumes: &'a [ImageVolume],
    pub(super) ids: IdBlock,
}

pub(super) fn spec(
    config: &OciConfig,
    engine: &Engine,
    range: &Range,
    instance: &Instance,
    generation: u64,
    Origin { base, settings, image, volumes, ids }: Origin<'_>,
) -> Result<ContainerCreateBody> {
    let labels = [
        ("plumbline.state", range.state.to_string()),
        (NAME_LABEL, range.name.to_string()),
        (RANGE_LABEL, range.id.clone()),
        ("plumbline.address", instance.node.address.to_string()),
        (INSTANCE_LABEL, instance.name.to_string()),
        (GENERATION_LABEL, generation.to_string()),
        (IMAGE_LABEL, base.0.clone()),
        (IDS_LABEL, ids.0.to_string()),
    ];
    let user = settings.user.filter(|user| !user.is_empty());
    let mut command = vec!["container".to_owned()];
    if instance.node.boot != Boot::Appliance {
        command.push(user.clone().unwrap_or("0".to_owned()));
        command.extend([settings.entrypoint, settings.cmd].into_iter().flatten().flatten());
    }
    let planned = binds(engine, range, instance);
    let kept = volumes.iter().filter(|it| planned.iter().all(|(_, to, _)| *to != it.place));
    let kept = kept.map(|it| format!("{}:{}", it.name, it.place));
    let mounts = planned.iter().map(|(from, to, read_only)| {
        // `z` has the engine label the folder for containers, where SELinux is on.
        format!("{}:{to}:{},z", from.display(), if *read_only { "ro" } else { "rw" })
    });
    let memory =
        i64::try_from(instance.node.memory_mib).unwrap_or(i64::MAX).saturating_mul(1 << 20);
    let limits = HostConfig {
        network_mode: Some("none".to_owned()),
        binds: Some(mounts.chain(kept).collect()),
        userns_mode: ids.user_namespace(),
        // podman's own mount of this can stay behind a container with a user namespace, and block its removal.
        tmpfs: Some(HashMap::from([("/dev/shm".to_owned(), SHARED_MEMORY.to_owned())])),
        cap_drop: Some(vec!["ALL".to_owned()]),
        cap_add: Some(CAPABILITIES.map(str::to_owned).into()),
        memory: Some(memory),
        memory_swap: Some(memory),
        cpu_period: Some(CPU_PERIOD),
        cpu_quota: Some(CPU_PERIOD * i64::from(instance.node.cpus)),
        pids_limit: Some(config.process_limit.map_or(1024, NonZero::get).into()),
        cgroup_parent: engine.control_group()?,
        init: Some(false),
        ..HostConfig::default()
    };
    Ok(ContainerCreateBody {
        image: Some(image),
        hostname: Some(instance.hostname.clone()),
        // The agent is root. Saying so needlessly would have podman make up an account named `0`.
        user: user.map(|_| "0:0".to_owned()),
        entrypoint: Some(vec![format!("{OURS}/bin/agent")]),
        cmd: Some(command),
        // What the agent takes for a request to power off.
        stop_signal: Some("SIGUSR2".to_owned()),
        healthcheck: Some(HealthConfig {
            test: Some(vec!["NONE".to_owned()]),
            ..Default::default()
        }),
        labels: Some(HashMap::from(labels.map(|(key, value)| (key.to_owned(), value)))),
        host_config: Some(limits),
        ..ContainerCreateBody::default()
    })
}
