//! Single values: text, words from a list, integers, flags, sizes and times.

use super::{Conformer, Owner};
use crate::report::{code, one_of, quoted};
use crate::schema::{Choice, Form, Literal, Spelling, forms};
use crate::tree::{Meaning, Node, Value};
use crate::{duration, limits};

impl Conformer<'_> {
    /// What looks like a number stays as typed, so that `1.10` does not become `1.1`.
    pub(super) fn text(&mut self, node: &mut Node, owner: Owner<'_>) {
        match &mut node.value {
            Value::Scalar(_, Meaning::Text) | Value::Invalid => {}
            Value::Scalar(_, Meaning::Null) => {
                self.mismatch(node, owner, "text", "give it a value, in quotes if need be");
            }
            Value::Scalar(_, meaning) => {
                *meaning = Meaning::Text;
                let message = format!(
                    "{} takes text, and RAES refuses an unquoted number or boolean there",
                    quoted(owner.name)
                );
                let hint = "it is kept as typed; put quotes round it";
                self.report.warn(code::SPELLING, node.span, message, hint);
            }
            Value::List(_) | Value::Map(_) => {
                let hint = "put quotes round text that starts with `[` or `{`, or contains `: `";
                self.mismatch(node, owner, "text", hint);
            }
        }
    }

    pub(super) fn form(&mut self, node: &mut Node, form: &Form, owner: Owner<'_>) {
        self.text(node, owner);
        self.variable(node, form.takes_variables, owner);
        if node.text().is_some_and(|text| !(form.accepts)(text)) {
            let message = format!("{} is not {}", self.report.quote(node), form.noun);
            self.refuse(node, message, form.hint);
        }
    }

    fn variable(&mut self, node: &mut Node, allowed: bool, owner: Owner<'_>) {
        if !allowed && node.substitution.is_some() && !node.is_invalid() {
            let message = format!("{} cannot come from a variable", quoted(owner.name));
            self.report.error(code::VARIABLE, node.span, message, "write the value out");
            node.value = Value::Invalid;
        }
    }

    pub(super) fn choice(&mut self, node: &mut Node, choice: &Choice, owner: Owner<'_>) {
        self.variable(node, choice.takes_variables, owner);
        if node.is_invalid() {
            return;
        }
        let typed = node.typed().unwrap_or_default();
        if let Some(term) = choice.term(typed) {
            if !raes_accepts(choice.spelling, typed, term) {
                let message = format!("RAES refuses the spelling {}", self.report.quote(node));
                let hint = format!("it is read as `{term}`; write that");
                self.report.warn(code::SPELLING, node.span, message, hint);
            }
            if node.text() != Some(term) {
                node.set_text(term);
            }
        } else if choice.extensible && forms::is_extension(&typed.to_lowercase()) {
            node.set_text(&typed.to_lowercase());
        } else {
            let terms = choice.terms.iter().copied();
            let private = if choice.extensible { "; or `x-owner:term` for another" } else { "" };
            let all = format!("use {}{private}", one_of(terms.clone()));
            let hint = self.report.suggest(typed, terms, all);
            let message = format!("{} cannot be {}", quoted(owner.name), self.report.quote(node));
            self.refuse(node, message, &hint);
        }
    }

    pub(super) fn integer(&mut self, node: &mut Node, least: i64, most: i64, owner: Owner<'_>) {
        let range = least..=most;
        let digits = node.text().map(str::trim).filter(|text| !text.starts_with('+'));
        match node.integer().or_else(|| digits?.parse().ok()) {
            Some(value) if range.contains(&value) => set_meaning(node, Meaning::Integer(value)),
            _ => {
                let wanted = match most {
                    limits::INTEGER => format!("an integer of at least {least}"),
                    _ => format!("an integer from {least} to {most}"),
                };
                let is_range = node.text().is_some_and(|text| text.contains(['-', ',', ':']));
                let hint = if is_range {
                    "there are no ranges; list each number by itself"
                } else {
                    "write a whole number in that range"
                };
                self.mismatch(node, owner, &wanted, hint);
            }
        }
    }

    pub(super) fn flag(&mut self, node: &mut Node, owner: Owner<'_>) {
        let Some(flag) = node.typed().and_then(flag) else {
            return self.mismatch(node, owner, "true or false", "write `true` or `false`");
        };
        if node.integer().is_some() {
            let message = format!("RAES refuses a number for {}", quoted(owner.name));
            self.report.warn(code::SPELLING, node.span, message, format!("write `{flag}`"));
        }
        set_meaning(node, Meaning::Bool(flag));
    }

    pub(super) fn ram(&mut self, node: &mut Node) {
        let size = match node.integer() {
            Some(bytes) => (bytes > 0).then_some(forms::Size { bytes, assumed_unit: None }),
            None => node.text().and_then(forms::size),
        };
        let Some(size) = size else {
            let message = format!("{} is not a size", self.report.quote(node));
            return self.refuse(node, message, "write it like `512 MiB` or `1.5 GiB`");
        };
        if let Some(unit) = size.assumed_unit {
            let message = format!("RAES refuses a short unit of size; it is read as {unit}");
            self.report.warn(code::SPELLING, node.span, message, format!("write `{unit}`"));
        }
        set_meaning(node, Meaning::Integer(size.bytes));
    }

    pub(super) fn duration(&mut self, node: &mut Node, least: i64, owner: Owner<'_>) {
        let seconds = match node.meaning() {
            Some(Meaning::Integer(seconds)) => Some(seconds),
            Some(Meaning::Float(seconds)) => duration::seconds(&format!("{seconds}")),
            _ => node.text().and_then(duration::seconds),
        };
        match seconds {
            Some(seconds) if (least..=limits::COUNT).contains(&seconds) => {
                set_meaning(node, Meaning::Integer(seconds));
            }
            Some(_) => {
                let wanted = format!("a time from {least} s to 136 years");
                self.mismatch(node, owner, &wanted, "write a time in that range");
            }
            None => {
                let hint = "write it like `90`, `45 s`, `5 min` or `1h 30m`";
                self.mismatch(node, owner, "a time", hint);
            }
        }
    }

    pub(super) fn speed(&mut self, node: &mut Node, least: f64, owner: Owner<'_>) {
        let speed = match node.meaning() {
            Some(Meaning::Integer(speed)) => Some(speed as f64),
            Some(Meaning::Float(speed)) => Some(speed),
            _ => node.text().and_then(|text| text.trim().parse().ok()),
        };
        match speed {
            Some(speed) if speed.is_finite() && speed > 0.0 && speed >= least => {
                set_meaning(node, Meaning::Float(speed));
            }
            _ => {
                let wanted = match least {
                    0.0 => "a number above 0".into(),
                    _ => format!("a number of at least {least}"),
                };
                self.mismatch(node, owner, &wanted, "1 is real time, and 2 is twice as fast");
            }
        }
    }

    pub(super) fn literal(&mut self, node: &mut Node, literal: Literal, owner: Owner<'_>) {
        self.variable(node, false, owner);
        match (literal, node.meaning()) {
            _ if node.is_invalid() => {}
            (Literal::Flag, Some(Meaning::Bool(_)))
            | (Literal::Number, Some(Meaning::Integer(_) | Meaning::Float(_))) => {}
            (Literal::Flag, _) => {
                self.mismatch(node, owner, "true or false", "write `true` or `false`, unquoted");
            }
            (Literal::Number, _) => {
                self.mismatch(node, owner, "a number", "write a plain number, unquoted");
            }
        }
    }

    /// Where no type is known, a number that would be written back differently becomes text.
    pub(super) fn keep_lossy_number(&mut self, node: &mut Node, owner: Owner<'_>) {
        let rewritten = match node.meaning() {
            Some(Meaning::Integer(integer)) => integer.to_string(),
            Some(Meaning::Float(float)) => format!("{float:?}"),
            Some(Meaning::Inexact) => String::new(),
            _ => return,
        };
        if node.typed() != Some(&rewritten) {
            let message =
                format!("{} would change if it were read as a number", quoted(owner.name));
            let hint = "it is kept as text; put quotes round it, or write the plain number";
            self.report.warn(code::SPELLING, node.span, message, hint);
            set_meaning(node, Meaning::Text);
        }
    }
}

/// The words that RAES reads as true and false.
pub(crate) fn flag(text: &str) -> Option<bool> {
    let is_any = |words: [&str; 4]| words.iter().any(|word| text.trim().eq_ignore_ascii_case(word));
    if is_any(["true", "yes", "on", "1"]) {
        Some(true)
    } else if is_any(["false", "no", "off", "0"]) {
        Some(false)
    } else {
        None
    }
}

fn raes_accepts(spelling: Spelling, typed: &str, term: &str) -> bool {
    match spelling {
        Spelling::Exact => typed == term,
        Spelling::AnyCase => typed.eq_ignore_ascii_case(term),
        Spelling::AnyCaseOrHyphen => true,
    }
}

fn set_meaning(node: &mut Node, new: Meaning) {
    if let Value::Scalar(_, meaning) = &mut node.value {
        *meaning = new;
    }
}
