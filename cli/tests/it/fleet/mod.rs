//! Many hosts, on real PostgreSQL and Temporal. `cargo xtask verify --lane fleet` runs these.

mod bench;
mod cluster;
mod faults;
mod moving;
#[path = "../../../../store/tests/it/fleet/postgres.rs"]
pub(crate) mod postgres;
mod service;
mod storm;
