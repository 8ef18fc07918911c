//! The arguments of `class`, and of what a participant may do.

use std::num::NonZero;
use std::path::PathBuf;

use clap::{Args, Subcommand};
use jiff::{Span, SpanRelativeTo, Timestamp};
use plumbline_contracts::{InstanceName, RangeName};
use plumbline_runtime::Participation;

use super::Reading;

#[derive(Debug, Subcommand)]
pub(crate) enum ClassCommand {
    /// Build a range for each student or team of a roster, and print their links as CSV
    ///
    /// Run it again to add latecomers. Seats that exist are left as they are.
    Create(Box<NewClass>),
    /// List the seats
    List {
        /// The class [default: all]
        class: Option<RangeName>,
    },
    /// Give seats new links, which end their old ones
    Link {
        /// The class
        class: RangeName,
        /// A seat's name, id or range; may be repeated
        #[arg(long = "seat", value_name = "SEAT", required_unless_present = "all")]
        seats: Vec<String>,
        /// Every seat
        #[arg(long, conflicts_with = "seats")]
        all: bool,
        #[command(flatten)]
        links: Links,
    },
    /// Copy a file or a folder out of every seat
    Collect {
        #[command(flatten)]
        which: WhichSeats,
        /// What to copy
        #[arg(value_name = "INSTANCE:/path", value_parser = guest_path)]
        from: (InstanceName, String),
        /// The folder, which gets a new folder for each seat
        to: PathBuf,
    },
    /// Print each seat's objectives in its last run, as CSV
    Scores {
        #[command(flatten)]
        which: WhichSeats,
        /// Run the exercise in every seat first, on the machines as they are
        #[arg(long)]
        run: bool,
    },
    /// Shut every seat down, keeping its disks
    Stop(WhichSeats),
    /// Start every seat
    Start(WhichSeats),
    /// Remove every seat, with its range and its link
    Destroy {
        #[command(flatten)]
        which: WhichSeats,
        /// Do not ask first
        #[arg(long, short)]
        yes: bool,
    },
}

#[derive(Debug, Args)]
pub(crate) struct NewClass {
    /// The class; its ranges are CLASS-01, CLASS-02 and so on
    pub(crate) class: RangeName,
    /// A scenario, a Compose file or a Dockerfile, or their folder
    pub(crate) file: PathBuf,
    /// A CSV file with a column `name`, and perhaps `team` and `email`
    #[arg(long, value_name = "FILE")]
    pub(crate) roster: PathBuf,
    #[command(flatten)]
    pub(crate) reading: Reading,
    #[command(flatten)]
    pub(crate) allowed: Allowed,
    #[command(flatten)]
    pub(crate) links: Links,
    /// How many seats to build at once [default: this computer's processors]
    #[arg(long, short, value_name = "N")]
    pub(crate) jobs: Option<NonZero<usize>>,
}

#[derive(Debug, Args)]
pub(crate) struct WhichSeats {
    /// The class
    pub(crate) class: RangeName,
    /// Only the seat with this name, id or range; may be repeated
    #[arg(long = "seat", value_name = "SEAT")]
    pub(crate) seats: Vec<String>,
}

#[derive(Debug, Args)]
pub(crate) struct Links {
    /// The server's address as participants reach it [default: --server, or else where `serve` listens by default]
    #[arg(long, value_name = "URL", value_parser = url)]
    pub(crate) url: Option<String>,
    /// How long the links work, such as 2h or 90d [default: as long as the seat's last, or until revoked]
    #[arg(long, value_name = "TIME", value_parser = from_now)]
    pub(crate) expires: Option<Timestamp>,
}

#[derive(Debug, Args)]
pub(crate) struct Allowed {
    /// A machine that a participant may work in; may be repeated
    #[arg(long = "instance", value_name = "INSTANCE", value_delimiter = ',')]
    instances: Vec<InstanceName>,
    /// Who a participant is there [default: a container image's USER, or else root]
    #[arg(long, short, value_name = "USER[:GROUP]", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    user: Option<String>,
    /// Let a participant reset their own range
    #[arg(long)]
    allow_reset: bool,
    /// The team or agent whose briefing a participant gets [default: the scenario's only one]
    #[arg(long, value_name = "NAME")]
    briefing: Option<String>,
}

impl From<Allowed> for Participation {
    fn from(allowed: Allowed) -> Self {
        let mut participation = Self::default();
        participation.instances.extend(allowed.instances);
        participation.user = allowed.user;
        participation.may_reset = allowed.allow_reset;
        participation.briefing = allowed.briefing;
        participation
    }
}

/// The moment that lies `text` ahead.
pub(super) fn from_now(text: &str) -> Result<Timestamp, &'static str> {
    let end = || {
        let span: Span = text.parse().ok()?;
        let time = span.to_duration(SpanRelativeTo::days_are_24_hours()).ok()?;
        if time.is_positive() { Timestamp::now().checked_add(time).ok() } else { None }
    };
    end().ok_or("write a time like 45m, 2h, 90d or 12w")
}

fn url(text: &str) -> Result<String, &'static str> {
    let host = text.strip_prefix("https://").or(text.strip_prefix("http://"));
    match host {
        Some(host) if !host.is_empty() && !host.contains(['#', '?', ' ']) => Ok(text.to_owned()),
        _ => Err("write it like https://HOST:PORT"),
    }
}

fn guest_path(text: &str) -> Result<(InstanceName, String), &'static str> {
    let split = || {
        let (instance, path) = text.split_once(':')?;
        if path.starts_with('/') { Some((instance.parse().ok()?, path.to_owned())) } else { None }
    };
    split().ok_or("write it like web:/home/student")
}
