//! Placing, observing and taking away files.

use std::sync::Arc;

use plumbline_contracts::Digest;
use plumbline_contracts::observed::{FileKind, GuestFacts};
use plumbline_guest::Error;
use plumbline_projection::{Body, Instance, Placement};

use crate::lab::{Lab, challenge, node_with, noise};

fn with_file(path: &str, text: &str) -> Instance {
    node_with(&format!("content: {{f: {{type: file, target: a, path: {path:?}, text: {text:?}}}}}"))
}

fn with_blob(digest: &Digest) -> Instance {
    let mut instance = with_file("/srv/blob", "");
    let Placement::File(file) = &mut Arc::make_mut(&mut instance.node).placements[0] else {
        panic!("not a file");
    };
    file.body = Body::Blob(digest.clone());
    instance
}

fn kind(facts: &GuestFacts, path: &str) -> Option<FileKind> {
    facts.files[path].clone().map(|file| file.kind)
}

fn holding(text: &str) -> Option<FileKind> {
    Some(FileKind::File(Digest::of(text)))
}

#[tokio::test]
async fn a_path_and_a_text_stay_data() {
    let lab = Lab::one_node().await;
    let (path, text) = ("/srv/a b/$(reboot);'x'/-é", "`reboot`\n\\n%s");
    let node = with_file(path, text);
    assert_eq!(kind(&lab.observe(&node).await, path), None);
    lab.converge(&node).await;
    let seen = lab.observe(&node).await.files[path].clone().unwrap();
    assert_eq!((Some(seen.kind), seen.mode, &*seen.owner), (holding(text), 0o644, "root"));
    assert_eq!(lab.sh("cat /srv/a*/*/*").await, text);
}

#[tokio::test]
async fn a_second_converge_touches_nothing() {
    let lab = Lab::one_node().await;
    let node = node_with(
        "content: {f: {type: file, target: a, path: /srv/f, text: one}}\n\
         accounts: {x: {username: ann, node: a}}",
    );
    let everything = "find /etc /home /srv /var | sort | xargs stat -c '%n %i %z'";
    assert!(!lab.converge(&node).await.is_empty());
    let before = lab.sh(everything).await;
    assert_eq!(lab.converge(&node).await, [""; 0]);
    assert_eq!(lab.sh(everything).await, before);
}

#[tokio::test]
async fn whatever_takes_a_files_place_is_seen_and_repaired() {
    let lab = Lab::one_node().await;
    let node = with_file("/srv/f", "one");
    lab.converge(&node).await;
    for (edit, seen) in [
        ("printf two >f", holding("two")),
        ("rm f", None),
        ("rm f; mkfifo f", Some(FileKind::Other)),
        ("rm f; printf one >/tmp/same; ln -s /tmp/same f", Some(FileKind::Other)),
        ("rm f; ln -s /dev/zero f", Some(FileKind::Other)),
        ("truncate -s 1000000000000 f", Some(FileKind::Other)),
        ("rm f; mkdir -p f/g", Some(FileKind::Directory)),
        ("chmod 666 f", holding("one")),
        ("chown nobody f", holding("one")),
    ] {
        lab.sh(&format!("cd /srv; {edit}")).await;
        assert_eq!(kind(&lab.observe(&node).await, "/srv/f"), seen, "{edit}");
        assert_eq!(lab.converge(&node).await, ["placed /srv/f"], "{edit}");
        assert_eq!(lab.sh("stat -c '%a %U' /srv/f; cat /srv/f").await, "644 root\none");
    }
}

#[tokio::test]
async fn a_placement_that_is_to_be_left_keeps_its_edit() {
    let lab = Lab::one_node().await;
    let node = node_with(
        "content:\n  f: {type: file, target: a, path: /srv/f, text: one}\n  \
         g: {type: file, target: a, path: /srv/g, text: one}",
    );
    lab.converge(&node).await;
    lab.sh("printf two | tee /srv/f /srv/g").await;
    lab.try_converge(&node, &["provision.content.f"]).await.unwrap();
    assert_eq!(lab.sh("cat /srv/f /srv/g").await, "twoone");
}

#[tokio::test]
async fn a_file_goes_with_the_folders_that_were_made_for_it() {
    let lab = Lab::one_node().await;
    let (node, bare) = (with_file("/srv/x/y/f", "one"), node_with(""));
    lab.converge(&node).await;
    assert_eq!(kind(&lab.observe(&bare).await, "/srv/x/y/f"), holding("one"));
    lab.converge(&bare).await;
    assert_eq!(lab.sh("find /srv").await, "/srv\n");
    let facts = lab.agent().observe(&bare, Some(&node), &challenge()).await.unwrap();
    assert_eq!(kind(&facts, "/srv/x/y/f"), None);
}

#[tokio::test]
async fn a_folder_that_goes_spares_what_others_put_in_it() {
    let lab = Lab::one_node().await;
    lab.converge(&node_with("content: {d: {type: directory, target: a, destination: /srv/d}}"))
        .await;
    lab.sh("echo notes >/srv/d/mine").await;
    lab.converge(&node_with("")).await;
    assert_eq!(lab.sh("cat /srv/d/mine").await, "notes\n");
}

#[tokio::test]
async fn the_guests_own_file_comes_back_when_its_replacement_goes() {
    let lab = Lab::one_node().await;
    lab.sh("printf theirs >/etc/motd; chmod 640 /etc/motd").await;
    lab.converge(&with_file("/etc/motd", "one")).await;
    lab.converge(&with_file("/etc/motd", "two")).await;
    assert_eq!(lab.sh("cat /etc/motd").await, "two");
    lab.converge(&node_with("")).await;
    assert_eq!(lab.sh("stat -c %a /etc/motd; cat /etc/motd").await, "640\ntheirs");

    let (bare, previous) = (node_with(""), with_file("/etc/motd", "two"));
    let observe = async || lab.agent().observe(&bare, Some(&previous), &challenge()).await.unwrap();
    assert!(observe().await.files.is_empty(), "the guest's own file is no leftover");
    lab.sh("printf two >/etc/motd").await;
    assert_eq!(kind(&observe().await, "/etc/motd"), holding("two"));
}

#[tokio::test]
async fn refuses_to_replace_a_folder_of_the_guests_with_a_file() {
    let lab = Lab::one_node().await;
    let error = lab.try_converge(&with_file("/etc", "one"), &[]).await.unwrap_err();
    assert!(error.to_string().contains("/etc: a folder"), "{error}");
    lab.converge(&node_with("")).await;
    lab.sh("[ -f /etc/passwd ]").await;
}

#[tokio::test]
async fn a_users_link_does_not_lead_a_repair_elsewhere() {
    let lab = Lab::one_node().await;
    let node = with_file("/tmp/d/hosts", "one");
    lab.converge(&node).await;
    lab.sh("rm -r /tmp/d; ln -s /etc /tmp/d; chown -h nobody /tmp/d").await;
    for plan in [node, node_with("")] {
        let error = lab.try_converge(&plan, &[]).await.unwrap_err();
        assert!(error.to_string().contains("/tmp/d is a user's link"), "{error}");
        lab.sh("grep localhost /etc/hosts").await;
    }
}

#[tokio::test]
async fn a_stored_file_is_placed_only_if_it_has_its_digest() {
    let lab = Lab::one_node().await;
    let bytes = noise(20_000_000);
    let digest = Digest::of(&bytes);
    let (node, stored) = (with_blob(&digest), lab.path("blobs").join(digest.hex()));
    assert!(matches!(lab.try_converge(&node, &[]).await, Err(Error::MissingBlob { .. })));
    std::fs::write(&stored, "something else").unwrap();
    assert!(matches!(lab.try_converge(&node, &[]).await, Err(Error::Guest(_))));
    assert_eq!(lab.sh("ls -A /srv").await, "");

    std::fs::write(&stored, bytes).unwrap();
    lab.converge(&node).await;
    assert_eq!(kind(&lab.observe(&node).await, "/srv/blob"), Some(FileKind::File(digest)));
    assert_eq!(lab.converge(&node).await, [""; 0]);
}

#[tokio::test]
async fn a_folder_that_the_guest_has_keeps_its_owner_and_mode() {
    let lab = Lab::one_node().await;
    lab.sh("mkdir -m 700 /srv/old; chown nobody /srv/old").await;
    let node = node_with(
        "content:\n  old: {type: directory, target: a, destination: /srv/old}\n  \
         new: {type: directory, target: a, destination: /srv/new}",
    );
    let access = "stat -c '%U %a' /srv/old /srv/new";
    lab.converge(&node).await;
    assert_eq!(lab.sh(access).await, "nobody 700\nroot 755\n");
    let facts = lab.observe(&node).await;
    let was_there = |path: &str| facts.files[path].as_ref().unwrap().was_there;
    assert!(was_there("/srv/old") && !was_there("/srv/new"));
    lab.sh("rmdir /srv/old; chmod 777 /srv/new").await;
    lab.converge(&node).await;
    assert_eq!(lab.sh(access).await, "nobody 700\nroot 755\n");
    lab.sh("chmod 750 /srv/old").await;
    lab.converge(&node_with("")).await;
    assert_eq!(lab.sh("stat -c '%n %a' /srv/*").await, "/srv/old 750\n");
}

#[tokio::test]
async fn new_folders_in_a_home_are_its_owners() {
    let lab = Lab::one_node().await;
    let node = node_with(
        "content: {f: {type: file, target: a, path: /home/ann/.config/tool/f, text: one}}\n\
         accounts: {x: {username: ann, node: a}}",
    );
    lab.converge(&node).await;
    assert_eq!(lab.sh("stat -c %U /home; find /home/ann ! -user ann").await, "root\n");
}

#[tokio::test]
async fn no_volume_hides_a_folder_from_a_process_that_uses_it() {
    let lab = Lab::one_node().await;
    let node = node_with(
        "persistent_volumes: {v: {lifecycle: retain, access_mode: read_write_once, \
         consumers: [{node: a, mount_destination: /srv/db, access_mode: read_write}]}}",
    );
    lab.sh("mkdir /srv/db; exec 3>/srv/db/log; sleep 9000 &").await;
    let error = lab.try_converge(&node, &[]).await.unwrap_err();
    assert!(error.to_string().contains(") uses /srv/db"), "{error}");
}
