//! A machine's RAM as a file, which each QEMU that starts from it maps privately and none can write.

mod sealed;
mod stream;

pub(crate) use self::sealed::SealedMemory;
pub(crate) use self::stream::split;

/// How QEMU's name for mapped RAM starts. The rest is the id of what was saved.
const BLOCK_PREFIX: &str = "plumbline-ram-";

/// QEMU's name for the RAM that was saved under `id`.
pub(crate) fn block_name(id: &str) -> String {
    format!("{BLOCK_PREFIX}{id}")
}
