//! Distribution packages, through apt, dnf or apk.

use std::process::Command;

use crate::failure::{Context, Failure, Result};
use crate::process::{self, command, run};
use crate::state::Pass;
use crate::wire::{Package, Plan, Step};

#[derive(Clone, Copy)]
enum Manager {
    Apt,
    Dnf,
    Apk,
}

impl Manager {
    /// A slim image can lack the installer, and still say what it has.
    fn find() -> Option<Self> {
        let readers = [("dpkg-query", Self::Apt), ("rpmquery", Self::Dnf)];
        let installers = [Self::Apt, Self::Dnf, Self::Apk].map(|it| (it.installer(), it));
        let mut known = installers.into_iter().chain(readers);
        known.find(|(program, _)| process::is_installed(program)).map(|found| found.1)
    }

    fn installer(self) -> &'static str {
        match self {
            Self::Apt => "apt-get",
            Self::Dnf | Self::Apk => self.name(),
        }
    }

    fn name(self) -> &'static str {
        match self {
            Self::Apt => "apt",
            Self::Dnf => "dnf",
            Self::Apk => "apk",
        }
    }

    fn installed_version(self, name: &str) -> Result<Option<String>> {
        let mut query = match self {
            Self::Apt => {
                with("dpkg-query", &["-W", "-f", "${db:Status-Status} ${Version}\n", name])
            }
            Self::Dnf => {
                let format = "installed %|EPOCH?{%{EPOCH}:}|%{VERSION}-%{RELEASE}\n";
                with("rpm", &["-q", "--qf", format, name])
            }
            Self::Apk => with("apk", &["info", "-e", "-v", name]),
        };
        let output = query.output().context("ask for the installed packages")?;
        // All three exit with 1 for a package that they do not have.
        if !matches!(output.status.code(), Some(0 | 1)) {
            let said = String::from_utf8_lossy(&output.stderr);
            return Err(Failure(format!("ask for the installed packages: {}", said.trim())));
        }
        let prefix =
            if matches!(self, Self::Apk) { format!("{name}-") } else { "installed ".into() };
        let listing = String::from_utf8_lossy(&output.stdout);
        Ok(listing.lines().find_map(|line| line.strip_prefix(&prefix)).map(Into::into))
    }

    fn install(self, package: &Package) -> Result {
        match self {
            Self::Apt => {
                // An install that was cut short blocks every later one until it is finished.
                let _ = run(&mut with("dpkg", &["--force-confold", "--configure", "-a"]));
                // One source that cannot be reached must not hide a package that another has.
                let updated = run(&mut apt(&["update"]));
                let install = ["install", "--no-install-recommends", "--allow-downgrades"];
                let installed = self.spell(package).and_then(|it| run(apt(&install).arg(it)));
                installed.map_err(|failure| match updated {
                    Ok(_) => failure,
                    Err(earlier) => Failure(format!("{}; before that, {}", failure.0, earlier.0)),
                })
            }
            Self::Dnf => run(&mut with("dnf", &["-y", "-q", "install", &self.spell(package)?])),
            Self::Apk => run(&mut with("apk", &["add", "-q", "-U", &self.spell(package)?])),
        }
        .map(drop)
    }

    /// The argument that asks for a package at its version.
    fn spell(self, package: &Package) -> Result<String> {
        let Package { name, version: Some(start), .. } = package else {
            return Ok(package.name.clone());
        };
        Ok(match self {
            Self::Apt => {
                let offers = run(&mut with("apt-cache", &["madison", name]))?;
                let mut versions = offers.lines().filter_map(|offer| offer.split('|').nth(1));
                let version = versions.find(|version| satisfies(version.trim(), package));
                let version = version.context(format_args!("no source has version {start}"))?;
                format!("{name}={}", version.trim())
            }
            Self::Dnf => format!("{name}-{start}*"),
            Self::Apk => format!("{name}~{start}"),
        })
    }

    fn remove(self, name: &str) -> Result {
        run(&mut match self {
            Self::Apt => apt(&["remove", name]),
            Self::Dnf => with("dnf", &["-y", "-q", "remove", name]),
            Self::Apk => with("apk", &["del", "-q", name]),
        })
        .map(drop)
    }
}

/// 9.4 is a 9, and 94 is not. An epoch, as in `1:9.4`, need not be written.
fn satisfies(version: &str, package: &Package) -> bool {
    let upstream = version.split_once(':').map_or(version, |(_epoch, rest)| rest);
    package.version.as_deref().is_none_or(|wanted| {
        let rest = upstream.strip_prefix(wanted);
        version == wanted
            || rest.is_some_and(|rest| !rest.starts_with(|c: char| c.is_ascii_digit()))
    })
}

fn with(program: &str, arguments: &[&str]) -> Command {
    let mut command = command(program);
    command.args(arguments).env("DEBIAN_FRONTEND", "noninteractive");
    command
}

fn apt(arguments: &[&str]) -> Command {
    // Files that a scenario has placed are kept, and a name is never read as a pattern.
    let settings =
        ["Dpkg::Options::=--force-confold", "DPkg::Lock::Timeout=300", "APT::Cmd::Pattern-Only=1"];
    let mut apt = with("apt-get", &["-y", "-q"]);
    apt.args(settings.into_iter().flat_map(|setting| ["-o", setting])).args(arguments);
    apt
}

/// A package manager would read anything else as an option, a pattern, a file or an order to remove.
fn check(text: &str, also_allowed: &str) -> Result {
    let is_plain = text.starts_with(|first: char| first.is_ascii_alphanumeric())
        && !text.ends_with('-')
        && text.chars().all(|c| c.is_ascii_alphanumeric() || also_allowed.contains(c));
    if !is_plain {
        return Err(Failure(format!("{text:?} is not a package's name or version")));
    }
    Ok(())
}

/// The name of the guest's package manager.
pub(crate) fn manager() -> Option<&'static str> {
    Manager::find().map(Manager::name)
}

pub(crate) fn installed_version(name: &str) -> Result<Option<String>> {
    check(name, "+-._")?;
    Manager::find().map_or(Ok(None), |manager| manager.installed_version(name))
}

/// Says whether the package had to be installed.
pub(crate) fn ensure(package: &Package, pass: &mut Pass) -> Result<bool> {
    let name = &package.name;
    package.version.iter().try_for_each(|version| check(version, "+-._~:^"))?;
    if let Some(stated) = package.manager.as_deref().filter(|it| Some(*it) != manager()) {
        return Err(Failure(format!(
            "the package {name} is for {stated}, and the machine has {}; give it another image",
            manager().unwrap_or("no package manager")
        )));
    }
    let found = installed_version(name)?;
    if found.as_ref().is_some_and(|found| satisfies(found, package)) {
        return Ok(false);
    }
    let doing = format!("install the package {name}");
    let manager = Manager::find().context("the guest has no apt, dnf or apk").context(&doing)?;
    let installer = manager.installer();
    if !process::is_installed(installer) {
        let advice = "give it an image that has the package";
        return Err(Failure(format!("{doing}: the guest has no {installer}; {advice}")));
    }
    if found.is_none() {
        pass.state.packages.insert(name.clone());
        pass.state.save()?;
    }
    manager.install(package).context(&doing)?;
    let installed = manager.installed_version(name)?;
    installed.context("another package provides that name; name that one").context(&doing)?;
    pass.changes.push(format!("installed the package {name}"));
    Ok(true)
}

/// Removes each package that the agent added and `plan` does not name.
pub(crate) fn remove_unplanned(plan: &Plan, pass: &mut Pass) -> Result {
    for name in pass.state.packages.clone() {
        let is_it = |step: &Step| matches!(step, Step::Package(package) if package.name == name);
        if plan.steps.iter().any(is_it) {
            continue;
        }
        if let (Some(manager), Some(_)) = (Manager::find(), installed_version(&name)?) {
            manager.remove(&name).context(format_args!("remove the package {name}"))?;
            pass.changes.push(format!("removed the package {name}"));
        }
        pass.state.packages.remove(&name);
    }
    Ok(())
}
