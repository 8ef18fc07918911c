//! Tables and phrases.

use plumbline_contracts::{Address, RuntimeDomain, printable};

pub(crate) const ENTERED: &str =
    "Users have had access to these machines, so checks made inside them could be faked.";

/// A longer cell does not widen its column. The rest of its row goes on the next line.
const WIDEST_COLUMN: usize = 64;
const GAP: &str = "  ";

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
    let mut text = String::new();
    for row in &rows {
        let mut line = String::new();
        let mut column = 0;
        for (cell, width) in row.iter().zip(widths) {
            column += width + GAP.len();
            line += &format!("{cell:width$}{GAP}");
            if cell.chars().count() > width {
                line = format!("{}\n{:column$}", line.trim_end(), "");
            }
        }
        text += line.trim_end();
        text.push('\n');
    }
    text
}

/// Such as `1 check` or `2 checks`.
pub(crate) fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// A sentence on the sections that are not executed, if there are any.
pub(crate) fn not_executed(sections: &[String]) -> Option<String> {
    (!sections.is_empty()).then(|| format!("Not executed: {}.", sections.join(", ")))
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
    let own = |domain: &RuntimeDomain| address.as_str().strip_prefix(domain.address_prefix());
    match RuntimeDomain::ALL.iter().find_map(own).and_then(|rest| rest.split_once('.')) {
        Some(("persistent-volume", name)) => format!("volume {name}"),
        Some(("generated-artifact", name)) => format!("artifact {name}"),
        Some((kind, name)) => format!("{kind} {name}"),
        None if address.as_str() == "runtime.range" => "range".to_owned(),
        None => address.to_string(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_cell_starts_under_its_heading_even_after_a_long_one() {
        let long = "x".repeat(WIDEST_COLUMN + 1);
        let rows = [["a", "short", "one"], ["b", &long, "two"], ["c", "tiny", &long]];
        let shown = table(["AT", "WHAT", "SEEN"], rows.map(|row| row.map(str::to_owned)));
        let expected = format!(
            "AT  WHAT   SEEN\na   short  one\nb   {long}\n           two\nc   tiny   {long}\n"
        );
        assert_eq!(shown, expected);
    }
}
