//! Shows a range and hands over its proof. This crate never gives a verdict, and never holds a range's secret.
//!
//! A [`Topology`] is the picture. A [`Report`] is one observation of a range, which becomes a page or an
//! [`attest::Statement`].

pub mod attest;
mod notation;
mod page;
mod picture;
mod report;
mod run;
mod sources;
mod topology;

pub use report::{Digests, Report, exercise_digest, scenario_digest};
pub use topology::Topology;

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;
