//! Secrets, and the one place that knows where a payload keeps them.

use std::collections::BTreeMap;

use secrecy::{ExposeSecret, SecretString};
use serde_json::{Value, json};

use crate::ids::checked_text;
use crate::{Address, ContractError, Payload, Resource, ResourceType, extension};

/// Text that must not be shown. It cannot be serialized, and `Debug` hides it.
#[derive(Clone, Debug)]
pub struct Secret(SecretString);

impl Secret {
    /// Wraps `text`.
    pub fn new(text: impl Into<String>) -> Self {
        Self(text.into().into())
    }

    /// The text, for the vault and for the guest that it belongs in.
    pub fn expose(&self) -> &str {
        self.0.expose_secret()
    }
}

impl PartialEq for Secret {
    fn eq(&self, other: &Self) -> bool {
        self.expose() == other.expose()
    }
}

impl Eq for Secret {}

checked_text!(
    /// Names a secret without holding it: a resource's address, `#`, and a slot in that resource.
    SecretId,
    "secret id",
    "write a resource address, `#` and a slot",
    r"^[^#]+#.*$",
    |text| text.split_once('#').is_some_and(|(address, _)| Address::new(address).is_ok())
);

impl SecretId {
    /// The slot of a content placement's `sensitive` text.
    pub const TEXT: &'static str = "text";

    /// The slot of a node's environment: a JSON object with every variable.
    pub const ENVIRONMENT: &'static str = "environment";

    /// The same for the secret variables of its `runtime` inventory.
    pub const VARIABLES: &'static str = "runtime-environment";

    /// The secret in `slot` of the resource at `address`.
    pub fn of(address: &Address, slot: &str) -> Self {
        Self(format!("{address}#{slot}").into())
    }

    /// Whether it is in this `slot` of its resource.
    pub fn is_in(&self, slot: &str) -> bool {
        self.0.split_once('#').is_some_and(|(_, own)| own == slot)
    }

    /// The resource that it belongs to.
    pub fn address(&self) -> Address {
        let (address, _) = self.0.split_once('#').expect("checked when it was made");
        Address::new(address).expect("checked when it was made")
    }
}

/// The secrets of one range.
pub type Secrets = BTreeMap<SecretId, Secret>;

/// The lines of an `authorized_keys` text that count, trimmed.
pub fn authorized_keys(text: &str) -> impl Iterator<Item = &str> {
    text.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#'))
}

/// What a payload gave for a secret.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Credential {
    /// The value itself.
    Value(Secret),
    /// The id of a secret that the operator supplies.
    Reference(Secret),
}

impl Resource {
    /// Takes the secrets out of the payload, which is left in the form that snapshots hold.
    pub fn redact(&mut self) -> Result<Vec<(SecretId, Credential)>, ContractError> {
        // Canonical text has one spelling, so most payloads need not be parsed.
        let text = self.payload.as_str();
        let take: fn(&mut Value) -> Vec<(String, Credential)> = match self.resource_type {
            ResourceType::AccountPlacement if text.contains(r#""material":"#) => take_credentials,
            ResourceType::ContentPlacement if text.contains(r#""sensitive":true"#) => take_text,
            ResourceType::Node
                if text.contains(extension::KEY) || text.contains(r#""environment":[{"#) =>
            {
                |payload: &mut Value| [take_environment(payload), take_variables(payload)].concat()
            }
            _ => return Ok(Vec::new()),
        };
        let mut payload = self.payload.to_value();
        let taken = take(&mut payload);
        self.payload = Payload::new(&payload)?;
        let named = |(slot, secret): (String, _)| (SecretId::of(&self.address, &slot), secret);
        Ok(taken.into_iter().map(named).collect())
    }
}

fn take_credentials(payload: &mut Value) -> Vec<(String, Credential)> {
    let mut taken = Vec::new();
    let bindings = payload.pointer_mut("/spec/credential_bindings").and_then(Value::as_array_mut);
    for binding in bindings.into_iter().flatten() {
        let slot = binding["credential_id"].as_str().unwrap_or_default().to_owned();
        let Some(material) = binding.get_mut("material").and_then(Value::as_object_mut) else {
            continue;
        };
        for (key, marker) in [("value", "value_present"), ("reference_id", "reference_present")] {
            let credential = if key == "value" { Credential::Value } else { Credential::Reference };
            let Some(value) = material.remove(key) else { continue };
            material.insert(marker.to_owned(), Value::Bool(true));
            taken.extend(value.as_str().map(|text| (slot.clone(), credential(Secret::new(text)))));
        }
    }
    taken
}

fn take_text(payload: &mut Value) -> Vec<(String, Credential)> {
    if payload["spec"]["sensitive"] != true {
        return Vec::new();
    }
    let Some(text) = payload.pointer_mut("/spec/text") else { return Vec::new() };
    let Some(secret) = text.as_str().map(Secret::new) else { return Vec::new() };
    *text = json!({"classification": "sensitive_text", "value_present": true});
    vec![(SecretId::TEXT.to_owned(), Credential::Value(secret))]
}

/// The variables are one secret, so that a value such as `1` is not hunted for in every message.
fn take_environment(payload: &mut Value) -> Vec<(String, Credential)> {
    let variables = payload.get_mut(extension::KEY).and_then(|it| it.get_mut("environment"));
    let Some(Value::Object(variables)) = variables else { return Vec::new() };
    let is_whole = !variables.is_empty() && variables.values().all(Value::is_string);
    let taken = variables.iter_mut().map(|(name, value)| (name.clone(), value.take()));
    let secret = Secret::new(Value::Object(taken.collect()).to_string());
    if !is_whole {
        return Vec::new();
    }
    vec![(SecretId::ENVIRONMENT.to_owned(), Credential::Value(secret))]
}

/// Whether a variable of a `runtime` inventory with this `value_classification` has a value that no snapshot may hold.
pub fn is_secret_variable(classification: Option<&str>) -> bool {
    !classification.is_some_and(|word| word.eq_ignore_ascii_case("plain"))
}

fn take_variables(payload: &mut Value) -> Vec<(String, Credential)> {
    let variables = payload.pointer_mut("/spec/node/runtime/environment");
    let mut taken = BTreeMap::new();
    for variable in variables.and_then(Value::as_array_mut).into_iter().flatten() {
        if let (Some(name), Some(value)) = (variable["name"].as_str(), variable["value"].as_str())
            && !value.is_empty()
            && is_secret_variable(variable["value_classification"].as_str())
        {
            taken.insert(name.to_owned(), value.to_owned());
            variable["value"] = json!("");
            variable["value_present"] = json!(true);
        }
    }
    if taken.is_empty() {
        return Vec::new();
    }
    let secret = Secret::new(json!(taken).to_string());
    vec![(SecretId::VARIABLES.to_owned(), Credential::Value(secret))]
}
