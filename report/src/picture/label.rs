//! The text of a switch or a machine, broken into lines. The font is monospaced, so a width is a count.

use plumbline_admission::Verdict;
use plumbline_contracts::printable;

use crate::topology::{Machine, Rule, RuleKind, Switch};

pub(super) const PAD: i32 = 10;
pub(super) const LINE: i32 = 17;
/// From the top of a label to the middle of its name.
pub(super) const HEAD: i32 = 18;
/// The room for the dot before an address.
pub(super) const DOT: i32 = 12;
/// The room for the verdict after a name.
const BADGE: i32 = 26;

const NAME_COLUMNS: usize = 44;
const SWITCH_COLUMNS: usize = 48;
const MACHINE_COLUMNS: usize = 30;
const SHARED_COLUMNS: usize = 42;

pub(super) struct Label {
    pub(super) name: Vec<String>,
    pub(super) verdict: Option<Verdict>,
    pub(super) lines: Vec<Line>,
}

pub(super) struct Line {
    pub(super) text: String,
    pub(super) role: Role,
    /// Whether it goes on from the line above.
    pub(super) continues: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Role {
    Fact,
    /// An address on the switch with this number.
    Nic(usize),
    /// A rule, with the number of the other switch and whether the traffic comes from it.
    Rule(RuleKind, Option<(usize, bool)>),
}

impl Label {
    fn new(name: &str, verdict: Option<Verdict>) -> Self {
        Self { name: wrap(name, NAME_COLUMNS), verdict, lines: Vec::new() }
    }

    pub(super) fn bare(name: &str) -> Self {
        Self::new(name, None)
    }

    pub(super) fn of_switch(switch: &Switch, number: impl Fn(&str) -> Option<usize>) -> Self {
        let mut label = Self::new(&switch.name, switch.verdict);
        switch.facts.iter().for_each(|fact| label.add(fact, Role::Fact, SWITCH_COLUMNS));
        for rule in &switch.rules {
            let peer = rule.peer.as_deref().and_then(&number).map(|peer| (peer, rule.inward));
            label.add(&rule.text(), Role::Rule(rule.kind, peer), SWITCH_COLUMNS);
        }
        label
    }

    pub(super) fn of_machine(machine: &Machine, number: impl Fn(&str) -> Option<usize>) -> Self {
        let mut label = Self::new(&machine.name, machine.verdict);
        let is_shared = machine.nics.len() > 1;
        let columns = if is_shared { SHARED_COLUMNS } else { MACHINE_COLUMNS };
        for (nic, switch) in machine.nics.iter().filter_map(|it| Some((it, number(&it.switch)?))) {
            let on = if is_shared { format!("on {}", nic.switch) } else { String::new() };
            label.add(&format!("{} {on}", nic.address), Role::Nic(switch), SWITCH_COLUMNS);
        }
        machine.facts.iter().for_each(|fact| label.add(fact, Role::Fact, columns));
        for rule @ Rule { kind, .. } in &machine.rules {
            label.add(&rule.text(), Role::Rule(*kind, None), columns);
        }
        label
    }

    fn add(&mut self, text: &str, role: Role, columns: usize) {
        let lines = wrap(text, columns).into_iter().enumerate();
        self.lines.extend(lines.map(|(i, text)| Line { text, role, continues: i > 0 }));
    }

    /// From its top to the middle of a line.
    pub(super) fn middle(&self, line: usize) -> i32 {
        HEAD + 3 + LINE * number(self.name.len() + line)
    }

    pub(super) fn height(&self) -> i32 {
        self.middle(self.lines.len()) - 2
    }

    pub(super) fn width(&self) -> i32 {
        let names = self.name.iter().map(|name| name_width(name) + BADGE);
        let lines = self.lines.iter().map(|line| line.indent() + text_width(&line.text));
        names.chain(lines).max().unwrap_or(0) + 2 * PAD
    }
}

impl Line {
    pub(super) fn indent(&self) -> i32 {
        match self.role {
            Role::Nic(_) => DOT,
            Role::Rule(..) if self.continues => DOT,
            _ => 0,
        }
    }
}

pub(super) fn number(count: usize) -> i32 {
    i32::try_from(count).unwrap_or(i32::MAX)
}

/// Common monospaced fonts advance by at most 0.61 of their size.
fn width(text: &str, size: i32) -> i32 {
    (number(columns(text)) * size * 61 + 99) / 100
}

pub(super) fn text_width(text: &str) -> i32 {
    width(text, 12)
}

pub(super) fn name_width(text: &str) -> i32 {
    width(text, 14)
}

/// Beyond the European scripts a character may be twice as wide.
fn columns(text: &str) -> usize {
    text.chars().map(|it| if it < '\u{530}' || it == '–' { 1 } else { 2 }).sum()
}

/// Breaks at spaces, and inside a word only if it is longer than a line.
fn wrap(text: &str, most: usize) -> Vec<String> {
    let mut lines = Vec::new();
    let mut line = String::new();
    for word in printable(text).replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}").split_whitespace() {
        if !line.is_empty() && columns(&line) + 1 + columns(word) > most {
            lines.push(std::mem::take(&mut line));
        } else if !line.is_empty() {
            line.push(' ');
        }
        for character in word.chars() {
            if columns(&line) >= most {
                lines.push(std::mem::take(&mut line));
            }
            line.push(character);
        }
    }
    lines.push(line);
    lines
}
