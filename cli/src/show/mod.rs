//! Results in plain words: node, network, file, rule.

pub(crate) mod briefing;
pub(crate) mod csv;
mod diff;
mod failure;
mod forks;
pub(crate) mod plan;
mod ports;
pub(crate) mod range;
pub(crate) mod report;
mod result;
pub(crate) mod runs;
mod text;

pub(crate) use self::failure::{failure, problems};
pub(crate) use self::forks::forked;
pub(crate) use self::result::{done, list};
pub(crate) use self::text::{ENTERED, count, not_executed, resource, some, table};
