//! What a check is about.

use std::fmt;

use plumbline_contracts::net::Protocol;
use plumbline_contracts::{GuestPath, Username, printable};
use plumbline_projection::{Item, Placement};
use serde::{Deserialize, Serialize};

/// What a check is about. It is shown and serialized as text, such as `file /etc/motd`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(from = "String", into = "String")]
#[non_exhaustive]
pub enum Subject {
    /// That a machine exists and runs.
    Machine,
    /// That something in a machine listens on a port.
    Listener {
        /// The port.
        port: u16,
        /// TCP or UDP.
        protocol: Protocol,
    },
    /// Whether the process that a container image is run for runs, or how it has ended.
    Workload,
    /// What its health check says.
    Health,
    /// What a node's `health` command says.
    HealthCommand,
    /// Whether the `setup` step with this name has run.
    Setup(String),
    /// The connection of the [`Probe`](plumbline_projection::Probe) with this id.
    Connection(String),
    /// A file or a folder in a machine.
    File(GuestPath),
    /// A user of a machine.
    Account(Username),
    /// The volume that is mounted at this path.
    Mount(GuestPath),
    /// What a machine resolves this name to.
    Name(String),
    /// The MTU of a machine's NIC on the switch with this name.
    Mtu(String),
    /// Anything else, such as `RAM`. These words are for people: add a variant before deciding anything by them.
    Other(String),
}

impl Subject {
    pub(crate) fn other(words: impl fmt::Display) -> Self {
        Self::Other(words.to_string())
    }

    /// The subject of a placement, unless it is of a kind that is never removed.
    pub(crate) fn of(placement: &Placement) -> Option<Self> {
        match placement {
            Placement::File(file) => Some(Self::File(file.path.clone())),
            Placement::Bind(bind) => Some(Self::File(bind.path.clone())),
            Placement::Account(account) => Some(Self::Account(account.username.clone())),
            Placement::Mount(mount) => Some(Self::Mount(mount.path.clone())),
            _ => None,
        }
    }

    /// The subject of an inventory's entry.
    pub(crate) fn of_item(item: &Item) -> Self {
        Self::Other(printable(&match item {
            Item::Path(it) => format!("path {}", it.path),
            Item::User(it) => format!("user {}", it.name),
            Item::Group(it) => format!("group {}", it.name),
            Item::Unit(it) => format!("unit {}", it.name),
        }))
    }

    fn parse(text: &str) -> Option<Self> {
        let (kind, name) = text.split_once(' ').unwrap_or((text, ""));
        match (kind, name) {
            ("machine", "") => Some(Self::Machine),
            ("workload", "") => Some(Self::Workload),
            ("health", "") => Some(Self::Health),
            ("health", "command") => Some(Self::HealthCommand),
            ("setup", _) => Some(Self::Setup(name.to_owned())),
            ("listener", _) => {
                let (port, protocol) = name.split_once('/')?;
                Some(Self::Listener { port: port.parse().ok()?, protocol: protocol.parse().ok()? })
            }
            ("connection", _) => Some(Self::Connection(name.to_owned())),
            ("name", _) => Some(Self::Name(name.to_owned())),
            ("MTU", _) => Some(Self::Mtu(name.strip_prefix("on ")?.to_owned())),
            ("file", _) => name.parse().ok().map(Self::File),
            ("account", _) => name.parse().ok().map(Self::Account),
            ("mount", _) => name.parse().ok().map(Self::Mount),
            _ => None,
        }
    }
}

/// A path may come from a guest, so it is escaped.
impl fmt::Display for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Machine => f.write_str("machine"),
            Self::Workload => f.write_str("workload"),
            Self::Health => f.write_str("health"),
            Self::HealthCommand => f.write_str("health command"),
            Self::Setup(name) => write!(f, "setup {}", printable(name)),
            Self::Listener { port, protocol } => write!(f, "listener {port}/{protocol}"),
            Self::Connection(probe) => write!(f, "connection {probe}"),
            Self::File(path) => write!(f, "file {}", printable(path.as_str())),
            Self::Account(name) => write!(f, "account {name}"),
            Self::Mount(path) => write!(f, "mount {}", printable(path.as_str())),
            Self::Name(name) => write!(f, "name {name}"),
            Self::Mtu(switch) => write!(f, "MTU on {switch}"),
            Self::Other(words) => f.write_str(words),
        }
    }
}

impl From<String> for Subject {
    fn from(text: String) -> Self {
        Self::parse(&text).unwrap_or(Self::Other(text))
    }
}

impl From<Subject> for String {
    fn from(subject: Subject) -> Self {
        subject.to_string()
    }
}
