//! Every key of the Compose specification: what it holds, how it merges, and what it does here.

use plumbline_contracts::extension;
use serde_json::json;

use super::shape::Shape::{
    self, Any, Choice, Dict, Duration, Flag, Hosts, Integer, List, Named, Number, Path, Record,
    Scalar, Short, Size, Text, Words,
};
use super::shape::{Field, idle, refused, required, works};
use super::short_forms;
use crate::block;

/// The sections that hold declarations by name.
pub(super) const SECTIONS: [&str; 5] = ["services", "networks", "volumes", "secrets", "configs"];

pub(super) const GPU: &str = "a range has no GPU";
pub(super) const ENGINE: &str = "the container engine's socket would give control of the host";
const OUTSIDE: &str = "a range uses nothing that was made outside it";
const LABELS: &str = "machines, networks and images carry no labels";
const SWARM: &str = "it is for Docker Swarm";
const SHARES: &str = "a service gets whole CPUs and a fixed amount of memory";
const HOOKS: &str = "lifecycle hooks are not run; use a service that runs once, with `depends_on`";
const OWN_NAME: &str = "it belongs to its range alone";
const CACHE: &str = "an image is built again only when its inputs change";
const BUILDER: &str = "the builder's own settings apply";
const BUILD_INPUTS: &str = "a build gets only its context and its `args`";
const COPY: &str = "a bind mount is a copy";
const MAC: &str = "plumbline chooses each MAC address";

/// Where a secret or a config keeps the value of its variable.
pub(super) const VALUE: &str = "x-plumbline-value";
/// The top-level block of Inspect's Kubernetes sandbox.
pub(super) const INSPECT: &str = "x-inspect_k8s_sandbox";

const TEXTS: Shape = List(&Text, &[]);
const TEXT_OR_LIST: Shape = Short(|text| Ok(json!([text])), &TEXTS);
const PATHS: Shape = Short(|text| Ok(json!([text])), &List(&Path, &[]));
const LABELLED: Field = idle("labels", Dict, LABELS);
const EXTERNAL: Field = refused("external", Any, OUTSIDE);

pub(super) const ROOT: Shape = Record(PROJECT);
pub(super) const PROJECT: &[Field] = &[
    works("version", Scalar),
    works("name", Text),
    works("include", INCLUDES),
    works("services", Named(&SERVICE)),
    works("networks", Named(&Shape::Optional(&Record(NETWORK)))),
    works("volumes", Named(&Shape::Optional(&Record(VOLUME)))),
    works("secrets", Named(&Record(SECRET))),
    works("configs", Named(&Record(CONFIG))),
    refused("models", Any, "a range runs no model for its services"),
    works(extension::KEY, Record(BLOCK)),
];

/// `lower` holds the switches and nodes against a scenario's grammar.
const BLOCK: &[Field] = &[
    works("egress", Record(&[required("domains", TEXTS)])),
    works(block::SWITCHES, Any),
    works(block::NODES, Any),
];

pub(super) const INCLUDES: Shape = List(
    &Short(
        |text| Ok(json!({"path": text})),
        &Record(&[
            required("path", PATHS),
            works("env_file", PATHS),
            works("project_directory", Path),
        ]),
    ),
    &[],
);

pub(super) const SERVICE: Shape = Record(&[
    idle("annotations", Dict, LABELS),
    idle("attach", Flag, "output is kept for each machine, and is not shown as it comes"),
    idle("blkio_config", Any, "disks are not throttled"),
    works("build", Short(|text| Ok(json!({"context": text})), &Record(BUILD))),
    works("cap_add", TEXTS),
    works("cap_drop", TEXTS),
    works("cgroup", Choice(&["host", "private"])),
    idle("cgroup_parent", Text, SHARES),
    works("command", Words),
    works("configs", GRANTS),
    works("container_name", Text),
    works("cpu_count", Integer),
    idle("cpu_percent", Number, SHARES),
    works("cpu_period", Integer),
    works("cpu_quota", Integer),
    idle("cpu_rt_period", Any, SHARES),
    idle("cpu_rt_runtime", Any, SHARES),
    idle("cpu_shares", Integer, SHARES),
    works("cpus", Number),
    idle("cpuset", Text, SHARES),
    refused("credential_spec", Any, "it is for Windows containers"),
    works(
        "depends_on",
        Shape::Names(
            &Record(DEPENDENCY),
            || json!({"condition": "service_started", "required": true}),
        ),
    ),
    works("deploy", Shape::Optional(&Record(DEPLOY))),
    idle("develop", Any, "files are not watched; apply again to copy them"),
    refused("device_cgroup_rules", TEXTS, "a service gets none of the host's devices"),
    works("devices", List(&Short(short_forms::device, &Record(DEVICE)), &["target"])),
    works("dns", TEXT_OR_LIST),
    idle("dns_opt", TEXTS, "the resolver has its usual options"),
    works("dns_search", TEXT_OR_LIST),
    idle("domainname", Text, "a machine has only a host name"),
    works("entrypoint", Words),
    works("env_file", Short(|text| Ok(json!([text])), &List(&ENV_FILE, &["path"]))),
    works("environment", Dict),
    idle("expose", List(&Scalar, &[]), "services on one network reach all of each other's ports"),
    works(
        "extends",
        Short(
            |text| Ok(json!({"service": text})),
            &Record(&[required("service", Text), works("file", Path)]),
        ),
    ),
    refused("external_links", TEXTS, OUTSIDE),
    works("extra_hosts", Hosts),
    refused("gpus", Any, GPU),
    works("group_add", List(&Scalar, &[])),
    works("healthcheck", Record(HEALTHCHECK)),
    works("hostname", Text),
    works("image", Text),
    works("init", Flag),
    works("ipc", Text),
    works("isolation", Text),
    idle("label_file", PATHS, LABELS),
    LABELLED,
    works("links", TEXTS),
    idle("logging", Any, "output is kept for each machine, and is sent nowhere"),
    refused("mac_address", Text, MAC),
    works("mem_limit", Size),
    idle("mem_reservation", Size, SHARES),
    idle("mem_swappiness", Size, SHARES),
    idle("memswap_limit", Size, SHARES),
    refused("models", Any, "a range runs no model for its services"),
    works("network_mode", Text),
    works("networks", Shape::Names(&Shape::Optional(&Record(ATTACHMENT)), || json!(null))),
    idle("oom_kill_disable", Flag, SHARES),
    idle("oom_score_adj", Integer, SHARES),
    works("pid", Shape::Optional(&Text)),
    works("pids_limit", Integer),
    works("platform", Text),
    works(
        "ports",
        List(
            &Short(short_forms::ports, &Record(PORT)),
            &["host_ip", "published", "target", "protocol"],
        ),
    ),
    refused("post_start", Any, HOOKS),
    refused("pre_start", Any, HOOKS),
    refused("pre_stop", Any, HOOKS),
    works("privileged", Flag),
    works("profiles", TEXTS),
    refused("provider", Any, "a service is run from an image, and never by a plugin on the host"),
    works("pull_policy", Text),
    idle("pull_refresh_after", Text, "an image is pulled when it is missing, or always"),
    refused("read_only", Flag, "a machine's root file system is always writable"),
    works("restart", Text),
    works("runtime", Text),
    works("scale", Integer),
    works("secrets", GRANTS),
    works("security_opt", TEXTS),
    works("shm_size", Size),
    works("stdin_open", Flag),
    works("stop_grace_period", Duration),
    works("stop_signal", Text),
    idle("storage_opt", Any, "the backend sets the size of a disk"),
    works("sysctls", Dict),
    works("tmpfs", TEXT_OR_LIST),
    works("tty", Flag),
    works("ulimits", Named(&Shape::Limit)),
    refused("use_api_socket", Flag, ENGINE),
    works("user", Text),
    idle("userns_mode", Text, "the backend decides how users are mapped"),
    works("uts", Text),
    works("volumes", List(&Short(short_forms::mount, &Shape::Mount), &["target"])),
    works("volumes_from", TEXTS),
    works("working_dir", Text),
]);

const BUILD: &[Field] = &[
    works("context", Shape::Context),
    works("dockerfile", Text),
    works("dockerfile_inline", Text),
    works("args", Dict),
    works("target", Text),
    works("platforms", TEXTS),
    works("network", Text),
    refused("additional_contexts", Any, BUILD_INPUTS),
    refused("secrets", Any, BUILD_INPUTS),
    refused("ssh", Any, BUILD_INPUTS),
    refused("extra_hosts", Hosts, BUILD_INPUTS),
    refused("entitlements", TEXTS, "a build has no privilege"),
    refused("privileged", Flag, "a build has no privilege"),
    idle("cache_from", TEXTS, CACHE),
    idle("cache_to", TEXTS, CACHE),
    idle("no_cache", Flag, CACHE),
    idle("no_cache_filter", TEXT_OR_LIST, CACHE),
    idle("pull", Flag, CACHE),
    idle("isolation", Text, BUILDER),
    idle("provenance", Any, BUILDER),
    idle("sbom", Any, BUILDER),
    idle("shm_size", Size, BUILDER),
    idle("ulimits", Any, BUILDER),
    idle("tags", TEXTS, "an image gets one name"),
    LABELLED,
];

const DEPENDENCY: &[Field] = &[
    required(
        "condition",
        Choice(&["service_started", "service_healthy", "service_completed_successfully"]),
    ),
    works("required", Flag),
    idle("restart", Flag, "a service is not restarted with those that it depends on"),
];

const DEPLOY: &[Field] = &[
    works("replicas", Integer),
    works(
        "resources",
        Record(&[works("limits", Record(LIMITS)), works("reservations", Record(RESERVATIONS))]),
    ),
    works("restart_policy", Record(RESTART_POLICY)),
    idle("mode", Text, SWARM),
    idle("endpoint_mode", Text, SWARM),
    idle("placement", Any, SWARM),
    idle("rollback_config", Any, SWARM),
    idle("update_config", Any, SWARM),
    LABELLED,
];

const LIMITS: &[Field] = &[works("cpus", Number), works("memory", Size), works("pids", Integer)];

const RESERVATIONS: &[Field] = &[
    idle("cpus", Number, SHARES),
    idle("memory", Size, SHARES),
    refused("devices", Any, GPU),
    refused("generic_resources", Any, GPU),
];

const RESTART_POLICY: &[Field] = &[
    works("condition", Text),
    works("max_attempts", Integer),
    idle("delay", Duration, SWARM),
    idle("window", Duration, SWARM),
];

const DEVICE: &[Field] =
    &[required("source", Text), works("target", Text), works("permissions", Text)];

const ENV_FILE: Shape = Short(
    |text| Ok(json!({"path": text})),
    &Record(&[required("path", Path), works("required", Flag), works("format", Choice(&["raw"]))]),
);

/// A service's `secrets` or `configs`.
const GRANTS: Shape = List(
    &Short(
        |text| Ok(json!({"source": text})),
        &Record(&[
            required("source", Text),
            works("target", Text),
            works("uid", Text),
            works("gid", Text),
            works("mode", Shape::Mode),
        ]),
    ),
    &["target"],
);

const HEALTHCHECK: &[Field] = &[
    works("test", Shape::Test),
    works("disable", Flag),
    works("interval", Duration),
    works("timeout", Duration),
    works("start_period", Duration),
    works("start_interval", Duration),
    works("retries", Integer),
];

pub(super) const SOFT_AND_HARD: Shape =
    Record(&[required("soft", Integer), required("hard", Integer)]);

const ATTACHMENT: &[Field] = &[
    works("aliases", TEXTS),
    works("ipv4_address", Text),
    works("ipv6_address", Text),
    works("priority", Integer),
    works("gw_priority", Integer),
    refused("interface_name", Text, "interfaces are called `eth0`, `eth1` and so on"),
    refused("link_local_ips", TEXTS, "an interface has one address"),
    refused("mac_address", Text, MAC),
    refused("driver_opts", Any, "an interface has no options; use `sysctls`"),
];

const PORT: &[Field] = &[
    required("target", Integer),
    works("published", Scalar),
    works("host_ip", Text),
    works("protocol", Text),
    works("mode", Text),
    idle("name", Text, "it only describes the port"),
    idle("app_protocol", Text, "it only describes the port"),
];

pub(super) const MOUNT: &[Field] = &[
    required("type", Choice(&["bind", "volume", "tmpfs", "cluster", "npipe", "image"])),
    works("source", Text),
    required("target", Text),
    works("read_only", Flag),
    idle("consistency", Text, COPY),
    works(
        "bind",
        Record(&[
            works("create_host_path", Flag),
            idle("propagation", Text, COPY),
            idle("recursive", Text, COPY),
            idle("selinux", Choice(&["z", "Z"]), COPY),
        ]),
    ),
    works(
        "volume",
        Record(&[
            idle("nocopy", Flag, "a new volume starts as a copy of the folder that it hides"),
            refused("subpath", Text, "a volume is mounted whole"),
            LABELLED,
        ]),
    ),
    works("tmpfs", Record(&[works("size", Size), works("mode", Integer)])),
    refused("image", Any, "an image cannot be mounted"),
];

const NETWORK: &[Field] = &[
    works("internal", Flag),
    works("ipam", Record(IPAM)),
    works("driver", Text),
    works("driver_opts", Dict),
    works("enable_ipv4", Flag),
    works("enable_ipv6", Flag),
    idle("name", Text, OWN_NAME),
    idle("attachable", Flag, OWN_NAME),
    EXTERNAL,
    LABELLED,
];

const IPAM: &[Field] = &[
    works("config", List(&Record(POOL), &["subnet"])),
    works("driver", Text),
    idle("options", Dict, "plumbline gives out the addresses"),
];

const POOL: &[Field] = &[
    works("subnet", Text),
    works("gateway", Text),
    idle("ip_range", Text, "addresses come from the whole subnet"),
    idle("aux_addresses", Dict, "addresses come from the whole subnet"),
];

const VOLUME: &[Field] = &[
    works("driver", Text),
    refused(
        "driver_opts",
        Any,
        "a volume is a disk of the range; for the host's files, use a bind mount",
    ),
    idle("name", Text, OWN_NAME),
    EXTERNAL,
    LABELLED,
];

const SECRET: &[Field] = &[
    works("file", Path),
    works("environment", Text),
    refused("driver", Text, SWARM),
    refused("driver_opts", Any, SWARM),
    refused("template_driver", Text, SWARM),
    idle("name", Text, OWN_NAME),
    EXTERNAL,
    LABELLED,
];

const CONFIG: &[Field] = &[
    works("file", Path),
    works("environment", Text),
    works("content", Text),
    refused("template_driver", Text, SWARM),
    idle("name", Text, OWN_NAME),
    EXTERNAL,
    LABELLED,
];
