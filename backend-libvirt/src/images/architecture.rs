//! Which processor a disk that boots by UEFI is for, told from the boot loaders on its EFI system partition.

use std::fs::{self, File};
use std::io;
use std::path::Path;

use plumbline_node::{Context, Result, programs};

use super::image::Format;
use crate::programs::QEMU_IMG;

const SECTOR: u64 = 512;
/// The first sector, a GPT's header and its usual 128 entries.
const TABLE_BYTES: u64 = 34 * SECTOR;
const MBR_TYPE: u8 = 0xef;
/// C12A7328-F81F-11D2-BA4B-00A0C93EC93B, as a GPT stores it.
const GPT_TYPE: &[u8] = b"\x28\x73\x2a\xc1\x1f\xf8\xd2\x11\xba\x4b\x00\xa0\xc9\x3e\xc9\x3b";
/// A larger partition is not looked into.
const MOST_BYTES: u64 = 4 << 30;

/// The name under which firmware looks for a loader, in `EFI/BOOT`.
const OURS: &str = "BOOTX64.EFI";
const FOREIGN: [(&str, &str); 5] = [
    ("BOOTAA64.EFI", "arm64"),
    ("BOOTARM.EFI", "32-bit ARM"),
    ("BOOTRISCV64.EFI", "RISC-V"),
    ("BOOTLOONGARCH64.EFI", "LoongArch"),
    ("BOOTIA32.EFI", "32-bit x86"),
];

/// The architecture of the disk at `path`, if it has a loader for another and none for x86-64.
///
/// What cannot be understood is left for the firmware to judge. Scratch files are written beside the disk.
pub(super) fn foreign(path: &Path, format: Format, bytes: u64) -> Result<Option<&'static str>> {
    if bytes < TABLE_BYTES {
        return Ok(None);
    }
    let part = path.with_file_name("part");
    extract(path, format, 0, TABLE_BYTES)?;
    let table = fs::read(&part).at("read", &part)?;
    let fits =
        |(start, size): &(u64, u64)| *size <= MOST_BYTES && start.saturating_add(*size) <= bytes;
    let Some((start, size)) = system_partition(&table).filter(fits) else { return Ok(None) };
    extract(path, format, start, size)?;
    let loaders = loaders(&part).unwrap_or_default();
    let has = |name: &str| loaders.iter().any(|loader| loader.eq_ignore_ascii_case(name));
    if has(OURS) {
        return Ok(None);
    }
    Ok(FOREIGN.iter().find(|(loader, _)| has(loader)).map(|(_, architecture)| *architecture))
}

/// Copies these bytes of the disk to the sparse file `part` beside it.
fn extract(path: &Path, format: Format, start: u64, size: u64) -> Result<()> {
    let name = path.file_name().unwrap_or_default().display();
    let source = format!(
        "driver=raw,offset={start},size={size},file.driver={format},file.file.filename={name}"
    );
    let mut convert = QEMU_IMG.command()?;
    convert.current_dir(path.parent().unwrap_or(Path::new(".")));
    programs::run(convert.args(["convert", "-O", "raw", "--image-opts", &source, "part"])).map(drop)
}

/// Where it starts and how long it is, in bytes.
fn system_partition(table: &[u8]) -> Option<(u64, u64)> {
    let number = |bytes: &[u8]| bytes.iter().rev().fold(0, |sum, byte| sum << 8 | u64::from(*byte));
    let (first, count) = if table.get(512..)?.starts_with(b"EFI PART") {
        let entry = table.get(1024..)?.chunks_exact(128).find(|it| it.starts_with(GPT_TYPE))?;
        let first = number(&entry[32..40]);
        (first, number(&entry[40..48]).checked_sub(first)?.checked_add(1)?)
    } else {
        let entry = table[446..510].chunks_exact(16).find(|entry| entry[4] == MBR_TYPE)?;
        (number(&entry[8..12]), number(&entry[12..16]))
    };
    Some((first.checked_mul(SECTOR)?, count.checked_mul(SECTOR)?))
}

fn loaders(partition: &Path) -> io::Result<Vec<String>> {
    let file = File::options().read(true).write(true).open(partition)?;
    let volume = fatfs::FileSystem::new(file, fatfs::FsOptions::new())?;
    let folder = volume.root_dir().open_dir("EFI/BOOT")?;
    // A damaged folder may never end.
    folder.iter().take(256).map(|entry| Ok(entry?.file_name())).collect()
}
