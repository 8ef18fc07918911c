//! The grammar of a source's `artifact_requirement`: which artifact it must be, and how that may be come by.

use super::Shape::{List, Text};
use super::{Choice, Record, Shape, empty, forms, nullable, required, texts};

const FILLED: Shape = Shape::Form(&forms::FILLED);
const DIGEST: Shape = Shape::Form(&forms::DIGEST);

pub(super) const REQUIREMENT: Record = Record::of(
    "`artifact_requirement`",
    &[
        required("requirement_id", FILLED),
        required("explicitness", Shape::Choice(&Choice::exact(&["exact", "constrained", "open"]))),
        nullable("exact_artifact", Shape::Record(&IDENTITY)),
        empty("constraints", List(&Shape::Record(&CONSTRAINT))),
        empty("candidates", List(&Shape::Record(&CANDIDATE))),
        empty("locked_inputs", List(&Shape::Record(&LOCKED_INPUT))),
        empty("materialization_specifications", List(&Shape::Record(&SPECIFICATION))),
        required("permitted_routes", List(&Shape::Record(&ROUTE))),
        texts("trust_policy_refs"),
        texts("associated_artifact_manifest_refs"),
    ],
);

const IDENTITY: Record = Record::of(
    "an artifact",
    &[
        required("artifact_id", FILLED),
        required("version", FILLED),
        required("digest", DIGEST),
        required("media_type", FILLED),
    ],
);

const CONSTRAINT: Record = Record::of(
    "a constraint",
    &[
        required("constraint_id", FILLED),
        required("kind", FILLED),
        required("allowed_values", List(&Text)),
    ],
);

const CANDIDATE: Record = Record::of(
    "a candidate",
    &[required("candidate_id", FILLED), required("artifact", Shape::Record(&IDENTITY))],
);

const LOCKED_INPUT: Record = Record::of(
    "a locked input",
    &[
        required("input_id", FILLED),
        required("artifact", Shape::Record(&IDENTITY)),
        required("associated_artifact_manifest_ref", FILLED),
        required("trust_policy_ref", FILLED),
    ],
);

const SPECIFICATION: Record = Record::of(
    "a specification",
    &[
        required("specification_id", FILLED),
        required("profile", Shape::Record(&MECHANISM)),
        required("digest", DIGEST),
        texts("locked_input_ids"),
    ],
);

const ACQUISITION: Choice = Choice::exact(&["pull", "copy", "import", "local-lookup", "none"]);
const TIMING: Choice =
    Choice::exact(&["publication", "pack-ingestion", "backend-preparation", "realization"]);

const ROUTE: Record = Record::of(
    "a route",
    &[
        required("mechanism", Shape::Record(&MECHANISM)),
        required("acquisition", Shape::Choice(&ACQUISITION)),
        required("timing", Shape::Choice(&TIMING)),
    ],
);

const MECHANISM: Record = Record::of(
    "a mechanism",
    &[
        required("mechanism", FILLED),
        required("profile", FILLED),
        required("version", FILLED),
        required("digest", DIGEST),
    ],
);
