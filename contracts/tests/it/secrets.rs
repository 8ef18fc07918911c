//! Redaction takes every secret out of a payload, and nothing shows one.

use plumbline_contracts::{Credential, Payload, Resource, ResourceType, Secret};
use serde_json::{Value, json};

fn resource(kind: ResourceType, spec: Value) -> Resource {
    let payload = Payload::new(&json!({"spec": spec})).unwrap();
    Resource::new("provision.a".parse().unwrap(), kind, payload)
}

#[test]
fn takes_values_and_references_out_of_an_account_once() {
    let bindings = json!([
        {"credential_id": "one", "material": {"value": "hidden-value"}},
        {"credential_id": "two", "material": {"reference_id": "hidden-id"}},
    ]);
    let mut account =
        resource(ResourceType::AccountPlacement, json!({"credential_bindings": bindings}));
    assert!(!format!("{account:?}").contains("hidden"));
    let taken = account.redact().unwrap();
    assert_eq!(
        taken,
        [
            ("provision.a#one".parse().unwrap(), Credential::Value(Secret::new("hidden-value"))),
            ("provision.a#two".parse().unwrap(), Credential::Reference(Secret::new("hidden-id"))),
        ]
    );
    assert!(!format!("{taken:?} {}", account.payload.as_str()).contains("hidden"));
    assert_eq!(account.redact().unwrap(), []);
}

#[test]
fn takes_text_only_when_it_is_sensitive() {
    for sensitive in [true, false] {
        let spec = json!({"sensitive": sensitive, "text": "hidden"});
        let mut file = resource(ResourceType::ContentPlacement, spec);
        assert_eq!(file.redact().unwrap().len(), usize::from(sensitive));
        assert_eq!(file.payload.as_str().contains("hidden"), !sensitive);
    }
}
