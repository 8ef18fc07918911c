//! One function for each command. Each returns the exit status.

mod access;
mod apply;
mod doctor;
mod documents;
pub(crate) mod episodes;
pub(crate) mod fleet;
mod image;
mod inspect;
mod lifecycle;
pub(crate) mod pool;
pub(crate) mod proof;
mod prune;
mod remote;
pub(crate) mod serve;
pub(crate) mod token;
mod validate;

use plumbline_projection::Impact;

pub(crate) use self::prune::Prune;
use crate::args::{Cli, Command};
use crate::failure::{Failure, Result};
use crate::settings::Settings;

pub(crate) async fn run(Cli { command, global, backend }: Cli) -> Result<u8> {
    let settings = &Settings::gather(global, &backend)?;
    if matches!(command, Command::Plan { reveal: true, .. }) && !settings.json {
        return Err(Failure::usage("`--reveal` goes with `--json`"));
    }
    match &settings.server {
        Some(url) if !starts_here(&command) => remote::run(settings, url, command).await,
        _ => here(settings, command).await,
    }
}

/// Whether it does the same whatever server is named, or turns to the server by itself.
fn starts_here(command: &Command) -> bool {
    matches!(
        command,
        Command::Validate(_)
            | Command::Digest { .. }
            | Command::CheckContract { .. }
            | Command::Openapi
            | Command::Serve(_)
            | Command::Fleet(_)
            | Command::Pools(_)
            | Command::Proof(_)
    )
}

async fn here(settings: &Settings, command: Command) -> Result<u8> {
    match command {
        Command::Validate(source) => validate::validate(settings, &source),
        Command::Plan { change, reveal } => apply::plan(settings, &change, reveal).await,
        Command::Apply { change, yes, keep_failed, detail } => {
            apply::apply(settings, &change, yes, keep_failed, detail).await
        }
        Command::Verify { range, detail } => lifecycle::verify(settings, &range, detail).await,
        Command::Destroy { range, yes } => lifecycle::destroy(settings, &range, yes).await,
        Command::Restart(machine) => {
            lifecycle::renew(settings, &machine, Impact::Restart, true).await
        }
        Command::Replace { machine, yes } => {
            lifecycle::renew(settings, &machine, Impact::Replace, yes).await
        }
        Command::Prune(options) => prune::prune(settings, &options).await,
        Command::List => inspect::list(settings).await,
        Command::Status { range } => inspect::status(settings, &range).await,
        Command::Snapshot { range } => inspect::snapshot(settings, &range).await,
        Command::Operations { range, limit } => inspect::operations(settings, &range, limit).await,
        Command::Exec(exec) => access::exec(settings, exec).await,
        Command::Cp { from, to, through } => access::copy(settings, &from, &to, &through).await,
        Command::Console { machine, through } => {
            access::console(settings, &machine, &through).await
        }
        Command::Logs { machine, through } => access::logs(settings, &machine, &through).await,
        Command::Image(command) => tokio::task::block_in_place(|| image::run(settings, command)),
        Command::Episodes(command) => episodes::run(settings, command).await,
        Command::Pools(command) => pool::run(settings, command).await,
        Command::Proof(command) => proof::run(settings, command).await,
        Command::Digest { plan } => documents::digest(settings, &plan),
        Command::Manifest { for_raes_cli } => documents::manifest(settings, for_raes_cli),
        Command::Envelope => documents::envelope(settings),
        Command::CheckContract { contract, files } => documents::check(contract, &files),
        Command::Doctor => doctor::doctor(settings).await,
        Command::Serve(options) => serve::serve(settings, options).await,
        Command::Fleet(command) => fleet::run(settings, command).await,
        Command::Token(command) => token::run(settings, command).await,
        Command::Audit { range, limit } => token::audit(settings, range.as_ref(), limit).await,
        Command::Openapi => documents::openapi(),
    }
}
