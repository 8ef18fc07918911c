//! Makes a cloud image from Debian's packages, without loop devices. It boots by BIOS and by UEFI.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Cursor, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use plumbline_fabric::subprocess::require_root;
use plumbline_node::{Context, Error, ImageProgress, Result, programs};

use crate::programs::{MKE2FS, MMDEBSTRAP, QEMU_IMG};

/// What goes into a Debian image.
#[derive(Clone, Debug, smart_default::SmartDefault)]
#[non_exhaustive]
pub struct DebianRecipe {
    /// The release's code name.
    #[default("bookworm".to_owned())]
    pub suite: String,
    /// The archive to install from; Debian's own, with its security updates, if `None`.
    pub mirror: Option<String>,
    /// Packages beyond the base system, cloud-init and OpenSSH.
    pub packages: Vec<String>,
}

const PACKAGES: &str = "linux-image-cloud-amd64,systemd-sysv,udev,dbus,login,cloud-init,netplan.io,\
    openssh-server,openssh-client,sudo,iproute2,iputils-ping,procps,curl,ca-certificates,busybox,\
    e2fsprogs,fdisk,cloud-guest-utils,grub-pc-bin,grub-efi-amd64-bin,zstd";
const CUSTOMIZE: &str = include_str!("debian.sh");

const MIB: u32 = 1 << 20;
const DISK_MIB: u32 = 2048;
/// The root partition comes last, so that it can grow with the disk.
const EFI_MIB: std::ops::Range<u32> = 1..9;
const ROOT_MIB: std::ops::Range<u32> = EFI_MIB.end..DISK_MIB;

/// Builds the image in the empty folder `work`, and returns its path.
pub(super) fn build(
    recipe: &DebianRecipe,
    work: &Path,
    progress: &(dyn Fn(ImageProgress<'_>) + Sync),
) -> Result<PathBuf> {
    require_root("building an image")?;
    for word in recipe.packages.iter().chain([&recipe.suite]) {
        let plain = |c: char| c.is_ascii_alphanumeric() || "+-.".contains(c);
        if !word.starts_with(|c: char| c.is_ascii_alphanumeric()) || !word.chars().all(plain) {
            let problem = format!("`{word}` is not the name of a package or a release");
            return Err(Error::refused(problem, "use letters, digits, `+`, `-` and `.`"));
        }
    }
    let mut mke2fs = MKE2FS.command()?;
    let mut convert = QEMU_IMG.command()?;
    install(recipe, work, progress)?;

    progress(ImageProgress::Step("writing the disk"));
    write_boot_area(&work.join("root"), &work.join("disk.raw"))?;
    mke2fs.current_dir(work).args(["-q", "-F", "-t", "ext4", "-L", "root", "-d", "root", "-E"]);
    mke2fs.arg(format!("offset={}", ROOT_MIB.start * MIB)).arg("disk.raw");
    programs::run(mke2fs.arg(format!("{}M", ROOT_MIB.len())))?;
    convert.current_dir(work).args(["convert", "-f", "raw", "-O", "qcow2"]);
    programs::run(convert.args(["disk.raw", "debian.qcow2"]))?;
    Ok(work.join("debian.qcow2"))
}

/// Installs the packages into `work/root`.
fn install(recipe: &DebianRecipe, work: &Path, progress: &dyn Fn(ImageProgress<'_>)) -> Result<()> {
    let mut command = MMDEBSTRAP.command()?;
    fs::write(work.join("customize.sh"), CUSTOMIZE).at("write in", work)?;
    command
        .current_dir(work)
        .args(["--mode=root", "--variant=apt", "--architectures=amd64"])
        .args(["--dpkgopt=force-unsafe-io", "--dpkgopt=path-exclude=/usr/share/man/*"])
        .arg("--dpkgopt=path-exclude=/usr/share/locale/*")
        .arg(format!("--include={PACKAGES}"))
        .args(recipe.packages.iter().map(|package| format!("--include={package}")))
        .arg(r#"--customize-hook=chroot "$1" sh -eu <customize.sh"#)
        .args(["--", &recipe.suite, "root"])
        .args(&recipe.mirror);
    command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::piped());
    let mut child = programs::spawn(&mut command)?;
    let mut log = Vec::new();
    let lines = child.stderr.take().into_iter().flat_map(|pipe| BufReader::new(pipe).split(b'\n'));
    for line in lines.map_while(Result::ok) {
        if let Some(step) = line.strip_prefix(b"I: ") {
            progress(ImageProgress::Step(&String::from_utf8_lossy(step)));
        }
        log.extend(line.into_iter().chain([b'\n']));
    }
    if !child.wait().at("wait for", MMDEBSTRAP.name)?.success() {
        let output = programs::last_lines(&log, 20);
        return Err(Error::Program { program: MMDEBSTRAP.name.to_owned(), output });
    }
    Ok(())
}

/// Writes the partition table, GRUB for BIOS behind it, and the EFI system partition.
fn write_boot_area(root: &Path, path: &Path) -> Result<()> {
    let read = |name: &str| fs::read(root.join(name)).at("read", root.join(name));
    let mut start = read("usr/lib/grub/i386-pc/boot.img")?;
    start.truncate(440);
    start.extend(b"PLMB\0\0");
    start.extend(partition(0, 0xef, EFI_MIB));
    start.extend(partition(0x80, 0x83, ROOT_MIB));
    start.resize(510, 0);
    start.extend([0x55, 0xaa]);
    start.extend(read("boot/grub/core.img")?);
    let efi = efi_partition(&read("boot/grub/bootx64.efi")?).doing("make the EFI partition")?;
    let disk = File::create(path).at("create", path)?;
    disk.set_len(u64::from(DISK_MIB) * u64::from(MIB))
        .and_then(|()| disk.write_all_at(&start, 0))
        .and_then(|()| disk.write_all_at(&efi, u64::from(EFI_MIB.start * MIB)))
        .at("write", path)
}

fn partition(flags: u8, kind: u8, mib: std::ops::Range<u32>) -> Vec<u8> {
    let sectors = |mib: u32| (mib * (MIB / 512)).to_le_bytes();
    // 0xfe 0xff 0xff is the cylinder address that means "see the sector numbers".
    let kinds = [flags, 0xfe, 0xff, 0xff, kind, 0xfe, 0xff, 0xff];
    [&kinds[..], &sectors(mib.start), &sectors(mib.end - mib.start)].concat()
}

fn efi_partition(loader: &[u8]) -> std::io::Result<Vec<u8>> {
    let mut bytes = Cursor::new(vec![0; EFI_MIB.len() * MIB as usize]);
    fatfs::format_volume(&mut bytes, fatfs::FormatVolumeOptions::new())?;
    let volume = fatfs::FileSystem::new(&mut bytes, fatfs::FsOptions::new())?;
    let folder = volume.root_dir().create_dir("EFI")?.create_dir("BOOT")?;
    folder.create_file("BOOTX64.EFI")?.write_all(loader)?;
    drop(folder);
    volume.unmount()?;
    Ok(bytes.into_inner())
}
