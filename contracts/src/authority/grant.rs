//! The terms of an authority row, apart from the resource that it is about.

use serde_json::{Value, json};

use super::{Bound, Document, Kind, Mode, Provenance, Source, VerificationScope};
use crate::{Address, ContractError, Digest, Strength};

/// The resource that a row is about.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Subject {
    /// Its address.
    pub address: Address,
    /// Its place in the scenario, such as `nodes.web`. A grant's authored path continues it.
    pub path: String,
}

/// The part of the scenario that governs a row.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Scope {
    /// None does.
    None,
    /// The row's own field, such as `#/nodes/web/os`.
    Own,
    /// This pointer, such as `#/`.
    At(String),
}

/// What a row allows.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Grant {
    /// The name of its [`Kind`].
    pub kind: String,
    /// What follows the subject's path in the row's `field_path`; may be empty.
    pub authored_path: String,
    /// Where the payload holds the value.
    pub pointer: String,
    /// Always `runtime-realization` in RAES 8.1.0.
    pub domain: String,
    /// How much a backend may choose.
    pub mode: Mode,
    /// What decided that.
    pub source: Source,
    /// Who supplied the value.
    pub provenance: Provenance,
    /// What governs the row.
    pub scope: Scope,
    /// The bounds of a constrained value.
    pub bounds: Vec<Bound>,
    /// How much must be observed.
    pub verification_scope: Option<VerificationScope>,
    /// How well it must be observed.
    pub strength: Option<Strength>,
    /// The values that it accepts.
    pub document: Option<Document>,
    /// The digest that ties `document` to the planned value.
    pub binding: Option<Digest>,
    /// RAES's older description of a structured value, carried as written.
    pub structure: Option<Value>,
}

impl Grant {
    /// The row of a field that the author left out.
    pub fn omitted(kind: &Kind, mode: Mode, source: Source, scope: Scope) -> Self {
        Self {
            kind: kind.name.to_owned(),
            authored_path: kind.authored_path.to_owned(),
            pointer: kind.pointer.to_owned(),
            domain: "runtime-realization".to_owned(),
            mode,
            source,
            provenance: Provenance::AuthorDeclared,
            scope,
            bounds: Vec::new(),
            verification_scope: kind.scope_when_omitted,
            strength: kind.strength,
            document: None,
            binding: None,
            structure: None,
        }
    }

    /// The row of a field that the author wrote, so far with no document.
    pub fn authored(kind: &Kind, mode: Mode) -> Self {
        Self {
            verification_scope: kind.scope_when_authored,
            ..Self::omitted(kind, mode, Source::AuthoredLeaf, Scope::Own)
        }
    }

    /// The row of a field that the author wrote as this plain value.
    pub fn literal(kind: &Kind, value: &Value) -> Result<Self, ContractError> {
        let root =
            json!({"kind": "literal", "origin": "author", "presence": "required", "value": value});
        Self::authored(kind, Mode::Exact).with_document(root, value)
    }

    /// Adds a document with this root, bound to what the payload holds at the pointer.
    pub fn with_document(mut self, root: Value, planned: &Value) -> Result<Self, ContractError> {
        let document = Document::new(&self.kind, root);
        self.binding = Some(document.binding(planned)?);
        self.document = Some(document);
        Ok(self)
    }

    /// The row's `field_path`.
    pub fn field_path(&self, subject: &Subject) -> String {
        if self.authored_path.is_empty() {
            subject.path.clone()
        } else {
            [&*subject.path, ".", &self.authored_path].concat()
        }
    }

    /// The row's `governing_scope`.
    pub fn governing_scope(&self, subject: &Subject) -> Option<String> {
        match &self.scope {
            Scope::None => None,
            Scope::Own => Some(own_scope(&subject.path, &self.authored_path)),
            Scope::At(pointer) => Some(pointer.clone()),
        }
    }
}

/// Only the first dot of a subject's path is a separator: the rest belong to an imported name.
pub(super) fn own_scope(path: &str, authored_path: &str) -> String {
    let separator = if authored_path.is_empty() { "" } else { "/" };
    format!("#/{}{separator}{}", path.replacen('.', "/", 1), authored_path.replace('.', "/"))
}
