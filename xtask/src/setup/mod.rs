//! Finds which prerequisites a machine lacks, and installs them.

mod apt;
mod kernel;
pub(crate) mod table;

use std::env;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};

pub(crate) use self::table::Need;
use self::table::{PREREQUISITES, Prerequisite, Probe, Source};
use crate::shell::{Run, as_root, find_program};

/// Makes sure that the machine has all that `needs` call for, or fails and says what it lacks.
pub(crate) fn ensure(needs: &[Need]) -> Result<()> {
    let missing = missing(needs);
    if missing.is_empty() {
        return Ok(());
    }
    if under_nix() {
        bail!(
            "this Nix shell lacks:\n{}\nEnter the project's own with `nix develop`.",
            listed(&missing)
        );
    }
    eprintln!("Installing what this machine lacks:\n{}", listed(&missing));
    install(&missing)?;
    let left = self::missing(needs);
    ensure!(left.is_empty(), "still missing after installation:\n{}", listed(&left));
    Ok(())
}

fn under_nix() -> bool {
    ["IN_NIX_SHELL", "NIX_BUILD_TOP"].iter().any(|name| env::var_os(name).is_some())
}

fn missing(needs: &[Need]) -> Vec<&'static Prerequisite> {
    PREREQUISITES.iter().filter(|it| needs.contains(&it.need) && !is_present(it)).collect()
}

fn is_present(prerequisite: &Prerequisite) -> bool {
    let packaged = || matches!(prerequisite.source, Source::Apt(name) if apt::is_installed(name));
    let named =
        prerequisite.probe.setting().and_then(env::var_os).map(|file| Path::new(&file).is_file());
    match prerequisite.probe {
        Probe::Program(name) => find_program(name).is_some(),
        Probe::Path(path) => Path::new(path).exists(),
        Probe::Command(words) => Command::new(words[0]).args(&words[1..]).succeeds(),
        // Where there is no dpkg to ask, the step that uses the package is its test.
        Probe::Package => under_nix() || find_program("dpkg-query").is_none() || packaged(),
        Probe::Setting(_) => named.unwrap_or_else(packaged),
        Probe::Kernel => named.unwrap_or_else(kernel::is_unpacked),
    }
}

fn listed(prerequisites: &[&Prerequisite]) -> String {
    let line = |it: &&Prerequisite| {
        let name = match it.source {
            Source::Module(name) => format!("modprobe {name}"),
            _ if under_nix() => it.nixpkgs.to_owned(),
            Source::Apt(name)
            | Source::Rustup(name)
            | Source::Crate(name, _)
            | Source::Conda(name, _) => name.to_owned(),
            Source::Kernel => kernel::FOLDER.to_owned(),
        };
        let setting = it
            .probe
            .setting()
            .map(|it| format!(" (or the file that {it} names)"))
            .unwrap_or_default();
        format!("  {name:<28} {}{setting}", it.purpose)
    };
    prerequisites.iter().map(line).collect::<Vec<_>>().join("\n")
}

fn install(missing: &[&Prerequisite]) -> Result<()> {
    let mut packages = Vec::new();
    let mut modules = Vec::new();
    let mut wants_kernel = false;
    for prerequisite in missing {
        match prerequisite.source {
            Source::Apt(name) => packages.push(name),
            Source::Module(name) => modules.push(name),
            Source::Kernel => wants_kernel = true,
            Source::Conda(package, program) => from_conda_forge(package, program)?,
            Source::Rustup(name) => {
                Command::new("rustup")
                    .args(["component", "add", name])
                    .run()
                    .with_context(|| format!("install {name} the way you installed Rust"))?
            }
            Source::Crate(name, version) => {
                Command::new("cargo")
                    .args(["install", "--locked", "--version", version, name])
                    .run()?;
            }
        }
    }
    if wants_kernel || !packages.is_empty() {
        apt::update()?;
    }
    if !packages.is_empty() {
        apt::install(&packages)?;
    }
    if wants_kernel {
        kernel::unpack()?;
    }
    modules.into_iter().try_for_each(|name| as_root("modprobe").arg(name).run())
}

fn from_conda_forge(package: &str, program: &str) -> Result<()> {
    ensure!(
        find_program("micromamba").is_some(),
        "put `{program}` on the search path, or install micromamba to have it taken from conda-forge"
    );
    let folder = tempfile::tempdir()?;
    let prefix = folder.path().join(package);
    Command::new("micromamba")
        .args(["create", "--quiet", "--yes", "--override-channels", "--channel", "conda-forge"])
        .args([package, "--prefix"])
        .arg(&prefix)
        .run()?;
    as_root("install").arg(prefix.join("bin").join(program)).arg("/usr/local/bin").run()
}
