//! Takes a long-running process out of its caller's control group, which systemd may end at logout.

use std::fs;
use std::path::Path;

use super::program::Program;
use super::wait::wait_until;
use crate::error::{Context, Result};

const BUSCTL: Program = Program::new("busctl", "systemd");
const BUS: &str = "/run/dbus/system_bus_socket";
const CALL: &str = "call org.freedesktop.systemd1 /org/freedesktop/systemd1 \
    org.freedesktop.systemd1.Manager StartTransientUnit ssa(sv)a(sa(sv))";
/// A scope that is delegated is not stopped when one of its processes runs out of memory.
const PROPERTIES: [&str; 3] =
    ["Delegate b true", "TasksMax t 18446744073709551615", "CollectMode s inactive-or-failed"];

/// Puts the process `pid`, and whatever it starts from then on, in the scope `plumbline-NAME-PID.scope`.
///
/// Login sessions exist only where systemd is process 1 and there is a system bus. Elsewhere this does nothing.
pub fn leave_session(name: &str, pid: u32) -> Result<()> {
    let init = fs::read_to_string("/proc/1/comm").unwrap_or_default();
    if init.trim() != "systemd" || !Path::new(BUS).exists() {
        return Ok(());
    }
    let scope = format!("plumbline-{name}-{pid}.scope");
    let count = PROPERTIES.len() + 1;
    let properties = PROPERTIES.join(" ");
    let call = format!("{CALL} {scope} fail {count} PIDs au 1 {pid} {properties} 0");
    let action = format!("have systemd start {scope}");
    BUSCTL.run(&action, &call.split(' ').collect::<Vec<_>>(), "")?;

    // systemd answers when it has queued the job.
    let groups = format!("/proc/{pid}/cgroup");
    let has_moved = || {
        let groups = fs::read_to_string(&groups).on("read", Path::new(&groups))?;
        Ok(groups.contains(&scope))
    };
    if wait_until(has_moved)? {
        return Ok(());
    }
    Err(BUSCTL.failed(&action, format!("it never started; see `systemctl status {scope}`")))
}
