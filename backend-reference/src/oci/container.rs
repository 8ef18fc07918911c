//! One container: what the engine is asked for, and what it says that it has.

use std::collections::{BTreeSet, HashMap};
use std::num::NonZero;
use std::path::PathBuf;

use bollard::models::{
    ContainerCreateBody, ContainerInspectResponse, HealthConfig, HostConfig, ImageConfig,
};
use plumbline_contracts::InstanceName;
use plumbline_node::error::Result;
use plumbline_projection::{Boot, Instance};

use super::engine::Engine;
use super::ids::IdBlock;
use super::images::Tag;
use super::{Host, Range};

/// Holds the id of the range that owns the container.
pub(super) const RANGE_LABEL: &str = "plumbline.range-id";
const NAME_LABEL: &str = "plumbline.range";
const INSTANCE_LABEL: &str = "plumbline.instance";
const GENERATION_LABEL: &str = "plumbline.generation";
const IDS_LABEL: &str = "plumbline.first-id";
const IMAGE_LABEL: &str = "plumbline.image";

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

/// A folder of the host's, where it is mounted, and whether it is read-only.
type Bind = (PathBuf, String, bool);

/// A volume that the engine made because an image asks for it.
#[derive(Clone, Debug)]
pub(super) struct ImageVolume {
    pub(super) name: String,
    /// Where it is mounted.
    pub(super) place: String,
    /// Its folder, as the engine sees it.
    pub(super) source: PathBuf,
}

/// A container, as the engine has it.
#[derive(Clone, Debug)]
pub(super) struct Container {
    pub(super) name: String,
    pub(super) range_id: String,
    pub(super) range: String,
    /// The instance that its label names.
    pub(super) instance: Option<InstanceName>,
    pub(super) generation: u64,
    /// The stored image that its label names.
    pub(super) base: Tag,
    /// The id of the image that it runs: the stored one, or a layer saved on top of that.
    pub(super) image: String,
    pub(super) running: bool,
    pub(super) paused: bool,
    pub(super) pid: i64,
    /// Whether it is kept from the host's devices and networks.
    pub(super) confined: bool,
    pub(super) memory_mib: Option<u64>,
    pub(super) cpus: Option<u32>,
    pub(super) ids: IdBlock,
    pub(super) image_volumes: Vec<ImageVolume>,
    binds: BTreeSet<Bind>,
}

impl From<ContainerInspectResponse> for Container {
    fn from(seen: ContainerInspectResponse) -> Self {
        let labels = seen.config.and_then(|config| config.labels).unwrap_or_default();
        let label = |key: &str| labels.get(key).cloned().unwrap_or_default();
        let (state, host) = (seen.state.unwrap_or_default(), seen.host_config.unwrap_or_default());
        let (mut binds, mut image_volumes) = (BTreeSet::new(), Vec::new());
        for mount in seen.mounts.unwrap_or_default() {
            let place = mount.destination.unwrap_or_default();
            match (mount.name.filter(|name| !name.is_empty()), mount.source) {
                (Some(name), Some(source)) => {
                    image_volumes.push(ImageVolume { name, place, source: source.into() });
                }
                (None, Some(source)) => {
                    binds.insert((source.into(), place, mount.rw == Some(false)));
                }
                (_, None) => {}
            }
        }
        let cpus = host
            .cpu_quota
            .zip(host.cpu_period)
            .and_then(|(quota, period)| quota.checked_div(period));
        let paused = state.paused == Some(true);
        Self {
            name: seen.name.unwrap_or_default().trim_start_matches('/').to_owned(),
            range_id: label(RANGE_LABEL),
            range: label(NAME_LABEL),
            instance: label(INSTANCE_LABEL).parse().ok(),
            generation: label(GENERATION_LABEL).parse().unwrap_or_default(),
            base: Tag(label(IMAGE_LABEL)),
            image: seen.image.unwrap_or_default(),
            running: state.running == Some(true) && !paused,
            paused,
            pid: state.pid.unwrap_or_default(),
            confined: host.privileged == Some(false)
                && host.network_mode.as_deref() == Some("none"),
            memory_mib: host.memory.and_then(|bytes| u64::try_from(bytes >> 20).ok()),
            cpus: cpus.and_then(|cpus| cpus.try_into().ok()),
            ids: label(IDS_LABEL).parse().map_or(IdBlock::HOSTS_OWN, IdBlock),
            image_volumes,
            binds,
        }
    }
}

impl Container {
    pub(super) fn is_up(&self) -> bool {
        self.running || self.paused
    }

    /// The instance that it is. A container under any other name is a stray.
    pub(super) fn instance_in(&self, range: &Range) -> Option<&InstanceName> {
        self.instance.as_ref().filter(|it| range.container_name(it, self.generation) == self.name)
    }

    /// Whether it has one of the volumes of `instance`.
    pub(super) fn shares_a_volume(&self, range: &Range, instance: &Instance) -> bool {
        instance.node.mounts().any(|mount| {
            let content = range.volumes.content(&mount.volume);
            // The engine may see another folder above it.
            self.binds
                .iter()
                .any(|(from, ..)| from.iter().rev().take(2).eq(content.iter().rev().take(2)))
        })
    }

    pub(super) fn boots(&self, boot: &Boot) -> bool {
        self.base.digest().as_ref() == boot.digest()
    }

    /// Whether it has what can only be given to a container when it is made.
    pub(super) fn fits(&self, engine: &Engine, range: &Range, instance: &Instance) -> bool {
        // An engine may name a folder by its path without links.
        let real = |binds: &BTreeSet<Bind>| -> BTreeSet<Bind> {
            let real = |(from, to, read_only): &Bind| {
                (from.canonicalize().unwrap_or_else(|_| from.clone()), to.clone(), *read_only)
            };
            binds.iter().map(real).collect()
        };
        self.confined
            && self.memory_mib == Some(instance.node.memory_mib)
            && self.cpus == Some(instance.node.cpus)
            && real(&self.binds) == real(&binds(engine, range, instance))
    }
}

fn binds(engine: &Engine, range: &Range, instance: &Instance) -> BTreeSet<Bind> {
    let ours = [
        (range.programs(), format!("{OURS}/bin"), true),
        (range.node(&instance.name).sockets(), format!("{OURS}/run"), false),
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
    (host, engine, range): (&Host, &Engine, &Range),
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
        pids_limit: Some(host.config.process_limit.map_or(1024, NonZero::get).into()),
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
        // What the agent takes for an order to power off.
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
