//! The reference backend: a simulated host.
