//! Makes the agent a systemd service of an image. cloud-init runs this from the seed at every boot.

use std::fs;
use std::path::Path;

use crate::disk::{self, Access};
use crate::failure::{Context, Result};
use crate::{ledger, process};

const PROGRAM: &str = "/usr/local/sbin/plumbline-agent";
const SERVICE: &str = "plumbline-agent.service";

/// It starts once cloud-init has made the host keys and set up the package sources. Daemons that
/// commands leave behind are in its control group, and must outlive a restart of it.
const AGENT_UNIT: &str = "\
[Unit]
Description=plumbline agent
After=cloud-config.service ssh.service sshd.service systemd-user-sessions.service
StartLimitIntervalSec=0

[Service]
ExecStartPre=-/sbin/modprobe virtio_console
ExecStart=/usr/local/sbin/plumbline-agent serve
Restart=always
RestartSec=1
KillMode=process
OOMPolicy=continue
TasksMax=infinity
";

/// Addresses and volumes come back before the image's own services start.
const RESTORE_UNIT: &str = "\
[Unit]
Description=plumbline addresses and volumes
DefaultDependencies=no
After=local-fs.target systemd-udev-trigger.service
Before=sysinit.target network.target

[Service]
Type=oneshot
RemainAfterExit=yes
ExecStartPre=-/bin/udevadm settle --timeout=60
ExecStart=/usr/local/sbin/plumbline-agent restore
";

/// `instance` is any text that differs from one instance of an image to the next.
pub(crate) fn as_service(instance: &str) -> Result {
    let systemd = Path::new("/run/systemd/system").is_dir().then_some(());
    systemd.context("this image does not run systemd, which the agent needs")?;
    own_machine_id(instance)?;
    disk::ensure(Path::new(PROGRAM), &fs::read("/proc/self/exe")?, Access::root(0o755))?;
    let agent = enable(SERVICE, AGENT_UNIT, "multi-user.target")?;
    let restore = enable("plumbline-restore.service", RESTORE_UNIT, "sysinit.target")?;
    if agent || restore {
        process::run(process::command("systemctl").arg("daemon-reload"))?;
    }
    // Waiting would deadlock: the service is ordered after the cloud-init that is running this.
    process::run(process::command("systemctl").args(["start", "--no-block", SERVICE])).map(drop)
}

/// An image whose machine id is filled in would give the same one to all of its instances.
fn own_machine_id(instance: &str) -> Result {
    let record = ledger::file("instance");
    if disk::text(&record)? == instance {
        return Ok(());
    }
    // With this file, systemd has made up an id in this boot and mounted it over the image's.
    if !Path::new("/run/machine-id").exists() {
        let id = fs::read_to_string("/proc/sys/kernel/random/uuid")?.replace('-', "");
        for path in ["/etc/machine-id", "/var/lib/dbus/machine-id"].map(Path::new) {
            if disk::inspect(path)?.is_some_and(|found| found.is_file()) {
                disk::ensure(path, id.as_bytes(), Access::root(0o444))?;
            }
        }
        // The journal is filed under the id.
        let restart = ["try-restart", "--no-block", "systemd-journald.service"];
        process::run(process::command("systemctl").args(restart))?;
    }
    ledger::make_folder()?;
    disk::ensure(&record, instance.as_bytes(), Access::root(0o600)).map(drop)
}

/// Says whether the unit is new or changed.
fn enable(name: &str, unit: &str, target: &str) -> Result<bool> {
    let units = Path::new("/etc/systemd/system");
    let changed = disk::ensure(&units.join(name), unit.as_bytes(), Access::root(0o644))?;
    let wants = units.join(format!("{target}.wants"));
    if !wants.join(name).is_symlink() {
        fs::create_dir_all(&wants)?;
        std::os::unix::fs::symlink(units.join(name), wants.join(name))?;
    }
    Ok(changed)
}
