//! Rules about single source files.

use anyhow::Result;

use super::tree::{Source, Tree};

const MAX_LINES: usize = 500;

/// The package that owns the commands and flags.
const COMMAND_LINE: &str = "plumbline";

/// Where the code meets libvirt, namespaces and the system calls of the agent.
const UNSAFE_EDGES: [&str; 4] = ["backend-libvirt/src", "fabric/src", "guest/src", "node/src"];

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
        if lines <= MAX_LINES {
            return None;
        }
        Some(format!("has {lines} lines, over {MAX_LINES}; split it into files with one job each"))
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
        if is_documented {
            return None;
        }
        Some(format!("does not open with `{opening}` and its job"))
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

/// A library's error carries a `Fix`, and only the command line knows which command or flag that is.
pub(super) fn command_line_hints(tree: &Tree<'_>) -> Result<Vec<String>> {
    let mut breaches = Vec::new();
    for package in tree.repo.libraries().filter(|it| it.name.as_str() != COMMAND_LINE) {
        let folder = package.manifest_path.with_file_name("src");
        let folder = folder.strip_prefix(&tree.repo.root)?;
        for source in tree.sources.iter().filter(|it| it.path.starts_with(folder)) {
            for hint in source.literals.iter().filter_map(|literal| hint_in(literal)) {
                let file = source.path.display();
                breaches
                    .push(format!("{file} names `{hint}`; attach a `Fix` to the error instead"));
            }
        }
    }
    Ok(breaches)
}

/// The first text in backticks that is a command of plumbline or a bare flag. Another program's flag follows its name.
fn hint_in(literal: &str) -> Option<&str> {
    let mut quoted = literal.split('`').skip(1).step_by(2);
    quoted.find(|text| text.starts_with("plumbline ") || is_flag(text))
}

fn is_flag(text: &str) -> bool {
    text.strip_prefix("--").is_some_and(|name| name.starts_with(char::is_alphabetic))
}
