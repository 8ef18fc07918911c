//! The repository: where its files are, and how to run cargo in it.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result};
use cargo_metadata::{Metadata, MetadataCommand, Package, Target};
use walkdir::{DirEntry, WalkDir};

use crate::shell::{self, Run};

pub(crate) struct Repo {
    pub(crate) root: PathBuf,
    /// Cargo's target folder.
    pub(crate) target: PathBuf,
    /// The members of the workspace, without their dependency graph.
    pub(crate) workspace: Metadata,
}

impl Repo {
    /// The repository that this program was built from.
    pub(crate) fn this() -> Result<Self> {
        Self::at(&Path::new(env!("CARGO_MANIFEST_DIR")).join(".."))
    }

    pub(crate) fn at(root: &Path) -> Result<Self> {
        let workspace = MetadataCommand::new().current_dir(root).no_deps().exec()?;
        let root = workspace.workspace_root.clone().into();
        let target = workspace.target_directory.clone().into();
        Ok(Self { root, target, workspace })
    }

    /// A cargo command at the root. `words` are split at spaces.
    pub(crate) fn cargo(&self, words: &str) -> Command {
        let mut cargo = shell::command(&format!("cargo {words}"));
        cargo.current_dir(&self.root);
        // `cargo run` describes xtask in these, and build scripts that watch them would run again.
        for (name, _) in env::vars_os() {
            let text = name.to_string_lossy();
            if text.starts_with("CARGO_PKG_") || text.starts_with("CARGO_MANIFEST_") {
                cargo.env_remove(name);
            }
        }
        cargo
    }

    /// Builds what the tests build, so that no dependency is compiled twice, and returns the product's binary.
    pub(crate) fn build_all(&self) -> Result<PathBuf> {
        self.cargo("build --locked --workspace --all-targets").run()?;
        Ok(self.target.join("debug/plumbline"))
    }

    /// The binary that was `given`, or else a new release build.
    pub(crate) fn release_binary(&self, given: Option<&Path>) -> Result<PathBuf> {
        if let Some(given) = given {
            return Ok(std::path::absolute(given)?);
        }
        self.cargo("build --locked --release --package plumbline").run()?;
        Ok(self.target.join("release/plumbline"))
    }

    pub(crate) fn libraries(&self) -> impl Iterator<Item = &Package> {
        self.workspace.packages.iter().filter(|it| it.targets.iter().any(Target::is_lib))
    }

    /// The command that runs, as root, the tests of `profile` in the targets that `selection` names.
    pub(crate) fn nextest(&self, selection: &str, profile: &str) -> Result<Command> {
        let mut nextest =
            self.cargo(&format!("nextest run --locked {selection} --no-tests fail --profile"));
        nextest.arg(profile);
        if !shell::is_root() {
            // Cargo builds as the user, and starts each test through sudo, where no test can ask for a password.
            Command::new("sudo").arg("true").run()?;
            let runner = serde_json::to_string(&shell::sudo_prefix())?;
            nextest.arg("--config").arg(format!("target.'cfg(unix)'.runner={runner}"));
        }
        Ok(nextest)
    }

    /// xtask's own folder under the target folder.
    pub(crate) fn scratch(&self) -> Result<PathBuf> {
        let folder = self.target.join("xtask");
        fs::create_dir_all(&folder)
            .with_context(|| format!("cannot create {}", folder.display()))?;
        Ok(folder)
    }
}

/// The files under `folder`, sorted and relative to it, but for hidden ones and what tools leave behind.
pub(crate) fn files(folder: &Path) -> Result<Vec<PathBuf>> {
    if !folder.exists() {
        return Ok(Vec::new());
    }
    let mut found = Vec::new();
    let walk = WalkDir::new(folder).min_depth(1).sort_by_file_name();
    for entry in walk.into_iter().filter_entry(|it| !is_litter(it)) {
        let entry = entry?;
        if entry.file_type().is_file() {
            found.push(entry.path().strip_prefix(folder)?.to_owned());
        }
    }
    Ok(found)
}

fn is_litter(entry: &DirEntry) -> bool {
    let name = entry.file_name().to_string_lossy();
    let is_build_output = name == "target" && entry.path().with_file_name("Cargo.toml").exists();
    // Nix unpacks the dependencies' sources into the tree.
    let is_vendored = name == "cargo-vendor-dir";
    is_build_output
        || is_vendored
        || ["__pycache__", "mutants.out", "."].iter().any(|it| name.starts_with(it))
}

pub(crate) fn read(file: &Path) -> Result<String> {
    fs::read_to_string(file).with_context(|| format!("cannot read {}", file.display()))
}

/// Writes a file, and the folders above it.
pub(crate) fn write(file: &Path, text: &str) -> Result<()> {
    let written =
        file.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| fs::write(file, text));
    written.with_context(|| format!("cannot write {}", file.display()))
}
