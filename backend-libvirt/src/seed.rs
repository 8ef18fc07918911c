//! The NoCloud seed: a FAT file system labelled `CIDATA`, which brings the agent into an image.

use std::io::{self, Cursor, Write};

/// The serial number of the seed's disk.
pub(crate) const SERIAL: &str = "plumbline-seed";

/// The bytes of a disk that holds these files.
pub(crate) fn disk<N: AsRef<str>, B: AsRef<[u8]>>(files: &[(N, B)]) -> io::Result<Vec<u8>> {
    const MIB: usize = 1 << 20;
    let content: usize = files.iter().map(|(_, bytes)| bytes.as_ref().len()).sum();
    let mut disk = Cursor::new(vec![0; (content + content / 16 + MIB).next_multiple_of(MIB)]);
    let options = fatfs::FormatVolumeOptions::new().volume_label(*b"CIDATA     ");
    fatfs::format_volume(&mut disk, options)?;
    let volume = fatfs::FileSystem::new(&mut disk, fatfs::FsOptions::new())?;
    for (name, bytes) in files {
        volume.root_dir().create_file(name.as_ref())?.write_all(bytes.as_ref())?;
    }
    volume.unmount()?;
    Ok(disk.into_inner())
}
