//! Copying to and from an honest guest.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;

use plumbline_contracts::Digest;
use plumbline_guest::Error;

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
