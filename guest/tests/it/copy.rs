//! Copying to and from an honest guest.

use std::fs;
use std::io::{self, Write};
use std::os::unix::fs::{FileExt, MetadataExt, PermissionsExt, chown, symlink};
use std::path::Path;

use nix::fcntl::{OFlag, openat};
use nix::sys::stat::{Mode, mkdirat};
use plumbline_contracts::Digest;
use plumbline_guest::{Copied, Error, tree};
use tempfile::TempDir;

use crate::lab::{Lab, noise};

fn mode(path: &Path) -> u32 {
    fs::metadata(path).unwrap().permissions().mode() & 0o7777
}

#[tokio::test]
async fn a_hundred_mebibytes_go_there_and_back() {
    let lab = Lab::one_node().await;
    let bytes = noise(100 << 20);
    fs::write(lab.path("big"), &bytes).unwrap();
    let copied = lab.agent().copy_in(&lab.path("big"), "/srv").await.unwrap();
    assert_eq!((copied.files, copied.bytes), (1, 100 << 20));
    assert!(lab.sh("sha256sum /srv/big").await.starts_with(Digest::of(&bytes).hex()));
    lab.agent().copy_out("/srv/big", &lab.path("back")).await.unwrap();
    assert!(fs::read(lab.path("back")).unwrap() == bytes);
}

#[tokio::test]
async fn a_folder_keeps_its_modes_and_its_inner_links() {
    let lab = Lab::one_node().await;
    let (tree, back) = (lab.path("tree"), lab.path("back"));
    fs::create_dir_all(tree.join("bin/empty")).unwrap();
    fs::write(tree.join("bin/a tool\n"), "x").unwrap();
    fs::set_permissions(tree.join("bin/a tool\n"), fs::Permissions::from_mode(0o751)).unwrap();
    fs::set_permissions(tree.join("bin"), fs::Permissions::from_mode(0o550)).unwrap();
    symlink("../bin/a tool\n", tree.join("bin/link")).unwrap();

    lab.agent().copy_in(&tree, "/srv/renamed").await.unwrap();
    let copied = lab.agent().copy_out("/srv/renamed", &back).await.unwrap();
    assert_eq!((copied.files, copied.skipped.len()), (1, 0));
    assert_eq!((mode(&back.join("bin")), mode(&back.join("bin/a tool\n"))), (0o550, 0o751));
    assert_eq!(fs::read(back.join("bin/link")).unwrap(), b"x");
    assert!(back.join("bin/link").is_symlink() && back.join("bin/empty").is_dir());
}

#[tokio::test]
async fn what_could_harm_the_host_is_left_out_and_listed() {
    let lab = Lab::one_node().await;
    lab.sh("mkdir -p /srv/d/in; cd /srv/d; touch suid; chmod 6755 suid; mkfifo pipe
            ln -s /etc absolute; ln -s ../.. in/up; ln -s .. in/top; ln -s in/top/.. sly")
        .await;
    let back = lab.path("back");
    let copied = lab.agent().copy_out("/srv/d", &back).await.unwrap();
    assert_eq!(copied.skipped.len(), 4, "{:?}", copied.skipped);
    for name in ["pipe", "absolute", "in/up", "sly"] {
        assert!(fs::symlink_metadata(back.join(name)).is_err(), "{name}");
    }
    assert!(back.join("in/top").is_symlink());
    assert_eq!(mode(&back.join("suid")), 0o755);
}

#[tokio::test]
async fn a_file_that_misstates_its_size_is_copied_whole() {
    let lab = Lab::one_node().await;
    lab.agent().copy_out("/proc/sys/kernel/ostype", &lab.path("back")).await.unwrap();
    assert_eq!(fs::read_to_string(lab.path("back")).unwrap(), "Linux\n");
}

#[tokio::test]
async fn a_failure_names_the_path_at_fault() {
    let lab = Lab::one_node().await;
    let (agent, big) = (lab.agent(), lab.path("big"));
    fs::write(&big, noise(8 << 20)).unwrap();
    lab.sh("head -c 8000000 /dev/zero >/srv/big").await;
    let failures = [
        (agent.copy_in(&lab.path("missing"), "/srv").await, false),
        (agent.copy_in(&big, "/missing/big").await, true),
        (agent.copy_in(&big, "/missing/").await, true),
        (agent.copy_out("/missing", &big).await, true),
        (agent.copy_out("/srv/big", &lab.path("missing/big")).await, false),
    ];
    for (result, is_the_guests) in failures {
        let error = result.unwrap_err();
        assert!(error.to_string().contains("/missing"), "{error}");
        assert_eq!(matches!(error, Error::Guest(_)), is_the_guests, "{error}");
    }
    assert_eq!(fs::metadata(big).unwrap().len(), 8 << 20);
}

/// Writes `text` to a file of the host's, and copies that in.
async fn put(lab: &Lab, text: &str, to: &str) -> Result<Copied, Error> {
    fs::write(lab.path("sent"), text).unwrap();
    lab.agent().copy_in(&lab.path("sent"), to).await
}

#[tokio::test]
async fn what_the_guest_has_keeps_its_owner_its_mode_and_its_other_names() {
    let lab = Lab::one_node().await;
    lab.sh("cd /srv; mkdir -m 2750 d; touch own twin real mounted under; chmod 600 own; chown nobody own d
            ln twin other; ln -s real link; mount --bind under mounted; cp /bin/busybox running")
        .await;
    lab.sh("ln -s /srv/running /srv/sleep; /srv/sleep 9000 & until [ /proc/$!/exe -ef /srv/running ]; do :; done").await;
    for name in ["own", "twin", "link", "mounted", "running"] {
        put(&lab, name, &format!("/srv/{name}")).await.unwrap();
    }
    assert_eq!(
        lab.sh("cd /srv; cat own other real under running").await,
        "owntwinlinkmountedrunning"
    );
    fs::create_dir_all(lab.path("d/new")).unwrap();
    fs::set_permissions(lab.path("d/new"), fs::Permissions::from_mode(0o711)).unwrap();
    lab.agent().copy_in(&lab.path("d"), "/srv").await.unwrap();
    assert_eq!(
        lab.sh("cd /srv; stat -c '%U %a' own link running d d/new; ! ls -A | grep partial").await,
        "nobody 600\nroot 777\nroot 755\nnobody 2750\nroot 2711\n"
    );
    put(&lab, "renamed", "/proc/sys/kernel/hostname").await.unwrap();
    assert_eq!(lab.sh("hostname").await, "renamed\n");
}

#[tokio::test]
async fn a_file_of_the_hosts_keeps_its_owner_and_mode_but_no_set_id_bit() {
    let lab = Lab::one_node().await;
    let old = lab.path("old");
    symlink("old", lab.path("link")).unwrap();
    for destination in ["old", "link"] {
        fs::write(&old, "a longer text").unwrap();
        chown(&old, Some(7), Some(8)).unwrap();
        fs::set_permissions(&old, fs::Permissions::from_mode(0o4710)).unwrap();
        lab.agent().copy_out("/proc/sys/kernel/ostype", &lab.path(destination)).await.unwrap();
        let found = fs::metadata(&old).unwrap();
        assert_eq!((found.uid(), found.gid(), mode(&old)), (7, 8, 0o710));
        assert_eq!(fs::read_to_string(&old).unwrap(), "Linux\n");
    }
    lab.sh("touch /srv/link").await;
    let error = lab.agent().copy_out("/srv/link", &lab.path("")).await.unwrap_err();
    assert!(error.to_string().contains("it is a link"), "{error}");
}

#[tokio::test]
async fn a_device_or_a_pipe_is_written_to_and_never_replaced() {
    let lab = Lab::one_node().await;
    lab.sh("cd /srv; mknod null c 1 3; mkfifo pipe; ln -s nothing dangling; touch real; ln -s real users
            chown -h nobody users; printf hello >f")
        .await;
    put(&lab, "text", "/srv/null").await.unwrap();
    for (name, why) in [("pipe", "nothing reads"), ("dangling", "to nothing"), ("users", "user's")]
    {
        let error = put(&lab, "text", &format!("/srv/{name}")).await.unwrap_err();
        assert!(error.to_string().contains(why), "{error}");
    }
    lab.sh("cd /srv; [ -c null -a -p pipe -a -L dangling -a ! -e nothing -a ! -s real ]").await;
    let error = lab.agent().copy_out("/srv/pipe", &lab.path("back")).await.unwrap_err();
    assert!(error.to_string().contains("/srv/pipe: it is a device"), "{error}");

    let pipe = lab.path("pipe");
    nix::unistd::mkfifo(&pipe, Mode::S_IRWXU).unwrap();
    let (copied, read) =
        tokio::join!(lab.agent().copy_out("/srv/f", &pipe), tokio::fs::read(&pipe));
    assert_eq!((copied.unwrap().bytes, &read.unwrap()[..]), (5, &b"hello"[..]));
    assert!(!pipe.is_file());
}

#[tokio::test]
async fn holes_are_neither_sent_nor_filled() {
    const TEBIBYTE: u64 = 1 << 40;
    let lab = Lab::one_node().await;
    let sparse = fs::File::create(lab.path("sparse")).unwrap();
    sparse.write_all_at(b"middle", TEBIBYTE / 2).unwrap();
    sparse.set_len(TEBIBYTE).unwrap();
    lab.agent().copy_in(&lab.path("sparse"), "/srv").await.unwrap();
    let copied = lab.agent().copy_out("/srv/sparse", &lab.path("back")).await.unwrap();
    assert_eq!(copied.skipped, [""; 0]);
    let back = fs::File::open(lab.path("back")).unwrap();
    let mut middle = [1; 8];
    back.read_exact_at(&mut middle, TEBIBYTE / 2 - 1).unwrap();
    assert_eq!((&middle, back.metadata().unwrap().len()), (b"\0middle\0", TEBIBYTE));
    assert!(back.metadata().unwrap().blocks() < 10_000);
}

#[tokio::test]
async fn long_paths_are_copied_and_too_deep_a_folder_leaves_nothing() {
    let lab = Lab::one_node().await;
    let nest = async |top: &str, name: &str, depth: usize| {
        let mut folder = fs::File::open(lab.path("sockets")).unwrap();
        for name in std::iter::once(top).chain(std::iter::repeat_n(name, depth)) {
            mkdirat(&folder, name, Mode::S_IRWXU).unwrap();
            folder = openat(&folder, name, OFlag::O_DIRECTORY, Mode::empty()).unwrap().into();
        }
        lab.agent().copy_out(&format!("/run/{top}"), &lab.path("blobs")).await
    };
    let error = nest("deep", "d", 300).await.unwrap_err();
    assert!(error.to_string().contains("more than 256 deep"), "{error}");
    assert_eq!(fs::read_dir(lab.path("blobs")).unwrap().count(), 0);
    nest("long", &"n".repeat(255), 255).await.unwrap();
    lab.agent().copy_in(&lab.path("blobs/long"), "/srv/new/").await.unwrap();
}

/// A stream that does something once it has been given `after` bytes.
struct Meddling<F> {
    bytes: Vec<u8>,
    after: usize,
    meddle: Option<F>,
}

impl<F: FnOnce()> Write for Meddling<F> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.bytes.extend(bytes);
        self.meddle.take_if(|_| self.bytes.len() > self.after).into_iter().for_each(|it| it());
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn copy_while(source: &Path, destination: &Path, meddle: impl FnOnce()) -> Copied {
    let mut stream = Meddling { bytes: Vec::new(), after: 1000, meddle: Some(meddle) };
    tree::pack(source, &mut stream).unwrap();
    tree::unpack(&mut &stream.bytes[..], destination).unwrap()
}

#[test]
fn files_that_vanish_are_named_and_the_rest_is_copied() {
    let folder = TempDir::new().unwrap();
    let source = folder.path().join("source");
    fs::create_dir(&source).unwrap();
    let files = ["a", "b", "c"].map(|name| source.join(name));
    files.iter().for_each(|file| fs::write(file, noise(2000)).unwrap());
    let remove = || files.iter().for_each(|file| fs::remove_file(file).unwrap());
    let copied = copy_while(&source, &folder.path().join("copy"), remove);
    assert_eq!((copied.files, copied.skipped.len()), (1, 2));
    assert!(copied.skipped[0].contains("vanished"), "{:?}", copied.skipped);
}

#[test]
fn a_file_that_shrinks_or_grows_is_copied_as_far_as_it_went_and_named() {
    let folder = TempDir::new().unwrap();
    let [source, copy] = ["source", "copy"].map(|name| folder.path().join(name));
    let bytes = noise(3_000_000);
    for (new_size, copied_size) in [(2_000_000, 2_000_000), (4_000_000, 3_000_000)] {
        fs::write(&source, &bytes).unwrap();
        let file = fs::File::options().write(true).open(&source).unwrap();
        let copied = copy_while(&source, &copy, || file.set_len(new_size).unwrap());
        assert!(fs::read(&copy).unwrap() == bytes[..copied_size]);
        assert!(copied.skipped[0].contains("changed its size"), "{:?}", copied.skipped);
    }
}

#[test]
fn a_stream_that_is_cut_anywhere_leaves_nothing() {
    let folder = TempDir::new().unwrap();
    let source = folder.path().join("source");
    fs::create_dir_all(source.join("inner")).unwrap();
    fs::write(source.join("inner/file"), "text").unwrap();
    fs::File::create(source.join("sparse")).unwrap().set_len(1 << 20).unwrap();
    let mut stream = Vec::new();
    tree::pack(&source, &mut stream).unwrap();
    // The last byte is only a line's end.
    for length in 0..stream.len() - 1 {
        tree::unpack(&mut &stream[..length], &folder.path().join("copy")).unwrap_err();
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1, "{length}");
    }
}

#[tokio::test]
async fn a_users_link_to_a_folder_does_not_lead_a_copy_elsewhere() {
    let lab = Lab::one_node().await;
    lab.sh("cd /srv; mkdir -p real/in; ln -s real own; ln -s real inbox; chown -h nobody inbox")
        .await;
    for to in ["/srv/inbox", "/srv/inbox/", "/srv/inbox/.", "/srv/inbox/new", "/srv/inbox/in"] {
        let error = put(&lab, "x", to).await.unwrap_err();
        assert!(error.to_string().contains("/srv/inbox is a user's link"), "{to}: {error}");
    }
    put(&lab, "x", "/srv/own/new").await.unwrap();
    assert_eq!(lab.sh("find /srv/real -type f").await, "/srv/real/new\n");
}

#[test]
fn a_failed_copy_leaves_no_closed_folder_to_a_user() {
    let folder = TempDir::new().unwrap();
    chown(folder.path(), Some(7), None).unwrap();
    let stream = r#"{"Enter":{"name":[],"mode":365}}
{"Enter":{"name":[97],"mode":0}}
{"File":{"name":[98],"mode":0,"size":0}}
"Leave"
"#;
    let destination = folder.path().join("copy");
    let as_a_user = std::thread::spawn(move || {
        nix::unistd::setfsuid(7.into());
        tree::unpack(&mut stream.as_bytes(), &destination).unwrap_err()
    });
    assert_eq!(as_a_user.join().unwrap().kind(), io::ErrorKind::UnexpectedEof);
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 0);
}

#[test]
fn an_endless_hole_is_not_written_to_a_device() {
    let stream = r#"{"Pieces":{"name":[],"mode":0}}
{"Hole":18446744073709551615}
"#;
    let error = tree::unpack(&mut stream.as_bytes(), "/dev/null".as_ref()).unwrap_err();
    assert!(error.to_string().contains("GiB of holes"), "{error}");
}
