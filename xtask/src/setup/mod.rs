//! Finds which prerequisites a machine lacks, and installs them.

mod apt;
mod kernel;
pub(crate) mod nix;
mod probe;
pub(crate) mod table;
pub(crate) mod xterm;

use anyhow::{Context, Result, ensure};

pub(crate) use self::table::Need;
use self::table::{PREREQUISITES, Prerequisite, Source};
use crate::shell::{Run, as_root, command, find_program};

/// Makes sure that the machine has all that `needs` call for, or fails and says what it lacks.
pub(crate) fn ensure(needs: &[Need]) -> Result<()> {
    let missing = missing(needs);
    if missing.is_empty() {
        return Ok(());
    }
    // Under Nix nothing is installed, but no shell can load a module of the host's kernel.
    let only_modules = missing.iter().all(|it| matches!(it.source, Source::Module(_)));
    ensure!(only_modules || !nix::is_in_use(), "this Nix shell lacks:\n{}", listed(&missing));
    eprintln!("Installing what this machine lacks:\n{}", listed(&missing));
    install(&missing)?;
    let left = self::missing(needs);
    ensure!(left.is_empty(), "still missing after installation:\n{}", listed(&left));
    Ok(())
}

fn missing(needs: &[Need]) -> Vec<&'static Prerequisite> {
    PREREQUISITES.iter().filter(|it| needs.contains(&it.need) && !probe::is_present(it)).collect()
}

fn listed(prerequisites: &[&Prerequisite]) -> String {
    prerequisites.iter().copied().map(line).collect::<Vec<_>>().join("\n")
}

fn line(prerequisite: &Prerequisite) -> String {
    let name = match prerequisite.source {
        Source::Module(name) => return format!("  modprobe {name:<19} {}", prerequisite.purpose),
        Source::Apt(name)
        | Source::Rustup(name)
        | Source::Crate(name, _)
        | Source::Unpacked(name)
        | Source::CondaFolder(name, _)
        | Source::Conda(name, _) => name,
        Source::Kernel => kernel::FOLDER,
        Source::Xterm => xterm::FOLDER,
    };
    let mut purpose = prerequisite.purpose.to_owned();
    if let Some(variables) = prerequisite.probe.variables() {
        purpose += &format!(" (or the file that {} names)", variables.setting);
    }
    if !nix::is_in_use() {
        return format!("  {name:<28} {purpose}");
    }
    let name = prerequisite.nix.attribute().unwrap_or(name);
    format!("  {name:<28} {purpose}: {}", nix::remedy(prerequisite.nix))
}

fn install(missing: &[&Prerequisite]) -> Result<()> {
    let mut packages = Vec::new();
    let mut unpacked = Vec::new();
    let mut modules = Vec::new();
    let mut wants_kernel = false;
    let mut wants_xterm = false;
    for prerequisite in missing {
        match prerequisite.source {
            Source::Apt(name) => packages.push(name),
            Source::Module(name) => modules.push(name),
            Source::Kernel => wants_kernel = true,
            Source::Xterm => wants_xterm = true,
            Source::Conda(package, program) => from_conda_forge(package, program)?,
            Source::CondaFolder(package, folder) => into_folder(package, folder)?,
            Source::Unpacked(name) => unpacked.push(name),
            Source::Rustup(name) => {
                let added = command("rustup component add").arg(name).run();
                added.with_context(|| format!("install {name} the way you installed Rust"))?;
            }
            Source::Crate(name, version) => {
                command("cargo install --locked --version").args([version, name]).run()?;
            }
        }
    }
    if wants_kernel || !packages.is_empty() || !unpacked.is_empty() {
        apt::update()?;
    }
    if !packages.is_empty() {
        apt::install(&packages)?;
    }
    if wants_kernel {
        kernel::unpack()?;
    }
    if wants_xterm {
        xterm::install()?;
    }
    unpacked.into_iter().try_for_each(apt::take_program)?;
    modules.into_iter().try_for_each(|name| as_root("modprobe").arg(name).run())
}

const CONDA_CREATE: &str = "create --quiet --yes --override-channels --channel conda-forge";

fn into_folder(package: &str, folder: &str) -> Result<()> {
    let micromamba = find_program("micromamba").with_context(|| {
        format!("install micromamba, to have conda-forge's {package} in {folder}")
    })?;
    let mut create = as_root("env");
    create.arg(micromamba).args(CONDA_CREATE.split(' ')).args([package, "--prefix", folder]).run()
}

fn from_conda_forge(package: &str, program: &str) -> Result<()> {
    ensure!(
        find_program("micromamba").is_some(),
        "put `{program}` on the search path, or install micromamba to have it taken from conda-forge"
    );
    let folder = tempfile::tempdir()?;
    let prefix = folder.path().join(package);
    command("micromamba")
        .args(CONDA_CREATE.split(' '))
        .args([package, "--prefix"])
        .arg(&prefix)
        .run()?;
    as_root("install").arg(prefix.join("bin").join(program)).arg("/usr/local/bin").run()
}
