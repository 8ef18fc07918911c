//! The concerns over which RAES 8.1.0 states authority, in the order of its rows.

use super::terms::VerificationScope::{self, Configuration, Presence};
use crate::{ResourceType, Strength};

/// One concern of a resource, such as a node's OS family.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Kind {
    /// The row's `requirement_kind`.
    pub name: &'static str,
    /// The dotted path of the field below its node or content entry. Empty for a derived kind.
    pub authored_path: &'static str,
    /// Where the payload holds the value.
    pub pointer: &'static str,
    /// The scope of its row when the author wrote the field.
    pub scope_when_authored: Option<VerificationScope>,
    /// The scope of its row when the author did not.
    pub scope_when_omitted: Option<VerificationScope>,
    /// The observation that its row demands.
    pub strength: Option<Strength>,
}

const fn field(
    name: &'static str,
    path: &'static str,
    pointer: &'static str,
    scope: Option<VerificationScope>,
) -> Kind {
    Kind {
        name,
        authored_path: path,
        pointer,
        scope_when_authored: scope,
        scope_when_omitted: None,
        strength: None,
    }
}

/// A field of the `runtime` inventory, whose pointer and path both follow from its place there.
macro_rules! inventory {
    ($name:literal, $first:ident $(. $rest:ident)*) => { inventory!($name, $first $(. $rest)*, Some(Configuration)) };
    ($name:literal, $first:ident $(. $rest:ident)*, $scope:expr) => {
        Kind {
            scope_when_omitted: $scope,
            ..field(
                $name,
                concat!("runtime.", stringify!($first) $(, ".", stringify!($rest))*),
                concat!("/spec/node/runtime/", stringify!($first) $(, "/", stringify!($rest))*),
                $scope,
            )
        }
    };
}

impl Kind {
    /// The kinds that every node and switch has a row for, and `content-type`, which every content placement has.
    pub const REGISTERED: &'static [Self] = &[
        field("node-type", "type", "/node_kind", None),
        field("os-family", "os", "/os_family", Some(Presence)),
        field("os-distribution", "os_distribution", "/os_distribution", Some(Presence)),
        field("os-version", "os_version", "/os_version", Some(Presence)),
        field("node-architecture", "architecture", "/architecture", None),
        field("content-type", "type", "/spec/type", None),
        inventory!("runtime-environment", environment),
        inventory!("runtime-mounts", mounts),
        inventory!("linux-capabilities", linux_capabilities),
        Self {
            strength: Some(Strength::Guest),
            ..inventory!(
                "process-resource-limits",
                operational_policy.resource_limits.process_limits
            )
        },
        inventory!("published-ports", network.published_ports),
        inventory!("forwarding-agents", forwarding_agents, Some(Presence)),
        inventory!("service-listeners", service_listeners),
        inventory!("runtime-filesystem-inventory", filesystem_inventory),
        inventory!("runtime-local-control-interfaces", local_control_interfaces),
        inventory!("runtime-processes", processes),
        inventory!("runtime-restart-policy", operational_policy.restart),
        inventory!("runtime-node-memory-limit", operational_policy.resource_limits.memory),
        inventory!(
            "runtime-node-memory-swap-limit",
            operational_policy.resource_limits.memory_swap
        ),
        inventory!("runtime-node-cpu-limit", operational_policy.resource_limits.cpu),
        inventory!("runtime-node-pids-limit", operational_policy.resource_limits.pids),
        inventory!("runtime-container-entrypoint", container.entrypoint),
        inventory!("runtime-container-command", container.command),
        inventory!("runtime-container-log-driver", container.log_driver),
        inventory!("runtime-container-log-options", container.log_options),
        inventory!("runtime-container-namespaces", container.namespaces),
        inventory!("runtime-container-privileged", container.privileged),
        inventory!("runtime-container-read-only-rootfs", container.read_only_rootfs),
        inventory!("runtime-container-publish-all-ports", container.publish_all_ports),
        inventory!("runtime-container-autoremove", container.autoremove),
        inventory!("runtime-container-shm-size", container.shm_size),
        inventory!("runtime-container-masked-paths", container.masked_paths),
        inventory!("runtime-container-read-only-paths", container.read_only_paths),
        inventory!("runtime-container-cgroup-parent", container.cgroup_parent),
        inventory!("runtime-container-runtime-name", container.runtime_name),
        inventory!("runtime-container-init-process", container.init_process),
        inventory!("runtime-container-devices", container.devices),
        inventory!("runtime-container-device-cgroup-rules", container.device_cgroup_rules),
        inventory!("runtime-container-seccomp-profile", container.seccomp_profile),
        inventory!("runtime-container-security-opt", container.security_opt),
        inventory!("runtime-container-extra-hosts", container.extra_hosts),
        inventory!("runtime-container-dns", container.dns),
        inventory!("runtime-container-dns-options", container.dns_options),
        inventory!("runtime-container-dns-search", container.dns_search),
        inventory!("runtime-container-group-add", container.group_add),
        inventory!("runtime-local-identity", local_identity),
        inventory!("runtime-identity-authorities", identity_authorities),
        inventory!("runtime-file-services", file_services),
        inventory!("runtime-mail-services", mail_services),
        inventory!("runtime-network-hostname", network.hostname),
        inventory!("runtime-network-domainname", network.domainname),
        inventory!("runtime-network-endpoints", network.endpoints),
        inventory!("runtime-applications", applications),
        inventory!("runtime-database-services", database_services),
        inventory!("runtime-dns-services", dns_services),
        inventory!("runtime-network-sensors", network_sensors),
        inventory!("runtime-network-detection-engines", network_detection_engines),
        inventory!("runtime-security-monitoring-managers", security_monitoring_managers),
        inventory!("runtime-ssh-servers", ssh_servers),
        inventory!("runtime-datastore-services", datastore_services),
        inventory!("runtime-platform-applications", platform_applications),
        inventory!("runtime-orchestration-authorities", orchestration_authorities),
        inventory!("runtime-app-authorizations", app_authorizations),
        inventory!("runtime-scheduled-jobs", scheduled_jobs),
        inventory!("runtime-service-manager-units", service_manager_units),
        inventory!("runtime-packages", packages),
        inventory!("runtime-repository-state", repository_state, None),
        inventory!("runtime-software-components", software_components, None),
        inventory!("runtime-dependency-manifests", dependency_manifests),
    ];

    /// The kinds that a resource has a row for only when its payload holds a value at the pointer.
    pub const DERIVED: &'static [Self] = &[
        field("domain-topology", "", "/domain_topology", None),
        field("generated-artifact", "", "/spec", None),
        field("persistent-volume", "", "/spec", None),
        field("service-content-materialization", "", "/service_materialization", None),
        field("service-search-index-schema-materialization", "", "/service_materialization", None),
    ];

    /// The kind with this name.
    pub fn named(name: &str) -> Option<&'static Self> {
        Self::REGISTERED.iter().chain(Self::DERIVED).find(|kind| kind.name == name)
    }

    /// Whether it is part of a node's `runtime` inventory.
    pub fn is_inventory(&self) -> bool {
        self.authored_path.starts_with("runtime.")
    }

    /// Whether a resource of this type can have a row of this kind.
    pub fn applies_to(&self, resource_type: ResourceType) -> bool {
        use ResourceType as T;
        match (self.name, self.pointer) {
            ("content-type", _) | (_, "/service_materialization") => {
                resource_type == T::ContentPlacement
            }
            ("generated-artifact", _) => resource_type == T::GeneratedArtifact,
            ("persistent-volume", _) => resource_type == T::PersistentVolume,
            ("domain-topology", _) => {
                matches!(
                    resource_type,
                    T::Node | T::AccountPlacement | T::DomainControllerPlacement
                )
            }
            _ => matches!(resource_type, T::Node | T::Network),
        }
    }
}
