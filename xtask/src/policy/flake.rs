//! The flake takes from nixpkgs exactly what the table of prerequisites lists.

use std::collections::BTreeSet;

use anyhow::Result;

use super::Tree;
use crate::repo;
use crate::setup::table::{NIX_ONLY, PREREQUISITES};

pub(super) fn matches_prerequisites(tree: &Tree<'_>) -> Result<Vec<String>> {
    let flake = repo::read(&tree.repo.root.join("flake.nix"))?;
    let code = flake.lines().filter_map(|line| line.split('#').next());
    let words: BTreeSet<&str> = code
        .flat_map(|line| line.split(|it: char| !it.is_alphanumeric() && !"._-".contains(it)))
        .collect();
    let taken: BTreeSet<&str> = words
        .iter()
        .filter_map(|it| it.strip_prefix("pkgs."))
        .map(|it| it.trim_end_matches(".version"))
        .collect();
    let listed: BTreeSet<&str> =
        PREREQUISITES.iter().map(|it| it.nixpkgs).chain(NIX_ONLY.iter().copied()).collect();

    let lacking = listed.difference(&taken).map(|name| format!("flake.nix lacks pkgs.{name}"));
    let unlisted = taken
        .difference(&listed)
        .map(|name| format!("pkgs.{name} is not in xtask/src/setup/table.rs"));
    let settings = PREREQUISITES.iter().filter_map(|it| it.probe.setting());
    let unset = settings
        .filter(|name| !words.contains(name))
        .map(|name| format!("flake.nix does not set {name}"));
    Ok(lacking.chain(unlisted).chain(unset).collect())
}
