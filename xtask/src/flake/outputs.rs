//! What the flake's shells and packages must hold, and what none may set.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};
use serde::Deserialize;

use crate::python;
use crate::setup::Need;
use crate::setup::nix::{SHELL_VARIABLE, Shell};
use crate::setup::table::{DEFAULT_PATH, PREREQUISITES, Probe};

/// The arguments that the flake gives to nixpkgs for each output, as JSON, by the output's name.
pub(super) struct Outputs {
    pub(super) shells: BTreeMap<String, String>,
    pub(super) packages: BTreeMap<String, String>,
    pub(super) checks: BTreeMap<String, String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Arguments {
    packages: Vec<String>,
    build_inputs: Vec<String>,
    env: BTreeMap<String, String>,
}

impl Outputs {
    pub(super) fn faults(&self) -> Result<Vec<String>> {
        let mut faults = Vec::new();
        let mut report = |output: &str, found: BTreeSet<String>| {
            faults.extend(found.into_iter().map(|fault| format!("{output} {fault}")));
        };
        for (name, json) in &self.shells {
            report(&format!("the {name} shell"), settings(json));
        }
        for shell in Shell::ALL {
            let output = format!("the {shell} shell");
            let json = self.shells.get(&shell.to_string());
            let json = json.with_context(|| format!("add {output} to flake.nix"))?;
            let arguments = Arguments::parse(&output, json)?;
            report(&output, arguments.wrong_tools(shell));
            report(&output, arguments.missing_variables(shell));
            report(&output, arguments.missing_fallbacks(shell));
        }
        for (name, json) in &self.packages {
            let output = format!("the package {name}");
            report(&output, settings(json));
            report(&output, Arguments::parse(&output, json)?.missing_fallbacks(Shell::Full));
        }
        for (name, json) in &self.checks {
            report(&format!("the check {name}"), settings(json));
        }
        Ok(faults)
    }
}

impl Arguments {
    fn parse(output: &str, json: &str) -> Result<Self> {
        serde_json::from_str(json).with_context(|| format!("cannot read the arguments of {output}"))
    }

    fn wrong_tools(&self, shell: Shell) -> BTreeSet<String> {
        let mut faults = BTreeSet::new();
        // The kernel and busybox are named by variables, and are on no search path.
        for row in PREREQUISITES.iter().filter(|row| row.probe.variables().is_none()) {
            let Some(name) = row.nix.attribute() else { continue };
            let mut inputs = self.packages.iter().chain(&self.build_inputs);
            let is_held = inputs.any(|path| path.ends_with(&store_name(name)));
            if shell.holds(row.nix) && !is_held {
                faults.insert(format!("lacks {name}"));
            } else if is_held && !shell.holds(row.nix) {
                faults.insert(format!("is too large: {name} belongs in the full shell"));
            }
        }
        faults
    }

    /// Those that xtask reads.
    fn missing_variables(&self, shell: Shell) -> BTreeSet<String> {
        let mut faults = BTreeSet::new();
        if self.env.get(SHELL_VARIABLE) != Some(&shell.to_string()) {
            faults.insert(format!("does not set {SHELL_VARIABLE} to its name"));
        }
        if shell == Shell::Full && !self.env.contains_key(python::LIBRARIES) {
            faults.insert(format!("does not set {}", python::LIBRARIES));
        }
        faults
    }

    /// What a product that is compiled with the tools of `shell` would not find under sudo.
    fn missing_fallbacks(&self, shell: Shell) -> BTreeSet<String> {
        let unset = fallbacks().filter(|name| !self.env.contains_key(*name));
        let mut faults: BTreeSet<_> = unset.map(|name| format!("does not set {name}")).collect();

        let folders = self.env.get(DEFAULT_PATH).map_or("", String::as_str);
        let programs = PREREQUISITES
            .iter()
            .filter(|row| matches!(row.need, Need::Guests | Need::Containers))
            .filter(|row| matches!(row.probe, Probe::Program(_)) && shell.holds(row.nix));
        for name in programs.filter_map(|row| row.nix.attribute()) {
            if !folders.contains(&format!("{}/bin", store_name(name))) {
                faults.insert(format!("lacks {name} in {DEFAULT_PATH}"));
            }
        }
        faults
    }
}

/// How the store path of a package of the stand-in ends.
fn store_name(attribute: &str) -> String {
    format!("-pkgs.{attribute}")
}

/// The variables that are compiled into the product.
fn fallbacks() -> impl Iterator<Item = &'static str> {
    let files = PREREQUISITES.iter().filter_map(|row| row.probe.variables());
    files.map(|variables| variables.default).chain([DEFAULT_PATH])
}

/// Searches all of the text, because a hook or a wrapper can set a variable too.
fn settings(json: &str) -> BTreeSet<String> {
    let names = json.match_indices("PLUMBLINE_").filter_map(|(start, _)| {
        json[start..].split(|it: char| !it.is_ascii_alphanumeric() && it != '_').next()
    });
    names
        .filter(|name| fallbacks().all(|fallback| fallback != *name))
        .map(|name| format!("sets {name}; only the compiled-in fallbacks may be set"))
        .collect()
}
