//! How process 1 and the server talk about the workload: by files in memory, which a full disk does not stop.

use std::fs;
use std::path::PathBuf;
use std::thread::sleep;
use std::time::{Duration, Instant};

use nix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};

use crate::disk::{self, Access};
use crate::failure::{Failure, Result, log};
use crate::launch::Launch;
use crate::wire::{Confinement, Phase, Workload};
use crate::{container, state};

const STATUS: &str = "/dev/.workload";
const ORDER: &str = "/dev/.workload-order";
/// How the name of each record of a completed workload begins.
const COMPLETED: &str = "completed-";
/// Longer than any workload is given to stop.
const TO_OBEY: Duration = Duration::from_secs(600);
pub(crate) const PAUSE: Duration = Duration::from_millis(2);

/// What process 1 has last started, and what has become of it.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Status {
    pub(crate) phase: Phase,
    pub(crate) launch: Launch,
    pub(crate) restarts: u32,
    /// What the kernel put its process under.
    #[serde(default)]
    pub(crate) confinement: Option<Confinement>,
    /// Its process, while that runs.
    #[serde(default)]
    pub(crate) pid: Option<i32>,
    /// When it was last started, by [`now`].
    pub(crate) since: Duration,
}

/// A time that all processes agree on.
pub(crate) fn now() -> Duration {
    clock_gettime(ClockId::CLOCK_MONOTONIC).map(Into::into).unwrap_or_default()
}

impl Status {
    pub(crate) fn read() -> Self {
        let bytes = fs::read(STATUS).unwrap_or_default();
        serde_json::from_slice(&bytes).unwrap_or_default()
    }

    pub(crate) fn publish(&self) {
        log(self.write(STATUS.into()));
    }

    fn write(&self, path: PathBuf) -> Result {
        disk::ensure(&path, &serde_json::to_vec(self)?, Access::root(0o600)).map(drop)
    }

    pub(crate) fn age(&self) -> Duration {
        now().saturating_sub(self.since)
    }

    /// Records on the disk that it has completed, so that a migration is not run at each start of the machine.
    pub(crate) fn keep_as_completed(&self) -> Result {
        self.launch.workload.iter().try_for_each(|it| self.write(record_of(it)))
    }

    pub(crate) fn when_completed(workload: &Workload) -> Option<Self> {
        serde_json::from_slice(&fs::read(record_of(workload)).ok()?).ok()
    }
}

fn record_of(workload: &Workload) -> PathBuf {
    state::file(&format!("{COMPLETED}{}", workload.id))
}

pub(crate) fn forget_completion(workload: &Workload) {
    let _ = fs::remove_file(record_of(workload));
}

/// Has process 1 start the ledger's workload, and waits until it has tried.
pub(crate) fn order_start(again: bool) -> Result {
    disk::ensure(ORDER.as_ref(), again.to_string().as_bytes(), Access::root(0o600))?;
    container::release();
    let deadline = Instant::now() + TO_OBEY;
    while fs::exists(ORDER)? {
        if Instant::now() >= deadline {
            return Err(Failure("process 1 does not start the workload".into()));
        }
        sleep(PAUSE);
    }
    Ok(())
}

/// Calls `obey` with the `again` of the order that waits, if one does.
pub(crate) fn with_order(obey: impl FnOnce(Option<bool>)) {
    let order = fs::read_to_string(ORDER).ok().map(|again| again == "true");
    obey(order);
    if order.is_some() {
        let _ = fs::remove_file(ORDER);
    }
}
