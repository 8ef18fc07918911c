//! Replays the falsification matrix, and keeps one content-addressed capture of it under `evidence/`.

mod capture;
#[cfg(test)]
mod tests;

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use plumbline_admission::Rule;
use sha2::{Digest, Sha256};

use self::capture::{Capture, Cell};
use crate::repo::{self, Repo};
use crate::setup::{self, Need};
use crate::shell::Run;

pub(crate) fn publish(repo: &Repo) -> Result<()> {
    setup::ensure(&[Need::Build, Need::Checks])?;
    let name = write(&repo.root.join("evidence"), &replay(repo)?)?;
    eprintln!("Published evidence/{name}");
    Ok(())
}

pub(crate) fn check(repo: &Repo) -> Result<()> {
    let fresh = replay(repo)?;
    compare(&repo.root.join("evidence"), &fresh)
        .context("evidence/ is not current (if the change is meant, run `cargo xtask evidence`)")
}

fn replay(repo: &Repo) -> Result<Capture> {
    let folder = tempfile::tempdir()?;
    // `--workspace` selects the features of the other steps, so nothing is compiled again.
    repo.cargo(
        "nextest run --locked --workspace --test matrix --no-tests fail --status-level fail",
    )
    .env("PLUMBLINE_EVIDENCE_DIR", folder.path())
    .run()?;
    let rules: Vec<_> = Rule::ALL.iter().map(|rule| (rule.id(), rule.summary())).collect();
    Capture::new(&rules, cells(folder.path())?)
}

fn cells(folder: &Path) -> Result<Vec<Cell>> {
    let mut cells = Vec::new();
    for file in repo::files(folder)? {
        let written: Vec<Cell> = serde_json::from_str(&repo::read(&folder.join(&file))?)
            .with_context(|| {
                format!("the matrix wrote {}, which is no list of cells", file.display())
            })?;
        cells.extend(written);
    }
    Ok(cells)
}

fn file_name(text: &str) -> String {
    format!("sha256-{}.json", hex::encode(Sha256::digest(text)))
}

/// Replaces the folder's content with this capture, and returns its file name.
fn write(folder: &Path, capture: &Capture) -> Result<String> {
    let text = serde_json::to_string_pretty(capture)? + "\n";
    let name = file_name(&text);
    repo::write(&folder.join(&name), &text)?;
    for old in repo::files(folder)?.iter().filter(|file| file.as_os_str() != name.as_str()) {
        fs::remove_file(folder.join(old))
            .with_context(|| format!("cannot remove {}", old.display()))?;
    }
    Ok(name)
}

fn compare(folder: &Path, fresh: &Capture) -> Result<()> {
    let files = repo::files(folder)?;
    let [file] = &files[..] else { bail!("it holds {} files, and not one capture", files.len()) };
    let text = repo::read(&folder.join(file))?;
    ensure!(
        file.as_os_str() == file_name(&text).as_str(),
        "{} is not named for its content",
        file.display()
    );
    let published: Capture = serde_json::from_str(&text).context("the capture does not decode")?;
    let differences = published.differences(fresh);
    ensure!(differences.is_empty(), "\n  {}", differences.join("\n  "));
    Ok(())
}
