//! One value has one text, and two values never share it.

use plumbline_contracts::{Digest, Payload};
use serde_json::{Value, json};

fn text(json: &str) -> String {
    serde_json::from_str::<Payload>(json).unwrap().as_str().to_owned()
}

#[test]
fn spelling_and_the_order_of_keys_do_not_count() {
    assert_eq!(text(r#"{ "b": 1.0, "a": "\u0041" }"#), r#"{"a":"A","b":1}"#);
}

#[test]
fn keys_are_sorted_by_their_utf_16_units() {
    assert_eq!(text("{\"\u{fb33}\":0,\"\u{1f600}\":0}"), "{\"\u{1f600}\":0,\"\u{fb33}\":0}");
}

#[test]
fn equality_is_typed() {
    let [flag, one, word] = [json!(true), json!(1), json!("1")]
        .map(|value| Payload::new(&json!({"a": value})).unwrap());
    assert!(flag != one && one != word);
}

#[test]
fn refuses_an_integer_that_would_be_rounded() {
    let largest = (1_i64 << 53) - 1;
    assert!(Digest::of_json(&json!([largest, -largest])).is_ok());
    for number in [largest + 1, -largest - 1] {
        assert!(Digest::of_json(&json!([number])).unwrap_err().to_string().contains("2^53"));
    }
}

#[test]
fn the_deepest_payload_can_be_read_back() {
    let nested = |depth| (0..depth).fold(Value::Null, |inner, _| json!({"a": inner}));
    assert_eq!(Payload::new(&nested(96)).unwrap().to_value(), nested(96));
    assert!(Payload::new(&nested(97)).is_err());
}
