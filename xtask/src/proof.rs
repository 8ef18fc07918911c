//! The lane that holds the packages, the pages and the attestations against programs that are not ours.

use std::fs;
use std::path::Path;

use anyhow::{Result, ensure};
use cargo_metadata::Package;

use crate::repo::{self, Repo};
use crate::setup::{self, Need};
use crate::shell::{Run, as_root, command};
use crate::{dist, javascript, python};

const PEERS: &[&str] = &["playwright==1.66.1", "securesystemslib[crypto]==1.6.0"];

pub(crate) fn lane(repo: &Repo) -> Result<()> {
    setup::ensure(&[Need::Dist])?;
    javascript::lint(repo)?;
    let python = python::environment(repo, "proof", PEERS)?;
    let work = tempfile::tempdir()?;
    let package = dist::package(repo, &repo.build_all()?, work.path(), "none")?;
    command("apt-get install --simulate --no-install-recommends").arg(&package).read()?;
    let root = work.path().join("root");
    let pictures = repo.scratch()?.join("screenshots");
    command("dpkg-deb --extract").arg(&package).arg(&root).run()?;
    fs::create_dir_all(&pictures)?;

    // The browser, the server and the range get a network with nothing but loopback.
    let mut lane = as_root("unshare");
    lane.arg("--net").arg(python).args(["-B", "proof/run.py"]).args([root, pictures]);
    lane.current_dir(&repo.root).run()?;
    crates(repo, work.path())
}

/// Packages each library without compiling it again, and checks that it holds what a compiler would read.
fn crates(repo: &Repo, work: &Path) -> Result<()> {
    let libraries: Vec<_> = repo.libraries().filter(|it| it.publish.is_none()).collect();
    let mut cargo = repo.cargo("package --quiet --locked --no-verify --allow-dirty --target-dir");
    cargo.arg(work).args(libraries.iter().flat_map(|it| ["--package", it.name.as_str()])).read()?;
    for Package { name, version, .. } in &libraries {
        let archive = work.join(format!("package/{name}-{version}.crate"));
        command("tar -xf").arg(archive).current_dir(work).run()?;
        let folder = work.join(format!("{name}-{version}")).canonicalize()?;
        let is_tested = repo::read(&folder.join("src/lib.rs"))?.contains("\"../README.md\"");
        ensure!(
            repo::read(&folder.join("README.md"))?.contains("```rust\n") && is_tested,
            "{name} needs an example in its README, which its lib.rs includes as a doc test"
        );
        includes_stay_inside(&folder)?;
    }
    eprintln!("ok: {} libraries are packaged", libraries.len());
    Ok(())
}

fn includes_stay_inside(folder: &Path) -> Result<()> {
    let sources = repo::files(&folder.join("src"))?.into_iter();
    for file in sources.filter(|file| file.extension().is_some_and(|it| it == "rs")) {
        let file = folder.join("src").join(file);
        let text = repo::read(&file)?;
        let openings = ["include_str!(\"", "include_bytes!(\"", "#[path = \""].into_iter();
        let rests = openings.flat_map(|opening| text.split(opening).skip(1));
        for named in rests.filter_map(|rest| rest.split('"').next()) {
            let found = file.with_file_name(named).canonicalize();
            ensure!(
                found.is_ok_and(|path| path.starts_with(folder)),
                "{} includes {named}, which is not in its package",
                file.display()
            );
        }
    }
    Ok(())
}
