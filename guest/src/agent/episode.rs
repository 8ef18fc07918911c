//! What a guest does before its memory is saved, and after that has been loaded.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use nix::mount::umount;
use nix::time::{ClockId, clock_settime};
use nix::unistd::syncfs;

use crate::failure::{Context, Result};
use crate::state::{self, State};
use crate::wire::Episode;
use crate::{disk, machine_id, sys, volumes};

const NIC_DRIVER: &str = "/sys/bus/virtio/drivers/virtio_net";
const VIRTIO_DEVICES: &str = "/sys/bus/virtio/devices";

/// The serial numbers of the volumes that [`release`] has unmounted. One that a user has unmounted stays so.
fn released() -> MutexGuard<'static, BTreeSet<String>> {
    static RELEASED: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
    RELEASED.lock().unwrap_or_else(PoisonError::into_inner)
}

pub(crate) fn carry_out(step: Episode) -> Result {
    match step {
        Episode::Release(serials) => release(&serials),
        Episode::Anonymize => anonymize(),
        Episode::Wake { now, seed, is_clone } => {
            clock_settime(ClockId::CLOCK_REALTIME, now.into()).context("set the clock")?;
            reseed(&seed).context("renew the random state")?;
            if is_clone { take_identity() } else { mount_again() }
        }
    }
}

/// Unmounts these volumes, and any that lies inside one. Their disks may then change unseen.
fn release(serials: &[String]) -> Result {
    let _changing = state::lock();
    let mounted = volumes::mounted()?;
    let wanted = || mounted.iter().filter(|volume| serials.contains(&volume.serial));
    // First of all, so that what was written is kept even if a volume is busy.
    wanted().try_for_each(|volume| syncfs(File::open(&volume.path)?).context(&volume.path))?;
    for volume in mounted.iter().rev() {
        if wanted().any(|outer| Path::new(&volume.path).starts_with(&outer.path)) {
            umount(volume.path.as_str())
                .context(format_args!("unmount the volume at {}", volume.path))?;
            released().insert(volume.serial.clone());
        }
    }
    // It may still be mounted in another namespace, or lazily.
    for serial in serials {
        let device = volumes::find_disk(serial, Duration::ZERO)?;
        let alone = File::options().read(true).custom_flags(nix::libc::O_EXCL).open(&device);
        alone.context(format_args!("let go of {}", device.display()))?;
    }
    Ok(())
}

fn mount_again() -> Result {
    let _changing = state::lock();
    let mut released = released();
    if released.is_empty() {
        return Ok(());
    }
    let mut wanted = State::load()?.wanted.volumes;
    wanted.retain(|volume| released.contains(&volume.serial));
    wanted.sort_by(|a, b| a.path.cmp(&b.path));
    for volume in &wanted {
        volumes::ensure(volume, Duration::ZERO, &mut Vec::new())?;
    }
    released.clear();
    Ok(())
}

fn reseed(seed: &[u8]) -> std::io::Result<()> {
    let mut pool = File::options().write(true).open("/dev/urandom")?;
    pool.write_all(seed)?;
    sys::reseed(&pool)
}

/// Gives up what is on the disk and that a clone must not share.
fn anonymize() -> Result {
    if disk::inspect(Path::new(machine_id::FILE))?.is_some() {
        fs::remove_file(machine_id::FILE).context(machine_id::FILE)?;
    }
    Ok(syncfs(File::open("/")?)?)
}

fn take_identity() -> Result {
    let _changing = state::lock();
    let driver = Path::new(NIC_DRIVER);
    let nics = nics()?;
    // A NIC was loaded with the template's address. Letting go of it resets it to its own.
    for nic in nics.iter().filter(|nic| driver.join(nic).exists()) {
        fs::write(driver.join("unbind"), nic).context("let go of a NIC")?;
    }
    for nic in &nics {
        fs::write(driver.join("bind"), nic).context("take up a NIC")?;
    }
    machine_id::ensure()
}

/// In the order in which a boot would find them, so that they get the same names.
fn nics() -> Result<Vec<String>> {
    let mut nics = Vec::new();
    for device in fs::read_dir(VIRTIO_DEVICES).context(VIRTIO_DEVICES)?.flatten() {
        if fs::read_to_string(device.path().join("device"))?.trim() == "0x0001" {
            nics.push(device.file_name().to_string_lossy().into_owned());
        }
    }
    nics.sort_by_key(|name| (name.len(), name.clone()));
    Ok(nics)
}
