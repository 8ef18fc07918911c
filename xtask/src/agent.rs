//! Keeps the guest agent's lockfile to the versions in the workspace's.

use std::path::Path;

use anyhow::Result;

use crate::repo::{self, Repo};
use crate::shell::Run;

const MANIFEST: &str = "guest/agent.toml";
const LOCK: &str = "guest/agent.lock";

/// Has cargo cut the workspace's lockfile down to what the agent needs.
pub(crate) fn pin(repo: &Repo) -> Result<()> {
    let folder = tempfile::tempdir()?;
    let manifest = folder.path().join("Cargo.toml");
    let lock = folder.path().join("Cargo.lock");
    repo::write(&manifest, &repo::read(&repo.root.join(MANIFEST))?)?;
    repo::write(&lock, &repo::read(&repo.root.join("Cargo.lock"))?)?;
    repo.cargo("update --quiet --workspace --manifest-path").arg(manifest).run()?;
    repo::write(&repo.root.join(LOCK), &repo::read(&lock)?)
}

/// Only the workspace's crates are vendored under Nix, and have their licences checked.
pub(crate) fn stray_pins(root: &Path) -> Result<Vec<String>> {
    let workspace = repo::read(&root.join("Cargo.lock"))?;
    let mut breaches = Vec::new();
    for entry in repo::read(&root.join(LOCK))?.split("[[package]]") {
        let field = |key: &str| entry.lines().find_map(|line| line.strip_prefix(key));
        if let (Some(name), Some(checksum)) = (field("name = "), field("checksum = "))
            && !workspace.contains(checksum)
        {
            breaches.push(format!(
                "{LOCK} pins {name} otherwise than Cargo.lock; run `cargo xtask pin-agent`"
            ));
        }
    }
    Ok(breaches)
}
