//! `environment`: the variables of a container image's workload.

use std::collections::BTreeMap;

use plumbline_contracts::{Concern, Digest, SecretId, is_secret_variable};
use serde_json::{Value, json};

use super::Lowering;
use super::fields::{Fields, one_of, text};
use crate::Environment;

fn name(value: &Value) -> Option<String> {
    text(value).filter(|name| !name.contains(['=', '\0']))
}

impl Lowering<'_, '_> {
    pub(super) fn environment(&mut self, fields: &mut Fields<'_>) {
        let mut environment = Environment::default();
        for entry in fields.entries("environment") {
            self.variable(entry, &mut environment);
        }
        if environment.names.is_empty() {
            return;
        }
        // An artifact's own slot holds what its values are made from.
        let recipes = environment.generated.values().map(|id| SecretId::of(&id.address(), ""));
        let slots = recipes.chain(environment.secret.clone());
        let fingerprints: BTreeMap<_, _> =
            slots.filter_map(|id| self.builder.inputs.secrets.get_key_value(&id)).collect();
        let all = json!([environment.plain, environment.generated, fingerprints]);
        environment.fingerprint = Some(Digest::of(all.to_string()));
        self.node.environment = Some(environment.into());
        self.node.workload.get_or_insert_default();
    }

    fn variable(&self, mut fields: Fields<'_>, environment: &mut Environment) -> Option<()> {
        let Some(key) = fields.peek("name", name) else {
            return fields.describe("variables with a name that Linux does not take");
        };
        let value = fields.peek("value", text);
        let is_plain = fields.peek("value_classification", one_of(&["plain"])).is_some();
        let classification = fields.peek("value_classification", text);
        if let Some(id) = fields.take("value_from", |it| self.generated(it)) {
            environment.generated.insert(key.clone(), id);
        } else if fields.states("value_present")
            || value.is_some() && is_secret_variable(classification.as_deref())
        {
            environment.secret = Some(SecretId::of(&self.node.address, SecretId::VARIABLES));
        } else if is_plain && !fields.states("value_from") {
            environment.plain.insert(key.clone(), value.unwrap_or_default());
        } else {
            return fields.describe("variables with no value");
        }
        fields.take("name", name);
        fields.skip(&["value", "value_present"]);
        environment.names.insert(key);
        Some(())
    }

    fn generated(&self, from: &Value) -> Option<SecretId> {
        if !self.builder.settings.realizes(Concern::ContentPlacement) {
            return None;
        }
        self.builder.output(from["generated_artifact"].as_str()?, from["output"].as_str()?)
    }
}
