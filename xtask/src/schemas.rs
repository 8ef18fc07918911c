//! Publishes `schemas/` from the code, and checks that what is published is current.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use plumbline_contracts::Contract;

use crate::repo::{self, Repo};
use crate::setup::{self, Need};
use crate::shell::Run;

/// Each governed configuration, and the flags that select it.
const CONFIGURATIONS: [(&str, &str); 4] = [
    ("generic", "--backend libvirt --mode generic"),
    ("techvault-appliance", "--backend libvirt --mode techvault-appliance"),
    ("oci", "--backend oci"),
    ("in-process", "--backend in-process"),
];

/// The text of each generated file, by its path under `schemas/`.
type Files = BTreeMap<PathBuf, String>;

pub(crate) fn publish(repo: &Repo) -> Result<()> {
    setup::ensure(&[Need::Build])?;
    let files = generate(repo)?;
    write(&repo.root.join("schemas"), &files)?;
    eprintln!("Wrote {} files under schemas/.", files.len());
    Ok(())
}

pub(crate) fn check(repo: &Repo) -> Result<()> {
    let differences = differences(&repo.root.join("schemas"), &generate(repo)?)?;
    ensure!(
        differences.is_empty(),
        "schemas/ is not current:\n  {}\nRun `cargo xtask schemas`.",
        differences.join("\n  ")
    );
    Ok(())
}

fn generate(repo: &Repo) -> Result<Files> {
    let mut files = schemas()?;
    let binary = repo.build_all()?;
    for (name, flags) in CONFIGURATIONS {
        for (command, contract) in
            [("envelope", Contract::Envelope), ("manifest", Contract::Manifest)]
        {
            let json = with_no_settings(&binary, &format!("{flags} {command}"))?;
            contract
                .check(json.as_bytes())
                .with_context(|| format!("the {command} of {name} does not decode"))?;
            files.insert(format!("envelopes/{name}.{command}.json").into(), json);
        }
    }
    files.insert("openapi.json".into(), with_no_settings(&binary, "openapi")?);
    Ok(files)
}

fn schemas() -> Result<Files> {
    let mut files = Files::new();
    for contract in Contract::ALL {
        let text = serde_json::to_string_pretty(&contract.schema())? + "\n";
        files.insert(format!("{contract}.schema.json").into(), text);
    }
    Ok(files)
}

/// Runs the product where no variable or `plumbline.toml` of the developer's can change what it prints.
fn with_no_settings(binary: &Path, words: &str) -> Result<String> {
    let empty = tempfile::tempdir()?;
    let mut command = Command::new(binary);
    command.env_clear().env("HOME", empty.path()).current_dir(&empty);
    command.arg("--state").arg(empty.path().join("state")).args(words.split(' ')).read()
}

fn write(folder: &Path, files: &Files) -> Result<()> {
    // A fixture is not generated, so a misplaced one is left for its author to move.
    for stray in strays(folder, files)?.iter().filter(|path| !path.starts_with("fixtures")) {
        fs::remove_file(folder.join(stray))
            .with_context(|| format!("cannot remove {}", stray.display()))?;
    }
    files.iter().try_for_each(|(path, text)| repo::write(&folder.join(path), text))
}

fn differences(folder: &Path, files: &Files) -> Result<Vec<String>> {
    let changed = files.iter().filter_map(|(path, text)| match repo::read(&folder.join(path)) {
        Ok(published) if published == *text => None,
        Ok(_) => Some(format!("{} differs", path.display())),
        Err(_) => Some(format!("{} is missing", path.display())),
    });
    let strays =
        strays(folder, files)?.into_iter().map(|path| format!("{} is stray", path.display()));
    Ok(changed.chain(strays).collect())
}

fn strays(folder: &Path, files: &Files) -> Result<Vec<PathBuf>> {
    let mut found = repo::files(folder)?;
    found.retain(|path| !files.contains_key(path) && !is_fixture(path));
    Ok(found)
}

/// Whether `tests/it/fixtures.rs` reads this file.
fn is_fixture(path: &Path) -> bool {
    Contract::ALL.iter().any(|contract| path == Path::new(&format!("fixtures/{contract}.json")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reports_changed_missing_and_stray_files_until_they_are_republished() {
        let folder = tempfile::tempdir().unwrap();
        let files = schemas().unwrap();
        let folder = folder.path();
        write(folder, &files).unwrap();
        repo::write(&folder.join("fixtures/operation-status-v1.json"), "{}").unwrap();
        assert!(differences(folder, &files).unwrap().is_empty());

        repo::write(&folder.join("backend-manifest-v2.schema.json"), "{}").unwrap();
        fs::remove_file(folder.join("runtime-snapshot-v1.schema.json")).unwrap();
        repo::write(&folder.join("envelopes/old.json"), "{}").unwrap();
        repo::write(&folder.join("fixtures/no-such-contract.json"), "{}").unwrap();
        let misplaced = "fixtures/no-such-contract.json is stray";
        assert_eq!(
            differences(folder, &files).unwrap(),
            [
                "backend-manifest-v2.schema.json differs",
                "runtime-snapshot-v1.schema.json is missing",
                "envelopes/old.json is stray",
                misplaced,
            ]
        );

        write(folder, &files).unwrap();
        assert_eq!(differences(folder, &files).unwrap(), [misplaced]);
    }
}
