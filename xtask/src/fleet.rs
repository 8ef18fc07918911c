//! The fleet's lane: the one build with Temporal's SDK, and the tests that need PostgreSQL or Temporal.

use std::process::Command;

use anyhow::{Context, Result};

use crate::repo::Repo;
use crate::shell::{Run, find_program};

pub(crate) const PACKAGES: &str =
    "--package plumbline --package plumbline-store --features plumbline/fleet";

/// Makes clippy the compiler of the workspace's crates. A `cargo clippy` would go through the SDK a second time.
fn linting(mut cargo: Command) -> Result<Command> {
    let clippy =
        find_program("clippy-driver").context("clippy-driver is not on the search path")?;
    cargo.env("RUSTC_WORKSPACE_WRAPPER", clippy).env("CLIPPY_ARGS", "-Dwarnings");
    Ok(cargo)
}

pub(crate) fn tests(repo: &Repo, profile: &str) -> Result<Command> {
    linting(repo.nextest(&format!("{PACKAGES} --test it"), profile)?)
}

/// Builds what [`tests`] runs.
pub(crate) fn build(repo: &Repo) -> Result<Command> {
    linting(repo.cargo(&format!("test --locked --no-run {PACKAGES} --test it")))
}

pub(crate) fn lane(repo: &Repo) -> Result<()> {
    let mut tests = tests(repo, "fleet")?;
    if std::env::var("PLUMBLINE_SWEEP").is_ok_and(|it| it == "all") {
        tests.args(["--ignore-default-filter", "--filterset", "test(fleet::)"]);
    }
    tests.run()?;
    linting(repo.cargo(&format!("test --locked --doc {PACKAGES} --package plumbline-fleet")))?.run()
}
