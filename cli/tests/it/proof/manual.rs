//! `docs/commands.md` is what `--help` prints.

use std::path::Path;
use std::process::Command;
use std::{env, fs};

use crate::user::Ran;

const OPENING: &str = "\
# Commands

What `--help` prints for each command. The options of `plumbline` itself go before or after any command, and are
shown once. This page is generated; see [development.md](development.md).
";

fn help(path: &[&str]) -> String {
    let mut command = Command::new(env!("CARGO_BIN_EXE_plumbline"));
    let output = command.args(path).arg("--help").env_clear().env("COLUMNS", "110").output();
    let text = Ran::from(output.unwrap()).exits(0).stdout;
    text.lines().map(|line| line.trim_end().to_owned() + "\n").collect()
}

fn is_heading(line: &str) -> bool {
    line.ends_with(':') && !line.starts_with(' ')
}

/// Appends the help of a command and of those below it, without the sections that are `shared`.
fn describe(path: &[&str], shared: &[&str], page: &mut String) {
    let (text, mut section) = (help(path), "");
    let (mut kept, mut commands) = (String::new(), Vec::new());
    for line in text.lines() {
        if !line.is_empty() && !line.starts_with(' ') {
            section = line;
        }
        if path.is_empty() || !shared.contains(&section) {
            kept += &format!("{line}\n");
        }
        let name = line.strip_prefix("  ").and_then(|rest| rest.split(' ').next());
        commands.extend(name.filter(|name| section == "Commands:" && !["", "help"].contains(name)));
    }
    let title = [&["plumbline"], path].concat().join(" ");
    *page += &format!("\n## `{title}`\n\n```text\n{}\n```\n", kept.trim_end());
    for name in commands {
        describe(&[path, &[name]].concat(), shared, page);
    }
}

#[test]
fn the_command_reference_is_current() {
    let (top, mut page) = (help(&[]), OPENING.to_owned());
    let is_shared = |line: &&str| is_heading(line) && !["Commands:", "Options:"].contains(line);
    describe(&[], &top.lines().filter(is_shared).collect::<Vec<_>>(), &mut page);
    assert!(page.contains("## `plumbline token create`"), "{page}");
    let file = Path::new(env!("CARGO_MANIFEST_DIR")).join("../docs/commands.md");
    if env::var_os("UPDATE_DOCS").is_some() {
        fs::write(&file, &page).unwrap();
    }
    assert!(
        fs::read_to_string(file).is_ok_and(|written| written == page),
        "docs/commands.md is stale; regenerate it with \
         `UPDATE_DOCS=1 cargo nextest run --workspace the_command_reference`"
    );
}
