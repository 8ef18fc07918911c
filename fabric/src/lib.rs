//! A range's network: one namespace with a bridge per switch, gateways, DHCP, DNS and one ruleset.
//!
//! This crate knows neither libvirt nor containers, gives no verdict, and never
//! changes an interface, a firewall rule or a kernel setting of the host.
//!
//! Every call blocks and needs root. A backend calls [`Fabric::converge`], makes
//! a tap or a veth for each NIC wherever it likes, and hands that to
//! [`Fabric::attach`]. Calls to `converge` and `destroy` on one folder must not
//! overlap each other or any other call; the rest may run at once.

mod connections;
mod daemon;
mod dns;
mod egress;
mod error;
mod fabric;
mod handle;
mod inside;
mod kernel;
mod links;
mod loopback;
mod namespace;
mod netlink;
mod observe;
mod ports;
mod programs;
mod publish;
mod record;
mod relay;
mod resolver;
mod ruleset;
#[doc(hidden)]
pub mod subprocess;
mod sysctl;
mod traffic;
mod wiring;

pub use egress::Egress;
pub use error::Error;
pub use fabric::{Options, missing_prerequisites};
pub use handle::Fabric;
pub use inside::Capture;
pub use ports::outward_macs;
pub use traffic::Traffic;

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;
