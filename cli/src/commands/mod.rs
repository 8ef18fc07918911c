//! One function for each command. Each returns the exit status.

mod access;
mod apply;
mod doctor;
mod documents;
mod image;
mod inspect;
mod lifecycle;
mod validate;

use plumbline_projection::Impact;

use crate::args::{Cli, Command};
use crate::failure::Result;
use crate::settings::Settings;

pub(crate) async fn run(Cli { command, global, backend }: Cli) -> Result<u8> {
    let settings = &Settings::gather(global, &backend)?;
    match command {
        Command::Validate(source) => validate::validate(settings, &source),
        Command::Plan { change, reveal } => apply::plan(settings, &change, reveal).await,
        Command::Apply { change, yes, keep_failed } => {
            apply::apply(settings, &change, yes, keep_failed).await
        }
        Command::Verify { range, all } => lifecycle::verify(settings, &range, all).await,
        Command::Destroy { range, yes } => lifecycle::destroy(settings, &range, yes).await,
        Command::Restart(machine) => {
            lifecycle::renew(settings, &machine, Impact::Restart, true).await
        }
        Command::Replace { machine, yes } => {
            lifecycle::renew(settings, &machine, Impact::Replace, yes).await
        }
        Command::List => inspect::list(settings).await,
        Command::Status { range } => inspect::status(settings, &range).await,
        Command::Snapshot { range } => inspect::snapshot(settings, &range).await,
        Command::Operations { range, limit } => inspect::operations(settings, &range, limit).await,
        Command::Exec(exec) => access::exec(settings, exec).await,
        Command::Cp { from, to } => access::copy(settings, &from, &to).await,
        Command::Console(machine) => access::console(settings, &machine).await,
        Command::Logs(machine) => access::logs(settings, &machine).await,
        Command::Image(command) => tokio::task::block_in_place(|| image::run(settings, command)),
        Command::Digest { plan } => documents::digest(settings, &plan),
        Command::Manifest { for_raes_cli } => documents::manifest(settings, for_raes_cli),
        Command::Envelope => documents::envelope(settings),
        Command::CheckContract { contract, files } => documents::check(contract, &files),
        Command::Doctor => tokio::task::block_in_place(|| doctor::doctor(settings)),
    }
}
