//! Tests that boot appliances.

mod access;
mod changes;
mod failures;
mod hosts;
mod lifecycle;
