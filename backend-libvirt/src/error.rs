//! What can go wrong on the host, each with what to do next.

pub use plumbline_node::Error;
pub(crate) use plumbline_node::error::{Context, Result, effect};
