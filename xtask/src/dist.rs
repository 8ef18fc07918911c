//! Builds the Debian package.

use anyhow::Result;

use crate::repo::Repo;

#[derive(clap::Args)]
pub(crate) struct Options {}

pub(crate) fn run(_repo: &Repo, _options: &Options) -> Result<()> {
    anyhow::bail!("not written yet")
}
