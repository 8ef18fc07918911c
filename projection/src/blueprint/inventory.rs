//! What a node's `runtime` inventory asks of a machine, beyond what other placements and a workload can say.
//!
//! Whatever is `None` or empty here was not stated, and may be anything.

use std::collections::BTreeSet;
use std::fmt;
use std::net::{IpAddr, SocketAddr};

use plumbline_contracts::net::Protocol;
use plumbline_contracts::observed::InventoryFacts;
use plumbline_contracts::{Address, Digest, GuestPath, Username};

/// One entry of an inventory that the agent brings about. It stays as it is when it leaves the plan.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Entry {
    /// No resource's, but its own, so that it can be repaired or spared alone.
    pub address: Address,
    /// What it says.
    pub item: Item,
}

/// What an [`Entry`] is about.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Item {
    /// A path.
    Path(PathEntry),
    /// A user.
    User(LocalUser),
    /// A group.
    Group(LocalGroup),
    /// A systemd unit.
    Unit(Unit),
}

impl Item {
    /// Whether bringing it about can change what is already there.
    pub fn overwrites(&self) -> bool {
        match self {
            Self::Path(it) => it.mode.is_some() || [&it.owner, &it.group] != [&Owner::default(); 2],
            Self::User(_) | Self::Group(_) | Self::Unit(_) => true,
        }
    }
}

/// What stands at a path. A folder is made, and an owner and a mode are set. No file is made or removed.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PathEntry {
    /// The path.
    pub path: GuestPath,
    /// Whether something must be there, or nothing.
    pub is_present: bool,
    /// In RAES's words, such as `file`.
    pub kind: Option<String>,
    /// Its owner.
    pub owner: Owner,
    /// Its group.
    pub group: Owner,
    /// Its permission bits.
    pub mode: Option<u32>,
    /// Its length.
    pub size: Option<u64>,
    /// Its content.
    pub digest: Option<Digest>,
}

/// A user or a group, by its name, its id or both.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Owner {
    /// Its name.
    pub name: Option<Username>,
    /// Its id.
    pub id: Option<u32>,
}

impl Owner {
    /// Whether it says anything.
    pub fn is_stated(&self) -> bool {
        self.name.is_some() || self.id.is_some()
    }
}

/// A user, which is made if it is missing. Unlike an account, it keeps its credentials and its other groups.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct LocalUser {
    /// Its name.
    pub name: Username,
    /// Its id.
    pub uid: Option<u32>,
    /// Its primary group.
    pub group: Owner,
    /// Groups that it must be in.
    pub groups: BTreeSet<Username>,
    /// Its comment.
    pub gecos: Option<String>,
    /// Its home.
    pub home: Option<GuestPath>,
    /// Its shell.
    pub shell: Option<GuestPath>,
    /// Whether its shell must refuse logins.
    pub has_no_login: bool,
    /// Whether no password may work.
    pub is_locked: bool,
    /// Whether it must have expired.
    pub is_disabled: bool,
    /// Whether a package makes it, so that it waits for the packages.
    pub is_of_a_package: bool,
}

impl LocalUser {
    /// The shells for a user that may not log in, unless another is stated. The usual one is first.
    pub const NO_LOGIN: [&str; 4] =
        ["/usr/sbin/nologin", "/sbin/nologin", "/usr/bin/false", "/bin/false"];

    /// Whether `shell` refuses logins.
    pub fn bars(shell: &str) -> bool {
        shell.ends_with("/nologin") || shell.ends_with("/false")
    }
}

/// A group, which is made if it is missing.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct LocalGroup {
    /// Its name.
    pub name: Username,
    /// Its id.
    pub gid: Option<u32>,
    /// Users that must be in it.
    pub members: BTreeSet<Username>,
    /// Whether a package makes it, so that it waits for the packages.
    pub is_of_a_package: bool,
}

/// A systemd unit that the image or a package supplies. Its states are in systemd's words.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Unit {
    /// Such as `ssh.service`.
    pub name: String,
    /// Such as `loaded`.
    pub load: Option<String>,
    /// `enabled`, `disabled` and `masked` are brought about.
    pub enabled: Option<String>,
    /// `active` and `inactive` are brought about.
    pub active: Option<String>,
}

/// A socket on which the machine's own software must listen.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Listener {
    /// A unix socket.
    Unix(GuestPath),
    /// A port.
    Port {
        /// TCP or UDP.
        protocol: Protocol,
        /// The port.
        port: u16,
        /// All that must hold of where it is bound.
        bound: Vec<Bound>,
    },
}

/// Where a port is bound.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Bound {
    /// To this address.
    To(IpAddr),
    /// To every address.
    Wildcard,
    /// To loopback addresses, and no others.
    LoopbackOnly,
    /// To an address that the network can reach.
    NetworkFacing,
    /// In IPv4.
    Ipv4,
    /// In IPv6.
    Ipv6,
}

impl Bound {
    /// Whether it holds of a port with these `addresses`.
    pub fn holds_of(self, addresses: &[IpAddr]) -> bool {
        let mut addresses = addresses.iter();
        match self {
            Self::To(address) => addresses.any(|it| *it == address),
            Self::Wildcard => addresses.any(IpAddr::is_unspecified),
            Self::LoopbackOnly => addresses.all(IpAddr::is_loopback),
            Self::NetworkFacing => addresses.any(|it| !it.is_loopback()),
            Self::Ipv4 => addresses.any(IpAddr::is_ipv4),
            Self::Ipv6 => addresses.any(IpAddr::is_ipv6),
        }
    }
}

impl fmt::Display for Bound {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::To(address) => write!(f, "on {address}"),
            Self::Wildcard => f.write_str("on every address"),
            Self::LoopbackOnly => f.write_str("on loopback only"),
            Self::NetworkFacing => f.write_str("open to the network"),
            Self::Ipv4 => f.write_str("in IPv4"),
            Self::Ipv6 => f.write_str("in IPv6"),
        }
    }
}

impl Listener {
    /// The addresses on which its port was seen.
    pub fn addresses(&self, facts: &InventoryFacts) -> Vec<IpAddr> {
        let Self::Port { protocol, port, .. } = self else { return Vec::new() };
        let is_it = |it: &&(Protocol, SocketAddr)| it.0 == *protocol && it.1.port() == *port;
        facts.sockets.iter().filter(is_it).map(|(_, socket)| socket.ip().to_canonical()).collect()
    }

    /// Whether anything listens there, however it is bound.
    pub fn is_open(&self, facts: &InventoryFacts) -> bool {
        match self {
            Self::Unix(path) => facts.unix_sockets.contains(path.as_str()),
            Self::Port { .. } => !self.addresses(facts).is_empty(),
        }
    }
}

/// A path that the machine's own software must answer a `GET` of.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct HttpRoute {
    /// The port of its application's service.
    pub port: u16,
    /// The path.
    pub path: String,
    /// The statuses that it may answer with.
    pub statuses: BTreeSet<u16>,
}

impl HttpRoute {
    /// What it answered, if it was asked.
    pub fn answer<'a>(&self, facts: &'a InventoryFacts) -> Option<&'a Result<u16, String>> {
        facts.statuses.get(&(self.port, self.path.clone()))
    }
}
