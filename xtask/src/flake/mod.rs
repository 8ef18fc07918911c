//! Evaluates the flake offline, against a stand-in for nixpkgs. Nothing is built.

mod outputs;

use std::collections::BTreeMap;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use self::outputs::Outputs;
use crate::repo::{self, Repo};
use crate::shell::{Run, as_root};

/// The names that were seen in nixpkgs. The stand-in has these and no others.
pub(crate) const ATTRIBUTES: &str = "nix/attributes.json";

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
    repo::write(&scratch.join("stub/attributes.json"), &repo::read(&root.join(ATTRIBUTES))?)?;
    repo::write(&scratch.join("registry.json"), r#"{"version": 2, "flakes": []}"#)
}

fn evaluate(scratch: &Path) -> Result<()> {
    let flake = format!("path:{}/flake", scratch.display());
    let stub = format!("path:{}/stub", scratch.display());
    let with_stub = ["--override-input", "nixpkgs", &stub, "--no-write-lock-file"];

    let locked = nix(scratch).args(["flake", "metadata", &flake, "--no-update-lock-file"]).read();
    locked.context("flake.nix does not parse, or flake.lock does not lock its inputs")?;
    nix(scratch).args(["flake", "check", "--no-build", &flake]).args(with_stub).read()?;

    let arguments = |kind: &str| -> Result<BTreeMap<String, String>> {
        let mut eval = nix(scratch);
        eval.args(["eval", "--json", &format!("{flake}#{kind}.x86_64-linux")]).args(with_stub);
        eval.args(["--apply", "builtins.mapAttrs (_: output: output.arguments)"]);
        serde_json::from_str(&eval.read()?).with_context(|| format!("cannot read the {kind}"))
    };
    let outputs = Outputs {
        shells: arguments("devShells")?,
        packages: arguments("packages")?,
        checks: arguments("checks")?,
    };
    let faults = outputs.faults()?;
    ensure!(faults.is_empty(), "correct flake.nix:\n  {}", faults.join("\n  "));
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

    /// Checks that the flake is refused for `reason` once `from` is replaced with `to`.
    #[track_caller]
    fn refused(from: &str, to: &str, reason: &str) {
        let outcome = with_copy(&Repo::this().unwrap().root, |scratch| {
            let flake = scratch.join("flake/flake.nix");
            repo::write(&flake, &repo::read(&flake)?.replace(from, to))?;
            evaluate(scratch)
        });
        let error = format!("{:#}", outcome.unwrap_err());
        assert!(error.contains(reason), "{error}");
    }

    #[test]
    fn refuses_a_flake_that_is_broken_or_unlocked() {
        refused("outputs =", "outputs", "does not parse");
        refused("nixos-26.05", "nixos-25.11", "does not lock its inputs");
    }

    #[test]
    fn refuses_a_name_that_was_not_seen_in_nixpkgs() {
        refused("pkgs.chromium", "pkgs.chromium pkgs.mmdebstrap", "'mmdebstrap' missing");
        refused("pkgs.linux.modules", "pkgs.linux.drivers", "'drivers' missing");
        refused("lib.makeBinPath", "lib.makeSbinPath", "'makeSbinPath' missing");
        refused("shellHook", "shelHook", "shelHook as an argument of pkgs.mkShell");
        refused("cargoLock.lockFile", "cargoLock.file", "cargoLock.file as an argument");
    }

    #[test]
    fn refuses_a_shell_that_holds_too_little_or_too_much() {
        let default = "buildTools ++ guestTools;";
        refused(default, "buildTools;", "the default shell lacks dnsmasq");
        refused(default, "buildTools ++ guestTools ++ laneTools;", "chromium belongs in the full");
        refused(" ++ laneTools", "", "the full shell lacks chromium");
        refused(r#"= "full""#, r#"= "all""#, "the full shell does not set XTASK_NIX_SHELL");
        refused("XTASK_PYTHON_LIBRARIES", "LIBRARIES", "does not set XTASK_PYTHON_LIBRARIES");
    }

    #[test]
    fn refuses_a_setting_of_the_product_anywhere() {
        refused("DEFAULT_KERNEL", "KERNEL", "the default shell sets PLUMBLINE_KERNEL");
        refused("unset TMP", "export PLUMBLINE_STATE=/s; unset TMP", "shell sets PLUMBLINE_STATE");
        let wrapped = r#"installPhase = "wrapProgram --set PLUMBLINE_BUSYBOX b"; meta = {"#;
        refused("meta = {", wrapped, "the package plumbline sets PLUMBLINE_BUSYBOX");
    }

    #[test]
    fn refuses_a_build_without_its_fallbacks() {
        refused("PLUMBLINE_DEFAULT_BUSYBOX", "BUSYBOX", "does not set PLUMBLINE_DEFAULT_BUSYBOX");
        refused(
            "defaults (guestTools ++ containerTools);",
            "defaults guestTools;",
            "the package plumbline lacks podman in PLUMBLINE_DEFAULT_PATH",
        );
    }
}
