//! A capture: the outcome of every case of the falsification matrix.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

const FORMAT: &str = "plumbline-evidence-v2";

/// What a cell gives as its rule when the backend was honest.
const CONTROL: &str = "control";

/// One case on one operation, as the matrix writes it.
#[derive(Clone, Debug, Deserialize, Eq, Ord, PartialEq, PartialOrd, Serialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Cell {
    rule: String,
    test: String,
    case: String,
    column: Column,
    outcome: Outcome,
    code: Option<String>,
    address: Option<String>,
}

#[derive(Clone, Copy, Debug, Deserialize, Eq, Ord, PartialEq, PartialOrd, Serialize)]
#[serde(rename_all = "lowercase")]
enum Column {
    Apply,
    Update,
    Destroy,
    Fork,
    Run,
}

#[derive(Clone, Copy, Debug, Deserialize, Eq, Ord, PartialEq, PartialOrd, Serialize)]
#[serde(rename_all = "lowercase")]
enum Outcome {
    Refused,
    Admitted,
}

#[derive(Debug, Deserialize, Eq, PartialEq, Serialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Capture {
    format: String,
    /// In admission's order, with the honest control last.
    rules: Vec<Row>,
}

#[derive(Debug, Deserialize, Eq, PartialEq, Serialize)]
#[serde(deny_unknown_fields)]
struct Row {
    id: String,
    summary: String,
    /// The outcome of all its cells.
    outcome: Outcome,
    tests: BTreeSet<String>,
    cells: BTreeSet<Cell>,
}

impl Capture {
    /// Makes a capture from each rule's id and summary, unless the cells fall short of proving them all.
    pub(super) fn new(rules: &[(&str, &str)], cells: Vec<Cell>) -> Result<Self> {
        let row = |id: &str, summary: &str, outcome| {
            let cells: BTreeSet<Cell> =
                cells.iter().filter(|cell| cell.rule == id).cloned().collect();
            let tests = cells.iter().map(|cell| cell.test.clone()).collect();
            Row { id: id.to_owned(), summary: summary.to_owned(), outcome, tests, cells }
        };
        let mut rows: Vec<Row> =
            rules.iter().map(|(id, summary)| row(id, summary, Outcome::Refused)).collect();
        rows.push(row(CONTROL, "the backend is honest", Outcome::Admitted));

        let unknown = cells.iter().filter(|cell| !rows.iter().any(|row| row.id == cell.rule));
        let unknown =
            unknown.map(|cell| format!("{} names {}, which is no rule", cell.test, cell.rule));
        let gaps: Vec<String> = rows.iter().flat_map(Row::gaps).chain(unknown).collect();
        ensure!(gaps.is_empty(), "the matrix does not prove the rules:\n  {}", gaps.join("\n  "));
        Ok(Self { format: FORMAT.to_owned(), rules: rows })
    }

    /// The outcomes that only one of the two has. The names of tests and cases, and the rules' summaries, do not count.
    pub(super) fn differences(&self, fresh: &Self) -> Vec<String> {
        let gone = self.unmatched_in(fresh).into_iter().map(|cell| format!("no longer {cell}"));
        let new = fresh.unmatched_in(self).into_iter().map(|cell| format!("now {cell}"));
        gone.chain(new).collect()
    }

    /// Each cell of `other` matches at most one of these.
    fn unmatched_in(&self, other: &Self) -> Vec<&Cell> {
        let mut candidates = other.cells();
        let mut unmatched = Vec::new();
        for cell in self.cells() {
            match candidates.iter().position(|candidate| candidate.has_outcome_of(cell)) {
                Some(index) => _ = candidates.swap_remove(index),
                None => unmatched.push(cell),
            }
        }
        unmatched
    }

    fn cells(&self) -> Vec<&Cell> {
        self.rules.iter().flat_map(|row| &row.cells).collect()
    }
}

impl Cell {
    fn has_outcome_of(&self, other: &Self) -> bool {
        self.rule == other.rule
            && self.column == other.column
            && self.outcome == other.outcome
            && self.code == other.code
            && self.address == other.address
    }
}

impl Row {
    fn gaps(&self) -> Vec<String> {
        let wrong = self.cells.iter().filter(|cell| cell.outcome != self.outcome);
        let mut gaps: Vec<_> = wrong.map(|cell| format!("wrong outcome: {cell}")).collect();
        if self.id == CONTROL {
            let columns = [Column::Apply, Column::Update, Column::Destroy].into_iter();
            let bare =
                columns.filter(|&column| !self.cells.iter().any(|cell| cell.column == column));
            gaps.extend(bare.map(|column| format!("the column {column:?} has no honest control")));
        } else if self.cells.is_empty() {
            gaps.push(format!("{} has no test ({})", self.id, self.summary));
        }
        gaps
    }
}

impl std::fmt::Display for Cell {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { rule, test, case, column, outcome, code, address } = self;
        let code = code.as_deref().unwrap_or_default();
        let address = address.as_deref().unwrap_or_default();
        write!(formatter, "{rule} {outcome:?} on {column:?} [{code}] [{address}] in {test}: {case}")
    }
}
