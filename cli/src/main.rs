//! The `plumbline` binary. It reads flags and files, calls the service, and shows the answer.

mod app;
mod args;
mod backends;
mod choice;
mod commands;
mod failure;
mod hints;
mod images;
mod input;
mod output;
mod progress;
mod roster;
mod secrets;
mod settings;
mod show;
mod terminal;
mod tty;
mod user;

use clap::Parser;
use tracing_subscriber::filter::LevelFilter;

use crate::args::Cli;
use crate::failure::Failure;

fn main() {
    let cli = Cli::parse();
    // A command tells its user what went wrong. Nobody would hear it from a server.
    let default_level = if cli.command.is_server() { Some(LevelFilter::WARN) } else { None };
    if let Some(level) = cli.global.log.or(default_level) {
        let log = tracing_subscriber::fmt().with_max_level(level).with_writer(std::io::stderr);
        // Saying that stderr is closed would panic, and a private server outlives whoever read it.
        log.log_internal_errors(false).init();
    }
    let json = cli.global.json;
    let outcome = match tokio::runtime::Builder::new_multi_thread().enable_all().build() {
        Ok(tokio) => {
            let outcome = tokio.block_on(commands::run(cli));
            // A read of the terminal for a guest's stdin cannot be cancelled, so nothing waits for it.
            tokio.shutdown_background();
            outcome
        }
        Err(error) => Err(Failure::failed(format!("cannot start: {error}"))),
    };
    terminal::leave(outcome.unwrap_or_else(|failure| show::failure(failure, json)).into());
}
