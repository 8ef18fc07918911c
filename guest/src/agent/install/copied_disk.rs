//! Edits the copy of another machine's disk. This runs in a machine of its own, since no host may mount that.
#![allow(unsafe_code)]

use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::thread;

use nix::errno::Errno;
use nix::libc;
use nix::mount::{MsFlags, mount, umount};
use nix::sched::{CloneFlags, unshare};
use nix::unistd::{chdir, chroot};

use crate::converge::DEVICE_WAIT;
use crate::failure::{Context, Failure, Result};
use crate::{disk, state, volumes};

const PLACE: &str = "/mnt";
/// `_IOWR('X', 121, struct fstrim_range)`.
const FITRIM: libc::Ioctl = 0xC018_5879;
/// `_IOW('f', 43, __u32)`, and its flag that discards the journal's blocks.
const EXT4_IOC_CHECKPOINT: libc::Ioctl = 0x4004_662B;
const DISCARD: u32 = 1;

/// Has `change` work with the root file system of the disk `serial` as its root. Every free block is then discarded.
pub(super) fn edit(serial: &str, change: impl FnOnce() -> Result + Send) -> Result {
    let device = mount_root(&volumes::find_disk(serial, DEVICE_WAIT)?)?;
    let confined = || {
        unshare(CloneFlags::CLONE_FS)?;
        enter(Path::new(PLACE))?;
        require_one_file_system()?;
        change()
    };
    let changed = thread::scope(|scope| scope.spawn(confined).join());
    changed.unwrap_or_else(|_| Err(Failure("the change ended abruptly".into())))?;
    // Blocks are free only once the journal has been written out.
    unmount()?;
    mount_at_its_place(&device).context(device.display())?;
    discard_free_blocks().context("discard the free blocks")?;
    erase_journal().context("erase the file system's journal")?;
    unmount()
}

fn mount_at_its_place(device: &Path) -> nix::Result<()> {
    let flags = MsFlags::MS_NODEV | MsFlags::MS_NOEXEC | MsFlags::MS_NOSUID | MsFlags::MS_NOATIME;
    mount(Some(device), PLACE, Some("ext4"), flags, None::<&str>)
}

/// A thread that has just ended may still have it as its root.
fn unmount() -> Result {
    for _ in 0..1000 {
        match umount(PLACE) {
            Err(Errno::EBUSY) => thread::sleep(std::time::Duration::from_millis(10)),
            done => return done.context("unmount the copy"),
        }
    }
    Err(Failure("the copy stays busy".into()))
}

/// Mounts the partition that has the agent's records, and returns its device.
fn mount_root(whole: &Path) -> Result<PathBuf> {
    let name = whole.file_name().unwrap_or_default();
    let records = Path::new(PLACE).join(state::file("").strip_prefix("/")?);
    for entry in fs::read_dir(Path::new("/sys/block").join(name))? {
        let entry = entry?;
        let device = Path::new("/dev").join(entry.file_name());
        if !entry.path().join("partition").exists() || mount_at_its_place(&device).is_err() {
            continue;
        }
        if records.is_dir() {
            return Ok(device);
        }
        unmount()?;
    }
    Err(Failure("its system is not on one partition with ext4, and no other can be edited".into()))
}

/// A secret on another partition, or in swap space, would stay.
fn require_one_file_system() -> Result {
    for line in disk::text("/etc/fstab")?.lines() {
        let [source, place, kind, ..] = line.split_whitespace().collect::<Vec<_>>()[..] else {
            continue;
        };
        let names = ["UUID=", "LABEL=", "PARTUUID=", "PARTLABEL=", "/dev/"];
        let is_a_partition = names.iter().any(|start| source.starts_with(start));
        let holds_nothing_of_ours =
            ["/", "/efi"].contains(&place) || Path::new(place).starts_with("/boot");
        let is_swap = kind == "swap" && !source.starts_with('#');
        if is_swap || is_a_partition && !holds_nothing_of_ours {
            return Err(Failure(format!(
                "secrets could stay in {source}, which its /etc/fstab names; do without that"
            )));
        }
    }
    Ok(())
}

fn discard_free_blocks() -> Result {
    let root = File::open(PLACE)?;
    // The start, the length, and the least that is worth discarding.
    let mut range = [0, u64::MAX, 0];
    // SAFETY: the request reads and writes three 64-bit numbers, which `range` holds.
    Errno::result(unsafe { libc::ioctl(root.as_raw_fd(), FITRIM, range.as_mut_ptr()) })?;
    Ok(())
}

/// It holds the names of deleted files, and the system's logs are named after the machine id.
fn erase_journal() -> Result {
    let root = File::open(PLACE)?;
    // SAFETY: the request reads one 32-bit number.
    match Errno::result(unsafe { libc::ioctl(root.as_raw_fd(), EXT4_IOC_CHECKPOINT, &DISCARD) }) {
        // There is no journal, or the kernel is older than 5.13.
        Ok(_) | Err(Errno::ENODEV | Errno::ENOTTY) => Ok(()),
        Err(error) => Err(error.into()),
    }
}

pub(super) fn enter(root: &Path) -> Result {
    chroot(root).and_then(|()| chdir("/")).context(root.display())
}
