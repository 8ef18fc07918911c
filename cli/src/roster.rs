//! A class's roster, as a spreadsheet saves it.

use std::path::Path;

use csv::{ReaderBuilder, StringRecord};
use plumbline_contracts::printable;
use unicode_normalization::UnicodeNormalization;

use crate::failure::{Failure, Result};

const MOST_BYTES: u64 = 4 << 20;
const MOST_SEATS: usize = 1000;
const LONGEST_CELL: usize = 200;
/// A spreadsheet chooses by its user's country, or by the kind of file.
const DELIMITERS: [u8; 3] = *b",;\t";

/// One student, or one team.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct RosterEntry {
    pub(crate) name: String,
    /// What tells a student from a namesake.
    pub(crate) id: Option<String>,
    /// A team's students.
    pub(crate) members: Vec<RosterEntry>,
}

impl RosterEntry {
    /// Whether it is the one with this name and id. A roster may gain or lose its ids between two runs.
    pub(crate) fn is(&self, name: &str, id: Option<&str>) -> bool {
        match (&self.id, id) {
            (Some(own), Some(id)) => same(own, id),
            _ => same(&self.name, name),
        }
    }
}

pub(crate) fn same(one: &str, other: &str) -> bool {
    let folded = |text| letters(text).nfkc().flat_map(char::to_lowercase);
    folded(one).eq(folded(other))
}

/// With single spaces, and with accents in one form.
fn letters(cell: &str) -> impl Iterator<Item = char> {
    cell.split_whitespace().flat_map(|word| [" ", word]).skip(1).flat_map(str::chars).nfc()
}

fn tidy(cell: &str) -> String {
    letters(cell).collect()
}

pub(crate) fn read(file: &Path) -> Result<Vec<RosterEntry>> {
    let fault = |reason| Failure::usage(printable(&format!("{}: {reason}", file.display())));
    if file.metadata().is_ok_and(|it| it.len() > MOST_BYTES) {
        return Err(fault(format!("a roster has at most {} MiB", MOST_BYTES >> 20)));
    }
    if file
        .extension()
        .is_some_and(|it| ["xlsx", "xls", "ods", "numbers"].iter().any(|kind| it == *kind))
    {
        return Err(fault("it is a workbook; save it as CSV in UTF-8".to_owned()));
    }
    parse(&String::from_utf8_lossy(&crate::input::read_bytes(file)?)).map_err(fault)
}

/// Where each column is.
struct Columns {
    /// One, or the first and the last name.
    name: Vec<usize>,
    team: Option<usize>,
    id: Option<usize>,
}

impl Columns {
    fn of(header: &StringRecord) -> Option<Self> {
        let word = |cell: &str| cell.to_lowercase().replace(|it: char| !it.is_alphanumeric(), "");
        let words: Vec<_> = header.iter().map(word).collect();
        let find =
            |known: &[&str]| known.iter().find_map(|it| words.iter().position(|word| word == it));
        let parts =
            [find(&["firstname", "givenname"]), find(&["lastname", "surname", "familyname"])];
        let name = match find(&["name", "fullname", "student", "studentname"]) {
            Some(whole) => vec![whole],
            None => parts.into_iter().flatten().collect(),
        };
        let team = find(&["team"]);
        let id = find(&["email", "emailaddress", "id", "studentid"]);
        if name.is_empty() && team.is_none() { None } else { Some(Self { name, team, id }) }
    }
}

fn parse(text: &str) -> std::result::Result<Vec<RosterEntry>, String> {
    let table = |delimiter| {
        let mut builder = ReaderBuilder::new();
        builder.delimiter(delimiter).has_headers(false).flexible(true);
        // Text in memory cannot fail to be read.
        let mut rows = builder.from_reader(text.as_bytes()).into_records().flatten();
        // A title, or Excel's `sep=;`, may come before the header.
        let (header, columns) =
            rows.by_ref().take(5).find_map(|row| Some((row.len(), Columns::of(&row)?)))?;
        Some((header, columns, rows))
    };
    let (width, columns, rows) = DELIMITERS.into_iter().find_map(table).ok_or(
        "it has no header with a column `name`, `team`, or `first name` and `last name`; add one",
    )?;
    let mut holders = Vec::<RosterEntry>::new();
    let mut students = Vec::<(RosterEntry, u64)>::new();
    for row in rows.filter(|row| row.iter().any(|cell| !cell.trim().is_empty())) {
        let line = row.position().map_or(0, |at| at.record() + 1);
        if has_an_open_quote(text, &row) {
            return Err(format!("row {line} has a quote that is not closed"));
        }
        let (student, team) =
            entry(&row, &columns, width).map_err(|it| format!("row {line} {it}"))?;
        if !student.name.is_empty() {
            if let Some((_, first)) =
                students.iter().find(|(it, _)| it.is(&student.name, student.id.as_deref()))
            {
                let name = &student.name;
                return Err(format!(
                    "rows {first} and {line} are both `{name}`; remove one, or give each its own `email` or `id`"
                ));
            }
            students.push((student.clone(), line));
        }
        seat(&mut holders, student, team).map_err(|it| format!("row {line} {it}"))?;
        if holders.len() > MOST_SEATS || students.len() > 2 * MOST_SEATS {
            return Err(format!(
                "a class has at most {MOST_SEATS} seats, and twice as many students"
            ));
        }
    }
    if holders.is_empty() {
        Err("it names nobody below its header".to_owned())
    } else {
        Ok(holders)
    }
}

/// The reader lets such a quote swallow every later row, as one cell.
fn has_an_open_quote(text: &str, row: &StringRecord) -> bool {
    let last = row.iter().next_back().unwrap_or_default();
    last.trim().contains(['\n', '\r']) && text.ends_with(&format!("\"{last}"))
}

/// A row's student, who may have no name, and its team, which may be empty.
fn entry(
    row: &StringRecord,
    columns: &Columns,
    width: usize,
) -> std::result::Result<(RosterEntry, String), String> {
    if row.iter().skip(width).any(|cell| !cell.trim().is_empty()) {
        return Err("has more cells than the header; put a name with a comma in quotes".to_owned());
    }
    let raw = |at: &usize| row.get(*at).unwrap_or_default();
    let used = columns.name.iter().chain(&columns.team).chain(&columns.id);
    if used
        .map(raw)
        .any(|cell| cell.trim().contains(['\n', '\r']) || cell.chars().count() > LONGEST_CELL)
    {
        return Err(format!("has a cell with a line break, or over {LONGEST_CELL} characters"));
    }
    let cell = |at: &Option<usize>| tidy(at.as_ref().map_or("", raw));
    let name = tidy(&columns.name.iter().map(raw).collect::<Vec<_>>().join(" "));
    let id = Some(cell(&columns.id)).filter(|id| !id.is_empty());
    let team = cell(&columns.team);
    if name.is_empty() && team.is_empty() {
        return Err("has no name".to_owned());
    }
    if !name.is_empty() && name.chars().all(|it| it.is_ascii_punctuation() || it == ' ') {
        return Err(format!("has `{name}` for a name; remove it, or write a name"));
    }
    Ok((RosterEntry { name, id, members: Vec::new() }, team))
}

/// A student with no team gets a seat alone.
fn seat(
    holders: &mut Vec<RosterEntry>,
    student: RosterEntry,
    team: String,
) -> std::result::Result<(), String> {
    let clash = |name: &str| format!("makes `{name}` both a student and a team; rename the team");
    if team.is_empty() {
        if holders.iter().any(|it| !it.members.is_empty() && same(&it.name, &student.name)) {
            return Err(clash(&student.name));
        }
        holders.push(student);
        return Ok(());
    }
    match holders.iter_mut().find(|it| same(&it.name, &team)) {
        Some(other) if other.members.is_empty() => return Err(clash(&team)),
        Some(known) => known.members.push(student),
        None => holders.push(RosterEntry { name: team, id: None, members: vec![student] }),
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn names(text: &str) -> Vec<String> {
        parse(text).unwrap().into_iter().map(|it| it.name).collect()
    }

    #[test]
    fn a_roster_is_the_same_however_a_spreadsheet_saved_it() {
        for text in [
            "name\nZoë Ng\n\"Ruiz, Eva\"\n",
            "Name;E-Mail\r\nZoë Ng;z@example.org\r\nRuiz, Eva;e@example.org\r\n;\r\n",
            "sep=;\r\nNo;Full name\r\n1; Zoe\u{308}\u{a0}Ng \r\n2;\"Ruiz, Eva\"",
            "Networks 101,,\n,,\nFirst name,Last name,\nZoë,Ng,\n\"Ruiz,\",Eva,\n",
            "id\tstudent\r7\tZoë Ng\r8\tRuiz, Eva\r",
        ] {
            assert_eq!(names(text), ["Zoë Ng", "Ruiz, Eva"], "{text:?}");
        }
    }

    #[test]
    fn a_team_shares_a_seat_and_namesakes_do_not() {
        let text = "name,team,email\nA,Red,\nB,ｒed ,\nC,,c@example.org\nC,,d@example.org\n";
        assert_eq!(names(text), ["Red", "C", "C"]);
        assert_eq!(parse(text).unwrap()[0].members.len(), 2);
        assert_eq!(names("team\nRed\nBlue\n"), ["Red", "Blue"]);
    }

    #[test]
    fn a_row_that_would_be_lost_or_misread_is_named() {
        for (text, said) in [
            ("Ada\nGrace\n", "no header"),
            ("name\n", "nobody"),
            ("name\nAda\nada\n", "rows 2 and 3"),
            ("name\nRuiz, Eva\n", "row 2 has more cells"),
            ("name\n\"Ada\nGrace\nAlan\n", "row 2 has a quote"),
            ("name\n\"Ada\nGrace\"\n", "row 2 has a cell with a line break"),
            ("name,note\nAda,\"late\nGrace,\nAlan,\n", "quote"),
            ("name,email\n,a@example.org\n", "row 2 has no name"),
            ("```csv\nname\nAda\n```\n", "row 4 has ````` for a name"),
            ("name\n----\nAda\n", "row 2 has `----` for a name"),
            ("name,team\nRed,\nAda,Red\n", "both a student and a team"),
        ] {
            let error = parse(text).unwrap_err();
            assert!(error.contains(said), "{text:?}: {error}");
        }
    }
}
