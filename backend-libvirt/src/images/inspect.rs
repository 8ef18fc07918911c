//! What kind of disk image a file is, judged by its bytes and never by its name.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use plumbline_node::{Context, Error, Result, programs};

use super::architecture;
use super::image::{Firmware, Format};
use crate::programs::QEMU_IMG;

pub(super) struct Inspection {
    pub(super) format: Format,
    pub(super) virtual_bytes: u64,
    pub(super) firmware: Firmware,
}

const SECTOR: usize = 512;
const CONVERT: &str = "convert it first: qemu-img convert -O qcow2 FILE NEW.qcow2";
const UNPACK: &str = "unpack it first";
const FOREIGN: [(&[u8], &str, &str); 5] = [
    (b"KDMV", "a VMDK disk", CONVERT),
    (b"vhdxfile", "a VHDX disk", CONVERT),
    (b"conectix", "a VHD disk", CONVERT),
    (b"<<< ", "a VDI disk", CONVERT),
    (b"PK\x03\x04", "a zip archive", UNPACK),
];

/// Inspects the file at `path`, which the user knows as `origin`.
pub(super) fn inspect(path: &Path, origin: &str) -> Result<Inspection> {
    let refuse =
        |(problem, remedy): (&str, &str)| Error::refused(format!("{origin} is {problem}"), remedy);
    let head = first_sector(path)?.ok_or_else(|| refuse(("too short for a disk", "check it")))?;
    let (format, virtual_bytes, boot_sector) = if head.starts_with(b"QFI\xfb") {
        let size = qcow2_size(&head).map_err(refuse)?;
        (Format::Qcow2, size, first_sector_of_qcow2(path)?)
    } else if let Some((_, kind, remedy)) = FOREIGN.iter().find(|known| head.starts_with(known.0)) {
        return Err(refuse((kind, remedy)));
    } else if let Some(program) = compressor(&head) {
        return Err(refuse((&format!("compressed with {program}"), UNPACK)));
    } else {
        (Format::Raw, path.metadata().at("inspect", path)?.len(), Some(head))
    };
    let firmware = boot_sector.as_ref().and_then(firmware).ok_or_else(|| {
        refuse(("not a bootable disk: it has no partition table", "use a qcow2 or raw cloud image"))
    })?;
    if firmware == Firmware::Uefi
        && let Some(other) = architecture::foreign(path, format, virtual_bytes)?
    {
        return Err(refuse((&format!("a disk for {other}"), "use the image for x86-64 (amd64)")));
    }
    Ok(Inspection { format, virtual_bytes, firmware })
}

fn compressor(head: &[u8]) -> Option<&'static str> {
    match niffler::sniff(Box::new(head)).ok()?.1 {
        niffler::Format::Gzip => Some("gzip"),
        niffler::Format::Lzma => Some("xz"),
        niffler::Format::Zstd => Some("zstd"),
        niffler::Format::Bzip => Some("bzip2"),
        niffler::Format::No => None,
    }
}

/// Read here and not by QEMU, which would open whatever other files the header names.
fn qcow2_size(head: &[u8; SECTOR]) -> Result<u64, (&'static str, &'static str)> {
    const EXTERNAL_DATA_FILE: u64 = 1 << 2;
    let number = |at: usize, len: usize| {
        head[at..at + len].iter().fold(0, |sum, byte| sum << 8 | u64::from(*byte))
    };
    if number(8, 8) != 0 {
        Err(("an overlay: it has a backing file of its own", CONVERT))
    } else if number(4, 4) >= 3 && number(72, 8) & EXTERNAL_DATA_FILE != 0 {
        Err(("only a header: its data is in another file", CONVERT))
    } else if number(32, 4) != 0 {
        Err(("encrypted", CONVERT))
    } else {
        Ok(number(24, 8))
    }
}

fn first_sector(path: &Path) -> Result<Option<[u8; SECTOR]>> {
    let mut head = Vec::new();
    let file = File::open(path).at("open", path)?;
    file.take(SECTOR as u64).read_to_end(&mut head).at("read", path)?;
    Ok(head.try_into().ok())
}

fn first_sector_of_qcow2(path: &Path) -> Result<Option<[u8; SECTOR]>> {
    // Relative names, because QEMU reads a colon in a path as the end of a protocol.
    let folder = path.parent().unwrap_or(Path::new("."));
    let mut input = std::ffi::OsString::from("if=./");
    input.push(path.file_name().unwrap_or_default());
    let mut dd = QEMU_IMG.command()?;
    dd.current_dir(folder).args(["dd", "-f", "qcow2", "-O", "raw", "bs=512", "count=1"]);
    programs::run(dd.arg(input).arg("of=sector"))?;
    first_sector(&folder.join("sector"))
}

/// BIOS where there is boot code for it, since it starts sooner.
fn firmware(boot_sector: &[u8; SECTOR]) -> Option<Firmware> {
    let has_code = boot_sector[..440].iter().any(|byte| *byte != 0);
    let firmware = if has_code { Firmware::Bios } else { Firmware::Uefi };
    if boot_sector.ends_with(&[0x55, 0xaa]) { Some(firmware) } else { None }
}
