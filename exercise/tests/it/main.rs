//! Whole runs, on a simulated clock and simulated guests.

#![allow(clippy::unwrap_used)]

mod crashes;
mod lies;
mod objectives;
mod readings;
mod stage;
mod timetable;
mod workflows;
