//! Rules about single source files.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow};
use proc_macro2::{TokenStream, TokenTree};

use super::Tree;
use crate::repo;

const MAX_LINES: usize = 500;

/// Where the code meets libvirt, namespaces and the system calls of the agent.
const UNSAFE_EDGES: [&str; 4] = ["backend-libvirt/src", "fabric/src", "guest/src", "node/src"];

/// A hand-written source file.
pub(super) struct Source {
    /// Relative to the repository.
    pub(super) path: PathBuf,
    pub(super) text: String,
    /// Rust's identifiers and punctuation in order, without comments and literals. Empty for other languages.
    words: Vec<String>,
}

impl Source {
    fn language(&self) -> &str {
        self.path.extension().and_then(|it| it.to_str()).unwrap_or_default()
    }

    fn says(&self, phrase: &[&str]) -> bool {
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
        let mut source = Source { path, text: String::new(), words: Vec::new() };
        if !["rs", "py", "nix", "sh", "sql"].contains(&source.language()) {
            continue;
        }
        source.text = repo::read(&root.join(&source.path))?;
        if source.language() == "rs" {
            let tokens = source
                .text
                .parse()
                .map_err(|error| anyhow!("{}: {error}", source.path.display()))?;
            flatten(tokens, &mut source.words);
        }
        sources.push(source);
    }
    Ok(sources)
}

fn flatten(tokens: TokenStream, words: &mut Vec<String>) {
    for token in tokens {
        match token {
            TokenTree::Group(group) => flatten(group.stream(), words),
            TokenTree::Literal(_) => {}
            word => words.push(word.to_string()),
        }
    }
}

fn each_source(tree: &Tree<'_>, breach: impl Fn(&Source) -> Option<String>) -> Result<Vec<String>> {
    Ok(tree
        .sources
        .iter()
        .filter_map(|it| Some(format!("{} {}", it.path.display(), breach(it)?)))
        .collect())
}

pub(super) fn length(tree: &Tree<'_>) -> Result<Vec<String>> {
    each_source(tree, |source| {
        let lines = source.text.lines().count();
        (lines > MAX_LINES)
            .then(|| format!("has {lines} lines, over {MAX_LINES}; split it at a seam"))
    })
}

pub(super) fn module_docs(tree: &Tree<'_>) -> Result<Vec<String>> {
    each_source(tree, |source| {
        let opening = match source.language() {
            "rs" => "//!",
            "py" => "\"\"\"",
            "sql" => "--",
            _ => "#",
        };
        let first = source.text.lines().find(|line| !line.starts_with("#!")).unwrap_or_default();
        let is_documented =
            first.strip_prefix(opening).is_some_and(|words| !words.trim().is_empty());
        (!is_documented).then(|| format!("does not open with `{opening}` and its job"))
    })
}

pub(super) fn unsafe_code(tree: &Tree<'_>) -> Result<Vec<String>> {
    each_source(tree, |source| {
        let breach = if !source.says(&["unsafe"]) && !source.says(&["allow", "unsafe_code"]) {
            return None;
        } else if !UNSAFE_EDGES.iter().any(|edge| source.path.starts_with(edge)) {
            format!("has or allows unsafe code, which belongs only in {}", UNSAFE_EDGES.join(", "))
        } else if !source.says(&["#", "!", "allow", "unsafe_code"]) {
            "has unsafe code, and does not itself say `#![allow(unsafe_code)]`".to_owned()
        } else {
            return None;
        };
        Some(breach)
    })
}
