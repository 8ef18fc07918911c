//! Asks systemd, if the machine has it.

use std::path::Path;

use crate::failure::{Context, Result};
use crate::process::{command, run};
use crate::sys;

const RESTART_SECONDS: u32 = 900;
const BOOT_WAIT_SECONDS: u32 = 120;

pub(crate) fn is_in_use() -> bool {
    Path::new("/run/systemd/system").is_dir()
}

/// The status only says whether all units have started well.
pub(crate) fn until_booted() -> Result {
    let mut wait = command("systemctl");
    wait.args(["is-system-running", "--wait"]);
    sys::ending_after(&mut wait, BOOT_WAIT_SECONDS).output().map(drop).context("run systemctl")
}

pub(super) fn systemctl<'a>(words: impl IntoIterator<Item = &'a str>) -> Result<String> {
    run(sys::ending_after(command("systemctl").args(words), RESTART_SECONDS))
}
