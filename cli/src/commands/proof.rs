//! Seeing a range, and handing over its proof.

use clap::Subcommand;

use crate::failure::Result;
use crate::settings::Settings;

#[derive(Debug, Subcommand)]
pub(crate) enum Proof {}

pub(super) async fn run(_settings: &Settings, command: Proof) -> Result<u8> {
    match command {}
}
