//! Whatever befalls a command, accepted state is kept, the range can go on, and nothing is left behind.

mod containers;
mod disk;
mod forks;
mod formats;
mod guests;
mod prune;
mod rivals;
mod site;
mod sweep;
