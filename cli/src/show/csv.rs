//! CSV, in which a guest's or a roster's text stays text.

use plumbline_contracts::printable;
use plumbline_exercise::RunResult;

use crate::failure::Result;
use crate::terminal;

const HEADER: [&str; 6] = ["run", "at_ms", "kind", "name", "what", "detail"];

/// A row for each objective's verdict, and then for each moment.
pub(crate) fn of_run(result: &RunResult) -> String {
    let run = result.summary.number.to_string();
    let mut text = row(HEADER);
    for objective in &result.objectives {
        let at = objective.judged_at.map(|at| at.to_string()).unwrap_or_default();
        let standing = objective.standing.to_string();
        text += &row([run.as_str(), &at, "verdict", &objective.name, &standing, &objective.detail]);
    }
    for moment in &result.timeline {
        let at = moment.at.to_string();
        let kind = moment.kind.to_string();
        text += &row([run.as_str(), &at, &kind, &moment.name, &moment.what, &moment.detail]);
    }
    text
}

pub(crate) fn print(header: &[&str], rows: impl Iterator<Item = Vec<String>>) -> Result<()> {
    let rows = rows.map(|cells| row(cells.iter().map(String::as_str)));
    let text = row(header.iter().copied()) + &rows.collect::<String>();
    terminal::write(|out| out.write_all(text.as_bytes()))
}

fn row<'a>(cells: impl IntoIterator<Item = &'a str>) -> String {
    cells.into_iter().map(cell).collect::<Vec<_>>().join(",") + "\n"
}

/// A spreadsheet takes a cell for a formula by its first character, and in some countries splits cells at `;`.
fn cell(text: &str) -> String {
    let as_text = |part: &str| {
        let start = part.trim_start_matches(|it: char| it.is_whitespace() || it == '"');
        let is_formula = start.starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠']);
        if is_formula { format!("'{part}") } else { part.to_owned() }
    };
    let text = with_its_joiners(text).split(';').map(as_text).collect::<Vec<_>>().join(";");
    if text.contains([',', '"', ';']) { format!("\"{}\"", text.replace('"', "\"\"")) } else { text }
}

/// The printable form of `text`, but for the joiners with which Persian and Indic names are spelled.
fn with_its_joiners(text: &str) -> String {
    const JOINERS: [char; 2] = ['\u{200c}', '\u{200d}'];
    let part = |part: &str| {
        let letters = part.trim_end_matches(JOINERS);
        printable(letters) + &part[letters.len()..]
    };
    text.split_inclusive(JOINERS).map(part).collect()
}

#[cfg(test)]
mod tests {
    use super::cell;

    #[test]
    fn no_cell_is_a_formula_or_starts_another_cell_or_row() {
        assert_eq!(cell("plain text"), "plain text");
        assert_eq!(cell("a\u{200c}b"), "a\u{200c}b");
        assert_eq!(cell(" =1+1"), "' =1+1");
        assert_eq!(cell("a;@SUM(1)"), "\"a;'@SUM(1)\"");
        assert_eq!(cell("a\",=1"), "\"a\"\",=1\"");
        assert!(!cell("a\r\n=1\t\x1b").contains(char::is_control));
    }
}
