//! What a guest is asked to become. The ledger stores it, so a new field needs a default.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::path::Path;
use std::time::Duration;

use serde::{Deserialize, Serialize};

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Plan {
    pub(crate) hostname: String,
    pub(crate) nics: Vec<Nic>,
    /// Whether it is to pass on packets that are for others.
    pub(crate) forwards: bool,
    pub(crate) nameservers: Vec<IpAddr>,
    /// The domains in which bare names are looked up, with spaces between them.
    pub(crate) search: Option<String>,
    /// Whether a bare name is first asked for as it is.
    pub(crate) searches_last: bool,
    /// Whether the agent answers at the address of Docker's resolver.
    pub(crate) relays_dns: bool,
    /// The lines that /etc/hosts must have: an address and its names. An earlier release planned none.
    pub(crate) hosts: Vec<(IpAddr, Vec<String>)>,
    /// The only addresses that /etc/hosts may give for these names of other machines.
    pub(crate) peers: BTreeMap<String, Vec<IpAddr>>,
    pub(crate) volumes: Vec<Volume>,
    pub(crate) accounts: Vec<Account>,
    pub(crate) binds: Vec<super::Bind>,
    /// In the order in which they are placed.
    pub(crate) steps: Vec<Step>,
    pub(crate) stand_ins: Vec<StandIn>,
    pub(crate) workload: Option<super::Workload>,
    pub(crate) entries: Vec<super::Entry>,
    pub(crate) reloads: Vec<Reload>,
    /// The names of its `setup` steps.
    pub(crate) setup: BTreeSet<String>,
    /// What is placed at or below one of these is the participant's from then on.
    pub(crate) placed_once: BTreeSet<String>,
}

impl Plan {
    pub(crate) fn is_placed_once(&self, path: &str) -> bool {
        self.placed_once.iter().any(|top| Path::new(path).starts_with(top))
    }
}

/// What `/bin/sh` is to run.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Script {
    pub(crate) run: String,
    /// Root when `None`.
    pub(crate) user: Option<String>,
    pub(crate) timeout: Duration,
}

impl Script {
    pub(crate) fn command(&self) -> super::Command {
        let mut command = super::Command::new(["/bin/sh", "-c", &self.run]);
        command.user = Some(self.user.clone().unwrap_or_else(|| "0".into()));
        command.timeout = Some(self.timeout);
        command
    }
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Reload {
    pub(crate) when: BTreeSet<String>,
    pub(crate) script: Script,
}

impl Reload {
    pub(crate) fn is_for(&self, path: &Path) -> bool {
        self.when.iter().any(|top| path.starts_with(top))
    }
}

/// The parts of a plan that are to stay as they are found. Each set holds indices into its list.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Leave {
    /// The host name, the network and the stand-ins.
    pub(crate) node: bool,
    /// The host name and the network.
    #[serde(default)]
    pub(crate) settings: bool,
    /// Whether the machine has only just started, so that what it keeps in memory is nobody's work.
    #[serde(default)]
    pub(crate) after_start: bool,
    /// Paths on volumes, at which whatever stands already stays.
    #[serde(default)]
    pub(crate) inherited: BTreeSet<String>,
    /// Every NIC keeps its MTU, but for these, which get the one that is given.
    #[serde(default)]
    pub(crate) mtus_but: Vec<([u8; 6], u32)>,
    pub(crate) volumes: BTreeSet<usize>,
    pub(crate) accounts: BTreeSet<usize>,
    #[serde(default)]
    pub(crate) binds: BTreeSet<usize>,
    pub(crate) steps: BTreeSet<usize>,
    #[serde(default)]
    pub(crate) entries: BTreeSet<usize>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Prefix {
    pub(crate) address: IpAddr,
    pub(crate) length: u8,
}

impl Prefix {
    /// Every address in the family of `address`.
    pub(crate) fn everything_like(address: IpAddr) -> Self {
        let address = match address {
            IpAddr::V4(_) => Ipv4Addr::UNSPECIFIED.into(),
            IpAddr::V6(_) => Ipv6Addr::UNSPECIFIED.into(),
        };
        Self { address, length: 0 }
    }

    /// The same without its host bits.
    pub(crate) fn network(self) -> Self {
        let length = self.length.into();
        let address = match self.address {
            IpAddr::V4(v4) => (v4 & !Ipv4Addr::from_bits(u32::MAX.unbounded_shr(length))).into(),
            IpAddr::V6(v6) => (v6 & !Ipv6Addr::from_bits(u128::MAX.unbounded_shr(length))).into(),
        };
        Self { address, ..self }
    }
}

impl fmt::Display for Prefix {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.address, self.length)
    }
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Nic {
    pub(crate) mac: [u8; 6],
    pub(crate) addresses: Vec<Prefix>,
    /// Each destination, with its gateway.
    pub(crate) routes: Vec<(Prefix, IpAddr)>,
    /// Routes that hold only for packets from this NIC's address, and come before all others.
    #[serde(default)]
    pub(crate) own_routes: Vec<(Prefix, IpAddr)>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Volume {
    pub(crate) serial: String,
    pub(crate) path: String,
    pub(crate) read_only: bool,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Account {
    pub(crate) name: String,
    pub(crate) groups: BTreeSet<String>,
    /// When `None`, an image's own account keeps what it has, and a new one gets the usual.
    pub(crate) shell: Option<String>,
    pub(crate) home: Option<String>,
    /// No password works when `None`.
    pub(crate) password_hash: Option<String>,
    pub(crate) disabled: bool,
    pub(crate) keys: BTreeSet<String>,
}

impl Account {
    /// Its home, unless the image brought the account.
    pub(crate) fn home_or_usual(&self) -> String {
        self.home.clone().unwrap_or_else(|| format!("/home/{}", self.name))
    }
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) enum Step {
    Path(Placement),
    Package(Package),
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Placement {
    pub(crate) path: String,
    /// The SHA-256 of a file in hexadecimal; `None` for a folder.
    pub(crate) digest: Option<String>,
    pub(crate) mode: u32,
    pub(crate) owner: String,
    #[serde(default)]
    pub(crate) is_secret: bool,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Package {
    pub(crate) name: String,
    /// How its version must start.
    pub(crate) version: Option<String>,
    /// The manager whose package it is, if that is stated.
    #[serde(default)]
    pub(crate) manager: Option<String>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct StandIn {
    pub(crate) name: String,
    pub(crate) transport: Transport,
    pub(crate) port: u16,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Transport {
    Tcp,
    Udp,
}

impl Transport {
    pub(crate) fn as_str(self) -> &'static str {
        match self {
            Self::Tcp => "tcp",
            Self::Udp => "udp",
        }
    }
}
