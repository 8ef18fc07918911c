//! A capture: what every rule did to every lie, at one state of the trusted source.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

const FORMAT: &str = "plumbline-evidence-v1";

/// What a cell gives as its rule when the backend was honest.
const CONTROL: &str = "control";

/// The digest of each trusted crate.
pub(super) type Source = BTreeMap<String, String>;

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
    source: Source,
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
    pub(super) fn new(source: Source, rules: &[(&str, &str)], cells: Vec<Cell>) -> Result<Self> {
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
        Ok(Self { format: FORMAT.to_owned(), source, rules: rows })
    }

    /// Why this capture is not the `fresh` one.
    pub(super) fn differences(&self, fresh: &Self) -> Vec<String> {
        let changed =
            fresh.source.iter().filter(|&(name, digest)| self.source.get(name) != Some(digest));
        let mut differences: Vec<_> =
            changed.map(|(name, _)| format!("stale: the source of {name} has changed")).collect();
        let (before, now) = (self.cells(), fresh.cells());
        differences.extend(before.difference(&now).map(|cell| format!("drift: no longer {cell}")));
        differences.extend(now.difference(&before).map(|cell| format!("drift: now {cell}")));
        if differences.is_empty() && self != fresh {
            differences.push("stale: the format or the list of rules has changed".to_owned());
        }
        differences
    }

    fn cells(&self) -> BTreeSet<&Cell> {
        self.rules.iter().flat_map(|row| &row.cells).collect()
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
        let (code, address) =
            (code.as_deref().unwrap_or_default(), address.as_deref().unwrap_or_default());
        write!(formatter, "{rule} {outcome:?} on {column:?} [{code}] [{address}] in {test}: {case}")
    }
}
