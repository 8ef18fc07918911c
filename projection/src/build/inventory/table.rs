//! The best verdict that each field of an inventory can get, on each kind of machine.

/// What a node runs as.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Machine {
    /// The built-in system, as a virtual machine or as a container.
    Appliance,
    /// A virtual machine with a disk image.
    Disk,
    /// A container image, as a container.
    Container,
    /// A container image, as a virtual machine.
    ContainerVm,
}

/// What becomes of a field.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Verdict {
    /// It is brought about, and checked.
    Realized,
    /// It is checked.
    Verified,
    /// A stand-in takes the place of the software that it is about.
    Substituted,
    /// It is recorded, with the operator's consent.
    Described,
    /// The same, and it would reach the host or weaken the machine's boundary.
    Refused,
}

use Verdict::{Described, Realized, Refused, Substituted, Verified};

/// In the order of [`Machine`].
type Row = [Verdict; 4];

const ALWAYS: Row = [Realized; 4];
const NEVER: Row = [Refused; 4];
const RECORDED: Row = [Described; 4];
const WITH_AN_IMAGE: Row = [Described, Realized, Realized, Realized];
const WITH_SYSTEMD: Row = [Described, Realized, Described, Described];
const WITH_A_WORKLOAD: Row = [Described, Described, Realized, Realized];
const OF_SOFTWARE: Row = [Substituted, Verified, Verified, Verified];

/// A field has the row of the longest path that leads to it. With none, it is described, and so is every part that
/// no reader takes.
const TABLE: [(&str, Row); 38] = [
    ("applications", OF_SOFTWARE),
    ("container.autoremove", NEVER),
    ("container.cgroup_parent", NEVER),
    ("container.command", WITH_A_WORKLOAD),
    ("container.device_cgroup_rules", NEVER),
    ("container.devices", NEVER),
    ("container.dns", WITH_A_WORKLOAD),
    ("container.dns_search", WITH_A_WORKLOAD),
    ("container.entrypoint", WITH_A_WORKLOAD),
    ("container.extra_hosts", WITH_A_WORKLOAD),
    ("container.group_add", WITH_A_WORKLOAD),
    ("container.namespaces", NEVER),
    ("container.namespaces.network", RECORDED),
    ("container.privileged", NEVER),
    ("container.publish_all_ports", NEVER),
    ("container.runtime_name", NEVER),
    ("container.seccomp_profile", NEVER),
    ("container.security_opt", NEVER),
    ("container.shm_size", WITH_A_WORKLOAD),
    ("environment", WITH_A_WORKLOAD),
    ("filesystem_inventory", ALWAYS),
    ("filesystem_inventory.content_digest", [Verified; 4]),
    ("filesystem_inventory.size", [Verified; 4]),
    ("linux_capabilities.add", WITH_A_WORKLOAD),
    ("linux_capabilities.drop", WITH_A_WORKLOAD),
    ("linux_capabilities.required", WITH_A_WORKLOAD),
    ("local_control_interfaces.bind_source", NEVER),
    ("local_identity.groups", ALWAYS),
    ("local_identity.sudo_rules", WITH_AN_IMAGE),
    ("local_identity.users", ALWAYS),
    ("mounts", WITH_A_WORKLOAD),
    ("network.hostname", WITH_A_WORKLOAD),
    ("network.published_ports", NEVER),
    ("operational_policy.restart", WITH_A_WORKLOAD),
    ("packages", WITH_AN_IMAGE),
    ("service_listeners", OF_SOFTWARE),
    ("service_manager_units", WITH_SYSTEMD),
    ("service_manager_units.load_state", [Described, Verified, Described, Described]),
];

/// Keys that name or explain an entry, or say where it was learnt. They ask for nothing.
const LABELS: [&str; 17] = [
    "applications.application_id",
    "applications.name",
    "applications.routes.name",
    "applications.routes.route_id",
    "environment.source",
    "environment.value_classification",
    "filesystem_inventory.sensitivity",
    "filesystem_inventory.source_path",
    "mounts.backend_generated",
    "mounts.options_sensitivity",
    "mounts.source_sensitivity",
    "service_listeners.service_listener_id",
    "service_manager_units.unit_id",
    "description",
    "evidence_refs",
    "provenance",
    "stability",
];

/// RAES leaves these out of its own comparison.
const VOLATILE: [&str; 5] = ["exit_code", "main_pid", "result", "status_text", "sub_state"];

fn is_at_or_below(path: &str, above: &str) -> bool {
    path.strip_prefix(above).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
}

pub(super) fn verdict(path: &str, machine: Machine) -> Verdict {
    let rows = TABLE.iter().filter(|(row, _)| is_at_or_below(path, row));
    rows.max_by_key(|(row, _)| row.len()).map_or(Described, |(_, row)| row[machine as usize])
}

/// Whether some of what is below `path` has a verdict of its own.
pub(super) fn has_rows_below(path: &str) -> bool {
    TABLE.iter().any(|(row, _)| *row != path && is_at_or_below(row, path))
}

pub(super) fn asks_for_nothing(path: &str) -> bool {
    let (above, key) = path.rsplit_once('.').unwrap_or(("", path));
    LABELS.contains(&path)
        || LABELS.contains(&key)
        || above == "service_manager_units" && VOLATILE.contains(&key)
}
