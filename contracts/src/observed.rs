//! What a backend saw. These types hold no verdict, and none of them is also a planned type.
//!
//! Every struct that may grow starts from `Default`, in which nothing has been observed.

mod hooks;
mod inventory;
mod workload;

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, SocketAddr};

pub use hooks::HookFacts;
pub use inventory::{GroupFacts, InventoryFacts, PathFacts, UnitFacts, UserFacts};
use ipnet::IpNet;
pub use workload::{Health, PrivilegeFacts, WorkloadFacts, WorkloadState};

use crate::extension::DomainPattern;
use crate::net::{Direction, Mac, Protocol, RuleAction};
use crate::term::vocabulary;
use crate::{Address, Challenge, Digest, GuestPath, InstanceName, Secret, Strength, Username};

/// One look at one thing.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Observed<T> {
    /// Nobody could tell, for this reason.
    NotObserved(String),
    /// It was looked for, and is not there.
    Absent(Strength),
    /// It was seen.
    Value(T, Strength),
}

impl<T> Default for Observed<T> {
    fn default() -> Self {
        Self::NotObserved(String::new())
    }
}

impl<T> Observed<T> {
    /// Seen by the host's daemon or kernel.
    pub fn by_daemon(value: T) -> Self {
        Self::Value(value, Strength::Daemon)
    }

    /// Seen from inside a guest.
    pub fn by_guest(value: T) -> Self {
        Self::Value(value, Strength::Guest)
    }

    /// The result of a search that may have found nothing.
    pub fn found(value: Option<T>, strength: Strength) -> Self {
        value.map_or(Self::Absent(strength), |value| Self::Value(value, strength))
    }

    /// What was seen, if anything was.
    pub fn value(&self) -> Option<&T> {
        match self {
            Self::Value(value, _) => Some(value),
            _ => None,
        }
    }

    /// What was seen, to be added to.
    pub fn value_mut(&mut self) -> Option<&mut T> {
        match self {
            Self::Value(value, _) => Some(value),
            _ => None,
        }
    }
}

/// Everything that a backend saw of one range.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Observations {
    /// The challenge that these answer.
    pub challenge: Option<Challenge>,
    /// The range's network; absent when it has none.
    pub fabric: Observed<FabricFacts>,
    /// Every instance that the host holds for the range, planned or not.
    pub instances: Observed<BTreeMap<InstanceName, InstanceFacts>>,
    /// Every volume that the host holds for the range, planned or not.
    pub volumes: Observed<BTreeMap<Address, VolumeFacts>>,
    /// The outcome of each probe, by its id.
    pub probes: BTreeMap<String, Observed<ProbeFacts>>,
    /// Objects of the range that answer to no instance, network or volume, in plain words.
    pub strays: Vec<String>,
}

/// A range's network, as the kernel has it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct FabricFacts {
    /// Every switch, planned or not.
    pub networks: BTreeMap<Address, NetworkFacts>,
    /// The rules in force on each instance's ports. An instance with none may be left out.
    pub instance_rules: BTreeMap<InstanceName, Vec<RuleFacts>>,
    /// Every port of the host that leads into the range, planned or not.
    pub published: Vec<PublishedFacts>,
    /// Whether somebody has used one of them since the range was built or reset.
    pub was_visited: bool,
    /// Whatever is missing from, or foreign to, the machinery that contains the range, in plain words.
    pub faults: Vec<String>,
}

/// One port of the host that leads into the range.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PublishedFacts {
    /// TCP or UDP.
    pub protocol: Protocol,
    /// Where the host listens.
    pub listens: BTreeSet<SocketAddr>,
    /// Where that leads.
    pub target: SocketAddr,
}

/// One switch.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct NetworkFacts {
    /// Whether it passes traffic.
    pub up: bool,
    /// The gateway's addresses on it, link-local ones aside.
    pub gateways: BTreeSet<IpNet>,
    /// The instances whose port is on it and up.
    pub ports: BTreeSet<InstanceName>,
    /// The switches that a link opens it to, whichever end declared the link.
    pub links: BTreeSet<Address>,
    /// Whether it has a way out of the range.
    pub egress: bool,
    /// The only domains that this way out leads to, if it is limited.
    pub domains: Option<BTreeSet<DomainPattern>>,
    /// Its own rules, in order.
    pub rules: Vec<RuleFacts>,
}

/// One rule in force.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RuleFacts {
    /// Which way it looks.
    pub direction: Direction,
    /// The switch that a packet must come from.
    pub from: Option<Address>,
    /// The switch that a packet must go to.
    pub to: Option<Address>,
    /// The protocol that it matches.
    pub protocol: Protocol,
    /// The destination ports that it matches; all, when empty.
    pub ports: BTreeSet<u16>,
    /// What it does.
    pub action: RuleAction,
}

/// One connection that a guest tried.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct ProbeFacts {
    /// Whether something at the far end would have answered.
    pub listening: bool,
    /// Whether it got through.
    pub reached: bool,
    /// The denial counters that moved while it was tried.
    pub counters_moved: BTreeSet<String>,
}

/// One volume on the host.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct VolumeFacts {
    /// Whether it is kept when no plan names it.
    pub retained: bool,
}

/// One instance, from outside and from inside.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct InstanceFacts {
    /// What the host says of it.
    pub machine: MachineFacts,
    /// What it says of itself.
    pub guest: Observed<GuestFacts>,
}

vocabulary! {
    /// Whether a machine runs.
    #[non_exhaustive]
    PowerState {
        Running = "running",
        Paused = "paused",
        Stopped = "stopped",
    }
}

/// A machine, as its host has it.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct MachineFacts {
    /// Whether it runs.
    pub power: Observed<PowerState>,
    /// What it is, such as `virtual-machine`.
    pub substrate: Observed<String>,
    /// Its architecture, such as `x86_64`.
    pub architecture: Observed<String>,
    /// Its RAM.
    pub memory_mib: Observed<u64>,
    /// Its CPUs.
    pub cpus: Observed<u32>,
    /// What it booted.
    pub boot: Observed<BootFacts>,
    /// The MAC of each of its NICs.
    pub macs: Observed<BTreeSet<Mac>>,
    /// What stands for its network stack, such as its namespace's inode. Only machines that share one need it.
    pub network_stack: Observed<String>,
}

/// What a machine booted.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum BootFacts {
    /// The backend's built-in system.
    Appliance,
    /// The image with this digest.
    Image(Digest),
}

/// A guest's account of itself. All of it has the strength of the [`Observed`] that holds it.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct GuestFacts {
    /// The challenge that the guest repeated.
    pub challenge: Option<Challenge>,
    /// Its host name.
    pub hostname: Option<String>,
    /// Its operating system.
    pub os: Option<OsFacts>,
    /// Its architecture, such as `x86_64`.
    pub architecture: Option<String>,
    /// The RAM in its firmware's memory map, which is a little less than the machine has.
    pub memory_mib: Option<u64>,
    /// Its CPUs that are online.
    pub cpus: Option<u32>,
    /// The addresses of each NIC that is up, link-local ones aside.
    pub interfaces: BTreeMap<Mac, BTreeSet<IpNet>>,
    /// The gateways of its default routes.
    pub default_routes: BTreeSet<IpAddr>,
    /// What its resolver answered for each name that it was asked for; empty when nothing.
    pub lookups: BTreeMap<String, BTreeSet<IpAddr>>,
    /// The same for the names that it must know without DNS, such as `localhost`. An older agent leaves them out.
    pub local_lookups: BTreeMap<String, BTreeSet<IpAddr>>,
    /// The servers and the search domains in its /etc/resolv.conf, if it can tell.
    pub resolver: Option<ResolverFacts>,
    /// Its routes through a gateway to the subnets that it was asked about; `None` if it cannot tell.
    pub routes: Option<BTreeSet<RouteFacts>>,
    /// Whether its loopback link is up and has its address, if it can tell.
    pub has_loopback: Option<bool>,
    /// Whether it forwards IPv4, if it can tell.
    pub forwards_ipv4: Option<bool>,
    /// The same for IPv6.
    pub forwards_ipv6: Option<bool>,
    /// The MTU of each NIC, if it can tell.
    pub mtus: BTreeMap<Mac, u32>,
    /// The ports on which it listens to the network.
    pub listeners: BTreeSet<(Protocol, u16)>,
    /// Each path that it was asked about, and each that it still holds as placed; `None` when nothing is there.
    pub files: BTreeMap<GuestPath, Option<FileFacts>>,
    /// Each account that it was asked about, and each that it still holds as placed; `None` when there is none.
    pub accounts: BTreeMap<Username, Option<AccountFacts>>,
    /// The installed version of each package that it was asked about; `None` when it is not installed.
    pub packages: BTreeMap<String, Option<String>>,
    /// The volumes that are mounted.
    pub mounts: BTreeMap<GuestPath, MountFacts>,
    /// The copies that it holds in place of bind mounts.
    pub binds: BTreeMap<GuestPath, BindFacts>,
    /// The process that its container image is run for, if it has such an image.
    pub workload: Option<Box<WorkloadFacts>>,
    /// The things that its node's inventory names, if it has one. An older agent leaves them out.
    pub inventory: Option<Box<InventoryFacts>>,
    /// Its node's scripts, and what is placed once.
    pub hooks: HookFacts,
}

/// Whom a guest asks for names.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ResolverFacts {
    /// Its name servers, in order.
    pub servers: Vec<IpAddr>,
    /// The domains in which it looks for names.
    pub search: Vec<String>,
}

/// One route in force.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct RouteFacts {
    /// The subnet that it leads to.
    pub to: IpNet,
    /// Its gateway.
    pub via: IpAddr,
    /// The only source address that it holds for.
    pub from: Option<IpAddr>,
}

/// An operating system, in RAES's terms.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct OsFacts {
    /// Such as `linux`.
    pub family: String,
    /// Such as `debian` or `rocky-linux`; `x-plumbline:ID` for one that RAES has no word for.
    pub distribution: String,
    /// Such as `12`.
    pub version: String,
}

/// What stands at a path.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct FileFacts {
    /// What it is.
    pub kind: FileKind,
    /// Its permission bits.
    pub mode: u32,
    /// Its owner's name, or number when it has no name.
    pub owner: String,
    /// Whether it is a folder that the guest had before anything was placed there. Its owner and mode are
    /// then the guest's own.
    pub was_there: bool,
}

/// The kinds of thing that stand at a path.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum FileKind {
    /// A regular file with this content.
    File(Digest),
    /// A folder.
    Directory,
    /// In the copy of a bind mount, a link with this text.
    Link(String),
    /// Another link, a device, a pipe, or a file that could not be read to its end.
    #[default]
    Other,
}

/// One user.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct AccountFacts {
    /// Its user id.
    pub uid: u32,
    /// Its primary group.
    pub primary_group: String,
    /// Its other groups.
    pub groups: BTreeSet<String>,
    /// Its login shell.
    pub shell: String,
    /// Its home folder.
    pub home: String,
    /// Its password.
    pub password: PasswordFacts,
    /// Whether it has expired, so that no credential logs in.
    pub disabled: bool,
    /// The digest of each line of its authorized keys, trimmed; blank lines and comments aside.
    pub keys: BTreeSet<Digest>,
    /// Its ids and its home folder, if the guest has a record of what they were when it was set up.
    pub identity: Option<IdentityFacts>,
}

/// What no plan says of a user, and what must stay as it was set up.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct IdentityFacts {
    /// What it was then, by the guest's own record.
    pub given: Identity,
    /// What it is.
    pub found: Identity,
}

/// A user's ids and home folder at one time.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Identity {
    /// Its user id.
    pub uid: u32,
    /// The id of its primary group.
    pub gid: u32,
    /// The id of each of its groups.
    pub groups: BTreeMap<String, u32>,
    /// The other users that have its user id.
    pub shared_with: BTreeSet<String>,
    /// The path of its home.
    pub home: String,
    /// The owner of its home; `None` if no folder is there.
    pub home_owner: Option<u32>,
}

/// A user's password field.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum PasswordFacts {
    /// No password is needed.
    #[default]
    Empty,
    /// No password works.
    Locked,
    /// A crypt(3) hash.
    Hash(Secret),
}

/// One mounted volume.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct MountFacts {
    /// The serial number of its disk.
    pub serial: String,
    /// Whether it is mounted read-only.
    pub read_only: bool,
}

/// The copy that stands for one bind mount.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct BindFacts {
    /// The version of the source that was last copied to its end, by the guest's own record.
    pub version: String,
    /// If it is read-only, what stands where something was copied, with its mode, by relative path.
    pub found: BTreeMap<String, (FileKind, u32)>,
    /// Some of the paths at which the source has changed, and the workload's own change was kept.
    pub conflicts: Vec<String>,
}
