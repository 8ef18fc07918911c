//! The cases for a backend that forks. One that can run commands is also held to what they have left in its machines.

use serde_json::Value;

use crate::lab::{Lab, Result, require};
use crate::outcome::Case;
use crate::scenario::{self, FILE, FIRST, SECOND};
use crate::skips::applies;

/// A file that no plan names, so that only a command can tell what has become of it.
const MARK: &str = "/conformance-mark";

async fn mark(lab: &Lab, instance: &str, text: &str) -> Result {
    if lab.backend().access().is_some() {
        lab.shell_in(instance, &format!("echo {text} >{MARK}")).await?;
    }
    Ok(())
}

async fn has_mark(lab: &Lab, instance: &str, text: &str, otherwise: &str) -> Result {
    if lab.backend().access().is_none() {
        return Ok(());
    }
    require(lab.shell_in(instance, &format!("cat {MARK} || true")).await? == text, otherwise)
}

pub(crate) async fn fork(parent: &Lab) -> Result {
    let fork = &parent.of_the_fork();
    mark(parent, FIRST, "parent").await?;
    // Admission then holds the fork, and each reset of it, to this drift.
    if applies(parent, Case::FileDrift) {
        parent.shell(&format!("echo defaced >{FILE}")).await?;
    }
    let mut forks = [fork.range().await?];
    for result in parent.range().await?.fork(&parent.binding, None, &mut forks).await? {
        result?;
    }
    drop(forks);
    let is_alike = fork.stored().await?.allocations == parent.stored().await?.allocations;
    require(is_alike, "the fork has other addresses")?;
    has_mark(fork, FIRST, "parent", "the fork lacks what was done in its parent").await?;
    mark(fork, FIRST, "fork").await?;
    has_mark(parent, FIRST, "parent", "what was done in the fork has reached its parent").await
}

pub(crate) async fn outlives_its_parent(fork: &Lab, base: &Value) -> Result {
    has_mark(fork, FIRST, "fork", "the fork has changed with its parent's end").await?;
    fork.range().await?.reset(&fork.binding, None).await?;
    has_mark(fork, FIRST, "parent", "a reset does not return the fork to its start").await?;
    require(fork.apply(base).await?.changes == 0, "its parent's scenario changes the fork")?;
    fork.verified().await.map(drop)
}

pub(crate) async fn instance_reset(lab: &Lab) -> Result {
    lab.apply(&scenario::of(lab.envelope(), &[FIRST, SECOND], "one")).await?;
    mark(lab, FIRST, "before").await?;
    lab.range().await?.checkpoint(&lab.binding, None).await?;
    for instance in [FIRST, SECOND] {
        mark(lab, instance, "after").await?;
    }
    lab.range().await?.reset_instance(&lab.binding, None, &FIRST.parse()?).await?;
    has_mark(lab, FIRST, "before", "the machine has not gone back").await?;
    has_mark(lab, SECOND, "after", "another machine has changed").await?;
    lab.verified().await.map(drop)
}
