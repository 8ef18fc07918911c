//! The repository as the rules see it.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow};
use cargo_metadata::Metadata;
use proc_macro2::{Delimiter, Group, TokenStream, TokenTree};

use crate::repo::{self, Repo};

/// What the rules look at.
pub(super) struct Tree<'a> {
    pub(super) repo: &'a Repo,
    /// Every package that a build on this platform can use.
    pub(super) resolved: Metadata,
    pub(super) sources: Vec<Source>,
}

/// A hand-written source file.
pub(super) struct Source {
    /// Relative to the repository.
    pub(super) path: PathBuf,
    pub(super) text: String,
    /// Rust's identifiers and punctuation in order, without comments and literals. Empty for other languages.
    words: Vec<String>,
    /// Rust's literals as they are written, without doc comments.
    pub(super) literals: Vec<String>,
}

impl Source {
    pub(super) fn language(&self) -> &str {
        self.path.extension().and_then(|it| it.to_str()).unwrap_or_default()
    }

    pub(super) fn says(&self, phrase: &[&str]) -> bool {
        self.words.windows(phrase.len()).any(|words| words == phrase)
    }

    /// The names that begin a path or are imported whole, among which are all the crates that the file uses.
    pub(super) fn path_roots(&self) -> BTreeSet<&str> {
        let word = |index: usize| self.words.get(index).map_or("", String::as_str);
        let is_root = |&index: &usize| {
            let before = word(index.wrapping_sub(1));
            let is_inner = before == ":"
                && word(index.wrapping_sub(2)) == ":"
                && word(index.wrapping_sub(3)) == "crate";
            ["use", "crate"].contains(&before)
                || (!is_inner && word(index + 1) == ":" && word(index + 2) == ":")
        };
        (0..self.words.len()).filter(is_root).map(word).collect()
    }
}

pub(super) fn load(root: &Path) -> Result<Vec<Source>> {
    let mut sources = Vec::new();
    for path in repo::files(root)? {
        let mut source =
            Source { path, text: String::new(), words: Vec::new(), literals: Vec::new() };
        if !["rs", "py", "nix", "sh", "sql"].contains(&source.language()) {
            continue;
        }
        source.text = repo::read(&root.join(&source.path))?;
        if source.language() == "rs" {
            let tokens = source
                .text
                .parse()
                .map_err(|error| anyhow!("{}: {error}", source.path.display()))?;
            flatten(tokens, &mut source);
        }
        sources.push(source);
    }
    Ok(sources)
}

fn flatten(tokens: TokenStream, source: &mut Source) {
    for token in tokens {
        match token {
            TokenTree::Group(group) if is_doc_comment(&group) => {}
            TokenTree::Group(group) => flatten(group.stream(), source),
            TokenTree::Literal(literal) => source.literals.push(literal.to_string()),
            word => source.words.push(word.to_string()),
        }
    }
}

/// The parser turns one into `#[doc = "..."]`.
fn is_doc_comment(group: &Group) -> bool {
    let opening: Vec<String> =
        group.stream().into_iter().take(2).map(|it| it.to_string()).collect();
    group.delimiter() == Delimiter::Bracket && opening == ["doc", "="]
}
