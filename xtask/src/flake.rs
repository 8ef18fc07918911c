//! Evaluates the flake offline, against a stand-in for nixpkgs. Nothing is built.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::repo::{self, Repo};
use crate::setup::table::{NIX_ONLY, PREREQUISITES};
use crate::shell::{Run, as_root};

/// All that evaluation reads. Nix copies a flake's whole folder, so it must not be given the target folder.
const FILES: [&str; 4] = ["flake.nix", "flake.lock", "Cargo.toml", "Cargo.lock"];

pub(crate) fn check(repo: &Repo) -> Result<()> {
    with_copy(&repo.root, evaluate)
}

fn with_copy(root: &Path, work: impl FnOnce(&Path) -> Result<()>) -> Result<()> {
    let scratch = tempfile::Builder::new().prefix("plumbline-flake-").tempdir()?;
    let checked = lay_out(root, scratch.path()).and_then(|()| work(scratch.path()));
    // Nix ran as root, and its store is read-only.
    as_root("rm").arg("-rf").arg(scratch.path()).run()?;
    checked
}

fn lay_out(root: &Path, scratch: &Path) -> Result<()> {
    for file in FILES {
        repo::write(&scratch.join("flake").join(file), &repo::read(&root.join(file))?)?;
    }
    repo::write(&scratch.join("stub/flake.nix"), &repo::read(&root.join("nix/stub/flake.nix"))?)?;
    repo::write(&scratch.join("stub/attributes.json"), &serde_json::to_string(&attributes())?)?;
    repo::write(&scratch.join("registry.json"), r#"{"version": 2, "flakes": []}"#)
}

/// Each attribute that the stand-in offers, with the attributes inside it.
fn attributes() -> BTreeMap<&'static str, Vec<&'static str>> {
    let mut attributes = BTreeMap::<_, Vec<_>>::new();
    for path in PREREQUISITES.iter().map(|it| it.nixpkgs).chain(NIX_ONLY.iter().copied()) {
        let (parent, child) =
            path.split_once('.').map_or((path, None), |(parent, child)| (parent, Some(child)));
        attributes.entry(parent).or_default().extend(child);
    }
    attributes
}

fn evaluate(scratch: &Path) -> Result<()> {
    let flake = format!("path:{}/flake", scratch.display());
    let stub = format!("path:{}/stub", scratch.display());
    let with_stub = ["--override-input", "nixpkgs", &stub, "--no-write-lock-file"];

    let locked = nix(scratch).args(["flake", "metadata", &flake, "--no-update-lock-file"]).read();
    locked.context("flake.nix does not parse, or flake.lock does not lock its inputs")?;
    nix(scratch).args(["flake", "check", "--no-build", &flake]).args(with_stub).read()?;

    let shell = format!("{flake}#devShells.x86_64-linux.default");
    let closure =
        nix(scratch).args(["show-derivation", "--recursive", &shell]).args(with_stub).read()?;
    let is_absent = |name: &&str| !closure.contains(&format!("-{name}.drv\""));
    let absent: BTreeSet<_> = PREREQUISITES.iter().map(|it| it.nixpkgs).filter(is_absent).collect();
    ensure!(absent.is_empty(), "the flake's dev shell lacks {}", Vec::from_iter(absent).join(", "));
    eprintln!("The flake evaluates against a stand-in for nixpkgs. Nothing was built.");
    Ok(())
}

/// Nix with a store of its own, and no network: with a stale lock it would download despite `--offline`.
fn nix(scratch: &Path) -> Command {
    let settings = format!(
        "experimental-features = nix-command flakes\nsubstituters =\nbuild-users-group =\nflake-registry = {}",
        scratch.join("registry.json").display()
    );
    let mut nix = as_root("env");
    nix.arg(format!("NIX_CONFIG={settings}"))
        .arg(format!("XDG_CACHE_HOME={}", scratch.join("cache").display()));
    nix.args(["unshare", "--net", "nix", "--offline", "--store"]).arg(scratch.join("store"));
    nix
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn refuses_a_flake_that_is_broken_unlocked_or_incomplete() {
        let root = Repo::this().unwrap().root;
        for (from, to, reason) in [
            ("outputs =", "outputs", "does not parse"),
            ("nixos-26.05", "nixos-25.11", "does not lock its inputs"),
            ("pkgs.makeWrapper", "pkgs.makeWraper", "'makeWraper' missing"),
            ("developmentTools ++ hostTools", "developmentTools", "dev shell lacks dnsmasq"),
        ] {
            let error = with_copy(&root, |scratch| {
                let flake = scratch.join("flake/flake.nix");
                repo::write(&flake, &repo::read(&flake)?.replace(from, to))?;
                evaluate(scratch)
            });
            let error = format!("{:#}", error.unwrap_err());
            assert!(error.contains(reason), "{error}");
        }
    }
}
