//! The types that every other crate shares: RAES's wire contracts, typed ids, envelopes, digests and
//! the facts that a backend may report. This crate never does I/O.

pub mod authority;
mod canonical;
mod contract;
mod diagnostic;
mod digest;
pub mod envelope;
mod error;
pub mod extension;
mod fix;
mod ids;
mod inputs;
pub mod json;
pub mod manifest;
pub mod net;
pub mod observed;
pub mod operation;
pub mod participants;
mod payload;
mod plan;
pub mod recipe;
mod resource;
mod resource_set;
mod secret;
pub mod snapshot;
mod term;

pub use contract::Contract;
pub use diagnostic::{Diagnostic, Severity, printable};
pub use digest::Digest;
pub use envelope::{Concern, Described, Envelope, EnvelopeIdentity, Part, Strength};
pub use error::{ContractError, is_word};
pub use fix::Fix;
pub use ids::{
    Address, Challenge, GuestPath, InstanceName, InvalidId, OperationId, RangeName, StateId,
    Username, is_identifier,
};
pub use inputs::{Inputs, SourceEntry, SourceTree};
pub use manifest::Manifest;
pub use payload::Payload;
pub use plan::{Action, MAX_OPERATIONS, Operation, Plan};
pub use resource::{Resource, ResourceType, RuntimeDomain};
pub use resource_set::ResourceSet;
pub use secret::{Credential, Secret, SecretId, Secrets, authorized_keys, is_secret_variable};
pub use snapshot::{Entry, Snapshot};

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;
