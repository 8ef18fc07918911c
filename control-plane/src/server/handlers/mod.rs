//! One function for each route. Each reads its request, makes one call of the service, and writes the answer.

pub(super) mod files;
pub(super) mod images;
pub(super) mod machines;
pub(super) mod operations;
pub(super) mod pages;
pub(super) mod pools;
pub(super) mod power;
mod program;
pub(super) mod ranges;
pub(super) mod reads;
pub(super) mod runs;
pub(super) mod seats;
mod staged;
pub(super) mod terminal;
