//! Writes a table in nft's language.

use std::fmt;

/// The name of both tables.
pub(crate) const TABLE: &str = "plumbline";

/// The sets `host4` and `host6` hold the host's own addresses.
pub(crate) const HOST_SET: &str = "host";

#[derive(Default)]
pub(super) struct Table {
    body: String,
}

impl Table {
    pub(super) fn counter(&mut self, name: &str) {
        self.body += &format!("  counter {name} {{}}\n");
    }

    /// `shape` is what follows the name, such as `type ifname`.
    pub(super) fn set(&mut self, name: &str, shape: &str, elements: impl Iterator<Item = String>) {
        self.collection("set", name, shape, elements);
    }

    pub(super) fn map(&mut self, name: &str, shape: &str, elements: impl Iterator<Item = String>) {
        self.collection("map", name, shape, elements);
    }

    fn collection(
        &mut self,
        keyword: &str,
        name: &str,
        shape: &str,
        elements: impl Iterator<Item = String>,
    ) {
        let elements = elements.collect::<Vec<_>>().join(", ");
        let content =
            if elements.is_empty() { elements } else { format!("elements = {{ {elements} }}") };
        self.body += &format!("  {keyword} {name} {{ {shape}; {content} }}\n");
    }

    /// `rules` holds one rule to a line. A line that starts with `#` is a comment.
    pub(super) fn chain(&mut self, name: &str, rules: &str) {
        self.body += &format!("  chain {name} {{\n");
        for rule in rules.lines().map(str::trim).filter(|rule| !rule.is_empty()) {
            if !rule.starts_with('#') {
                self.body += &format!("    {rule}\n");
            }
        }
        self.body += "  }\n";
    }

    pub(super) fn script(&self, family: &str) -> String {
        format!("table {family} {TABLE} {{\n{}}}\n", self.body)
    }
}

pub(super) fn quoted(name: impl fmt::Display) -> String {
    format!("\"{name}\"")
}
