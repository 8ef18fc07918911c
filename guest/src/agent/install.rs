//! Makes the agent a systemd service of an image. cloud-init runs this from the seed at every boot.

mod copied_disk;
pub(crate) mod generalize;

use std::fs;
use std::path::{Path, PathBuf};

use crate::disk::{self, Access};
use crate::failure::{Context, Failure, Result};
use crate::{machine_id, managers, process, selinux, state};

const PROGRAM: &str = "/usr/local/sbin/plumbline-agent";
pub(crate) const SERVICE: &str = "plumbline-agent.service";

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

/// The addresses are there before any network manager starts. With no link of its own, networkd would
/// be waited for until it timed out.
const NO_WAIT: (&str, &str) = (
    "/etc/systemd/system/systemd-networkd-wait-online.service.d/zz-plumbline.conf",
    "[Service]\nExecStart=\nExecStart=/bin/true\n",
);

/// With a way out these would change packages unasked, and hold the locks that an apply needs.
const UPDATE_TIMERS: [&str; 5] = [
    "apt-daily.timer",
    "apt-daily-upgrade.timer",
    "dnf-makecache.timer",
    "dnf-automatic.timer",
    "dnf-automatic-install.timer",
];

const MACHINE_IDS: [&str; 2] = [machine_id::FILE, machine_id::DBUS_FILE];
const UNITS: &str = "/etc/systemd/system";
const RESTORE_SERVICE: &str = "plumbline-restore.service";

/// The seed's `meta-data`.
#[derive(PartialEq, serde::Deserialize)]
struct Metadata {
    #[serde(rename = "instance-id")]
    instance_id: String,
}

/// `metadata` is the seed's. This runs before the image's network starts.
pub(crate) fn as_service(metadata: &str) -> Result {
    if !Path::new("/run/systemd/system").is_dir() {
        let init = fs::read_to_string("/proc/1/comm")?;
        return Err(Failure(format!("its init is `{}`, and not systemd", init.trim())));
    }
    require_ports()?;
    let record = state::file("instance");
    let recorded = serde_json::from_str::<Metadata>(&disk::text(&record)?).ok();
    let is_new = recorded != Some(serde_json::from_str(metadata)?);
    if is_new && recorded.is_some() {
        // The image was copied from another machine's disk. What was placed there must not be taken away here.
        generalize::forget(&state::State::load().unwrap_or_default().wanted)?;
    }

    disk::ensure(Path::new(PROGRAM), &fs::read("/proc/self/exe")?, Access::root(0o755))?;
    let mut changed = enable(SERVICE, AGENT_UNIT, "multi-user.target")?;
    changed |= enable(RESTORE_SERVICE, RESTORE_UNIT, "sysinit.target")?;
    changed |= disk::ensure(Path::new(NO_WAIT.0), NO_WAIT.1.as_bytes(), Access::root(0o644))?;
    // A state file that cannot be read is for the next apply to report, which takes a running agent.
    managers::keep_off(&state::State::load().unwrap_or_default().wanted.nics)?;
    if is_new {
        own_machine_id()?;
        changed |= mask_update_timers()?;
    }
    let units = [SERVICE, RESTORE_SERVICE].map(|name| Path::new(UNITS).join(name));
    let others = [PROGRAM, NO_WAIT.0].into_iter().chain(managers::FILES).chain(MACHINE_IDS);
    selinux::relabel(others.map(PathBuf::from).chain(units))?;
    if changed {
        systemctl(["daemon-reload"])?;
    }
    if is_new {
        state::make_folder()?;
        disk::ensure(&record, metadata.as_bytes(), Access::root(0o600))?;
    }
    // Waiting would deadlock: the service is ordered after the cloud-init that is running this.
    systemctl(["start", "--no-block", SERVICE])
}

fn systemctl<'a>(arguments: impl IntoIterator<Item = &'a str>) -> Result {
    process::run(process::command("systemctl").args(arguments)).map(drop)
}

fn require_ports() -> Result {
    if Path::new("/sys/class/virtio-ports").exists() {
        return Ok(());
    }
    let loaded = process::run(process::command("modprobe").arg("virtio_console"));
    loaded.map(drop).context("its kernel has no virtio_console driver")
}

/// Done once, so that a user may unmask them. Says whether the image has any.
fn mask_update_timers() -> Result<bool> {
    let is_shipped = |name: &&str| Path::new("/lib/systemd/system").join(name).exists();
    let is_untouched = |name: &&str| !Path::new(UNITS).join(name).is_file();
    let timers: Vec<_> =
        UPDATE_TIMERS.into_iter().filter(is_shipped).filter(is_untouched).collect();
    if timers.is_empty() {
        return Ok(false);
    }
    // Their start is queued already.
    systemctl(["mask", "--now", "--no-block", "--no-reload"].into_iter().chain(timers))?;
    Ok(true)
}

/// An image whose machine id is filled in would give the same one to all of its instances.
fn own_machine_id() -> Result {
    // With this file, systemd has made up an id in this boot and mounted it over the image's.
    if Path::new("/run/machine-id").exists() {
        return Ok(());
    }
    machine_id::renew()?;
    // The journal is filed under the id.
    systemctl(["try-restart", "--no-block", "systemd-journald.service"])
}

/// Says whether the unit is new or changed.
fn enable(name: &str, unit: &str, target: &str) -> Result<bool> {
    let units = Path::new(UNITS);
    let changed = disk::ensure(&units.join(name), unit.as_bytes(), Access::root(0o644))?;
    let wants = units.join(format!("{target}.wants"));
    if !wants.join(name).is_symlink() {
        fs::create_dir_all(&wants)?;
        std::os::unix::fs::symlink(units.join(name), wants.join(name))?;
    }
    Ok(changed)
}
