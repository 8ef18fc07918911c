//! The grammar of `generated_artifacts` and `persistent_volumes`.

use super::Shape::{Integer, List, Ref, Set};
use super::{
    Absent, Choice, Field, Record, Shape, Target, empty, field, forms, omitted, required, section,
};

const NAME: Shape = Shape::Form(&forms::NAME);
const ORDERING: Field = empty("ordering_dependencies", Set(&Ref(Target::Stateful)));
const REFRESH: Field = empty("refresh_dependencies", Set(&Ref(Target::Stateful)));

const GENERATOR: Choice =
    Choice::exact(&["certificate_bundle", "rendered_config", "ssh_key_bundle", "random_value"]);
const REGENERATION: Choice = Choice::exact(&["per_run", "per_instantiation", "once"]);

pub(crate) const ARTIFACT: Record = Record::of(
    "a generated artifact",
    &[
        required("generator", Shape::Choice(&GENERATOR)),
        required(
            "lifecycle",
            Shape::Choice(&Choice::exact(&["regenerate_on_change", "reuse_valid"])),
        ),
        omitted("regeneration_scope", Shape::Choice(&REGENERATION)),
        omitted("random_value", Shape::Record(&RECIPE)),
        required("provenance", Shape::Form(&forms::FILLED)),
        required("outputs", List(&Shape::Record(&OUTPUT))),
        empty("consumers", List(&Shape::Record(&ARTIFACT_CONSUMER))),
        ORDERING,
        REFRESH,
    ],
);

const DISPOSITION: Choice = Choice::exact(&["consumer_selected", "producer_private"]);

const OUTPUT: Record = Record::of(
    "an output",
    &[
        required("name", NAME),
        required("path", Shape::Form(&forms::RELATIVE_PATH)),
        required("sensitivity", Shape::Choice(&Choice::exact(&["public", "restricted", "secret"]))),
        field("disposition", Shape::Choice(&DISPOSITION), Absent::Text("consumer_selected")),
    ],
);

const ALPHABET: Choice = Choice::exact(&[
    "hex_lower",
    "hex_upper",
    "digits",
    "alpha",
    "alphanumeric",
    "base32",
    "base58",
]);

const RECIPE: Record = Record::of(
    "`random_value`",
    &[
        omitted("alphabet", Shape::Choice(&ALPHABET)),
        omitted("custom_alphabet", Shape::Form(&forms::ALPHABET)),
        omitted("length", Integer(1, 4096)),
        omitted("entropy_bits", Integer(1, 4096)),
        omitted("min_entropy_bits", Integer(1, 4096)),
        omitted("format", Shape::Record(&FORMAT)),
    ],
);

const FORMAT: Record = Record::of(
    "`format`",
    &[empty("prefix", Shape::Form(&forms::AFFIX)), empty("suffix", Shape::Form(&forms::AFFIX))],
);

const NODE: Field = required("node", Ref(Target::Qualified(section::NODES)));
const DESTINATION: Field = required("mount_destination", Shape::Form(&forms::MOUNT_PATH));

const ARTIFACT_CONSUMER: Record = Record::of(
    "a consumer",
    &[
        NODE,
        DESTINATION,
        required("access_mode", Shape::Choice(&Choice::exact(&["read_only"]))),
        omitted("selected_outputs", Set(&NAME)),
    ],
);

const VOLUME_CONSUMER: Record = Record::of(
    "a consumer",
    &[
        NODE,
        DESTINATION,
        required("access_mode", Shape::Choice(&Choice::exact(&["read_only", "read_write"]))),
    ],
);

const SHARING: Choice = Choice::exact(&["read_write_once", "read_write_many", "read_only_many"]);

pub(crate) const VOLUME: Record = Record::of(
    "a persistent volume",
    &[
        required("lifecycle", Shape::Choice(&Choice::exact(&["retain", "ephemeral"]))),
        required("access_mode", Shape::Choice(&SHARING)),
        required("consumers", List(&Shape::Record(&VOLUME_CONSUMER))),
        ORDERING,
        REFRESH,
    ],
);
