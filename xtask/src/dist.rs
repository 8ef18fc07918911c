//! Builds the Debian package.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::repo::{self, Repo};
use crate::setup::table::{PREREQUISITES, Source};
use crate::setup::{self, Need};
use crate::shell::Run;

const DOCS: &str = "usr/share/doc/plumbline";
const DEFAULTS: &str = "etc/default/plumbline";
const COMPLETIONS: [(&str, &str); 3] = [
    ("bash", "usr/share/bash-completion/completions/plumbline"),
    ("zsh", "usr/share/zsh/vendor-completions/_plumbline"),
    ("fish", "usr/share/fish/vendor_completions.d/plumbline.fish"),
];

#[derive(clap::Args)]
pub(crate) struct Options {
    /// Package this binary, in place of a new release build
    #[arg(long, value_name = "FILE")]
    binary: Option<PathBuf>,
}

pub(crate) fn run(repo: &Repo, options: &Options) -> Result<()> {
    setup::ensure(&[Need::Build, Need::Dist])?;
    let binary = repo.release_binary(options.binary.as_deref())?;
    // xz is the one compression that every release of Debian and Ubuntu reads.
    println!("{}", package(repo, &binary, &repo.target.join("dist"), "xz")?.display());
    Ok(())
}

/// Makes the package of `binary` in `folder`, and returns its path.
pub(crate) fn package(
    repo: &Repo,
    binary: &Path,
    folder: &Path,
    compression: &str,
) -> Result<PathBuf> {
    let work = tempfile::tempdir_in(repo.scratch()?)?;
    let root = work.path().join("debian/plumbline");
    let program = root.join("usr/bin/plumbline");
    copy(binary, &program)?;
    generated_files(&program, &root)?;
    written_files(repo, &root)?;

    let said = Command::new(&program).arg("--version").read()?;
    let version = said.trim().strip_prefix("plumbline ").context("the binary is not plumbline")?;
    // A tilde sorts a pre-release before its release.
    let version = version.replace('-', "~");
    let architecture = Command::new("dpkg").arg("--print-architecture").read()?;
    let mut kibibytes = 0;
    for file in repo::files(&root)? {
        kibibytes += root.join(file).metadata()?.len().div_ceil(1024);
    }
    let control = control(repo)?
        .replace("@VERSION@", &version)
        .replace("@ARCHITECTURE@", architecture.trim())
        .replace("@SIZE@", &kibibytes.to_string())
        .replace("@LIBRARIES@", &libraries(work.path(), &program)?);
    let sums = Command::new("md5sum").args(repo::files(&root)?).current_dir(&root).read()?;
    repo::write(&root.join("DEBIAN/control"), &control)?;
    repo::write(&root.join("DEBIAN/conffiles"), &format!("/{DEFAULTS}\n"))?;
    repo::write(&root.join("DEBIAN/md5sums"), &sums)?;
    Command::new("chmod").args(["-R", "u=rwX,go=rX"]).arg(&root).run()?;

    fs::create_dir_all(folder)?;
    let file = folder.join(format!("plumbline_{version}_{}.deb", architecture.trim()));
    let mut build = Command::new("dpkg-deb");
    build.args(["--root-owner-group", &format!("-Z{compression}"), "--build"]);
    build.arg(&root).arg(&file).read().map(|_| file)
}

/// The binary describes itself, so that the package cannot fall behind it.
fn generated_files(program: &Path, root: &Path) -> Result<()> {
    let plumbline = || {
        let mut command = Command::new(program);
        command.env_clear().env("HOME", root).current_dir(root);
        command
    };
    for (shell, path) in COMPLETIONS {
        repo::write(&root.join(path), &plumbline().args(["completions", shell]).read()?)?;
    }
    let pages = root.join("usr/share/man/man1");
    plumbline().arg("man-pages").arg(&pages).run()?;
    Command::new("gzip").args(["-9", "--no-name", "--recursive"]).arg(pages).run()
}

fn written_files(repo: &Repo, root: &Path) -> Result<()> {
    let docs = root.join(DOCS);
    let ours = |path: &str| repo.root.join(path);
    let unit = root.join("usr/lib/systemd/system/plumbline.service");
    copy(&ours("packaging/plumbline.service"), &unit)?;
    copy(&ours("packaging/default"), &root.join(DEFAULTS))?;
    copy(&ours("packaging/copyright"), &docs.join("copyright"))?;
    copy(&ours("LICENSE-MIT"), &docs.join("LICENSE-MIT"))?;
    let xterm = Path::new(setup::xterm::FOLDER);
    for file in repo::files(xterm)? {
        copy(&xterm.join(&file), &root.join("usr/share/plumbline/xterm").join(file))?;
    }
    for file in repo::files(&ours("docs"))? {
        copy(&ours("docs").join(&file), &docs.join("docs").join(file))?;
    }
    for file in repo::files(&ours("examples"))? {
        if file.components().count() == 1 {
            copy(&ours("examples").join(&file), &docs.join("examples").join(file))?;
        }
    }
    Ok(())
}

/// The template, once it is known to name every package that guests need.
fn control(repo: &Repo) -> Result<String> {
    let control = repo::read(&repo.root.join("packaging/control"))?;
    let depends = control.lines().find_map(|line| line.strip_prefix("Depends:"));
    let named: Vec<_> = depends.unwrap_or_default().split([',', ' ']).collect();
    for row in PREREQUISITES.iter().filter(|row| row.need == Need::Guests) {
        if let Source::Apt(name) = row.source {
            ensure!(named.contains(&name), "add {name} to Depends in packaging/control");
        }
    }
    Ok(control)
}

/// The packages of the libraries that `program` links, with their least versions.
fn libraries(work: &Path, program: &Path) -> Result<String> {
    // dpkg-shlibdeps wants a source package around it.
    let source = "Source: plumbline\n\nPackage: plumbline\nArchitecture: any\n";
    repo::write(&work.join("debian/control"), source)?;
    let said = Command::new("dpkg-shlibdeps").arg("-O").arg(program).current_dir(work).read()?;
    let list = said.lines().find_map(|line| line.strip_prefix("shlibs:Depends="));
    list.map(str::to_owned).context("dpkg-shlibdeps found no library")
}

fn copy(from: &Path, to: &Path) -> Result<()> {
    let copied = to.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| fs::copy(from, to));
    copied.map(drop).with_context(|| format!("cannot copy {}", from.display()))
}
