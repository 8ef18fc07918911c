//! Reads an inventory by taking values out of it. Whatever nobody takes is described, so nothing is dropped unseen.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::str::FromStr;

use serde_json::{Map, Value};

use super::table::{self, Machine, Verdict};

/// RAES's defaults for a word that was left out.
const UNSTATED: [&str; 4] = ["", "other", "unknown", "unspecified"];

/// For each field and verdict, the parts that have it. The empty text stands for the whole field.
pub(super) type Parts = BTreeMap<(String, Verdict), BTreeSet<String>>;

/// The verdicts on one node's inventory.
pub(super) struct Verdicts {
    pub(super) machine: Machine,
    pub(super) parts: RefCell<Parts>,
}

impl Verdicts {
    fn record(&self, path: &str, verdict: Verdict, words: Option<&str>) {
        let (field, below) = path.split_once('.').unwrap_or((path, ""));
        let part = match words {
            Some(words) => words.to_owned(),
            None if below.is_empty() => String::new(),
            None => format!("`{below:.80}`"),
        };
        self.parts.borrow_mut().entry((format!("{field:.80}"), verdict)).or_default().insert(part);
    }

    /// Records a `value` that nobody has taken.
    fn leave(&self, path: &str, value: &Value) {
        if !says_something(path, value) {
            return;
        }
        let verdict = table::verdict(path, self.machine);
        match value {
            Value::Object(members) if table::has_rows_below(path) => {
                members.iter().for_each(|(key, value)| self.leave(&join(path, key), value));
            }
            Value::Array(items) if verdict == Verdict::Described && table::has_rows_below(path) => {
                self.record(path, verdict, None);
                items.iter().for_each(|item| self.leave(path, item));
            }
            // A namespace of its own is what every machine has, though nothing checks it.
            _ if verdict == Verdict::Refused && value == "private" => {
                self.record(path, Verdict::Described, None);
            }
            _ if matches!(verdict, Verdict::Substituted | Verdict::Refused) => {
                self.record(path, verdict, None);
            }
            _ => self.record(path, Verdict::Described, None),
        }
    }
}

fn join(path: &str, key: &str) -> String {
    if path.is_empty() { key.to_owned() } else { format!("{path}.{key}") }
}

fn says_something(path: &str, value: &Value) -> bool {
    match value {
        _ if table::asks_for_nothing(path) => false,
        Value::Null | Value::Bool(false) => false,
        Value::String(text) => !UNSTATED.contains(&text.as_str()),
        Value::Array(items) => !items.is_empty(),
        Value::Object(members) => {
            members.iter().any(|(key, it)| says_something(&join(path, key), it))
        }
        _ => true,
    }
}

/// One object of an inventory. What is still in it when it is dropped is described.
pub(super) struct Fields<'a> {
    verdicts: &'a Verdicts,
    path: String,
    members: Map<String, Value>,
}

impl Drop for Fields<'_> {
    fn drop(&mut self) {
        for (key, value) in &self.members {
            self.verdicts.leave(&join(&self.path, key), value);
        }
    }
}

impl<'a> Fields<'a> {
    pub(super) fn new(verdicts: &'a Verdicts, members: Map<String, Value>) -> Self {
        Self { verdicts, path: String::new(), members }
    }

    fn inner(&self, key: &str, members: Map<String, Value>) -> Self {
        Self { verdicts: self.verdicts, path: join(&self.path, key), members }
    }

    fn verdict(&self, key: &str) -> Verdict {
        table::verdict(&join(&self.path, key), self.verdicts.machine)
    }

    /// Reads a value without taking it.
    pub(super) fn peek<T>(&self, key: &str, read: impl FnOnce(&Value) -> Option<T>) -> Option<T> {
        self.members.get(key).and_then(read)
    }

    /// Whether `key` asks for anything.
    pub(super) fn states(&self, key: &str) -> bool {
        self.members.get(key).is_some_and(|it| says_something(&join(&self.path, key), it))
    }

    /// Whether `key` is left out, or is one of these `words`.
    pub(super) fn is_unstated_or(&self, key: &str, words: &[&str]) -> bool {
        !self.states(key) || self.peek(key, word).is_some_and(|it| words.contains(&it.as_str()))
    }

    /// Takes a value that the caller will have checked, if this kind of machine can and `read` understands it.
    pub(super) fn take<T>(
        &mut self,
        key: &str,
        read: impl FnOnce(&Value) -> Option<T>,
    ) -> Option<T> {
        let verdict = self.verdict(key);
        if verdict > Verdict::Verified {
            return None;
        }
        let value = self.peek(key, read)?;
        self.members.remove(key);
        self.verdicts.record(&join(&self.path, key), verdict, None);
        Some(value)
    }

    /// Drops keys that say no more than others which were taken.
    pub(super) fn skip(&mut self, keys: &[&str]) {
        self.members.retain(|key, _| !keys.contains(&key.as_str()));
    }

    /// The object at `key`, which is empty if there is none.
    pub(super) fn object(&mut self, key: &str) -> Self {
        let members = self.peek(key, |value| value.as_object().cloned());
        if members.is_some() {
            self.members.remove(key);
        }
        self.inner(key, members.unwrap_or_default())
    }

    /// The entries of the list at `key`, if this kind of machine can do anything with them.
    pub(super) fn entries(&mut self, key: &str) -> Vec<Self> {
        if self.verdict(key) > Verdict::Verified {
            return Vec::new();
        }
        self.any_entries(key)
    }

    /// The same on any kind of machine.
    pub(super) fn any_entries(&mut self, key: &str) -> Vec<Self> {
        let Some(entries) = self.peek(key, list(|item| item.as_object().cloned())) else {
            return Vec::new();
        };
        self.members.remove(key);
        let entries: Vec<_> = entries;
        entries.into_iter().map(|members| self.inner(key, members)).collect()
    }

    /// Gives `verdict` to a part of this entry that `words` name.
    pub(super) fn remark(&self, verdict: Verdict, words: &str) {
        self.verdicts.record(&self.path, verdict, Some(words));
    }

    /// Gives up the whole entry, as one of those that `words` name.
    pub(super) fn give_up<T>(mut self, verdict: Verdict, words: &str) -> Option<T> {
        self.members.clear();
        self.remark(verdict, words);
        None
    }

    pub(super) fn describe<T>(self, words: &str) -> Option<T> {
        self.give_up(Verdict::Described, words)
    }
}

/// Text that is not empty.
pub(super) fn text(value: &Value) -> Option<String> {
    crate::spec::stated(value.as_str()?)
}

/// One of RAES's terms, which it takes in any case and with `-` for `_`.
pub(super) fn word(value: &Value) -> Option<String> {
    let word = value.as_str()?.to_ascii_lowercase().replace('-', "_");
    if UNSTATED.contains(&word.as_str()) { None } else { Some(word) }
}

pub(super) fn one_of(words: &[&str]) -> impl Fn(&Value) -> Option<String> {
    move |value| word(value).filter(|word| words.contains(&word.as_str()))
}

pub(super) fn parsed<T: FromStr>(value: &Value) -> Option<T> {
    match value {
        Value::Number(number) => number.to_string().parse().ok(),
        other => other.as_str()?.parse().ok(),
    }
}

/// A user's or a group's id. The kernel gives the highest ones a meaning of their own.
pub(super) fn id(value: &Value) -> Option<u32> {
    u32::try_from(parsed::<i32>(value)?).ok()
}

pub(super) fn yes(value: &Value) -> Option<()> {
    if value == true { Some(()) } else { None }
}

/// A list that is not empty, and of which `read` understands every item.
pub(super) fn list<T, C: FromIterator<T>>(
    read: impl Fn(&Value) -> Option<T>,
) -> impl Fn(&Value) -> Option<C> {
    move |value| value.as_array().filter(|items| !items.is_empty())?.iter().map(&read).collect()
}
