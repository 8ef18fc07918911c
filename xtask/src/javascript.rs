//! Lints the scripts of the server's pages.

use std::process::Command;

use anyhow::Result;

use crate::repo::{self, Repo};
use crate::shell::{Run, command};

const ESLINT: [&str; 3] = ["eslint@10.17.0", "@eslint/js@10.0.1", "globals@17.15.1"];

pub(crate) fn lint(repo: &Repo) -> Result<()> {
    let folder = repo.scratch()?.join("eslint");
    command("npm install --silent --ignore-scripts --prefix").arg(&folder).args(ESLINT).run()?;
    let modules = folder.join("node_modules");
    let mut scripts = repo::files(&repo.root)?;
    scripts.retain(|file| file.extension().is_some_and(|it| it == "js"));
    let mut eslint = Command::new(modules.join(".bin/eslint"));
    eslint
        .env("NODE_PATH", &modules)
        .arg("--max-warnings=0")
        .args(scripts)
        .current_dir(&repo.root)
        .run()
}
