//! What the real backends have in common: a range's nodes on one host, on the fabric, with the agent inside.
//!
//! This crate knows neither libvirt nor containers, and never gives a verdict.
//!
//! Only the types at its root are promised to users. The modules serve plumbline's own backends,
//! which are released together with it.

#[doc(hidden)]
pub mod access;
#[doc(hidden)]
pub mod converge;
#[doc(hidden)]
pub mod daemon;
#[doc(hidden)]
pub mod doctor;
#[doc(hidden)]
pub mod elf;
#[doc(hidden)]
pub mod envelope;
#[doc(hidden)]
pub mod error;
#[doc(hidden)]
pub mod files;
#[doc(hidden)]
pub mod images;
#[doc(hidden)]
pub mod names;
#[doc(hidden)]
pub mod observe;
#[doc(hidden)]
pub mod programs;
mod volumes;

#[doc(inline)]
pub use doctor::{Finding, Health};
#[doc(inline)]
pub use error::Error;
#[doc(inline)]
pub use images::ImageProgress;
#[doc(hidden)]
pub use volumes::{Medium, Volumes};

/// Runs blocking work off the async threads. Callers always await it, so no effect outlives a call.
#[doc(hidden)]
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    match tokio::task::spawn_blocking(work).await {
        Ok(result) => result,
        Err(stopped) => std::panic::resume_unwind(stopped.into_panic()),
    }
}

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;
