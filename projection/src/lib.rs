//! Pure functions between the contracts: resources and a snapshot to a [`plan`], and a plan's resources to
//! a [`Blueprint`]. Free-form JSON stops here. This crate never reads YAML and never does I/O.

mod allocations;
mod blueprint;
mod build;
mod bundle;
mod fault;
mod keys;
mod limits;
mod names;
mod needs;
mod obstacles;
mod order;
mod reach;
mod reconcile;
mod spec;

pub use allocations::Allocations;
pub use blueprint::{
    Account, Blueprint, Body, Boot, DOMAIN, Environment, Expectation, File, Impact, Instance,
    Lookup, MAX_MTU, MTU, Mount, Network, Nic, Node, Note, NoteKind, Os, Package, Placement, Probe,
    Route, Rule, Service, Subnet, Volume,
};
pub use blueprint::{BindCopy, BindEntry, Publication};
pub use blueprint::{
    Bound, Entry, HttpRoute, Item, Listener, LocalGroup, LocalUser, Owner, PathEntry, Unit,
};
pub use blueprint::{Goal, MAX_STOP_GRACE_SECONDS};
pub use build::Settings;
pub use bundle::BundlePart;
pub use bundle::Generator;
pub use fault::{Fault, FaultKind};
pub use limits::{MAX_FILES, MAX_INSTANCES};
pub use names::{Directory, HostRecord, is_domain_name};
pub use needs::{Artifact, ArtifactOutput, Need, Reference};
pub use order::order;
pub use reach::TRANSIT_COUNTER;
pub use reconcile::{exercise_plans, plan, teardown};
pub use spec::Reading;

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;
