//! Takes secrets out of what a backend says.

use plumbline_admission::{Refusal, scrub};
use plumbline_contracts::{Secrets, Snapshot};
use serde_json::Value;

use crate::{BackendError, Error, causes};

/// A backend's failure, with its causes, and with no secret that a tool may have echoed.
pub(crate) fn scrubbed(mut error: BackendError, secrets: &Secrets) -> Error {
    if let Some(refusal) = error.cause.as_ref().and_then(|cause| cause.downcast_ref::<Refusal>()) {
        return Error::Refused(refusal.clone());
    }
    error.message = scrub(&error.message, secrets);
    if let Some(cause) = &mut error.cause {
        let text = causes(&**cause);
        let clean = scrub(&text, secrets);
        if clean != text {
            *cause = clean.into();
        }
    }
    error.into()
}

pub(crate) fn without_secrets(mut partial: Snapshot, secrets: &Secrets) -> Value {
    fn clean(value: &mut Value, secrets: &Secrets) {
        match value {
            Value::String(text) => *text = scrub(text, secrets),
            Value::Array(items) => items.iter_mut().for_each(|item| clean(item, secrets)),
            Value::Object(members) => {
                members.values_mut().for_each(|member| clean(member, secrets))
            }
            _ => {}
        }
    }
    partial.entries.retain(|_, entry| entry.resource.redact().is_ok());
    let mut value = serde_json::to_value(partial).unwrap_or_default();
    clean(&mut value, secrets);
    value
}
