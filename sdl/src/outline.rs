//! What a scenario says of itself before its variables have values.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use crate::imports::read_at_most;
use crate::limits::{self, Budget};
use crate::report::Reporter;
use crate::tree::spells;
use crate::yaml;

/// A scenario's name, and the names of its variables. One that cannot be read, or has no variable, may have neither.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Outline {
    name: Option<String>,
    variables: BTreeSet<String>,
}

impl Outline {
    /// The outline of the scenario in a file.
    pub fn of_file(path: &Path) -> Self {
        read_at_most(path, limits::BYTES).map(|bytes| Self::of(&bytes)).unwrap_or_default()
    }

    /// The outline of the scenario in `bytes`.
    pub fn of(bytes: &[u8]) -> Self {
        // Parsing is a tenth of a large apply, and this is the second time.
        let may_spell_it = |it: &[u8]| it.eq_ignore_ascii_case(b"variables");
        let is_plain = !bytes.contains(&0) && !bytes.contains(&b'\\');
        if is_plain && !bytes.windows("variables".len()).any(may_spell_it) {
            return Self::default();
        }
        let Some(root) = yaml::read("", bytes, &mut Budget::default(), &mut Reporter::default())
        else {
            return Self::default();
        };
        let section = |name| root.entries().iter().find(|entry| spells(&entry.key, name));
        let declarations = section("variables").into_iter().flat_map(|it| it.node.entries());
        Self {
            name: section("name").and_then(|it| it.node.text()).map(str::to_owned),
            variables: declarations.map(|entry| entry.key.to_string()).collect(),
        }
    }

    /// Its `name`.
    pub fn name(&self) -> Option<&str> {
        self.name.as_deref()
    }

    /// Whether it has a variable that is not among those `given`.
    pub fn has_others_than(&self, given: &BTreeMap<String, String>) -> bool {
        self.variables.iter().any(|name| !given.contains_key(name))
    }

    /// The values from an `earlier` reading that still hold: the scenario declares them, and none is `given` anew.
    pub fn kept(
        &self,
        mut earlier: BTreeMap<String, String>,
        given: &BTreeMap<String, String>,
    ) -> BTreeMap<String, String> {
        earlier.retain(|name, _| self.variables.contains(name) && !given.contains_key(name));
        earlier
    }
}
