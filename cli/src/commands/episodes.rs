//! `checkpoint` and `reset`.

use clap::Subcommand;

use crate::failure::Result;
use crate::settings::Settings;

#[derive(Debug, Subcommand)]
pub(crate) enum Episodes {}

pub(super) async fn run(_settings: &Settings, command: Episodes) -> Result<u8> {
    match command {}
}
