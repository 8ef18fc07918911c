//! The one path from a plan to accepted state, through any [`Backend`] and any [`Store`].
//! This crate never names a backend or a database.
//!
//! [`Runtime::open`] locks a [`Range`]. A scenario or a plan becomes a [`Draft`], admission makes that
//! [`Admitted`], and [`Range::apply`] journals it, runs it, observes, and commits what admission accepts.

mod access;
mod admit;
mod artifacts;
mod authentication;
mod authorization;
mod backend;
mod backend_error;
mod binding;
mod blobs;
mod checkpoint;
mod clock;
mod context;
mod detach;
mod dispatch;
mod draft;
mod error;
mod execute;
mod exercise;
mod exercise_plans;
#[doc(hidden)]
pub mod fault;
mod fork;
mod holding;
mod image;
mod imaging;
mod journal;
mod leftovers;
mod lifecycle;
mod loss;
mod machines;
mod origin;
pub mod pool;
mod power;
mod random;
mod range;
mod resets;
mod run;
mod runtime;
mod scratch;
mod scrub;
mod seal;
mod seats;
mod source_files;
mod sources;
mod state_folder;
mod store;
mod task;
mod ticket;
mod tokens;
mod unfinished;
mod variables;
mod vault;

pub use access::{Access, Command, Streamed, Streams, TerminalSize};
pub use admit::{Admitted, Observation, Options};
pub use async_trait::async_trait;
pub use authorization::{StateKey, Submitted};
pub use backend::{Backend, Ending, Survey};
pub use backend_error::BackendError;
pub use binding::Binding;
pub use checkpoint::{
    Checkpoint, CheckpointAction, CheckpointName, Checkpoints, Forks, InvalidCheckpointName,
    Parent, Resets,
};
pub use clock::now;
pub use context::{Context, Monitor, Progress, Stage};
pub use detach::detach;
pub use dispatch::{Dispatcher, Order};
pub use draft::{Draft, Materials, OperatorSecrets};
pub use error::{Error, causes};
pub use exercise_plans::{CheckedExercise, ExercisePlans};
pub use fork::MOST_FORKS;
pub use holding::{Holding, LeftoverFinder};
pub use image::{Imaging, NewImage, SavedImage};
pub use leftovers::Leftover;
pub use loss::Loss;
pub use origin::{Origin, Variables};
pub use range::Range;
pub use resets::Reset;
pub use run::{Begun, Controller, MOST_LOG_BYTES, RUN_KEPT_DAYS, RunError, RunOptions, StoredRun};
pub use runtime::Runtime;
pub use scratch::Scratch;
pub use seal::SealingKey;
pub use seats::{Participation, Seat};
pub use source_files::{
    SourceMember, named_sources, pinned_sources, share_source, source_names, write_source,
    write_source_link,
};
pub use sources::{SourceRoots, validate};
pub use state_folder::{DATABASE_FILE, HOST_FILE, is_state_folder};
pub use store::{
    AuditEntry, Authorization, Commit, Contents, Intent, Journalled, Lock, PoolStore, Purpose,
    Record, ServerStore, Setup, Store, StoreError, Tally, Verification,
};
pub use ticket::{IdempotencyKey, Ticket};
pub use tokens::{Role, Token, TokenError};

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;
