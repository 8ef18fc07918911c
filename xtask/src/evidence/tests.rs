//! A capture is accepted only while it is whole and current.

use serde_json::{Value, json};
use tempfile::TempDir;

use super::*;

const RULES: [(&str, &str); 2] = [("R1", "realizes nothing"), ("R2", "adds a resource")];

fn cell(rule: &str, column: &str, outcome: &str) -> Value {
    let test = format!("results::{rule}");
    json!({"rule": rule, "test": test, "case": "a case", "column": column, "outcome": outcome, "code": "c", "address": "a"})
}

fn matrix() -> Vec<Value> {
    let controls = ["apply", "update", "destroy"].map(|column| cell("control", column, "admitted"));
    [cell("R1", "apply", "refused"), cell("R2", "update", "refused")]
        .into_iter()
        .chain(controls)
        .collect()
}

/// A repository with a current capture.
struct Published(TempDir);

impl Published {
    fn new() -> Self {
        let published = Self(TempDir::new().unwrap());
        published.republish();
        published
    }

    fn put(&self, path: &str, text: &str) {
        repo::write(&self.0.path().join(path), text).unwrap();
    }

    fn capture(&self, matrix: Vec<Value>) -> Result<Capture> {
        Capture::new(&RULES, serde_json::from_value(matrix.into())?)
    }

    fn republish(&self) -> String {
        write(&self.0.path().join("evidence"), &self.capture(matrix()).unwrap()).unwrap()
    }

    fn check(&self, matrix: Vec<Value>) -> Result<()> {
        compare(&self.0.path().join("evidence"), &self.capture(matrix)?)
    }

    #[track_caller]
    fn fails(&self, matrix: Vec<Value>, reason: &str) {
        let error = format!("{:#}", self.check(matrix).unwrap_err());
        assert!(error.contains(reason), "{error}");
    }
}

#[test]
fn stays_current_while_no_outcome_changes() {
    let published = Published::new();
    let mut renamed: Vec<Value> = matrix().into_iter().rev().collect();
    renamed[0]["test"] = json!("another test");
    renamed[0]["case"] = json!("another case");
    let reworded = RULES.map(|(id, _)| (id, "other words"));
    let fresh = Capture::new(&reworded, serde_json::from_value(renamed.into()).unwrap()).unwrap();
    compare(&published.0.path().join("evidence"), &fresh).unwrap();
}

#[test]
fn is_stale_when_an_outcome_changes() {
    for field in ["code", "address"] {
        let mut changed = matrix();
        changed[0][field] = json!("other");
        Published::new().fails(changed, "no longer R1 Refused on Apply");
    }
}

#[test]
fn is_stale_when_a_case_comes_or_goes() {
    let mut twin = cell("R1", "apply", "refused");
    twin["case"] = json!("one more");
    let larger = [matrix(), vec![twin]].concat();
    let published = Published::new();
    published.fails(larger.clone(), "now R1 Refused on Apply");
    write(&published.0.path().join("evidence"), &published.capture(larger).unwrap()).unwrap();
    published.fails(matrix(), "no longer R1 Refused on Apply");
}

#[test]
fn refuses_a_rule_with_no_test() {
    Published::new().fails(matrix().split_off(1), "R1 has no test");
}

#[test]
fn refuses_a_column_with_no_control() {
    Published::new().fails(matrix()[..4].to_vec(), "Destroy has no honest control");
}

#[test]
fn refuses_an_admitted_lie_a_refused_control_and_an_unknown_rule() {
    for (extra, reason) in [
        (cell("R2", "destroy", "admitted"), "wrong outcome: R2 Admitted on Destroy"),
        (cell("control", "apply", "refused"), "wrong outcome: control Refused on Apply"),
        (cell("R99", "apply", "refused"), "R99, which is no rule"),
    ] {
        Published::new().fails([matrix(), vec![extra]].concat(), reason);
    }
}

#[test]
fn refuses_an_edited_capture_and_a_second_one() {
    let published = Published::new();
    published.put(&format!("evidence/{}", published.republish()), "{}");
    published.fails(matrix(), "is not named for its content");
    published.put("evidence/older.json", "{}");
    published.fails(matrix(), "holds 2 files");
}
