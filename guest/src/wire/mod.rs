//! The protocol, compiled into both the agent and the client.
//!
//! A call is one request and one last reply, with streams of bytes both ways in between.
#![allow(dead_code, unreachable_pub, reason = "each side uses its own half")]

mod bind;
pub(crate) mod frame;
mod image_machine;
mod inventory;
mod observation;
mod plan;
mod terminal;
pub(crate) mod tree;
mod workload;

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

pub(crate) use bind::*;
pub use image_machine::*;
pub(crate) use inventory::*;
pub(crate) use observation::*;
pub(crate) use plan::*;
pub use terminal::*;
pub(crate) use workload::*;

/// The serial number of the disk that holds an appliance's root filesystem.
pub const ROOT_DISK_SERIAL: &str = "plumbline-root";

/// The mode of a volume's top folder until it has been given its first contents. On a folder, the set-user-id
/// bit has no effect.
pub const NEW_VOLUME_MODE: u32 = 0o5755;

/// How the failure begins with which an agent answers a later release's request.
pub(crate) const UNKNOWN_REQUEST: &str = "the agent does not know this request";

pub(crate) const PORTS: usize = 8;

pub(crate) fn port_name(index: usize) -> String {
    format!("plumbline.{index}")
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Request {
    Hello,
    Salt,
    Converge {
        plan: Box<Plan>,
        leave: Leave,
    },
    Observe(Box<Survey>),
    Exec(Command),
    /// With no words, the command is the user's shell. The input is a series of [`TerminalInput`].
    Terminal(Command, Size),
    /// The input is a tree, whose source the host calls `source`.
    CopyIn {
        source: String,
        destination: String,
    },
    /// The output is a tree.
    CopyOut {
        source: String,
        #[serde(default)]
        format: tree::Format,
    },
    /// Listens from the reply `Listening` until the end of the input.
    Listen(Vec<Target>),
    Attempt(Vec<Attempt>),
    /// Asks a container about its entry point, once that has run this long.
    EntryPoint {
        head_start: Duration,
    },
    Workload(Steer),
    PowerOff,
    Reboot,
    Episode(Episode),
}

/// What a guest is told before its memory is saved, and after that is loaded.
#[derive(Serialize, Deserialize)]
pub(crate) enum Episode {
    /// Unmounts the volumes with these serial numbers.
    Release(Vec<String>),
    /// Gives up what a clone must not share.
    Anonymize,
    Wake {
        /// The time since 1970.
        now: Duration,
        seed: [u8; 32],
        is_clone: bool,
    },
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Reply {
    Done,
    Failed(String),
    Hello {
        boot_id: String,
        /// The trees that the agent reads.
        #[serde(default)]
        format: tree::Format,
    },
    /// A random value that stays the same for the life of the guest's disk.
    Salt(String),
    /// Not the last reply: asks for the content of the plan's step with this index, as input.
    Want(usize),
    /// The same for the plan's bind with this index.
    WantBind(usize),
    /// What was changed, in plain words.
    Converged(Vec<String>),
    Observed(Box<Observation>),
    Exited(Exit),
    Copied(Copied),
    /// Not the last reply: for each target, whether something would answer there.
    Listening(Vec<bool>),
    /// The tokens of the datagrams that have arrived.
    Heard(BTreeSet<u64>),
    /// For each attempt, whether it was answered.
    Answered(Vec<bool>),
    EntryPoint(Option<EntryPoint>),
    /// `None` if the machine has no container image.
    Workload(Option<Box<SeenWorkload>>),
    /// Whether the workload has yet to be started.
    IsDue(bool),
}

/// How the entry point of a container's image fares.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum EntryPoint {
    /// It runs, or has ended well and left something running.
    Running,
    /// It has ended well, or there is none, and nothing else runs.
    Finished,
    /// It could not be started, for this reason.
    NotStarted(String),
    /// It has ended in this way, such as "with status 1".
    Failed(String),
}

/// A command to run in a guest. No shell reads any part of it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Command {
    /// The program, which is looked for on `PATH`, and its arguments.
    pub argv: Vec<String>,
    /// `USER` or `USER:GROUP`, each a name or a number. When `None` it is root, or the user that a container's image states.
    pub user: Option<String>,
    /// Where it runs, absolute or from where it would run without: the user's home, or with no user named,
    /// the working folder that a container's image states.
    pub cwd: Option<String>,
    /// Variables besides, or instead of, `PATH`, `HOME`, `SHELL`, `USER` and `LOGNAME`.
    pub env: BTreeMap<String, String>,
    /// When to end it, with every process that it started.
    pub timeout: Option<Duration>,
    /// Whether it goes without the workload's variables, unless it runs as root or as the workload's user.
    #[serde(default)]
    pub withholds_secrets: bool,
    /// Whether its input is known to be empty.
    #[serde(default)]
    pub(crate) has_no_input: bool,
    /// Whether the client has just heard from the agent, and so needs no sign of life at once.
    #[serde(default)]
    pub(crate) follows_a_greeting: bool,
}

impl Command {
    /// Runs `argv` as root, with no time limit.
    pub fn new(argv: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { argv: argv.into_iter().map(Into::into).collect(), ..Self::default() }
    }
}

/// How a command ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Exit {
    /// By itself. As in a shell, 127 is a program that was not found, and 126 one that cannot run.
    Code(i32),
    /// By this signal.
    Signal(i32),
    /// By its timeout.
    TimedOut,
}

impl Exit {
    /// The status that a shell would show: 128 plus the signal, and 124 for a timeout.
    pub fn status(self) -> u8 {
        match self {
            Self::Code(code) => u8::try_from(code),
            Self::Signal(signal) => u8::try_from(signal.saturating_add(128)),
            Self::TimedOut => Ok(124),
        }
        .unwrap_or(u8::MAX)
    }
}

/// What a copy brought over.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Copied {
    /// How many regular files.
    pub files: u64,
    /// Their total size.
    pub bytes: u64,
    /// A sentence on each entry that was left out, or that changed while it was read. Show these to the user.
    pub skipped: Vec<String>,
}

/// The far end of a probe.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Target {
    Tcp(IpAddr, u16),
    Udp(IpAddr, u16),
    Icmp(IpAddr),
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Attempt {
    pub(crate) target: Target,
    /// Marks this attempt's datagrams.
    pub(crate) token: u64,
    pub(crate) timeout: Duration,
    /// The neighbour to hand a UDP datagram in IPv4 to, whatever the routes say.
    #[serde(default)]
    pub(crate) via: Option<IpAddr>,
}
