//! What makes a node a router, and the names that it has beside its own.

use std::collections::BTreeSet;
use std::net::IpAddr;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use super::is_default;

/// A node's part in routing.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, default)]
#[non_exhaustive]
pub struct Routing {
    /// Whether it passes on packets that are for others.
    #[serde(skip_serializing_if = "is_default")]
    pub forwarding: bool,
    /// Its routes, beside those that follow from its links.
    #[serde(skip_serializing_if = "is_default")]
    pub routes: Vec<StaticRoute>,
    /// More names by which the other machines find it.
    #[serde(skip_serializing_if = "is_default")]
    pub names: BTreeSet<String>,
}

/// A route through a neighbour.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct StaticRoute {
    /// The subnet that it leads to.
    pub to: IpNet,
    /// The neighbour's address.
    pub via: IpAddr,
}
