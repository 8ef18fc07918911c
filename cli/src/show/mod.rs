//! Results in plain words: node, network, file, rule.

mod diff;
pub(crate) mod plan;
pub(crate) mod range;
pub(crate) mod report;

use plumbline_contracts::{Address, printable};

pub(crate) const ENTERED: &str =
    "Somebody has been let in, so what its guests say may be a participant's word.";

/// A long cell pushes its own row out, and not the whole column.
const WIDEST_COLUMN: usize = 52;

/// Columns, aligned.
pub(crate) fn table<const N: usize>(
    header: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> String {
    let rows: Vec<_> = [header.map(str::to_owned)]
        .into_iter()
        .chain(rows)
        .map(|row| row.map(|cell| printable(&cell)))
        .collect();
    let width = |i: usize| {
        rows.iter().map(|row| row[i].chars().count()).filter(|&width| width <= WIDEST_COLUMN).max()
    };
    let widths: [usize; N] = std::array::from_fn(|i| width(i).unwrap_or(0));
    let line = |row: &[String; N]| {
        row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}  ")).collect::<String>()
    };
    rows.iter().map(|row| line(row).trim_end().to_owned() + "\n").collect()
}

/// Such as `1 check` or `2 checks`.
pub(crate) fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// The first few of `names`.
pub(crate) fn some(names: &[String]) -> String {
    const FEW: usize = 8;
    match names.split_at_checked(FEW) {
        Some((few, rest)) if !rest.is_empty() => {
            format!("{} and {} more", few.join(", "), rest.len())
        }
        _ => names.join(", "),
    }
}

/// Such as `node web`.
pub(crate) fn resource(address: &Address) -> String {
    match address.as_str().strip_prefix("provision.").and_then(|rest| rest.split_once('.')) {
        Some(("persistent-volume", name)) => format!("volume {name}"),
        Some(("generated-artifact", name)) => format!("artifact {name}"),
        Some((kind, name)) => format!("{kind} {name}"),
        None if address.as_str() == "runtime.range" => "range".to_owned(),
        None => address.to_string(),
    }
}
