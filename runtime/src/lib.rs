//! The one path from a plan to accepted state, through any [`Backend`].
//! This crate never names a backend or a database.

mod access;
mod backend;
mod context;

pub use access::{Access, Command, Streams};
pub use async_trait::async_trait;
pub use backend::{Backend, BackendError, Ending, Survey};
pub use context::{Context, Monitor, Progress, Stage};
