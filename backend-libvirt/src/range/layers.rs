//! Saves what a qcow2 overlay holds. A chain is never deeper than image, saved layer and overlay.
//!
//! A guest may control the QEMU that wrote an overlay, and a qcow2 header can name any file or server. So qemu-img is
//! told each chain, and sees and may do no more than that QEMU.
#![allow(unsafe_code)]

use std::fs::{self, File};
use std::os::fd::{AsRawFd, BorrowedFd};
use std::os::unix::fs::FileExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use plumbline_fabric::subprocess::Process;
use plumbline_node::{Context, Error, Result, files, programs};
use rustix::io::{FdFlags, fcntl_setfd};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde_json::{Value, json};

use crate::images::Format;
use crate::programs::QEMU_IMG;
use crate::sandbox::beside_qemu;

/// The name of the read-only layer that lies beside an overlay, if that came from a checkpoint.
pub(crate) const SAVED_LAYER: &str = "saved.qcow2";
/// Where a qcow2 header has the size of its disk.
const SIZE_OFFSET: u64 = 24;
/// A group that no file and no QEMU has, so that QEMU cannot trace qemu-img or reach its files.
const NO_GROUP: u32 = 0x6fff_ffff;
/// Room for the tables of a layer, beside what its sources hold.
const SLACK_BYTES: u64 = 64 << 20;
const MOST_CPU_SECONDS: u64 = 30 * 60;

/// The saved layer under `overlay`.
pub(super) fn saved_layer(overlay: &Path) -> Option<PathBuf> {
    Some(overlay.with_file_name(SAVED_LAYER)).filter(|layer| layer.exists())
}

/// Merges `overlay`, which the user `uid` owns, and its saved layer into a saved layer in `folder`. An empty
/// overlay of the same name goes beside that. Only root may be able to reach `folder`.
pub(super) fn save(overlay: &Path, folder: &Path, daemon: &Process, uid: u32) -> Result<()> {
    let source = File::open(overlay).at("open", overlay)?;
    let mut size = [0; 8];
    source.read_exact_at(&mut size, SIZE_OFFSET).at("read", overlay)?;
    let empty = folder.join(overlay.file_name().unwrap_or_default());
    let mut create = QEMU_IMG.command()?;
    create.args(["create", "-q", "-f", "qcow2"]).arg(&empty);
    programs::run(create.arg(u64::from_be_bytes(size).to_string()))?;
    files::set_mode(&empty, 0o444)?;

    let layer = folder.join(SAVED_LAYER);
    fs::copy(saved_layer(overlay).as_ref().unwrap_or(&empty), &layer).at("write", &layer)?;
    files::set_mode(&layer, 0o666)?;
    let target = File::open(&layer).at("open", &layer)?;
    write_over(&source, &target, &File::open(&empty).at("open", &empty)?, daemon, uid)?;
    files::set_mode(&layer, 0o444)
}

/// Writes the clusters that `source` itself holds into `target`. `empty` stands in for what lies below each.
fn write_over(
    source: &File,
    target: &File,
    empty: &File,
    daemon: &Process,
    uid: u32,
) -> Result<()> {
    let chain = |file| qcow2(file, qcow2(empty, Value::Null));
    // Many clusters of a forged overlay can share one place in its file.
    let most_bytes = bytes(source)?.saturating_add(bytes(target)? + SLACK_BYTES);
    // With a backing file named, whichever, qemu-img skips what the source leaves to its own.
    let options = ["-B", "unused", "-O", "qcow2"];
    let chains = [chain(source), chain(target)];
    convert(&options, chains, &[source, target, empty], most_bytes, daemon, uid)
}

/// Writes all that the guest of `overlay` sees into `target`, an empty raw file of the disk's size that `uid` owns.
pub(crate) fn merge_into(
    target: &File,
    overlay: &Path,
    (base, format): (&Path, Format),
    daemon: &Process,
    uid: u32,
) -> Result<()> {
    let open = |path: &Path| File::open(path).at("open", path);
    let base = open(base)?;
    let layers = saved_layer(overlay).into_iter().chain([overlay.to_owned()]);
    let layers = layers.map(|path| open(&path)).collect::<Result<Vec<_>>>()?;
    let lowest = if format == Format::Raw { raw(&base) } else { qcow2(&base, Value::Null) };
    let source = layers.iter().fold(lowest, |below, layer| qcow2(layer, below));
    let files: Vec<_> = layers.iter().chain([&base, target]).collect();
    let options = ["--target-is-zero", "-O", "raw"];
    convert(&options, [source, raw(target)], &files, bytes(target)?, daemon, uid)
}

fn bytes(file: &File) -> Result<u64> {
    file.metadata().map(|it| it.len()).doing("measure a disk")
}

fn inherited(file: &File) -> Value {
    let name = format!("/proc/self/fd/{}", file.as_raw_fd());
    json!({"driver": "file", "filename": name, "locking": "off"})
}

fn qcow2(file: &File, backing: Value) -> Value {
    json!({"driver": "qcow2", "file": inherited(file), "backing": backing})
}

fn raw(file: &File) -> Value {
    json!({"driver": "raw", "file": inherited(file)})
}

/// Converts the first of the `chains` into the second. They consist of `files`.
fn convert(
    options: &[&str],
    chains: [Value; 2],
    files: &[&File],
    most_bytes: u64,
    daemon: &Process,
    uid: u32,
) -> Result<()> {
    let mut convert = Command::new(QEMU_IMG.real_path()?);
    convert.args(["convert", "-n"]).args(options).args(chains.map(|it| format!("json:{it}")));
    convert.env_clear().current_dir("/").uid(uid).gid(NO_GROUP);
    let inherited: Vec<_> = files.iter().map(|file| file.as_raw_fd()).collect();
    let prepare = move || {
        for (what, most) in [(Resource::Fsize, most_bytes), (Resource::Cpu, MOST_CPU_SECONDS)] {
            let most = Some(most.min(getrlimit(what).maximum.unwrap_or(u64::MAX)));
            setrlimit(what, Rlimit { current: most, maximum: most })?;
        }
        for &number in &inherited {
            // SAFETY: the files stay open until the program has ended.
            fcntl_setfd(unsafe { BorrowedFd::borrow_raw(number) }, FdFlags::empty())?;
        }
        Ok(())
    };
    // SAFETY: between fork and exec the closure only makes system calls.
    unsafe { convert.pre_exec(prepare) };
    let ran = beside_qemu(daemon, || convert.output()).at("run", QEMU_IMG.name)?;
    if ran.status.success() {
        return Ok(());
    }
    let output = format!("{} ({})", programs::last_lines(&ran.stderr, 20), ran.status);
    Err(Error::Program { program: QEMU_IMG.name.to_owned(), output })
}
