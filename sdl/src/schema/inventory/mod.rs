//! The grammar of a node's `runtime` inventory.
//!
//! A field that a backend can realize or verify is checked in full. One that needs knowledge of a product is carried
//! as written.

mod container;
mod services;
mod system;

use super::Shape::{Carried, Flag, Integer, List, Ref, Text};
use super::{
    Absent, Choice, Field, Record, Shape, Target, empty, field, forms, nullable, omitted, section,
};
use crate::limits;

const NATURAL: Shape = Integer(0, limits::INTEGER);
const POSITIVE: Shape = Integer(1, limits::INTEGER);
const PORT: Shape = Integer(1, 65_535);
const FILLED: Shape = Shape::Form(&forms::FILLED);
const PATH: Shape = Shape::Form(&forms::ABSOLUTE_PATH);

const SENSITIVITY: Choice =
    Choice::of(&["unknown", "plain", "redacted", "secret_fixture", "operator_secret", "other"]);
const STABILITY: Choice = Choice::of(&[
    "unknown",
    "stable",
    "generated",
    "log",
    "cache",
    "runtime_created",
    "volume_backed",
    "transient",
    "other",
]);

const fn words(name: &'static str) -> Field {
    empty(name, Shape::OneOrMore(&Text))
}

const fn flag(name: &'static str) -> Field {
    field(name, Flag, Absent::False)
}

const fn described(name: &'static str) -> Field {
    empty(name, List(&Carried))
}

pub(super) const RUNTIME: Record = Record::of(
    "`runtime`",
    &[
        empty("packages", List(&Shape::Record(&system::PACKAGE))),
        empty("filesystem_inventory", List(&Shape::Record(&system::FILE))),
        nullable("local_identity", Shape::Record(&system::IDENTITY)),
        empty("service_manager_units", List(&Shape::Record(&system::UNIT))),
        empty("software_components", List(&Shape::Record(&system::COMPONENT))),
        empty("dependency_manifests", List(&Shape::Record(&system::MANIFEST))),
        empty("processes", List(&Shape::Record(&system::PROCESS))),
        empty("environment", List(&Shape::Record(&container::VARIABLE))),
        empty("environment_files", List(&Shape::Record(&container::ENVIRONMENT_FILE))),
        empty("mounts", List(&Shape::Record(&container::MOUNT))),
        nullable("container", Shape::Record(&container::CONTAINER)),
        nullable("linux_capabilities", Shape::Record(&container::CAPABILITIES)),
        nullable("operational_policy", Shape::Record(&container::POLICY)),
        nullable("network", Shape::Record(&services::NETWORK)),
        empty("applications", List(&Shape::Record(&services::APPLICATION))),
        empty("service_listeners", List(&Shape::Record(&services::LISTENER))),
        empty("local_control_interfaces", List(&Shape::Record(&services::CONTROL_INTERFACE))),
        empty("mail_services", List(&Shape::Record(&MAIL_SERVICE))),
        described("identity_authorities"),
        described("file_services"),
        described("database_services"),
        described("dns_services"),
        described("network_sensors"),
        described("network_detection_engines"),
        described("security_monitoring_managers"),
        described("ssh_servers"),
        described("datastore_services"),
        described("platform_applications"),
        described("forwarding_agents"),
        described("orchestration_authorities"),
        described("app_authorizations"),
        described("scheduled_jobs"),
        nullable("repository_state", Carried),
    ],
);

/// Only described, but an import renames the account of a mailbox.
const MAIL_SERVICE: Record =
    Record::carried(&[omitted("mailboxes", List(&Shape::Record(&MAILBOX)))]);
const MAILBOX: Record =
    Record::carried(&[empty("account_ref", Ref(Target::Qualified(section::ACCOUNTS)))]);
