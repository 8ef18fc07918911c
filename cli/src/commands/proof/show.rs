//! `graph` and `report`.

use std::path::{Path, PathBuf};

use clap::{Args, ValueEnum};
use plumbline_contracts::RangeName;
use plumbline_report::{Report, Topology};
use plumbline_sdl::Problems;
use serde::Serialize;

use super::output::Out;
use crate::args::{Source, pair};
use crate::commands::remote;
use crate::failure::{DONE, FAILED, Failure, Result, problem};
use crate::input::{self, Input};
use crate::progress::Watcher;
use crate::settings::Settings;
use crate::{app, terminal};

#[derive(Debug, Args)]
pub(crate) struct Graph {
    /// A scenario or a plan; a name that no file has is a range's
    #[arg(value_name = "FILE|RANGE")]
    subject: PathBuf,
    /// Set one of the scenario's variables
    #[arg(long = "var", value_name = "NAME=VALUE", value_parser = pair)]
    variables: Vec<(String, String)>,
    /// [default: by the extension of --out, or else svg]
    #[arg(long, value_enum)]
    format: Option<Format>,
    #[command(flatten)]
    out: Out,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Format {
    Svg,
    Dot,
    Mermaid,
}

impl Format {
    fn of(file: Option<&Path>) -> Result<Self> {
        match file
            .and_then(Path::extension)
            .map(|it| it.to_string_lossy().to_lowercase())
            .as_deref()
        {
            None | Some("svg") => Ok(Self::Svg),
            Some("dot" | "gv") => Ok(Self::Dot),
            Some("mmd" | "mermaid") => Ok(Self::Mermaid),
            Some(other) => Err(Failure::usage(format!(
                "no format goes by `.{other}`; end the file in .svg, .dot or .mmd, or give `--format`"
            ))),
        }
    }
}

pub(super) async fn graph(settings: &Settings, options: Graph) -> Result<u8> {
    let Graph { subject, variables, format, out } = options;
    let format = match (format, settings.json) {
        (Some(format), _) => Some(format),
        (None, true) => None,
        (None, false) => Some(Format::of(out.file())?),
    };
    let draw = |topology: &Topology| {
        out.write(&match format {
            Some(Format::Svg) => topology.svg(),
            Some(Format::Dot) => topology.dot(),
            Some(Format::Mermaid) => topology.mermaid(),
            None => json(topology)?,
        })
    };
    let is_file = subject.exists() && !subject.is_dir();
    match RangeName::new(subject.to_string_lossy()).ok().filter(|_| !is_file) {
        None => draw(&planned(&Source { file: subject, variables })?).map(|()| DONE),
        Some(range) if !variables.is_empty() => {
            Err(Failure::usage(format!("there is no file `{range}`, and a range takes no `--var`")))
        }
        Some(range) => {
            let report = observe(settings, &range).await?;
            draw(report.topology()).map(|()| status(&range, &report))
        }
    }
}

fn planned(source: &Source) -> Result<Topology> {
    match input::read(source)? {
        Input::Scenario(scenario) => {
            input::show_warnings(&scenario);
            let (set, map) = scenario.into_parts();
            Topology::planned(&set.name, &set.resources).map_err(|faults| {
                faults.iter().map(|it| problem(&map, &it.into())).collect::<Problems>().into()
            })
        }
        Input::Plans(plans) => {
            let stem = source.file.file_stem().unwrap_or_default().to_string_lossy();
            let name = plans.name.as_deref().unwrap_or(&stem);
            Topology::planned(name, plans.first.resources()).map_err(|faults| {
                let said: Vec<_> =
                    faults.iter().map(|it| format!("{}: {it}", it.address)).collect();
                Failure::usage(said.join("\n"))
            })
        }
    }
}

pub(super) async fn report(settings: &Settings, range: &RangeName, out: &Out) -> Result<u8> {
    let report = observe(settings, range).await?;
    out.write(&if settings.json { json(&report)? } else { report.html() })?;
    Ok(status(range, &report))
}

fn json(value: &impl Serialize) -> Result<String> {
    serde_json::to_string_pretty(value).map(|text| text + "\n").map_err(|it| Failure::of(&it))
}

/// Observes the range, here or through the server.
pub(super) async fn observe(settings: &Settings, name: &RangeName) -> Result<Report> {
    if let Some(url) = &settings.server {
        return remote::report(settings, url, name).await;
    }
    let ((runtime, _), watcher) = (app::find(settings, name).await?, Watcher::new());
    let mut range = runtime.open(name, &watcher.monitor).await?;
    let record = range.record().ok_or_else(|| app::no_such_range(settings, name))?;
    let binding = app::recorded_backend(settings, record)?;
    Ok(Report::observe(&runtime, &mut range, &binding).await?)
}

/// Drift is written like any other finding, and fails the command as it fails `verify`.
pub(super) fn status(range: &RangeName, report: &Report) -> u8 {
    if report.is_as_planned() {
        return DONE;
    }
    terminal::tell(&format!("`{range}` has drifted, and what was written says so"));
    FAILED
}
