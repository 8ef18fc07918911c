//! The image store, on small disks that boot nothing.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;
use std::process::Command;
use std::sync::Mutex;

use plumbline_backend_libvirt::{Firmware, Format, Image, ImageOptions, ImageStore};
use plumbline_contracts::Fix;
use plumbline_node::{Error, ImageProgress};
use sha2::{Digest, Sha256};
use tempfile::TempDir;

const MIB: u64 = 1 << 20;

/// A raw disk of 4 MiB whose boot sector holds this code.
pub(crate) fn disk(code: &[u8]) -> Vec<u8> {
    let mut bytes = vec![0; 4 << 20];
    bytes[..code.len()].copy_from_slice(code);
    bytes[510..512].copy_from_slice(&[0x55, 0xaa]);
    bytes
}

struct Bench {
    folder: TempDir,
    store: ImageStore,
}

impl Bench {
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        Self { store: ImageStore::new(&folder.path().join("state: a")), folder }
    }

    fn file(&self, name: &str, bytes: &[u8]) -> String {
        let path = self.folder.path().join(name);
        fs::write(&path, bytes).unwrap();
        path.to_str().unwrap().to_owned()
    }

    fn qemu_img(&self, arguments: &str, result: &str) -> String {
        let mut command = Command::new("qemu-img");
        let ran = command.args(arguments.split(' ')).current_dir(&self.folder).output().unwrap();
        assert!(ran.status.success(), "{ran:?}");
        self.folder.path().join(result).to_str().unwrap().to_owned()
    }

    fn add(&self, origin: &str, set: impl FnOnce(&mut ImageOptions)) -> Result<Image, Error> {
        let mut options = ImageOptions::default();
        set(&mut options);
        self.store.add("base", origin, &options, &|_| ())
    }

    #[track_caller]
    fn refuses(&self, origin: &str, set: impl FnOnce(&mut ImageOptions), words: &str) {
        let before = self.files();
        let message = self.add(origin, set).unwrap_err().to_string();
        assert!(message.contains(words), "{message}");
        assert_eq!(self.files(), before);
    }

    /// How many files the store holds, its index included.
    fn files(&self) -> usize {
        fn count(path: &Path) -> usize {
            let inside = |all: fs::ReadDir| all.map(|entry| count(&entry.unwrap().path())).sum();
            fs::read_dir(path).map_or(usize::from(path.exists()), inside)
        }
        count(&self.folder.path().join("state: a"))
    }
}

/// Answers one request on the loopback interface, promising `length` bytes.
fn serve(status: &'static str, length: usize, body: Vec<u8>) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/disk.raw?token=hidden", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        let (mut stream, _) = listener.accept().unwrap();
        let mut request = BufReader::new(&stream).lines();
        while request.next().is_some_and(|line| !line.unwrap().is_empty()) {}
        write!(stream, "HTTP/1.1 {status}\r\ncontent-length: {length}\r\n\r\n").unwrap();
        stream.write_all(&body).unwrap();
    });
    url
}

#[test]
fn detects_the_format_by_content_and_not_by_name() {
    let bench = Bench::new();
    let raw = bench.add(&bench.file("base.qcow2", &disk(b"code")), |_| ()).unwrap();
    assert_eq!((raw.format, raw.disk_bytes), (Format::Raw, 4 * MIB));
    let converted = bench.qemu_img("convert -f raw -O qcow2 base.qcow2 base.raw", "base.raw");
    let qcow2 = bench.add(&converted, |options| options.replace = true).unwrap();
    assert_eq!((qcow2.format, qcow2.disk_bytes), (Format::Qcow2, 4 * MIB));
    assert_eq!(qcow2.firmware, Firmware::Bios);
}

#[test]
fn a_disk_without_boot_code_gets_uefi_unless_told_otherwise() {
    let bench = Bench::new();
    let file = bench.file("disk", &disk(b""));
    assert_eq!(bench.add(&file, |_| ()).unwrap().firmware, Firmware::Uefi);
    bench.store.remove("base").unwrap();
    let told = bench.add(&file, |options| options.firmware = Some(Firmware::Bios)).unwrap();
    assert_eq!(told.firmware, Firmware::Bios);
}

/// A disk that sfdisk has given a table of this kind, with these loaders on its EFI system partition.
fn efi_disk(bench: &Bench, table: &str, loaders: &[&str]) -> String {
    let mut bytes = vec![0; 8 << 20];
    let mut partition = std::io::Cursor::new(&mut bytes[2 << 20..6 << 20]);
    fatfs::format_volume(&mut partition, fatfs::FormatVolumeOptions::new()).unwrap();
    let volume = fatfs::FileSystem::new(partition, fatfs::FsOptions::new()).unwrap();
    for loader in loaders {
        let folder = volume.root_dir().create_dir("EFI").unwrap().create_dir("BOOT").unwrap();
        folder.create_file(loader).unwrap();
    }
    volume.unmount().unwrap();
    let file = bench.file("efi.raw", &bytes);
    let layout = bench.file("layout", format!("label: {table}\n1M,1M,L\n2M,4M,U\n").as_bytes());
    let sfdisk = plumbline_fabric::subprocess::find("sfdisk").expect("sfdisk is installed");
    let ran = Command::new(sfdisk).arg(&file).stdin(fs::File::open(layout).unwrap()).output();
    assert!(ran.as_ref().unwrap().status.success(), "{ran:?}");
    file
}

#[test]
fn refuses_a_disk_for_another_architecture() {
    for table in ["dos", "gpt"] {
        let bench = Bench::new();
        bench.add(&efi_disk(&bench, table, &["BOOTIA32.EFI", "bootx64.efi"]), |_| ()).unwrap();
        let replace = |options: &mut ImageOptions| options.replace = true;
        bench.refuses(&efi_disk(&bench, table, &["bootaa64.efi"]), replace, "a disk for arm64");
        efi_disk(&bench, table, &["BOOTRISCV64.EFI"]);
        let qcow2 = bench.qemu_img("convert -f raw -O qcow2 efi.raw efi.qcow2", "efi.qcow2");
        bench.refuses(&qcow2, replace, "a disk for RISC-V");
    }
}

#[test]
fn keeps_its_own_sparse_read_only_copy_of_a_private_file() {
    let bench = Bench::new();
    let file = bench.file("disk", &disk(b"code"));
    fs::set_permissions(&file, fs::Permissions::from_mode(0o600)).unwrap();
    let image = bench.add(&file, |_| ()).unwrap();
    fs::write(&file, "changed").unwrap();
    let stored = bench.store.path(&image);
    assert_eq!(hex::encode(Sha256::digest(fs::read(&stored).unwrap())), image.sha256);
    assert_eq!(stored.metadata().unwrap().mode() & 0o777, 0o444);
    assert!(stored.metadata().unwrap().blocks() * 512 < 2 * MIB);
}

#[test]
fn refuses_an_image_that_names_other_files_or_is_no_disk() {
    let bench = Bench::new();
    bench.file("under", &disk(b"code"));
    let overlay = bench.qemu_img("create -f qcow2 -F raw -b under over", "over");
    bench.refuses(&overlay, |_| (), "backing file of its own");
    let header = bench.qemu_img("create -f qcow2 -o data_file=data head 4M", "head");
    bench.refuses(&header, |_| (), "its data is in another file");
    let vmdk = bench.qemu_img("convert -f raw -O vmdk under vmdk", "vmdk");
    bench.refuses(&vmdk, |_| (), "qemu-img convert");
    bench.refuses(&bench.file("page", &[b'x'; 4096]), |_| (), "no partition table");
    bench.refuses(&bench.file("empty", b""), |_| (), "too short");
    bench.refuses("/no/such/file", |_| (), "cannot open /no/such/file");
}

#[test]
fn a_disk_may_grow_and_never_shrink() {
    let bench = Bench::new();
    let file = bench.file("disk", &disk(b"code"));
    bench.refuses(&file, |options| options.disk_bytes = Some(MIB), "cannot hold this image");
    let grown = bench.add(&file, |options| options.disk_bytes = Some(8 * MIB)).unwrap();
    assert_eq!((grown.file_bytes, grown.disk_bytes), (4 * MIB, 8 * MIB));
}

#[test]
fn refuses_a_file_with_another_digest() {
    let bench = Bench::new();
    let file = bench.file("disk", &disk(b"code"));
    bench.refuses(&file, |options| options.sha256 = Some("0".repeat(64)), "nothing was added");
    bench.refuses(&file, |options| options.sha256 = Some("abc".into()), "is not a SHA-256");
}

#[test]
fn a_name_moves_only_when_asked_and_a_file_goes_with_its_last_name() {
    let bench = Bench::new();
    let one = bench.file("one", &disk(b"one"));
    let two = bench.file("two", &disk(b"two"));
    let first = bench.add(&one, |_| ()).unwrap();
    bench.store.add("alias", &one, &ImageOptions::default(), &|_| ()).unwrap();
    bench.refuses(&two, |_| (), "ask for it to be replaced");
    assert_eq!(bench.add(&two, |_| ()).unwrap_err().fix(), Some(&Fix::ReplaceImage));
    bench.add(&two, |options| options.replace = true).unwrap();
    assert!(bench.store.path(&first).exists());
    bench.store.remove("alias").unwrap();
    assert!(!bench.store.path(&first).exists());
    let missing = bench.store.remove("alias").unwrap_err();
    assert_eq!(missing.fix(), Some(&Fix::ListImages));
}

#[test]
fn eight_imports_at_once_leave_one_image() {
    let bench = Bench::new();
    let file = bench.file("disk", &disk(b"code"));
    let import = || bench.add(&file, |_| ()).unwrap();
    std::thread::scope(|scope| (0..8).for_each(|_| drop(scope.spawn(import))));
    assert_eq!((bench.store.list().unwrap().len(), bench.files()), (1, 2));
}

#[test]
fn downloads_with_progress_and_records_no_token() {
    let bench = Bench::new();
    let bytes = disk(b"code");
    let mut options = ImageOptions::default();
    options.sha256 = Some(format!("sha256:{}", hex::encode_upper(Sha256::digest(&bytes))));
    let last = Mutex::new(None);
    let progress = |step: ImageProgress<'_>| {
        if let ImageProgress::Copied { done, total } = step {
            *last.lock().unwrap() = Some((done, total));
        }
    };
    let url = serve("200 OK", bytes.len(), bytes);
    let image = bench.store.add("base", &url, &options, &progress).unwrap();
    assert_eq!(last.into_inner().unwrap(), Some((4 * MIB, Some(4 * MIB))));
    assert!(image.origin.ends_with("/disk.raw"), "{}", image.origin);
}

#[test]
fn refuses_a_download_that_is_unprotected_missing_or_cut_short() {
    let bench = Bench::new();
    let pinned = |options: &mut ImageOptions| options.sha256 = Some("0".repeat(64));
    bench.refuses(&serve("200 OK", 0, Vec::new()), |_| (), "plain HTTP");
    bench.refuses(&serve("404 Not Found", 0, Vec::new()), pinned, "404");
    bench.refuses(&serve("200 OK", 8 << 20, disk(b"code")), pinned, "cannot read");
}
