//! The one path from a plan to accepted state, through any [`Backend`] and any [`Store`].
//! This crate never names a backend or a database.
//!
//! [`Runtime::open`] locks a [`Range`]. A scenario or a plan becomes a [`Draft`], admission makes that
//! [`Admitted`], and [`Range::apply`] journals it, runs it, observes, and commits what admission accepts.

mod access;
mod admit;
mod artifacts;
mod authorization;
mod backend;
mod blobs;
mod checkpoint;
mod context;
mod detach;
mod dispatch;
mod draft;
mod episodes;
mod error;
mod execute;
#[doc(hidden)]
pub mod fault;
mod ledger;
mod loss;
mod machines;
mod origin;
mod parcel;
pub mod pool;
mod prune;
mod random;
mod range;
mod runtime;
mod scratch;
mod seal;
mod sources;
mod store;
mod ticket;
mod tokens;
mod vault;

pub use access::{Access, Command, Streams};
pub use admit::{Admitted, Observation, Options};
pub use async_trait::async_trait;
pub use authorization::{Authorization, Notary, Submitted};
pub use backend::{Backend, BackendError, Ending, Survey};
pub use checkpoint::{
    Checkpoint, CheckpointName, Checkpoints, Episode, Episodes, InvalidCheckpointName,
};
pub use context::{Context, Monitor, Progress, Stage};
pub use detach::detach;
pub use dispatch::{Dispatcher, Order};
pub use draft::{Draft, Materials, OperatorSecrets};
pub use episodes::Reset;
pub use error::{Error, causes};
pub use ledger::{AuditEntry, Ledger, Tally};
pub use loss::Loss;
pub use origin::{Origin, Variables};
pub use parcel::{SourceFile, named_sources, source_names, write_source};
pub use prune::{Holding, Keeper, Leftover};
pub use range::{Binding, Range};
pub use runtime::{Runtime, now};
pub use scratch::Scratch;
pub use seal::SealingKey;
pub use sources::{pinned_sources, validate};
pub use store::{
    Commit, Contents, Intent, Journalled, Lock, Purpose, Record, Setup, Store, StoreError,
    Verification,
};
pub use ticket::{Claim, Ticket};
pub use tokens::{Role, Token, TokenError};

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;
