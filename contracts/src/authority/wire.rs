//! Authority rows on the wire: read one at a time into the compact form, and spelt out one at a time.

use std::borrow::Cow;
use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::fmt;
use std::sync::Arc;

use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::de::{SeqAccess, Visitor};
use serde::ser::{Error as _, SerializeMap, SerializeSeq};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::Value;
use serde_json::value::RawValue;

use super::grant::own_scope;
use super::{
    Authority, Bound, Document, Grant, Kind, Mode, Provenance, Scope, Source, Subject,
    VerificationScope,
};
use crate::canonical::Form;
use crate::{Address, ContractError, Digest, Strength};

/// How much a backend may choose for one concern of one resource.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct AuthorityRow {
    address: Address,
    #[serde(default)]
    bounds: Vec<Bound>,
    constraint_binding: Option<Digest>,
    constraint_document: Option<Document>,
    domain: String,
    field_path: String,
    governing_scope: Option<String>,
    mode: Mode,
    payload_pointer: String,
    #[serde(default)]
    provenance: Provenance,
    required_observation_strength: Option<Strength>,
    requirement_kind: String,
    source: Source,
    structure: Option<Value>,
    verification_scope: Option<VerificationScope>,
}

impl AuthorityRow {
    fn split(self) -> (Address, String, Grant) {
        let usual = Kind::named(&self.requirement_kind).map_or("", |kind| kind.authored_path);
        let (path, authored_path) =
            match self.field_path.strip_suffix(usual).and_then(|path| path.strip_suffix('.')) {
                Some(path) if !usual.is_empty() => (path.to_owned(), usual),
                _ => (self.field_path, ""),
            };
        let scope = match self.governing_scope {
            None => Scope::None,
            Some(pointer) if pointer == own_scope(&path, authored_path) => Scope::Own,
            Some(pointer) => Scope::At(pointer),
        };
        let grant = Grant {
            kind: self.requirement_kind,
            authored_path: authored_path.to_owned(),
            pointer: self.payload_pointer,
            domain: self.domain,
            mode: self.mode,
            source: self.source,
            provenance: self.provenance,
            scope,
            bounds: self.bounds,
            verification_scope: self.verification_scope,
            strength: self.required_observation_strength,
            document: self.constraint_document,
            binding: self.constraint_binding,
            structure: self.structure,
        };
        (self.address, path, grant)
    }
}

impl<'de> Deserialize<'de> for Authority {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct RowVisitor;

        impl<'de> Visitor<'de> for RowVisitor {
            type Value = Authority;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a list of authority rows")
            }

            fn visit_seq<A: SeqAccess<'de>>(self, mut rows: A) -> Result<Authority, A::Error> {
                let mut authority = Authority::default();
                // Nodes and switches alternate between a few grants, which are then shared.
                let mut recent: HashMap<(Mode, Option<Digest>), Arc<Grant>> = HashMap::new();
                while let Some(row) = rows.next_element::<AuthorityRow>()? {
                    let (address, path, grant) = row.split();
                    let shared = match recent.entry((grant.mode, grant.binding.clone())) {
                        Entry::Occupied(same) if **same.get() == grant => same.into_mut(),
                        other => other.insert_entry(grant.into()).into_mut(),
                    };
                    let subject = authority.subject(address, path);
                    authority.push(subject, shared);
                }
                Ok(authority)
            }
        }

        deserializer.deserialize_seq(RowVisitor)
    }
}

impl JsonSchema for Authority {
    fn schema_name() -> Cow<'static, str> {
        "Authority".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        Vec::<AuthorityRow>::json_schema(generator)
    }
}

/// Serializes as the list of rows.
pub(crate) struct Rows<'a>(pub(crate) &'a Authority, pub(crate) Form);

impl Serialize for Rows<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Self(authority, form) = *self;
        let mut rows = serializer.serialize_seq(None)?;
        for (grant, subjects) in authority.runs() {
            let trees = Trees::of(grant, form).map_err(S::Error::custom)?;
            for subject in subjects {
                rows.serialize_element(&Row { subject, grant, trees: &trees, form })?;
            }
        }
        rows.end()
    }
}

/// The structured parts of a grant, written once for a whole run.
struct Trees {
    bounds: Box<RawValue>,
    document: Option<Box<RawValue>>,
    structure: Option<Box<RawValue>>,
}

impl Trees {
    fn of(grant: &Grant, form: Form) -> Result<Self, ContractError> {
        Ok(Self {
            bounds: form.tree(&grant.bounds)?,
            document: grant.document.as_ref().map(|document| form.tree(document)).transpose()?,
            structure: grant
                .structure
                .as_ref()
                .map(|structure| form.tree(structure))
                .transpose()?,
        })
    }
}

struct Row<'a> {
    subject: &'a Subject,
    grant: &'a Grant,
    trees: &'a Trees,
    form: Form,
}

impl Serialize for Row<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Self { subject, grant, trees, form } = *self;
        // The keys are in canonical order.
        let mut row = serializer.serialize_map(None)?;
        row.serialize_entry("address", &subject.address)?;
        row.serialize_entry("bounds", &trees.bounds)?;
        Form::Hashed.nullable(&mut row, "constraint_binding", grant.binding.as_ref())?;
        Form::Hashed.nullable(&mut row, "constraint_document", trees.document.as_ref())?;
        row.serialize_entry("domain", &grant.domain)?;
        row.serialize_entry("field_path", &grant.field_path(subject))?;
        form.nullable(&mut row, "governing_scope", grant.governing_scope(subject))?;
        row.serialize_entry("mode", &grant.mode)?;
        row.serialize_entry("payload_pointer", &grant.pointer)?;
        row.serialize_entry("provenance", &grant.provenance)?;
        form.nullable(&mut row, "required_observation_strength", grant.strength)?;
        row.serialize_entry("requirement_kind", &grant.kind)?;
        row.serialize_entry("source", &grant.source)?;
        Form::Hashed.nullable(&mut row, "structure", trees.structure.as_ref())?;
        form.nullable(&mut row, "verification_scope", grant.verification_scope)?;
        row.end()
    }
}
