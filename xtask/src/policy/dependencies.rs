//! Rules about what the workspace depends on.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use cargo_metadata::{Dependency, DependencyKind, Package};
use spdx::{Expression, ParseMode};

use super::tree::Tree;

const PERMISSIVE: &[&str] = &[
    "0BSD",
    "Apache-2.0",
    "BSD-2-Clause",
    "BSD-3-Clause",
    "BSL-1.0",
    "CC0-1.0",
    "ISC",
    "MIT",
    "MIT-0",
    "Unicode-3.0",
    "Unlicense",
    "Zlib",
];

/// libvirt's bindings are under libvirt's own licence. Temporal's SDK brings `option-ext`.
const EXCEPTIONS: &[(&str, &str)] =
    &[("virt", "LGPL-2.1"), ("virt-sys", "LGPL-2.1"), ("option-ext", "MPL-2.0")];

/// Temporal's crates name their licence only in a file.
fn is_temporal_under_mit(package: &Package) -> bool {
    let text = || package.license_file().and_then(|file| std::fs::read_to_string(file).ok());
    package.name.starts_with("temporalio-")
        && text().is_some_and(|text| text.starts_with("The MIT License"))
}

pub(super) fn licences(tree: &Tree<'_>) -> Result<Vec<String>> {
    let breach = |package: &Package| {
        let licence = package.license.as_deref().unwrap_or("no stated licence");
        let is_excepted = EXCEPTIONS.contains(&(package.name.as_str(), licence))
            || is_temporal_under_mit(package);
        if is_excepted || is_permissive(licence) {
            return None;
        }
        Some(format!("{} {} is under {licence}", package.name, package.version))
    };
    Ok(tree.resolved.packages.iter().filter_map(breach).collect())
}

fn is_permissive(licence: &str) -> bool {
    Expression::parse_mode(licence, ParseMode::LAX).is_ok_and(|it| {
        it.evaluate(|term| term.license.id().is_some_and(|id| PERMISSIVE.contains(&id.name)))
    })
}

pub(super) fn unused(tree: &Tree<'_>) -> Result<Vec<String>> {
    let mut breaches = Vec::new();
    for package in &tree.repo.workspace.packages {
        let folder = package
            .manifest_path
            .parent()
            .context("a manifest is in a folder")?
            .strip_prefix(&tree.repo.root)?;
        let sources: Vec<_> =
            tree.sources.iter().filter(|it| it.path.starts_with(folder)).collect();
        let shipped = sources.iter().filter(|it| {
            !["tests", "benches", "examples"]
                .iter()
                .any(|sub| it.path.starts_with(folder.join(sub)))
        });
        let used: BTreeSet<&str> = shipped.flat_map(|it| it.path_roots()).collect();

        for dependency in
            package.dependencies.iter().filter(|it| !is_only_for_features(package, it))
        {
            let name = name_in_code(tree, dependency);
            let is_used = match dependency.kind {
                // The text is searched, because a doc test is a comment.
                DependencyKind::Development => sources.iter().any(|it| {
                    it.text.contains(&format!("{name}::")) || it.path_roots().contains(&*name)
                }),
                _ => used.contains(&*name),
            };
            if !is_used {
                breaches.push(format!(
                    "{folder} does not use its {} dependency {}",
                    dependency.kind, dependency.name
                ));
            }
        }
    }
    Ok(breaches)
}

/// Whether `[package.metadata.xtask] only-for-features` says that the dependency is listed just to turn a feature on.
fn is_only_for_features(package: &Package, dependency: &Dependency) -> bool {
    let names = package.metadata["xtask"]["only-for-features"].as_array();
    names.is_some_and(|names| names.iter().any(|name| *name == dependency.name))
}

fn name_in_code(tree: &Tree<'_>, dependency: &Dependency) -> String {
    let packages = tree.resolved.packages.iter().filter(|it| *it.name == dependency.name);
    let library = packages.flat_map(|it| &it.targets).find(|it| it.is_lib() || it.is_proc_macro());
    dependency
        .rename
        .as_ref()
        .or(library.map(|it| &it.name))
        .unwrap_or(&dependency.name)
        .replace('-', "_")
}
