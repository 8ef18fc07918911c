//! A crate depends only on lower rungs, and the lowest rungs stay light. Tests may use anything.

use std::collections::BTreeSet;

use anyhow::Result;
use cargo_metadata::{DependencyKind, Package};

use super::tree::Tree;
use crate::shell::Run;

/// Each crate's folder, and its rung.
const LADDER: &[(&str, u8)] = &[
    ("contracts", 0),
    ("sdl", 1),
    ("projection", 1),
    ("exercise", 1),
    ("admission", 2),
    ("runtime", 3),
    ("store", 4),
    ("fabric", 4),
    ("guest", 4),
    ("report", 4),
    ("conformance", 5),
    ("node", 5),
    ("service", 5),
    ("backend-reference", 6),
    ("backend-libvirt", 6),
    ("builder", 6),
    (THIRD_PARTY, 6),
    ("control-plane", 7),
    ("fleet", 8),
    ("cli", 9),
    // Beside the ladder: nothing may depend on it.
    ("xtask", u8::MAX),
];

/// The example that shows that a backend needs nothing above the runtime.
const THIRD_PARTY: &str = "examples/third-party-backend";
const RUNTIME_RUNG: u8 = 3;

/// Families of crates. `sqlx` stands for `sqlx-core` too.
const LIBVIRT: &[&str] = &["virt", "libvirt"];
const ASYNC_SQL_HTTP: &[&str] = &[
    "tokio",
    "sqlx",
    "rusqlite",
    "libsqlite3",
    "postgres",
    "diesel",
    "mysql",
    "http",
    "hyper",
    "reqwest",
    "axum",
    "ureq",
    "curl",
];

pub(super) fn edges(tree: &Tree<'_>) -> Result<Vec<String>> {
    let members = &tree.repo.workspace.packages;
    let mut breaches = Vec::new();
    for package in members {
        let Some((folder, rung)) = place(tree, package) else {
            breaches.push(format!(
                "{} has no rung; give it one in xtask/src/policy/ladder.rs",
                package.name
            ));
            continue;
        };
        let ceiling = if folder == THIRD_PARTY { RUNTIME_RUNG + 1 } else { rung };
        let shipped =
            package.dependencies.iter().filter(|it| it.kind != DependencyKind::Development);
        let used =
            shipped.filter_map(|dependency| members.iter().find(|it| *it.name == dependency.name));
        for (other, _) in used.filter_map(|it| place(tree, it)).filter(|&(_, rung)| rung >= ceiling)
        {
            breaches
                .push(format!("{folder} depends on {other}, which is not below rung {ceiling}"));
        }
    }
    Ok(breaches)
}

pub(super) fn light_rungs(tree: &Tree<'_>) -> Result<Vec<String>> {
    let mut breaches = Vec::new();
    for package in &tree.repo.workspace.packages {
        let (folder, barred) = match place(tree, package) {
            Some((folder @ "xtask", _)) => (folder, LIBVIRT.to_vec()),
            Some((folder, rung)) if rung < RUNTIME_RUNG => {
                (folder, [LIBVIRT, ASYNC_SQL_HTTP].concat())
            }
            _ => continue,
        };
        let is_barred = |name: &String| {
            name.split(['-', '_']).next().is_some_and(|family| barred.contains(&family))
        };
        for name in pulled_in(tree, package)?.into_iter().filter(is_barred) {
            breaches.push(format!(
                "{folder} pulls in {name}; see `cargo tree -p {} -i {name}`",
                package.name
            ));
        }
    }
    Ok(breaches)
}

fn place(tree: &Tree<'_>, package: &Package) -> Option<(&'static str, u8)> {
    let folder = package.manifest_path.parent()?.strip_prefix(&tree.repo.root).ok()?;
    LADDER.iter().copied().find(|&(name, _)| folder == name)
}

/// All that a user of this crate alone would compile.
///
/// The metadata's graph will not do: there a dependency has every feature that any member asks of it.
fn pulled_in(tree: &Tree<'_>, package: &Package) -> Result<BTreeSet<String>> {
    let mut cargo = tree
        .repo
        .cargo("tree --locked --all-features --edges normal,build --prefix none --package");
    let lines = cargo.arg(package.name.as_str()).read()?;
    Ok(lines.lines().filter_map(|line| line.split(' ').next()).map(str::to_owned).collect())
}
