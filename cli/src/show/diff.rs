//! What differs between two redacted payloads, field by field.

use std::collections::BTreeSet;

use serde_json::Value;

const LONGEST_VALUE: usize = 60;

/// One line for each field that differs.
pub(super) fn fields(before: &Value, after: &Value) -> Vec<String> {
    let mut lines = Vec::new();
    // The members beside `spec` repeat parts of it.
    let part = if before["spec"] == after["spec"] {
        (before, after)
    } else {
        (&before["spec"], &after["spec"])
    };
    walk("", part.0, part.1, &mut lines);
    lines
}

fn walk(path: &str, before: &Value, after: &Value, lines: &mut Vec<String>) {
    match (before, after) {
        _ if before == after => {}
        (Value::Object(old), Value::Object(new)) => {
            for key in old.keys().chain(new.keys()).collect::<BTreeSet<_>>() {
                let grouping = path.is_empty()
                    && matches!(key.as_str(), "node" | "infrastructure" | "template")
                    && after[key].is_object();
                let below = if grouping { String::new() } else { format!("{path}.{key}") };
                walk(&below, &before[key], &after[key], lines);
            }
        }
        (Value::Array(old), Value::Array(new)) if old.iter().chain(new).any(Value::is_object) => {
            for i in 0..old.len().max(new.len()) {
                walk(&format!("{path}[{i}]"), &before[i], &after[i], lines);
            }
        }
        _ => lines.push(format!(
            "{}: {} -> {}",
            path.trim_start_matches('.'),
            brief(path, before),
            brief(path, after)
        )),
    }
}

fn brief(path: &str, value: &Value) -> String {
    let text = match value {
        Value::Null => "none".to_owned(),
        Value::Number(bytes) if path.ends_with(".ram") => {
            format!("{} MiB", bytes.as_u64().unwrap_or_default().div_ceil(1 << 20))
        }
        Value::Object(members) => {
            let stated = members.iter().filter(|(_, member)| !member.is_null() && *member != "");
            return format!(
                "{{{}}}",
                stated
                    .map(|(key, member)| format!("{key}: {}", brief(&format!(".{key}"), member)))
                    .collect::<Vec<_>>()
                    .join(", ")
            );
        }
        other => other.to_string(),
    };
    text.char_indices()
        .nth(LONGEST_VALUE)
        .map_or(text.clone(), |(end, _)| format!("{}…", &text[..end]))
}
