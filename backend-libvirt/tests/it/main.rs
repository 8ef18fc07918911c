//! The libvirt backend, with a real daemon and real guests.
#![allow(clippy::unwrap_used)]

mod store;
