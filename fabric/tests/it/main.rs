//! The fabric against the real kernel. Test hosts are network namespaces on veth pairs,
//! and none of them has a way to anything but the others.

#![allow(clippy::unwrap_used)]

mod domains;
mod drift;
mod egress;
mod episodes;
mod impostors;
mod inside;
mod interrupted;
mod lifecycle;
mod model;
mod names;
mod routers;
mod rules;
mod services;
mod support;
