//! Reads the file that a command is given: a scenario, a plan, or all that `raes processor plan` printed.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

use plumbline_admission::read_plan;
use plumbline_contracts::{Plan, RangeName, RuntimeDomain, json};
use plumbline_runtime::Variables;
use plumbline_sdl::{Outline, Reader, Scenario, decode_text};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;
use serde_json::value::RawValue;

use crate::args::Source;
use crate::failure::{Failure, Result};
use crate::{show, terminal};

/// A plan takes about 45 KB for each node when it is indented.
const MAX_JSON_BYTES: u64 = 512 << 20;

pub(crate) enum Input {
    Scenario(Box<Scenario>),
    Plans(Box<Plans>),
}

pub(crate) struct Plans {
    /// The scenario's name, if the file gives it.
    pub(crate) name: Option<String>,
    pub(crate) first: Plan,
    /// The orchestration and evaluation plans that came with it and have operations.
    pub(crate) others: Vec<Plan>,
}

pub(crate) fn read(source: &Source) -> Result<Input> {
    Text::load(source)?.read(&source.variables.iter().cloned().collect())
}

/// A command's file, before it is understood.
pub(crate) struct Text<'a> {
    source: &'a Source,
    /// A pipe can be read only once, so it is read whole. A file is, only if it starts like JSON.
    bytes: Option<Vec<u8>>,
}

impl<'a> Text<'a> {
    pub(crate) fn load(source: &'a Source) -> Result<Self> {
        let file = &source.file;
        let is_needed = file.exists() && (!file.is_file() || starts_like_json(file));
        let bytes = if is_needed { Some(read_bytes(file)?) } else { None };
        Ok(Self { source, bytes })
    }

    /// The variables that are given, and those that the range or pool `name` was given before.
    ///
    /// With no `name`, it is the scenario's.
    pub(crate) async fn variables(
        &self,
        name: Option<&RangeName>,
        earlier: impl AsyncFnOnce(&RangeName) -> Result<Variables>,
    ) -> Result<Variables> {
        let Source { file, variables } = self.source;
        let mut all: Variables = variables.iter().cloned().collect();
        let outline = match &self.bytes {
            Some(bytes) if is_plan(file, bytes) => return Ok(all),
            Some(bytes) => Outline::of(bytes),
            None => Outline::of_file(file),
        };
        if !outline.has_others_than(&all) {
            return Ok(all);
        }
        let Some(name) = name.cloned().or_else(|| outline.name()?.parse().ok()) else {
            return Ok(all);
        };
        let kept = outline.kept(earlier(&name).await?, &all);
        if !kept.is_empty() {
            let names = show::some(&kept.keys().cloned().collect::<Vec<_>>());
            terminal::tell(&format!("keeping what was given before for {names}"));
        }
        all.extend(kept);
        Ok(all)
    }

    pub(crate) fn read(self, variables: &Variables) -> Result<Input> {
        let file = &self.source.file;
        let reader = Reader::new().vars(variables);
        let scenario = match self.bytes {
            Some(bytes) if is_plan(file, &bytes) => {
                return match variables.keys().next() {
                    Some(name) => Err(Failure::usage(format!(
                        "a plan has no variables; give `--var {name}` to its scenario"
                    ))),
                    None => Ok(Input::Plans(Box::new(plans(&bytes)?))),
                };
            }
            Some(bytes) if !file.is_file() => {
                reader.read_bytes(&file.display().to_string(), &bytes)
            }
            _ => reader.read_file(file),
        };
        Ok(Input::Scenario(Box::new(scenario?)))
    }
}

pub(crate) fn show_warnings(scenario: &Scenario) {
    show::problems(&scenario.warnings().iter().cloned().collect());
}

fn starts_like_json(file: &Path) -> bool {
    let starts = |head: &[u8]| encoding_rs::UTF_8.decode(head).0.trim_start().starts_with('{');
    File::open(file).and_then(|file| BufReader::new(file).fill_buf().map(starts)).unwrap_or(false)
}

/// A file of text, in UTF-8 however it was saved.
pub(crate) fn read_bytes(file: &Path) -> Result<Vec<u8>> {
    let too_large =
        || io::Error::other(format!("it is over the limit of {} MiB", MAX_JSON_BYTES >> 20));
    let read = || {
        let opened = File::open(file)?;
        let length = opened.metadata()?.len();
        if length > MAX_JSON_BYTES {
            return Err(too_large());
        }
        let mut bytes = Vec::with_capacity(usize::try_from(length).unwrap_or_default());
        if opened.take(MAX_JSON_BYTES + 1).read_to_end(&mut bytes)? as u64 > MAX_JSON_BYTES {
            return Err(too_large());
        }
        match decode_text(&bytes).map_err(io::Error::other)? {
            // A large plan is not copied.
            Cow::Borrowed(text) if text.len() == bytes.len() => Ok(bytes),
            text => Ok(text.into_owned().into_bytes()),
        }
    };
    read().map_err(|error: io::Error| {
        Failure::usage(format!("cannot read {}: {error}", file.display()))
    })
}

type Members<'a> = BTreeMap<String, &'a RawValue>;

/// JSON is YAML too, so a scenario may be written in it. Only a scenario has a `name`.
fn is_plan(file: &Path, bytes: &[u8]) -> bool {
    #[derive(Deserialize)]
    struct Signs {
        name: Option<IgnoredAny>,
        operations: Option<IgnoredAny>,
        realization_authority: Option<IgnoredAny>,
        provisioning: Option<IgnoredAny>,
    }
    match serde_json::from_slice(bytes) {
        Ok(Signs { name, operations, realization_authority, provisioning }) => {
            name.is_none() && operations.or(realization_authority).or(provisioning).is_some()
        }
        Err(_) => file.extension().is_some_and(|extension| extension == "json"),
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct PlannerOutput<'a> {
    scenario_name: Option<String>,
    #[serde(borrow)]
    provisioning: &'a RawValue,
    orchestration: Option<&'a RawValue>,
    evaluation: Option<&'a RawValue>,
    #[serde(default)]
    diagnostics: Vec<Value>,
}

pub(crate) fn plans(bytes: &[u8]) -> Result<Plans> {
    let members: Members<'_> = json::read(bytes).unwrap_or_default();
    if !members.contains_key("provisioning") {
        return Ok(Plans {
            name: None,
            first: read_plan(domain_of(&members), bytes)?,
            others: Vec::new(),
        });
    }
    let output: PlannerOutput<'_> = json::read(bytes).map_err(|error| {
        Failure::failed(format!("the planner's output cannot be read: {error}"))
    })?;
    // Most of a planner's errors stand only here, and not in the plan itself.
    let errors = output
        .diagnostics
        .iter()
        .filter(|diagnostic| !matches!(diagnostic["severity"].as_str(), Some("warning" | "info")));
    let errors: Vec<_> = errors
        .take(10)
        .map(|error| format!("\n  {}: {}", error["code"], error["message"]))
        .collect();
    if !errors.is_empty() {
        return Err(Failure::failed(format!(
            "the planner reported errors; mend them and plan again{}",
            errors.concat()
        )));
    }
    let mut others = Vec::new();
    for (domain, json) in [
        (RuntimeDomain::Evaluation, output.evaluation),
        (RuntimeDomain::Orchestration, output.orchestration),
    ] {
        others.extend(json.map(|json| read_plan(domain, json.get().as_bytes())).transpose()?);
    }
    others.retain(|plan| !plan.operations.is_empty());
    let first = read_plan(RuntimeDomain::Provisioning, output.provisioning.get().as_bytes())?;
    Ok(Plans { name: output.scenario_name, first, others })
}

/// A plan does not name its domain, but its addresses do.
fn domain_of(members: &Members<'_>) -> RuntimeDomain {
    #[derive(Deserialize)]
    struct Step {
        address: String,
    }
    if members.contains_key("realization_authority") {
        return RuntimeDomain::Provisioning;
    }
    let steps: Vec<Step> = members
        .get("operations")
        .and_then(|steps| serde_json::from_str(steps.get()).ok())
        .unwrap_or_default();
    let owns = |domain: &RuntimeDomain| {
        steps.first().is_some_and(|step| step.address.starts_with(domain.address_prefix()))
    };
    match RuntimeDomain::ALL.iter().copied().find(owns) {
        Some(domain) => domain,
        None if !members.contains_key("startup_order") => RuntimeDomain::Provisioning,
        None if members.contains_key("run_id") => RuntimeDomain::Evaluation,
        None => RuntimeDomain::Orchestration,
    }
}
