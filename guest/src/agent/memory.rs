//! What happens when the machine's memory runs out.

use std::fs;
use std::sync::atomic::{AtomicU64, Ordering};

use nix::fcntl::{OFlag, open};
use nix::sys::stat::Mode;

use crate::container;

/// Has the kernel kill the calling process, and what it starts, sooner than the agent. It only makes system calls.
///
/// Lowering the agent's own score instead would let a container's root do the same, at the host's cost.
pub(crate) fn go_before_the_agent() {
    if let Ok(score) =
        open(c"/proc/self/oom_score_adj", OFlag::O_WRONLY | OFlag::O_CLOEXEC, Mode::empty())
    {
        let _ = nix::unistd::write(score, b"500");
    }
}

/// Says so if the kernel has killed a process for lack of memory since this was last called.
pub(crate) fn shortage() -> Option<&'static str> {
    static TOLD: AtomicU64 = AtomicU64::new(0);
    let counters: &[&str] = if container::is_inside() {
        &["/sys/fs/cgroup/memory.events", "/sys/fs/cgroup/memory/memory.oom_control"]
    } else {
        &["/proc/vmstat"]
    };
    let counters = counters.iter().find_map(|file| fs::read_to_string(file).ok())?;
    let kills = counters.lines().find_map(|line| line.strip_prefix("oom_kill ")?.parse().ok())?;
    if TOLD.swap(kills, Ordering::Relaxed) == kills {
        return None;
    }
    Some("the machine ran out of memory, so the kernel killed a process; give the node more RAM")
}
