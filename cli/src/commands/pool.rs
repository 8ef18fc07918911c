//! `pool`: warm copies of a scenario, and their leases.

use clap::Subcommand;

use crate::failure::Result;
use crate::settings::Settings;

#[derive(Debug, Subcommand)]
pub(crate) enum Pools {}

pub(super) async fn run(_settings: &Settings, command: Pools) -> Result<u8> {
    match command {}
}
