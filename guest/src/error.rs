//! Why a call to an agent failed.

use std::io;
use std::path::PathBuf;
use std::time::Duration;

use plumbline_contracts::{Digest, Secret, SecretId, printable};

use crate::wire::frame::VERSION;

/// Why a call to an agent failed. Text from a guest is shortened and safe to print.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// Its socket cannot be used.
    #[error("cannot reach the guest's agent at {}; check that the machine is running", path.display())]
    Unreachable {
        /// The socket, or its lock.
        path: PathBuf,
        /// The cause.
        source: io::Error,
    },
    /// Every port is taken.
    #[error("too many commands and copies are running in the guest; wait for one to end")]
    Busy,
    /// It sent nothing for this long.
    #[error("the guest's agent did not answer in {} s; see the machine's console", .0.as_secs())]
    Silent(Duration),
    /// It was alive, and did not finish in this long.
    #[error("the guest's agent did not finish in {} s; see the machine's console", .0.as_secs())]
    Unfinished(Duration),
    /// It went away in the middle of the call.
    #[error("the guest or its agent stopped before it had finished; try again once it is up")]
    Interrupted,
    /// The guest was reset while the call waited for it.
    #[error(
        "the guest was reset before the request reached it; repeat the request if you still want it"
    )]
    Reset,
    /// It speaks this other version of the protocol.
    #[error(
        "the guest's agent speaks protocol {0}, and this plumbline {VERSION}; restart the machine"
    )]
    Version(u8),
    /// It is from before there were terminals.
    #[error("the guest runs an earlier release's agent, which has no terminals")]
    NoTerminals,
    /// It broke the protocol.
    #[error("the guest's agent sent {0}; restart or replace the machine")]
    Protocol(&'static str),
    /// It could not do what was asked.
    #[error("in the guest: {0}")]
    Guest(String),
    /// It is of an earlier release, which cannot do what was asked.
    #[error("the guest's agent is of an earlier release, and cannot do that; restart the machine")]
    TooOld,
    /// A script or a restarted service has failed.
    #[error("{problem}")]
    Script {
        /// Which one, and how.
        problem: String,
        /// The end of what it printed, just as it was.
        output: Secret,
    },
    /// A container image's entry point was restarted for changed files, and has failed in this way.
    #[error("its entry point {0} with the files that were placed")]
    EntryPoint(String),
    /// The request does not fit in a message.
    #[error("the request is too large for the guest's agent; place fewer files on this machine")]
    TooLarge,
    /// The instance needs something that no agent can provide.
    #[error("the guest's agent cannot provide {0}")]
    Unsupported(String),
    /// The instance needs a secret that was not supplied.
    #[error("the secret {0} is missing; apply the scenario again")]
    MissingSecret(SecretId),
    /// The instance needs a stored file that cannot be read.
    #[error("cannot read the stored file {digest}; apply the scenario again")]
    MissingBlob {
        /// Its digest.
        digest: Digest,
        /// The cause.
        source: io::Error,
    },
    /// A file or a stream on the host's side failed.
    #[error(transparent)]
    Host(#[from] io::Error),
}

impl Error {
    pub(crate) fn guest(text: &str) -> Self {
        Self::Guest(tame(text))
    }
}

/// A guest's words, cut short and with no control characters.
pub(crate) fn tame(text: &str) -> String {
    printable(&text.chars().take(4096).collect::<String>())
}
