//! The lane that holds pages and attestations against programs that are not ours.

use anyhow::Result;

use crate::repo::Repo;

pub(crate) fn lane(_repo: &Repo) -> Result<()> {
    anyhow::bail!("not written yet")
}
