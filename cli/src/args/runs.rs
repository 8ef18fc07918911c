//! The arguments of `run` and `runs`.

use clap::Args;
use plumbline_contracts::RangeName;

use super::Through;

#[derive(Debug, Args)]
pub(crate) struct Run {
    /// The range
    pub(crate) range: RangeName,
    /// Run the scripts this many times faster than written [default: 1]
    #[arg(long, value_name = "N", value_parser = speed)]
    pub(crate) speed: Option<f64>,
    /// Start although the range has drifted
    #[arg(long)]
    pub(crate) as_is: bool,
    /// Cancel the range's run, and wait for its compensations
    #[arg(long, conflicts_with_all = ["speed", "as_is"])]
    pub(crate) cancel: bool,
    /// Leave the run to the server, and do not wait for it
    #[arg(long)]
    pub(crate) detach: bool,
    #[command(flatten)]
    pub(crate) through: Through,
}

#[derive(Debug, Args)]
pub(crate) struct Runs {
    /// The range
    pub(crate) range: RangeName,
    /// The run to print: its number, or `last` [default: list them all]
    #[arg(value_parser = which)]
    pub(crate) run: Option<Which>,
    /// Print the run as CSV
    #[arg(long, requires = "run")]
    pub(crate) csv: bool,
    /// Print the run's log, as lines of JSON
    #[arg(long, requires = "run", conflicts_with = "csv")]
    pub(crate) raw: bool,
    #[command(flatten)]
    pub(crate) through: Through,
}

/// A run's number, or none for the last.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Which(pub(crate) Option<u32>);

fn which(text: &str) -> Result<Which, &'static str> {
    match text {
        "last" => Ok(Which(None)),
        _ => text.parse().map(|it| Which(Some(it))).map_err(|_| "write a run's number, or `last`"),
    }
}

fn speed(text: &str) -> Result<f64, &'static str> {
    match text.parse::<f64>() {
        Ok(speed) if speed.is_finite() && speed > 0.0 => Ok(speed),
        _ => Err("write a number above 0"),
    }
}
