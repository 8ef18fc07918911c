//! Unpacks an image's layers into a folder, which no name or link in them can leave.

mod entries;
mod layer;
mod stream;

use std::path::Path;
use std::thread;

use nix::sched::{CloneFlags, unshare};
use nix::sys::stat::{Mode, umask};
use nix::unistd::{chdir, chroot};

pub(super) use self::layer::KEPT_ATTRIBUTES;
pub use self::layer::{Budget, apply, clear};
use crate::error::{Context, Result};

/// Does `work` on a thread for which `root` is the root.
pub fn within(root: &Path, work: impl FnOnce() -> Result<()> + Send) -> Result<()> {
    let confined = || {
        unshare(CloneFlags::CLONE_FS).and_then(|()| chroot(root)).at("enter", root)?;
        chdir("/").at("enter", root)?;
        umask(Mode::from_bits_truncate(0o022));
        work()
    };
    thread::scope(|scope| {
        // Links can nest folders far deeper than names can, and removing them recurses.
        let started = thread::Builder::new().stack_size(64 << 20).spawn_scoped(scope, confined);
        let ended = started.doing("start a thread")?.join();
        ended.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}
