//! Fetches an image from a registry. The embedded podman has no route outside, so this runs one of
//! its own on the caller's network, with the caller's logins and with storage that is thrown away.

use std::path::{Path, PathBuf};

use plumbline_fabric::subprocess::require_root;
use plumbline_node::{Context, Error, Result, programs};

use crate::oci::embedded::{PODMAN, POLICY_FILE, PodmanSettings};

const HOST_POLICY: &str = "/etc/containers/policy.json";

/// Saves the image `reference` in the empty folder `work`. Returns its archive, and the reference
/// with the digest that the registry gave.
pub(super) fn pull(reference: &str, work: &Path) -> Result<(PathBuf, String)> {
    let plain = |c: char| c.is_ascii_alphanumeric() || "._-:/@".contains(c);
    if !reference.starts_with(|c: char| c.is_ascii_alphanumeric()) || !reference.chars().all(plain)
    {
        let problem = format!("{reference:?} is not the name of an image in a registry");
        return Err(Error::refused(problem, "write it as docker://REGISTRY/NAME:TAG"));
    }
    require_root("pulling an image")?;
    // podman takes only a short path for this.
    let run =
        tempfile::Builder::new().prefix("plumbline-").tempdir_in("/run").at("write in", "/run")?;
    let work = std::path::absolute(work).at("find", work)?;
    PodmanSettings::new(&work, &work, run.path())?.write(run.path())?;
    let podman = |home: &Path, arguments: &[&str]| {
        let mut podman = PODMAN.command()?;
        podman.env("CONTAINERS_CONF", run.path().join("containers.conf"));
        podman.env("CONTAINERS_STORAGE_CONF", run.path().join("storage.conf"));
        podman.env("HOME", home);
        // Either would send the command to some other podman.
        podman.env_remove("CONTAINER_HOST").env_remove("CONTAINER_CONNECTION");
        let printed =
            programs::run(podman.env("TMPDIR", &work).current_dir(&work).args(arguments))?;
        Ok::<_, Error>(String::from_utf8_lossy(&printed).trim().to_owned())
    };
    let home = std::env::home_dir().unwrap_or_else(|| run.path().to_owned());
    let mut pull = vec!["pull", "--quiet", "--platform=linux/amd64"];
    // The host's policy on signatures holds if there is one. Nix's podman comes with none.
    let ours = format!("--signature-policy={}", run.path().join(POLICY_FILE).display());
    if !home.join(POLICY_FILE).exists() && !Path::new(HOST_POLICY).exists() {
        pull.push(&ours);
    }
    let source = format!("docker://{reference}");
    pull.push(&source);
    let id = podman(&home, &pull)?;
    let digest = podman(run.path(), &["image", "inspect", "--format={{.Digest}}", &id])?;
    // Docker's classic image store loads no other format.
    let save = ["save", "--quiet", "--format=docker-archive", "--output=pulled.tar", &id];
    podman(run.path(), &save)?;
    let pinned = if reference.contains('@') {
        reference.to_owned()
    } else {
        format!("{reference}@{digest}")
    };
    Ok((work.join("pulled.tar"), pinned))
}
