//! The libvirt backend, through the runtime, with a real daemon and real guests.
#![allow(clippy::unwrap_used)]

mod guests;
mod images;
mod lab;
mod refusals;
mod store;
