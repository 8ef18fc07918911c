//! Real plans are light enough to be read, however large they are.

use plumbline_contracts::json::check_weight;
use serde_json::json;

#[test]
fn the_same_values_pass_in_many_payloads_and_not_where_they_would_be_copied_at_once() {
    let rule = json!({
        "action": "deny", "description": "", "direction": "in", "from_net": "lan", "name": "no-ssh",
        "ports": [22], "protocol": "tcp", "to_net": "",
    });
    let operations = vec![json!({"payload": {"spec": {"acls": vec![rule; 100]}}}); 200];
    let under = |key: &str| json!({key: operations}).to_string();
    check_weight(under("operations").as_bytes()).unwrap();
    check_weight(under("diagnostics").as_bytes()).unwrap_err();
    let disguised = format!(r#"{{"diagnostics":[{}]}}"#, under("operations"));
    check_weight(disguised.as_bytes()).unwrap_err();
}

#[test]
fn brackets_in_a_text_weigh_nothing_and_an_escaped_quote_hides_none() {
    let dense = r#"{"a":0},"#.repeat(50_000);
    check_weight(json!({"text": dense}).to_string().as_bytes()).unwrap();
    check_weight(format!(r#"["\"","\\",{dense}0]"#).as_bytes()).unwrap_err();
}
