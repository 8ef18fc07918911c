//! Accounts, on a guest that has no tools for them.

use plumbline_contracts::observed::PasswordFacts;
use plumbline_contracts::{Digest, Secret};
use plumbline_guest::{Command, Error, Exit};
use plumbline_projection::Instance;

use crate::lab::{Lab, node_with};

const KEY: &str = "ssh-ed25519 AAAAC3 ann";

fn ann(fields: &str) -> Instance {
    node_with(&format!(
        "accounts:
  x:
    username: ann
    node: a
    {fields}
    credential_bindings:
      - credential_id: word
        purpose: primary_authentication
        auth_method: password
        material: {{classification: secret_fixture, value: unused}}
      - credential_id: key
        purpose: administrative_authentication
        auth_method: key
        material: {{classification: secret_fixture, value: unused}}"
    ))
}

fn set_secrets(lab: &mut Lab, password: &str) {
    for (slot, text) in [("word", password), ("key", &format!("# hers\n {KEY}\n"))] {
        lab.secrets
            .insert(format!("provision.account.x#{slot}").parse().unwrap(), Secret::new(text));
    }
}

/// Whether `su` takes the password from somebody who is not root.
async fn logs_in(lab: &Lab, password: &str) -> bool {
    lab.sh("cp /bin/busybox /tmp/su; chmod 4755 /tmp/su").await;
    let mut su = Command::new(["/tmp/su", "ann", "-c", "true"]);
    su.user = Some("nobody".into());
    let typed = format!("{password}\n");
    lab.agent().output(&su, typed.as_bytes()).await.unwrap().exit == Exit::Code(0)
}

#[tokio::test]
async fn an_account_has_what_was_planned() {
    let mut lab = Lab::one_node().await;
    set_secrets(&mut lab, "hunter2");
    let node = ann("groups: [ops, root]\n    shell: /bin/ash\n    home: /srv/ann");
    lab.converge(&node).await;
    let seen = lab.observe(&node).await.accounts["ann"].clone().unwrap();
    assert_eq!((&*seen.shell, &*seen.home, &*seen.primary_group), ("/bin/ash", "/srv/ann", "ann"));
    assert_eq!(seen.groups, ["ops".into(), "root".into()].into());
    assert_eq!((seen.keys, seen.disabled), ([Digest::of(KEY)].into(), false));
    let modes = "cd /srv/ann; stat -c '%U %a' . .ssh .ssh/authorized_keys";
    assert_eq!(lab.sh(modes).await, "ann 755\nann 700\nann 600\n");
    assert_eq!(lab.converge(&node).await, [""; 0]);
}

#[tokio::test]
async fn a_password_works_until_it_is_changed_and_is_never_stored() {
    let mut lab = Lab::one_node().await;
    set_secrets(&mut lab, "first wörd");
    lab.converge(&ann("")).await;
    assert!(logs_in(&lab, "first wörd").await);
    lab.sh("! grep -r 'first w' /etc /var/lib").await;
    set_secrets(&mut lab, "second");
    lab.converge(&ann("")).await;
    assert!(logs_in(&lab, "second").await && !logs_in(&lab, "first wörd").await);
}

#[tokio::test]
async fn a_disabled_account_loses_every_way_in() {
    let mut lab = Lab::one_node().await;
    set_secrets(&mut lab, "hunter2");
    lab.converge(&ann("")).await;
    let node = ann("disabled: true");
    lab.converge(&node).await;
    let seen = lab.observe(&node).await.accounts["ann"].clone().unwrap();
    assert_eq!((seen.password, seen.disabled, seen.keys.len()), (PasswordFacts::Locked, true, 0));
}

#[tokio::test]
async fn edits_to_an_account_are_seen_and_repaired() {
    let mut lab = Lab::one_node().await;
    set_secrets(&mut lab, "hunter2");
    let node = ann("groups: [ops]");
    lab.converge(&node).await;
    let planned = lab.observe(&node).await.accounts;
    for edit in [
        "sed -i 's/^root:x:0:/&ann/' /etc/group",
        "sed -i 's/^ann:[^:]*/ann:/' /etc/shadow",
        "echo ssh-rsa intruder >>/home/ann/.ssh/authorized_keys",
        "rm -r /home/ann/.ssh; ln -s /etc /home/ann/.ssh",
        "sed -i /^ann:/d /etc/passwd",
    ] {
        lab.sh(edit).await;
        assert_ne!(lab.observe(&node).await.accounts, planned, "{edit}");
        lab.converge(&node).await;
        assert_eq!(lab.observe(&node).await.accounts, planned, "{edit}");
    }
    assert_eq!(lab.sh("stat -c '%U %a' /etc").await, "root 755\n");
}

#[tokio::test]
async fn an_account_goes_and_its_files_pass_to_nobody_else() {
    let lab = Lab::one_node().await;
    lab.converge(&node_with("accounts: {x: {username: ann, node: a, groups: [root]}}")).await;
    let uid = lab.sh("su ann -c 'touch ~/notes; sleep 9000 & id -u'").await;
    lab.converge(&node_with("accounts: {y: {username: bob, node: a}}")).await;
    lab.sh("! grep ann /etc/passwd /etc/group /etc/shadow").await;
    lab.eventually("! ps | grep '[s]leep 9000'").await;
    assert_eq!(lab.sh("stat -c %u /home/ann/notes").await, uid);
    assert_ne!(lab.sh("id -u bob").await, uid);
}

#[tokio::test]
async fn an_account_takes_up_a_home_that_is_older_than_the_guest() {
    let lab = Lab::one_node().await;
    lab.sh("mkdir /home/ann; chown 1234 /home/ann").await;
    lab.converge(&node_with("accounts: {x: {username: ann, node: a}}")).await;
    assert_eq!(lab.sh("stat -c %U /home/ann").await, "ann\n");
}

#[tokio::test]
async fn the_guests_own_account_is_put_back_as_it_was() {
    let lab = Lab::one_node().await;
    let before = lab.sh("cat /etc/passwd /etc/shadow").await;
    let node = node_with("accounts: {x: {username: root, node: a, shell: /bin/ash}}");
    lab.converge(&node).await;
    let seen = lab.observe(&node).await.accounts["root"].clone().unwrap();
    assert_eq!((&*seen.shell, &*seen.home), ("/bin/ash", "/root"));
    lab.converge(&node_with("")).await;
    assert_eq!(lab.sh("cat /etc/passwd /etc/shadow").await, before);
}

#[tokio::test]
async fn a_missing_secret_is_refused_before_anything_changes() {
    let lab = Lab::one_node().await;
    assert!(matches!(lab.try_converge(&ann(""), &[]).await, Err(Error::MissingSecret(_))));
    lab.sh("[ ! -e /etc/hostname ]").await;
}

#[tokio::test]
async fn ids_and_a_home_that_have_changed_are_seen_and_brought_back() {
    let lab = Lab::one_node().await;
    let node = node_with(
        "accounts: {x: {username: ann, node: a, groups: [ops]}, y: {username: bob, node: a}}",
    );
    lab.converge(&node).await;
    let planned = lab.observe(&node).await.accounts;
    for edit in [
        "sed -i 's/^ann:x:[0-9]*/ann:x:0/' /etc/passwd",
        "sed -i \"s/^bob:x:[0-9]*/bob:x:$(id -u ann)/\" /etc/passwd",
        "echo eve:x:$(id -u ann):0::/:/bin/sh >>/etc/passwd",
        r"sed -i 's/^\(ann:x:[0-9]*\):[0-9]*/\1:0/' /etc/passwd",
        "sed -i 's/^ops:x:[0-9]*/ops:x:0/' /etc/group",
        "sed -i '/^ann:/d; /^ops:/d' /etc/group",
        "sed -i s,/home/ann,/root, /etc/passwd",
        "rm -r /home/ann",
        "chown bob /home/ann",
        "rm -r /home/ann; ln -s /etc /home/ann",
    ] {
        lab.sh(edit).await;
        assert_ne!(lab.observe(&node).await.accounts, planned, "{edit}");
        lab.converge(&node).await;
        assert_eq!(lab.observe(&node).await.accounts, planned, "{edit}");
    }
    assert_eq!(lab.sh("stat -c %U /etc /root /home/ann").await, "root\nroot\nann\n");
}

#[tokio::test]
async fn no_new_account_or_group_takes_the_id_of_a_file_or_a_process() {
    let lab = Lab::one_node().await;
    lab.sh("mkdir -p /opt/app; touch /opt/app/key; chown 1000:1001 /opt/app/key
            echo gone:x:1002:1003::/:/bin/sh >>/etc/passwd; su gone -c 'sleep 9000 &'; sed -i /^gone/d /etc/passwd")
        .await;
    lab.converge(&node_with("accounts: {x: {username: ann, node: a, groups: [ops]}}")).await;
    assert_eq!(lab.sh("id -u ann; id -G ann").await, "1004\n1004 1005\n");
}

#[tokio::test]
async fn a_home_comes_back_with_its_mode_and_what_took_its_place_is_kept() {
    let lab = Lab::one_node().await;
    let node = node_with("accounts: {x: {username: ann, node: a}}");
    lab.sh("mkdir -m 710 /home/ann; chown 1234 /home/ann").await;
    lab.converge(&node).await;
    for text in ["one", "two"] {
        lab.sh(&format!("rm -r /home/ann; echo {text} >/home/ann")).await;
        lab.converge(&node).await;
    }
    assert_eq!(
        lab.sh("cd /home; stat -c '%U %a' ann; cat ann.moved-*").await,
        "ann 710\none\ntwo\n"
    );
}
