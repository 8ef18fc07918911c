//! The flake and the table of prerequisites take from nixpkgs only names that were seen there.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::{Context, Result};
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::Value;

use super::tree::Tree;
use crate::flake::ATTRIBUTES;
use crate::repo;
use crate::setup::table::{PREREQUISITES, Prerequisite};

/// For each name, the file in which it was seen in each tree.
type Names = BTreeMap<String, BTreeMap<String, String>>;

#[derive(Deserialize)]
struct Seen {
    /// The revision of nixpkgs.
    checked_for: String,
    trees: BTreeMap<String, IgnoredAny>,
    attributes: Names,
    /// By the builder that takes them. The stand-in for nixpkgs holds the flake to these.
    arguments: BTreeMap<String, Names>,
}

pub(super) fn names_were_seen(tree: &Tree<'_>) -> Result<Vec<String>> {
    let root = &tree.repo.root;
    let seen: Seen = read_json(&root.join(ATTRIBUTES))?;
    let mut breaches = wrong_names(&repo::read(&root.join("flake.nix"))?, PREREQUISITES, &seen);
    breaches.extend(entries_without_a_source(&seen));

    let lock: Value = read_json(&root.join("flake.lock"))?;
    let pinned = lock["nodes"]["nixpkgs"]["locked"]["rev"].as_str();
    let pinned = pinned.context("flake.lock pins no revision of nixpkgs; run `nix flake lock`")?;
    if pinned != seen.checked_for {
        breaches.push(format!(
            "flake.lock pins nixpkgs {pinned}, but {ATTRIBUTES} was checked for {}; \
             look its names up again, and then change `checked_for`",
            seen.checked_for
        ));
    }
    Ok(breaches)
}

fn read_json<T: DeserializeOwned>(file: &Path) -> Result<T> {
    serde_json::from_str(&repo::read(file)?)
        .with_context(|| format!("cannot understand {}", file.display()))
}

fn wrong_names(flake: &str, table: &[Prerequisite], seen: &Seen) -> Vec<String> {
    let taken = names_in(flake);
    let attributes = table.iter().filter_map(|row| row.nix.attribute());
    let needed: BTreeSet<String> = attributes.map(|name| format!("pkgs.{name}")).collect();

    let lacking = needed.difference(&taken).map(|name| format!("flake.nix lacks {name}"));
    let unseen = needed.union(&taken).filter(|name| !seen.attributes.contains_key(*name));
    let unseen = unseen.map(|name| {
        format!("{name} is not in {ATTRIBUTES}; find it in nixpkgs' own files, and record where")
    });
    lacking.chain(unseen).collect()
}

fn names_in(flake: &str) -> BTreeSet<String> {
    let code = flake.lines().filter_map(|line| line.split('#').next());
    code.flat_map(|line| line.split(|it: char| !it.is_alphanumeric() && !"._-".contains(it)))
        .filter(|word| word.starts_with("pkgs.") || word.starts_with("lib."))
        .map(|name| name.trim_end_matches(".version").to_owned())
        .collect()
}

fn entries_without_a_source(seen: &Seen) -> Vec<String> {
    let is_source =
        |(tree, file): (&String, &String)| seen.trees.contains_key(tree) && !file.is_empty();
    let entries = seen.attributes.iter().chain(seen.arguments.values().flatten());
    entries
        .filter(|(_, files)| files.is_empty() || !files.iter().all(is_source))
        .map(|(name, _)| format!("{ATTRIBUTES} must give {name} a file in one of its `trees`"))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::setup::table::Nix;

    #[test]
    fn refuses_an_unseen_name_though_the_flake_and_the_table_agree_on_it() {
        let seen = serde_json::from_str(include_str!("../../../nix/attributes.json")).unwrap();
        let flake = include_str!("../../../flake.nix");
        assert_eq!(wrong_names(flake, PREREQUISITES, &seen), Vec::<String>::new());

        let flake = flake.replace("pkgs.chromium", "pkgs.chromium pkgs.mmdebstrap");
        let row = Prerequisite { nix: Nix::Full("mmdebstrap"), ..PREREQUISITES[0] };
        let breaches = wrong_names(&flake, &[PREREQUISITES, &[row]].concat(), &seen);
        let expected = "pkgs.mmdebstrap is not in nix/attributes.json";
        assert!(matches!(&breaches[..], [only] if only.starts_with(expected)), "{breaches:#?}");
    }
}
