//! Each contract's fixtures get the same verdict from its JSON Schema and from its Rust decoder.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use plumbline_contracts::Contract;
use serde::{Deserialize, Deserializer};
use serde_json::Value;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Fixtures {
    valid: BTreeMap<String, Value>,
    invalid: Vec<Invalid>,
}

/// A valid document with one change, so that it can fail for one reason only.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Invalid {
    fault: String,
    base: String,
    /// A JSON pointer.
    at: String,
    /// What to put there. Without it, what is there is removed.
    #[serde(default, deserialize_with = "even_null")]
    value: Option<Value>,
    decoder_says: String,
    /// The schema does not express the rule, and accepts the document.
    #[serde(default)]
    beyond_schema: bool,
}

fn even_null<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Value>, D::Error> {
    Value::deserialize(deserializer).map(Some)
}

impl Invalid {
    fn document(&self, fixtures: &Fixtures) -> Value {
        let mut document = fixtures.valid[&self.base].clone();
        let (parent, key) = self.at.rsplit_once('/').unwrap();
        match (document.pointer_mut(parent).unwrap(), self.value.clone()) {
            (Value::Array(items), Some(value)) => items[key.parse::<usize>().unwrap()] = value,
            (Value::Array(items), None) => drop(items.remove(key.parse().unwrap())),
            (object, Some(value)) => object[key] = value,
            (object, None) => drop(object.as_object_mut().unwrap().remove(key).unwrap()),
        }
        document
    }
}

fn published(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../schemas").join(path)
}

fn read<T: for<'de> Deserialize<'de>>(file: &Path) -> T {
    let json = fs::read(file).unwrap_or_else(|error| panic!("{}: {error}", file.display()));
    serde_json::from_slice(&json).unwrap()
}

fn fixtures(contract: Contract) -> Fixtures {
    read(&published(&format!("fixtures/{contract}.json")))
}

/// What the schema and the decoder say against a document.
fn objections(contract: Contract, document: &Value) -> (Option<String>, Option<String>) {
    let schema = jsonschema::validator_for(contract.schema().as_value()).unwrap();
    let decoded = contract.check(document.to_string().as_bytes());
    (
        schema.validate(document).err().map(|it| it.to_string()),
        decoded.err().map(|it| it.to_string()),
    )
}

#[test]
fn every_contract_has_fixtures_of_both_kinds() {
    for &contract in Contract::ALL {
        let Fixtures { valid, invalid } = fixtures(contract);
        assert!(!valid.is_empty() && invalid.iter().any(|it| !it.beyond_schema), "{contract}");
    }
}

#[test]
fn schema_and_decoder_accept_the_valid_fixtures() {
    for &contract in Contract::ALL {
        for (name, document) in fixtures(contract).valid {
            assert_eq!(objections(contract, &document), (None, None), "{contract}: {name}");
        }
    }
}

#[test]
fn schema_and_decoder_refuse_the_invalid_fixtures() {
    for &contract in Contract::ALL {
        let fixtures = fixtures(contract);
        for invalid in &fixtures.invalid {
            let (schema, decoder) = objections(contract, &invalid.document(&fixtures));
            let verdicts =
                format!("{contract}, {}: schema {schema:?}, decoder {decoder:?}", invalid.fault);
            assert_eq!(schema.is_none(), invalid.beyond_schema, "{verdicts}");
            assert!(decoder.is_some_and(|it| it.contains(&invalid.decoder_says)), "{verdicts}");
        }
    }
}

#[test]
fn schema_and_decoder_accept_the_published_envelopes_and_manifests() {
    let files: Vec<_> =
        fs::read_dir(published("envelopes")).unwrap().map(|entry| entry.unwrap().path()).collect();
    assert!(!files.is_empty());
    for file in files {
        let is_envelope = file.to_string_lossy().ends_with(".envelope.json");
        let contract = if is_envelope { Contract::Envelope } else { Contract::Manifest };
        assert_eq!(objections(contract, &read(&file)), (None, None), "{}", file.display());
    }
}
