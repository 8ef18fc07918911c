//! A resource's free-form JSON object.

use std::borrow::Cow;
use std::sync::Arc;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;

use crate::{ContractError, canonical};

/// A JSON object, held as its RFC 8785 text.
///
/// Text is a tenth the size of a tree, is shared between a plan and a snapshot, and makes equality
/// typed and exact: `true` is not `1`. A payload can hold a secret, so `Debug` shows only its size.
#[derive(Clone, derive_more::Debug, Serialize)]
#[debug("Payload({} bytes)", self.as_str().len())]
#[serde(transparent)]
pub struct Payload(Arc<RawValue>);

impl Payload {
    /// Fails unless `value` is an object with an exact canonical form.
    pub fn new(value: &Value) -> Result<Self, ContractError> {
        if !value.is_object() {
            return Err(ContractError::invalid("a payload must be a JSON object"));
        }
        Ok(Self(RawValue::from_string(canonical::jcs(value)?)?.into()))
    }

    /// The canonical text.
    pub fn as_str(&self) -> &str {
        self.0.get()
    }

    /// The object as a tree.
    pub fn to_value(&self) -> Value {
        serde_json::from_str(self.as_str())
            .expect("`new` wrote this text, within the decoder's depth limit")
    }
}

impl Default for Payload {
    fn default() -> Self {
        Self::new(&Value::Object(serde_json::Map::new())).expect("the empty object is canonical")
    }
}

impl PartialEq for Payload {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0) || self.as_str() == other.as_str()
    }
}

impl Eq for Payload {}

impl<'de> Deserialize<'de> for Payload {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::new(&Value::deserialize(deserializer)?).map_err(serde::de::Error::custom)
    }
}

impl JsonSchema for Payload {
    fn schema_name() -> Cow<'static, str> {
        "Payload".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": "object"})
    }
}
