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

/// A repository with the trusted crates and a current capture.
struct Published(TempDir);

impl Published {
    fn new() -> Self {
        let published = Self(TempDir::new().unwrap());
        for name in TRUSTED {
            published.put(&format!("{name}/src/lib.rs"), "//! A crate.\n");
        }
        published.republish();
        published
    }

    fn put(&self, path: &str, text: &str) {
        repo::write(&self.0.path().join(path), text).unwrap();
    }

    fn capture(&self, matrix: Vec<Value>) -> Result<Capture> {
        Capture::new(source_digests(self.0.path())?, &RULES, serde_json::from_value(matrix.into())?)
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
fn accepts_the_same_cells_in_any_order_whatever_happens_to_untrusted_files() {
    let published = Published::new();
    published.put("admission/tests/it.rs", "//! A test.\n");
    published.put("cli/src/main.rs", "//! A binary.\n");
    published.check(matrix().into_iter().rev().collect()).unwrap();
}

#[test]
fn is_stale_after_any_trusted_file_changes_until_it_is_republished() {
    let published = Published::new();
    for path in [
        "admission/src/lib.rs",
        "runtime/src/deep/new.rs",
        "contracts/Cargo.toml",
        "projection/build.rs",
    ] {
        published.put(path, "changed");
        published
            .fails(matrix(), &format!("stale: the source of {}", path.split('/').next().unwrap()));
        published.republish();
        published.check(matrix()).unwrap();
    }
}

#[test]
fn refuses_an_outcome_that_drifts() {
    for field in ["code", "address", "test"] {
        let mut drifted = matrix();
        drifted[0][field] = json!("other");
        Published::new().fails(drifted, "drift: no longer R1 Refused on Apply");
    }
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
