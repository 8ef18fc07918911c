//! The flags that every command takes.

use std::path::PathBuf;

use clap::Args;
use clap::builder::BoolishValueParser;
use tracing_subscriber::filter::LevelFilter;

#[derive(Debug, Args)]
#[command(next_help_heading = "Global options")]
pub(crate) struct Global {
    /// Where ranges are kept [default: /var/lib/plumbline for root, else ~/.local/state/plumbline]
    #[arg(long, global = true, env = "PLUMBLINE_STATE", value_name = "DIR")]
    pub(crate) state: Option<PathBuf>,
    /// Keep the records in this PostgreSQL database, and not in the state folder
    #[arg(long, global = true, env = "PLUMBLINE_DATABASE", value_name = "URL")]
    #[arg(hide_env_values = true)]
    pub(crate) database: Option<String>,
    /// Work on this server's ranges, with the token in PLUMBLINE_TOKEN; an empty URL means this host
    #[arg(long, global = true, env = "PLUMBLINE_SERVER", value_name = "URL")]
    pub(crate) server: Option<String>,
    /// Trust the certificate authorities in this PEM file for the server, and not the system's
    #[arg(long, global = true, env = "PLUMBLINE_SERVER_CA", value_name = "FILE")]
    pub(crate) server_ca: Option<PathBuf>,
    /// Print the result as JSON
    #[arg(long, global = true, env = "PLUMBLINE_JSON", value_parser = BoolishValueParser::new())]
    pub(crate) json: bool,
    /// A folder with one file for each operator secret, named by its `reference_id`
    #[arg(long, global = true, env = "PLUMBLINE_SECRETS", value_name = "DIR")]
    pub(crate) secrets: Option<PathBuf>,
    /// The settings file [default: plumbline.toml, if there is one here]
    #[arg(long, global = true, env = "PLUMBLINE_CONFIG", value_name = "FILE")]
    pub(crate) config: Option<PathBuf>,
    /// Log to stderr: error, warn, info, debug or trace [default: warn for a server, or else none]
    #[arg(long, global = true, env = "PLUMBLINE_LOG", value_name = "LEVEL")]
    pub(crate) log: Option<LevelFilter>,
}
