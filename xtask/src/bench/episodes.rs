//! Boots and resets, beside bare QEMU and virsh.

use anyhow::Result;

use super::{Bench, Target};
use crate::repo::Repo;

pub(super) fn measure(_repo: &Repo, _bench: &Bench<'_>, _rounds: u16) -> Result<Vec<Target>> {
    anyhow::bail!("not written yet")
}
