//! `attest`: signs what a range was observed to be, and checks such a signature with no range at hand.

use std::collections::BTreeSet;
use std::path::Path;

use plumbline_admission::Verdict;
use plumbline_contracts::participants::Participants;
use plumbline_contracts::{Plan, Resource, RuntimeDomain};
use plumbline_report::attest::{Caveat, Error, PrivateKey, PublicKey, Statement};
use plumbline_report::{exercise_digest, scenario_digest};
use plumbline_runtime::{Monitor, SourceRoots, pinned_sources};
use plumbline_service::request::{ScenarioFile, folder_of};
use serde_json::json;

use super::pictures;
use crate::args::{Attest, Reading, Source};
use crate::failure::{DONE, FAILED, Failure, Result};
use crate::input::{self, Description, Input};
use crate::output::{self, unwritable};
use crate::settings::Settings;
use crate::show::{ENTERED, count, not_executed};
use crate::{app, images, terminal};

const KEY_FILE: &str = "attest.key";

pub(super) async fn run(settings: &Settings, options: Attest) -> Result<u8> {
    let Attest { range, check: file, key, scenario, run_log, block, variables, allow, out, .. } =
        options;
    if let (Some(file), Some(key)) = (&file, &key) {
        let reading = Reading { block, variables, ..Reading::default() };
        let scenario = scenario.map(|file| Source { file: Some(file), reading });
        let key = read_key(key, PublicKey::from_pem)?;
        return check(settings, file, &key, scenario.as_ref(), run_log.as_deref(), &allow).await;
    }
    let named = key.map(|file| read_key(&file, PrivateKey::from_pem)).transpose()?;
    let key = || named.map_or_else(|| own_key(&settings.state), Ok);
    let Some(range) = range else {
        return out.write(&key()?.public().to_pem()).map(|()| DONE);
    };
    let report = pictures::observe(settings, &range).await?;
    let key = key()?;
    out.write(&Statement::of(&report).sign(&key))?;
    terminal::tell(&format!("signed with the key {}", key.public().id()));
    Ok(pictures::status(&range, &report))
}

fn read_key<K>(file: &Path, parse: fn(&str) -> std::result::Result<K, Error>) -> Result<K> {
    parse(&String::from_utf8_lossy(&input::read_bytes(file)?)).map_err(|error| {
        Failure::usage(format!("cannot use {}: {error}", file.display())).fixed_by(error.fix())
    })
}

fn own_key(state: &Path) -> Result<PrivateKey> {
    let file = state.join(KEY_FILE);
    if !file.exists() {
        let pem = PrivateKey::generate().map_err(|error| Failure::of(&error))?.to_pem();
        app::make_state_folder(state).map_err(|error| unwritable(&file, &error))?;
        // If another command was first, its key stands.
        if output::create(&file, pem.expose(), 0o600)? {
            terminal::tell(&format!(
                "made the signing key {}; `plumbline attest --public-key` prints what a checker needs",
                file.display()
            ));
        }
    }
    read_key(&file, PrivateKey::from_pem)
}

async fn check(
    settings: &Settings,
    file: &Path,
    key: &PublicKey,
    scenario: Option<&Source>,
    log: Option<&Path>,
    allowed: &[Caveat],
) -> Result<u8> {
    let statement = Statement::check(&input::read_bytes(file)?, key).map_err(|error| {
        Failure::failed(format!("{} is refused: {error}", file.display())).fixed_by(error.fix())
    })?;
    if let Some(log) = log {
        statement
            .check_log(&input::read_bytes(log)?)
            .map_err(|error| Failure::failed(format!("{} is refused: {error}", log.display())))?;
    }
    let mut sections = BTreeSet::from_iter(statement.not_executed().to_vec());
    let mut refused = statement.caveats();
    if let Some(source) = scenario {
        // They are in no digest, so the checker's scenario may have more.
        sections.extend(built_from(settings, &statement, source).await?);
    }
    if !sections.is_empty() && !refused.contains(&Caveat::Unverified) {
        refused.push(Caveat::Unverified);
    }
    refused.retain(|caveat| !allowed.contains(caveat));
    let ok = statement.is_as_planned() && refused.is_empty();
    if settings.json {
        terminal::json(
            &json!({"ok": ok, "key": key.id(), "not_allowed": refused, "statement": statement}),
        )?;
    } else {
        let mut lines = vec![format!("Signed with the key {}.", key.id()), summary(&statement)];
        if let Some(Source { file: Some(file), .. }) = scenario {
            let secrets = match statement.withheld_sources() {
                0 => "Secrets are not compared.".to_owned(),
                files => format!(
                    "Secrets are not compared, nor the content of {}.",
                    count(files, "secret source file")
                ),
            };
            lines.push(format!("It was built from {}. {secrets}", file.display()));
        }
        lines.extend(statement.exercise());
        if let Some(log) = log {
            let log = log.display();
            lines.push(format!("{log} is that log, and judging it again gives the same verdicts."));
        }
        lines.extend(not_executed(&Vec::from_iter(sections)));
        lines.extend(statement.origins());
        if statement.is_entered() {
            lines.push(ENTERED.to_owned());
        }
        terminal::print(&lines.join("\n"))?;
    }
    for caveat in refused {
        let why = match caveat {
            Caveat::Simulation => "no machine ran",
            Caveat::Entered => "the range had been entered",
            Caveat::Unverified if statement.lacks_a_run() => {
                "no run has judged the whole exercise on the range as it was planned"
            }
            Caveat::Unverified => "not all was verified",
        };
        terminal::tell(&format!("error: {why}; `--allow {caveat}` accepts that"));
    }
    Ok(if ok { DONE } else { FAILED })
}

fn summary(statement: &Statement) -> String {
    format!(
        "At {} `{}` {}{}: {} verified, {} diverged, {} unverified.",
        statement.observed_at(),
        statement.range(),
        if statement.is_as_planned() { "was as planned" } else { "had drifted" },
        if statement.is_simulation() { ", in a simulation" } else { "" },
        count(statement.count(Verdict::Verified), "check"),
        statement.count(Verdict::Diverged),
        statement.count(Verdict::Unverified),
    )
}

/// Returns the scenario's sections that are not executed.
async fn built_from(
    settings: &Settings,
    statement: &Statement,
    source: &Source,
) -> Result<Vec<String>> {
    let (file, input) = input::read(source)?;
    let folder = folder_of(&file);
    let Description { scenario, project, .. } = match input {
        Input::Description(description) => *description,
        Input::Plans(plans) => {
            let roots = SourceRoots::under(Some(&folder));
            let all = [&plans.first].into_iter().chain(&plans.others).flat_map(Plan::resources);
            return compare(statement, &file, all, &Participants::default(), &roots);
        }
    };
    let set = match project {
        None => scenario.into(),
        Some(mut project) => {
            let service = app::service(settings).await?;
            let recipes = project.images();
            let monitor = Monitor::default();
            let images = images::resolve(&*service, statement.range(), &recipes, false, &monitor);
            ScenarioFile::of_project(&file, &mut project, &images.await?.names)?.resources
        }
    };
    let roots = SourceRoots::of(&set, Some(&folder));
    Ok([compare(statement, &file, set.all(), &set.participants, &roots)?, set.not_executed]
        .concat())
}

/// Returns what `resources` have that the range went without.
fn compare<'a>(
    statement: &Statement,
    file: &Path,
    resources: impl IntoIterator<Item = &'a Resource>,
    participants: &Participants,
    roots: &SourceRoots,
) -> Result<Vec<String>> {
    let provisions = |it: &&Resource| it.resource_type.domain() == RuntimeDomain::Provisioning;
    let (mut resources, exercise): (Vec<_>, Vec<_>) = resources.into_iter().partition(provisions);
    let file = file.display();
    let differs = |how: String| {
        Failure::failed(format!("the signature holds, but the range was built {how}"))
    };
    let digest = scenario_digest(resources.iter().copied()).map_err(|it| Failure::of(&it))?;
    let signed = &statement.digests().scenario;
    if digest != *signed {
        return Err(differs(format!(
            "from another scenario or with other `--var` values: {file} is {digest}, and {signed} was signed"
        )));
    }
    let mut missing = Vec::new();
    if let Some(signed) = &statement.digests().exercise {
        let digest = exercise_digest(exercise.iter().copied(), participants);
        if digest.map_err(|it| Failure::of(&it))? != *signed {
            return Err(differs(format!("with another exercise than {file} has")));
        }
        resources.extend(exercise);
    } else if !exercise.is_empty() {
        missing.push("the exercise".to_owned());
    }
    let sources = pinned_sources(resources, roots).map_err(|it| Failure::of(&it))?;
    if !statement.has_sources(&sources).map_err(|it| Failure::of(&it))? {
        return Err(differs(format!(
            "from other files than those in the sources/ beside {file}, or that it binds"
        )));
    }
    Ok(missing)
}
