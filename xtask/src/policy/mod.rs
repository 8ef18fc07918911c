//! The repository's rules. Each is a function from the tree to the ways in which the tree breaks it.

mod dependencies;
mod flake;
mod ladder;
mod sources;
#[cfg(test)]
mod tests;
mod tree;

use anyhow::{Result, ensure};
use cargo_metadata::MetadataCommand;

use self::tree::Tree;
use crate::agent;
use crate::repo::Repo;
use crate::shell::Run;

type Rule = fn(&Tree<'_>) -> Result<Vec<String>>;

const RULES: &[(&str, Rule)] = &[
    ("ladder", ladder::edges),
    ("light-rungs", ladder::light_rungs),
    ("file-length", sources::length),
    ("module-doc", sources::module_docs),
    ("unsafe", sources::unsafe_code),
    ("hints", sources::command_line_hints),
    ("agent-lock", |tree| agent::stray_pins(&tree.repo.root)),
    ("licences", dependencies::licences),
    ("unused-dependencies", dependencies::unused),
    ("flake", flake::names_were_seen),
];

pub(crate) fn check(repo: &Repo) -> Result<()> {
    let breaches = breaches(repo)?;
    ensure!(breaches.is_empty(), "the repository breaks its policy:\n  {}", breaches.join("\n  "));
    eprintln!("All {} rules of the policy hold.", RULES.len());
    Ok(())
}

fn breaches(repo: &Repo) -> Result<Vec<String>> {
    let metadata = repo
        .cargo("metadata --format-version 1 --locked --all-features --filter-platform host-tuple")
        .read()?;
    let tree = Tree {
        repo,
        resolved: MetadataCommand::parse(metadata)?,
        sources: tree::load(&repo.root)?,
    };
    let mut breaches = Vec::new();
    for (name, rule) in RULES {
        breaches.extend(rule(&tree)?.into_iter().map(|breach| format!("{name}: {breach}")));
    }
    Ok(breaches)
}
