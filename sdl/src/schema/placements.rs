//! The grammar of what is placed on nodes: `content`, `accounts` and identity domains.

use super::Shape::{Flag, List, Ref, Set, Text};
use super::requirement::REQUIREMENT;
use super::{
    Absent, Choice, Field, Key, Record, Shape, Target, constant, empty, field, forms, has,
    nullable, omitted, required, says, section, text, texts,
};

const NAME: Shape = Shape::Form(&forms::NAME);
const HOST: Shape = Ref(Target::Bare(section::NODES));
const NODE: Shape = Ref(Target::Qualified(section::NODES));
const DOMAIN: Shape = Ref(Target::Qualified(section::DOMAINS));

pub(crate) const CONTENT: Record = Record::of(
    "content",
    &[
        required("type", Shape::Choice(&Choice::kind(&["file", "directory", "dataset"]))),
        required("target", HOST),
        text("description"),
        text("path"),
        text("destination"),
        nullable("text", Text),
        omitted("text_from", Shape::Record(&VALUE_SOURCE)),
        nullable("source", Shape::Record(&SOURCE)),
        text("format"),
        empty("items", List(&Shape::Record(&ITEM))),
        field("sensitive", Flag, Absent::False),
        texts("tags"),
        nullable("service_materialization", MATERIALIZATION),
    ],
);

const ITEM: Record = Record::of(
    "an item",
    &[required("name", NAME), text("display_name"), texts("tags"), text("description")],
);

pub(super) const SOURCE: Record = Record::of(
    "a source",
    &[
        required("name", Text),
        field("version", Text, Absent::Text("*")),
        nullable("build", Shape::Record(&Record::carried(&[]))),
        nullable("artifact_requirement", Shape::Record(&REQUIREMENT)),
    ],
)
.with_shorthand("name");

pub(super) const VALUE_SOURCE: Record = Record::of(
    "a generated value",
    &[
        required("generated_artifact", Ref(Target::Qualified(section::ARTIFACTS))),
        required("output", NAME),
    ],
);

const MATERIALIZATION: Shape = Shape::Either(|node| {
    if says(node, "interface_profile", "service-search-index-schema") {
        Shape::Record(&INDEX_MATERIALIZATION)
    } else {
        Shape::Record(&CONTENT_MATERIALIZATION)
    }
});

const CONTENT_MATERIALIZATION: Record =
    Record::of("a service materialization", &materialization(&CONTENT_REQUIREMENTS));
const INDEX_MATERIALIZATION: Record =
    Record::of("a service materialization", &materialization(&INDEX_REQUIREMENTS));

const fn materialization(requirements: &'static Record) -> [Field; 9] {
    const PROFILE: Choice = Choice::exact(&["service-content", "service-search-index-schema"]);
    const VERSION: Choice = Choice::exact(&["1"]);
    const EARLIER: Shape = Ref(Target::Bare(section::CONTENT));
    const ASSERTION: Shape = Ref(Target::Bare("assertions"));
    const EVIDENCE: Shape = Ref(Target::Bare("evidence_requirements"));
    const BOUNDARY: Shape = Ref(Target::Bare("observation_boundaries"));
    [
        constant("interface_profile", &PROFILE),
        constant("profile_version", &VERSION),
        required("target_service_ref", Ref(Target::Service)),
        empty("shared_service_relationship_ref", Ref(Target::Qualified(section::RELATIONSHIPS))),
        empty("ordering_content_refs", Set(&EARLIER)),
        required("readback_assertion_refs", Set(&ASSERTION)),
        required("evidence_requirement_refs", Set(&EVIDENCE)),
        required("observation_boundary_refs", Set(&BOUNDARY)),
        required("requirements", Shape::Record(requirements)),
    ]
}

const CONFLICT_POLICY: Field =
    constant("conflict_policy", &Choice::exact(&["reject-unowned-collision"]));

const CONTENT_REQUIREMENTS: Record = Record::of(
    "`requirements`",
    &[
        constant("operation", &Choice::exact(&["ensure-owned-items"])),
        CONFLICT_POLICY,
        constant("readback", &Choice::exact(&["canonical-content-digest"])),
    ],
);

const INDEX_REQUIREMENTS: Record = Record::of(
    "`requirements`",
    &[
        constant("operation", &Choice::exact(&["ensure-search-index-field-schema"])),
        CONFLICT_POLICY,
        constant("readback", &Choice::exact(&["canonical-portable-field-schema-digest"])),
        required(
            "field_semantics",
            Shape::Map(Key::Name(forms::LONGEST_NAME), &Shape::Choice(&FIELD_SEMANTIC)),
        ),
    ],
);

const FIELD_SEMANTIC: Choice =
    Choice::exact(&["exact-token", "full-text", "integer", "temporal", "boolean"]);

const AUTH_METHOD: Shape = Shape::Choice(&Choice::extensible(&["password", "key", "certificate"]));
const STRENGTH: Shape = Shape::Choice(&Choice::of(&["weak", "medium", "strong", "none"]));

pub(crate) const ACCOUNT: Record = Record::of(
    "an account",
    &[
        required("username", Text),
        required("node", HOST),
        texts("groups"),
        field("password_strength", STRENGTH, Absent::Text("medium")),
        field("auth_method", AUTH_METHOD, Absent::Text("password")),
        empty("credential_bindings", List(&Shape::Record(&CREDENTIAL))),
        omitted("materialization_profile", Shape::Unsupported),
        text("description"),
        text("mail"),
        text("spn"),
        empty("domain_ref", DOMAIN),
        text("shell"),
        text("home"),
        field("disabled", Flag, Absent::False),
    ],
);

const PURPOSE: Choice =
    Choice::extensible(&["primary_authentication", "administrative_authentication"]);

const CREDENTIAL: Record = Record::of(
    "a credential",
    &[
        required("credential_id", NAME),
        required("purpose", Shape::Choice(&PURPOSE)),
        required("auth_method", AUTH_METHOD),
        required("material", MATERIAL),
    ],
);

const MATERIAL: Shape = Shape::Either(|node| {
    let is_reference = says(node, "classification", "operator_secret")
        || has(node, "reference_id") && !says(node, "classification", "secret_fixture");
    Shape::Record(if is_reference { &OPERATOR_SECRET } else { &FIXTURE })
});

const CLASSIFICATION: Field = required(
    "classification",
    Shape::Choice(&Choice::exact(&["secret_fixture", "operator_secret"])),
);
const FIXTURE: Record =
    Record::of("`secret_fixture` material", &[CLASSIFICATION, required("value", Text)]);
const OPERATOR_SECRET: Record = Record::of(
    "`operator_secret` material",
    &[CLASSIFICATION, required("reference_id", Shape::Form(&forms::SECRET_REFERENCE))],
);

pub(super) const IDENTITY_DOMAIN: Record = Record::of(
    "an identity domain",
    &[
        required("profile", Shape::Choice(&Choice::of(&["active_directory"]))),
        required("dns_name", Shape::Form(&forms::DNS_NAME)),
        required("netbios_name", Shape::Form(&forms::NETBIOS_NAME)),
        required("authority_account_ref", Ref(Target::Qualified(section::ACCOUNTS))),
    ],
);

/// Two types of relationship make a domain's topology. The rest are not provisioning.
pub(super) const RELATIONSHIP: Shape = Shape::Either(|node| {
    Shape::Record(if says(node, "type", "domain_controller_for") {
        &CONTROLS
    } else if says(node, "type", "joins_domain") {
        &JOINS
    } else {
        &OTHER_RELATIONSHIP
    })
});

const RELATIONSHIP_TYPE: Field = required(
    "type",
    Shape::Choice(&Choice::kind(&[
        "authenticates_with",
        "trusts",
        "federates_with",
        "connects_to",
        "depends_on",
        "manages",
        "replicates_to",
        "domain_controller_for",
        "joins_domain",
        "forest_trusts",
        "directory_federates_to",
        "placed_on_carrier",
        "uses_shared_service",
        "participant",
    ])),
);

const fn domain_edge(detail: Field) -> [Field; 6] {
    [
        RELATIONSHIP_TYPE,
        required("source", NODE),
        required("target", DOMAIN),
        text("description"),
        empty("properties", Shape::Map(Key::Any, &Text)),
        detail,
    ]
}

const CONTROLS: Record = Record::of(
    "a `domain_controller_for` relationship",
    &domain_edge(required(
        "domain_controller",
        Shape::Record(&Record::of("`domain_controller`", &[])),
    )),
);

const JOIN: Record = Record::of("`domain_join`", &[required("controller_refs", Set(&NODE))]);
const JOINS: Record = Record::of(
    "a `joins_domain` relationship",
    &domain_edge(required("domain_join", Shape::Record(&JOIN))),
);

const OTHER_RELATIONSHIP: Record = Record {
    others: Some(Shape::Unread),
    ..Record::of(
        "a relationship",
        &[RELATIONSHIP_TYPE, required("source", Text), required("target", Text)],
    )
};
