//! Serves a [`Runtime`](plumbline_runtime::Runtime) over HTTP, and calls one. This crate never holds a
//! rule that the runtime lacks, and never names a backend.
//!
//! [`Server`] answers RAES's control-plane routes and plumbline's own, which [`openapi`] describes.
//! [`api`] and [`view`] are what travels.

pub mod api;
pub mod client;
pub mod view;

mod server;

pub use server::{Backends, Door, Limits, Relay, Relayed, Server, Subject, Tls, TlsError, openapi};

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;
