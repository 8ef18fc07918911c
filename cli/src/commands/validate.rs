//! `validate`: every fault of a scenario or a Compose file, in one run and with no backend.

use serde_json::json;

use crate::args::Source;
use crate::failure::{Failure, Result};
use crate::input::{self, Input};
use crate::settings::Settings;
use crate::show::{self, count};

pub(super) fn validate(settings: &Settings, source: &Source) -> Result<u8> {
    let (_, Input::Description(description)) = input::read(source)? else {
        return Err(Failure::usage(
            "this is a plan, not a scenario; `plumbline plan` checks it against a backend",
        ));
    };
    let problems = description.validate()?;
    show::problems(&problems);
    let resources = description.scenario.resources();
    let name = &resources.name;
    let not_executed = &resources.not_executed;
    let mut text = format!("`{name}` is valid: {}", count(resources.all().count(), "resource"));
    if !not_executed.is_empty() {
        text += &format!("\nNot executed: {}", not_executed.join(", "));
    }
    let answer =
        json!({"ok": true, "name": name, "not_executed": not_executed, "problems": *problems});
    show::done(settings, &answer, &text)
}
