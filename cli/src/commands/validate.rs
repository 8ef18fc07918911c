//! `validate`: every fault of a scenario, in one run and with no backend.

use plumbline_projection::FaultKind;
use plumbline_sdl::{Problems, Severity};
use plumbline_service::request::folder_of;
use serde_json::json;

use crate::args::Source;
use crate::failure::{Failure, Result, problem};
use crate::input::{self, Input};
use crate::settings::Settings;
use crate::show::{self, count};

pub(super) fn validate(settings: &Settings, source: &Source) -> Result<u8> {
    let Input::Scenario(scenario) = input::read(source)? else {
        return Err(Failure::usage(
            "this is a plan, not a scenario; `plumbline plan` checks it against a backend",
        ));
    };
    let mut problems = scenario.warnings().to_vec();
    let (resources, map) = scenario.into_parts();
    for fault in plumbline_runtime::validate(&resources, Some(&folder_of(&source.file))) {
        let mut problem = problem(&map, &(&fault).into());
        // What is only missing here may be supplied later, or only described.
        if fault.kind == FaultKind::Unavailable {
            problem.severity = Severity::Warning;
        }
        problems.push(problem);
    }
    let problems: Problems = problems.into_iter().collect();
    if problems.iter().any(|problem| problem.severity == Severity::Error) {
        return Err(problems.into());
    }
    show::problems(&problems);
    let name = &resources.name;
    let not_executed = &resources.not_executed;
    let mut text = format!("`{name}` is valid: {}", count(resources.resources.len(), "resource"));
    if !not_executed.is_empty() {
        text += &format!("\nNot executed: {}", not_executed.join(", "));
    }
    let answer =
        json!({"ok": true, "name": name, "not_executed": not_executed, "problems": *problems});
    show::done(settings, &answer, &text)
}
