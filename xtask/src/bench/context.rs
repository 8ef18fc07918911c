//! What every benchmark is given.

use std::path::{Path, PathBuf};

/// The last release that has a backend.
pub(super) const RAES: &str = "raes==7.0.0";

pub(super) struct Bench<'a> {
    pub(super) python: PathBuf,
    pub(super) drivers: PathBuf,
    pub(super) binary: PathBuf,
    pub(super) folder: &'a Path,
}
