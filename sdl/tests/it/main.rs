//! The reader, through its public API.

#![allow(clippy::unwrap_used)]

mod block;
mod compose;
mod errors;
mod exercise;
mod forms;
mod imports;
mod limits;
mod resources;
mod rules;
mod secrets;
mod variables;

use plumbline_contracts::{Resource, ResourceSet};
use plumbline_sdl::{Problem, Problems, Reader, Scenario, Severity};
use serde_json::Value;

fn read(text: &str) -> Scenario {
    Reader::new().read_str("lab.yaml", text).unwrap_or_else(|problems| panic!("{problems}"))
}

fn errors(text: &str) -> Vec<Problem> {
    errors_of(Reader::new().read_str("lab.yaml", text))
}

fn errors_of(result: Result<Scenario, Problems>) -> Vec<Problem> {
    let problems = result.err().unwrap_or_else(|| panic!("the scenario was accepted"));
    problems.into_iter().filter(|problem| problem.severity == Severity::Error).collect()
}

/// Asserts that there is one error and no other, and that its message or hint has these words.
#[track_caller]
fn only(errors: Vec<Problem>, words: &str) -> Problem {
    let all = Problems::from_iter(errors);
    assert_eq!(all.len(), 1, "wanted only `{words}`:\n{all}");
    let said = format!("{}; {}", all[0].message, all[0].hint);
    assert!(said.contains(words), "wanted `{words}`:\n{all}");
    all[0].clone()
}

fn resource<'a>(set: &'a ResourceSet, address: &str) -> &'a Resource {
    let wanted = format!("provision.{address}");
    set.resources.iter().find(|resource| resource.address.as_str() == wanted).unwrap()
}

fn payload(scenario: &Scenario, address: &str) -> Value {
    resource(scenario.resources(), address).payload.to_value()
}

fn dependencies<'a>(scenario: &'a Scenario, address: &str) -> Vec<&'a str> {
    let list = &resource(scenario.resources(), address).ordering_dependencies;
    list.iter().map(|address| address.as_str().trim_start_matches("provision.")).collect()
}
