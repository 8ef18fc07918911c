//! What an inventory says of a node's system: packages, files, users, units and processes.

use super::{FILLED, NATURAL, PATH, POSITIVE, SENSITIVITY, STABILITY, flag, words};
use crate::schema::Shape::{Carried, Integer, List, Text};
use crate::schema::nodes::ARCHITECTURE;
use crate::schema::{
    Choice, Record, Shape, constant, empty, forms, nullable, omitted, required, text, texts,
};

/// Unlike a node's, it may be empty.
const PACKAGE_ARCHITECTURE: Shape = Shape::Either(|node| match node.text() {
    Some("") => Text,
    _ => Shape::Choice(&ARCHITECTURE),
});

pub(super) const PACKAGE: Record = Record::of(
    "a package",
    &[
        required("manager", Text),
        required("name", Text),
        required("version", Text),
        empty("architecture", PACKAGE_ARCHITECTURE),
        text("source"),
        text("purl"),
        nullable("repository", Shape::Record(&REPOSITORY)),
    ],
);

const REPOSITORY: Record = Record::of(
    "a repository",
    &[
        required("repository_profile", Shape::Choice(&Choice::exact(&["apt"]))),
        required("profile_version", Shape::Choice(&Choice::exact(&["1"]))),
        required("uri", FILLED),
        required("suite", FILLED),
        required("components", Shape::Set(&FILLED)),
        required("signing_key", Shape::Record(&SIGNING_KEY)),
    ],
);

const KEY_FORMAT: Choice = Choice::exact(&["openpgp-ascii-armored", "openpgp-binary"]);
const SIGNING_KEY: Record = Record::of(
    "a signing key",
    &[
        required("uri", FILLED),
        required("format", Shape::Choice(&KEY_FORMAT)),
        required("digest", Shape::Form(&forms::DIGEST)),
    ],
);

const ENTRY_TYPE: Choice =
    Choice::of(&["other", "file", "directory", "symlink", "device", "socket", "fifo", "unknown"]);

pub(super) const FILE: Record = Record::of(
    "an entry of `filesystem_inventory`",
    &[
        required("path", PATH),
        constant("entry_type", &ENTRY_TYPE),
        constant("presence", &Choice::of(&["present", "expected_absent", "unknown", "other"])),
        text("owner_user"),
        text("owner_group"),
        nullable("uid", NATURAL),
        nullable("gid", NATURAL),
        empty("mode", Shape::Form(&forms::FILE_MODE)),
        nullable("size", NATURAL),
        text("content_digest"),
        text("digest_algorithm"),
        text("source_path"),
        text("provenance"),
        constant("stability", &STABILITY),
        constant("sensitivity", &SENSITIVITY),
        text("description"),
    ],
);

pub(super) const IDENTITY: Record = Record::of(
    "`local_identity`",
    &[
        empty("users", List(&Shape::Record(&USER))),
        empty("groups", List(&Shape::Record(&GROUP))),
        empty("sudo_rules", List(&Shape::Record(&SUDO_RULE))),
        text("description"),
    ],
);

const ORIGIN: Choice =
    Choice::of(&["unknown", "image", "package", "runtime_created", "operator", "other"]);

const USER: Record = Record::of(
    "a user",
    &[
        required("username", FILLED),
        nullable("uid", NATURAL),
        nullable("primary_gid", NATURAL),
        text("primary_group"),
        text("gecos"),
        text("home"),
        text("shell"),
        words("supplemental_groups"),
        flag("disabled"),
        flag("locked"),
        flag("no_login"),
        constant("provenance", &ORIGIN),
        constant("stability", &STABILITY),
        text("description"),
    ],
);

const GROUP: Record = Record::of(
    "a group",
    &[
        required("name", FILLED),
        nullable("gid", NATURAL),
        words("members"),
        constant("provenance", &ORIGIN),
        text("description"),
    ],
);

const SUDO_RULE: Record = Record::of(
    "a sudo rule",
    &[
        required("principal", FILLED),
        constant("principal_kind", &Choice::of(&["user", "group", "other", "unknown"])),
        words("run_as_users"),
        words("run_as_groups"),
        words("commands"),
        text("host_scope"),
        flag("nopasswd"),
        flag("command_redacted"),
        text("raw_entry"),
        text("description"),
    ],
);

const UNIT_TYPE: Choice = Choice::of(&[
    "service",
    "socket",
    "target",
    "timer",
    "path",
    "mount",
    "automount",
    "swap",
    "device",
    "slice",
    "scope",
    "other",
    "unknown",
]);
const LOAD_STATE: Choice = Choice::of(&[
    "loaded",
    "not_found",
    "masked",
    "error",
    "merged",
    "stub",
    "bad_setting",
    "unknown",
    "other",
]);
const ACTIVE_STATE: Choice = Choice::of(&[
    "active",
    "reloading",
    "inactive",
    "failed",
    "activating",
    "deactivating",
    "unknown",
    "other",
]);
const ENABLED_STATE: Choice = Choice::of(&[
    "enabled",
    "enabled_runtime",
    "disabled",
    "static",
    "alias",
    "masked",
    "generated",
    "indirect",
    "transient",
    "unknown",
    "other",
]);
const UNIT_RESULT: Choice = Choice::of(&[
    "success",
    "exit_code",
    "signal",
    "timeout",
    "watchdog",
    "oom_kill",
    "core_dump",
    "start_limit_hit",
    "resources",
    "protocol",
    "other",
    "unknown",
]);

/// RAES writes no default into a unit.
pub(super) const UNIT: Record = Record::of(
    "a unit",
    &[
        required("unit_id", FILLED),
        omitted("manager_kind", Shape::Choice(&Choice::of(&["systemd", "other", "unknown"]))),
        omitted("unit_name", Text),
        omitted("unit_type", Shape::Choice(&UNIT_TYPE)),
        omitted("load_state", Shape::Choice(&LOAD_STATE)),
        omitted("active_state", Shape::Choice(&ACTIVE_STATE)),
        omitted("sub_state", Text),
        omitted("enabled_state", Shape::Choice(&ENABLED_STATE)),
        omitted("result", Shape::Choice(&UNIT_RESULT)),
        omitted("exit_code", Integer(0, 255)),
        omitted("status_text", Text),
        omitted("main_pid", POSITIVE),
        omitted("unit_file_path", Text),
        omitted("exec_start", Shape::Record(&EXEC_START)),
        omitted("service", Text),
        omitted("description", Text),
    ],
);

const EXEC_START: Record = Record::of(
    "`exec_start`",
    &[
        constant("command_kind", &Choice::of(&["absolute_path", "redacted"])),
        text("command"),
        flag("command_redacted"),
        text("description"),
    ],
);

const COMPONENT_TYPE: Choice = Choice::of(&[
    "unknown",
    "application",
    "framework",
    "library",
    "container",
    "platform",
    "operating_system",
    "device",
    "device_driver",
    "firmware",
    "file",
    "data",
    "other",
]);
const COMPONENT_ORIGIN: Choice = Choice::of(&[
    "unknown",
    "package_manager",
    "dependency_manifest",
    "image_metadata",
    "operator",
    "self_reported",
    "other",
]);

pub(super) const COMPONENT: Record = Record::of(
    "a software component",
    &[
        required("component_id", FILLED),
        required("name", FILLED),
        constant("presence", &Choice::exact(&["required", "optional", "forbidden"])),
        text("version"),
        nullable("version_constraint", Carried),
        constant("component_type", &COMPONENT_TYPE),
        constant("provenance", &COMPONENT_ORIGIN),
        text("ecosystem"),
        text("purl"),
        text("cpe"),
        text("package_manager"),
        text("package_name"),
        text("package_version"),
        nullable("package_version_constraint", Carried),
        nullable("package_ref", Shape::Record(&PACKAGE_REFERENCE)),
        nullable("package", Shape::Record(&PACKAGE)),
        texts("repository_refs"),
        empty("refinements", List(&Carried)),
        text("manifest_path"),
        empty("installed_paths", Shape::OneOrMore(&PATH)),
        empty("hashes", List(&Shape::Record(&HASH))),
        text("description"),
    ],
);

const PACKAGE_REFERENCE: Record = Record::of(
    "`package_ref`",
    &[
        required("manager", Text),
        required("name", Text),
        empty("architecture", PACKAGE_ARCHITECTURE),
    ],
);

const HASH: Record =
    Record::of("a hash", &[required("algorithm", FILLED), required("value", FILLED)]);

pub(super) const MANIFEST: Record = Record::of(
    "a dependency manifest",
    &[
        required("ecosystem", Text),
        required("path", PATH),
        text("format"),
        text("name"),
        text("version"),
    ],
);

const ROLE: Choice =
    Choice::of(&["other", "primary", "supervisor", "worker", "sidecar", "agent", "unknown"]);

pub(super) const PROCESS: Record = Record::of(
    "a process",
    &[
        text("name"),
        nullable("pid", POSITIVE),
        nullable("parent_pid", POSITIVE),
        words("command"),
        flag("command_redacted"),
        constant("role", &ROLE),
        text("user"),
        text("group"),
        text("working_directory"),
        text("description"),
    ],
);
