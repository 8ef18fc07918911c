//! Scenarios to plans and blueprints.

#![allow(clippy::unwrap_used)]

mod addresses;
mod changes;
mod inventories;
mod limits;
mod obstacles;
mod plans;
mod routers;
mod routes;
mod unbuildable;

use plumbline_contracts::{Inputs, ResourceSet};
use plumbline_projection::{Allocations, Blueprint, Fault, Reading, Settings};

fn resources(scenario: &str) -> ResourceSet {
    plumbline_sdl::Reader::new().read_str("s.yaml", scenario).unwrap().into()
}

fn build(scenario: &str, given: &Allocations) -> Result<Blueprint, Vec<Fault>> {
    let reading = Reading::of(&resources(scenario).resources)?;
    reading.blueprint(&Inputs::default(), given, &Settings::default())
}

fn first(scenario: &str) -> Blueprint {
    build(scenario, &Allocations::default()).unwrap()
}

fn after(before: &Blueprint, scenario: &str) -> Blueprint {
    build(scenario, &Allocations::of(before)).unwrap()
}

/// The switch `lan`, with these nodes on it. Each has its name, and more fields for its infrastructure.
fn lan(cidr: &str, gateway: &str, nodes: &[(&str, &str)]) -> String {
    let kinds = nodes.iter().map(|(name, _)| format!("  {name}: {{type: compute}}\n"));
    let links = nodes.iter().map(|(name, more)| format!("  {name}: {{links: [lan], {more}}}\n"));
    format!(
        "name: s\nnodes:\n  lan: {{type: switch}}\n{}infrastructure:\n  \
         lan: {{properties: {{cidr: '{cidr}', gateway: '{gateway}'}}}}\n{}",
        kinds.collect::<String>(),
        links.collect::<String>()
    )
}

fn office(nodes: &[(&str, &str)]) -> String {
    lan("10.0.0.0/24", "10.0.0.1", nodes)
}
