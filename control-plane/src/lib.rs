//! Serves `plumbline-service` over HTTP, and calls it there. This crate only translates, and never names a backend.
//!
//! [`Server`] answers RAES's control-plane routes and plumbline's own, which [`openapi`] describes.
//! [`client::Client`] is a `Service` on a server.

pub mod api;
pub mod client;

mod server;

pub use server::{Incoming, Limits, Loopback, Relay, Reply, Server, Tls, TlsError, Xterm, openapi};

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;
