//! Runs one row of the matrix, and writes down its cells for the published evidence.

use plumbline_admission::{Refusal, Rule};
use plumbline_contracts::RuntimeDomain;
use plumbline_runtime::Error;
use serde_json::{Value, json};

use crate::http::assert_refused_alike;
use crate::lab::{Column, Lab};
use crate::liar::Lie;

/// Declares a test for each lie: its rule, the address at which each column must refuse it, and the lie.
macro_rules! lies {
    ($($test:ident: $rule:ident, [$($column:ident $address:expr),+], $lie:expr;)+) => {
        $(#[tokio::test]
        async fn $test() {
            let mut row = $crate::cells::row!($test);
            $(row.tell(plumbline_admission::Rule::$rule, $crate::lab::Column::$column, $address, $lie).await;)+
        })+
    };
}

/// The row of the test with this name.
macro_rules! row {
    ($test:ident) => {
        $crate::cells::Row::new(module_path!(), stringify!($test))
    };
}

pub(crate) use {lies, row};

pub(crate) struct Row {
    test: String,
    cells: Vec<Value>,
}

pub(crate) fn refusal<T>(outcome: Result<T, Error>) -> Refusal {
    match outcome {
        Err(Error::Refused(refusal)) => refusal,
        Err(other) => panic!("it failed without being refused: {other:?}"),
        Ok(_) => panic!("it was admitted"),
    }
}

impl Row {
    pub(crate) fn new(module: &str, test: &str) -> Self {
        Self { test: format!("{}::{test}", module.rsplit("::").next().unwrap()), cells: Vec::new() }
    }

    /// The lie is refused, the store still holds the predecessor when it is opened again, and honesty then works.
    pub(crate) async fn tell(&mut self, rule: Rule, column: Column, address: &str, lie: Lie) {
        let lab = Lab::before(column).await;
        let before = lab.accepted().await;
        let refusal = refusal(lab.run(column, &lab.liar(lie)).await);
        let code = if rule >= Rule::O1 {
            "runtime.realization-diverged"
        } else {
            "runtime.backend-contract-invalid"
        };
        self.refused(rule, column, (code, address), &refusal);
        assert_eq!(lab.accepted().await, before, "{column:?} changed accepted state");
        lab.assert_journalled_as_failed(code).await;
        let plan = (RuntimeDomain::Provisioning, json!(lab.plan_for(column).await));
        assert_refused_alike(&lab, lab.liar(lie), plan, &refusal).await;
        assert_eq!(lab.accepted().await, before, "{column:?} changed accepted state over HTTP");
        lab.assert_honesty_works(column).await;
    }

    pub(crate) fn refused(
        &mut self,
        rule: Rule,
        column: Column,
        (code, address): (&str, &str),
        refusal: &Refusal,
    ) {
        let broken = refusal.first().rule;
        let diagnostic = &refusal.first().diagnostic;
        assert_eq!(
            (broken, &*diagnostic.code, &*diagnostic.address),
            (rule, code, address),
            "{column:?}: {refusal}"
        );
        assert!(diagnostic.message.ends_with(&format!("(rule {rule})")), "{refusal}");
        assert!(
            !format!("{refusal:?}").contains(crate::lab::PASSWORD),
            "the refusal shows a secret"
        );
        self.cell(
            broken.id(),
            column,
            "refused",
            json!(diagnostic.code),
            json!(diagnostic.address),
        );
    }

    pub(crate) fn admitted(&mut self, column: Column) {
        self.cell("control", column, "admitted", Value::Null, Value::Null);
    }

    fn cell(&mut self, rule: &str, column: Column, outcome: &str, code: Value, address: Value) {
        let case = self.test.rsplit("::").next().unwrap().replace('_', " ");
        let test = &self.test;
        let column = format!("{column:?}").to_lowercase();
        self.cells.push(json!({
            "rule": rule, "test": test, "case": case, "column": column, "outcome": outcome, "code": code, "address": address,
        }));
    }
}

impl Drop for Row {
    fn drop(&mut self) {
        if let Some(folder) =
            std::env::var_os("PLUMBLINE_EVIDENCE_DIR").filter(|_| !std::thread::panicking())
        {
            let file = std::path::Path::new(&folder)
                .join(format!("{}.json", self.test.replace("::", ".")));
            std::fs::write(file, Value::from(self.cells.clone()).to_string()).unwrap();
        }
    }
}
