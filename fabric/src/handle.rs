//! Where one range's network is kept, and whose it is.

use std::path::PathBuf;

/// The network of one range. It outlives this handle and this process.
#[derive(Clone, Debug)]
pub struct Fabric {
    pub(crate) dir: PathBuf,
    pub(crate) uid: u32,
}
