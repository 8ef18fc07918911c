//! A bind mount is a copy.

use std::fs;
use std::os::unix::fs::symlink;

use super::{eventually, sh, with_image};
use crate::user::{User, set_mode};

const FILE: &str = "\
name: w
services:
  app:
    image: box
    user: app
    network_mode: none
    mem_limit: 128m
    tmpfs: [/scratch]
    command: [sh, -c, 'cat /run/secrets/pin /scratch/note >/tmp/new && /srv/work/run.sh >>/tmp/new; mv /tmp/new /tmp/seen; exec sleep 9999']
    secrets: [pin]
    volumes:
      - ./site:/srv/site:ro
      - ./work:/srv/work
      - /srv/work/modules
      - data:/srv/data
      - ./conf:/srv/data/conf:ro
      - ./conf/new:/scratch/note:ro
volumes: {data: {}}
secrets: {pin: {file: ./pin}}
";

fn project(user: User) -> User {
    let user = with_image(user);
    user.write("compose.yaml", FILE);
    for file in
        ["pin", "conf/new", "site/index", "work/a", "work/b", "work/gone/c", "work/modules/lib"]
    {
        user.write(file, "source\n");
    }
    (0..300).for_each(|number| user.write(&format!("site/many/{number}"), number.to_string()));
    user.write("work/run.sh", "#!/bin/sh\necho ran\n");
    set_mode(&user.path("work/run.sh"), 0o700);
    set_mode(&user.path("pin"), 0o600);
    symlink("/etc/passwd", user.path("site/link")).unwrap();
    fs::create_dir(user.path("site/empty")).unwrap();
    user
}

#[track_caller]
fn assert_it_started_with_its_files(user: &User) {
    eventually("it has started", || user.shell("w app", "test -e /tmp/seen").status == Some(0));
    assert_eq!(sh(user, "app", "cat /tmp/seen; rm /tmp/seen"), "source\nsource\nran");
}

fn copies_and_keeps_the_services_changes(user: &User) {
    user.ok("plan compose.yaml").prints("/srv/work is a copy, and what is written there");
    user.ok("apply compose.yaml --all").prints("app NICs verified host none");
    assert_it_started_with_its_files(user);
    let listing = "cd /srv; echo site/* work/* data/conf/*; readlink site/link; cat work/modules/lib data/seed";
    assert_eq!(
        sh(user, "app", listing),
        "site/empty site/index site/link site/many work/a work/b work/gone work/modules work/run.sh data/conf/new\n\
         /etc/passwd\nimage\nimage"
    );
    user.shell("w app", "touch /srv/site/index").exits(1);

    sh(user, "app", "cd /srv/work; echo mine >a; echo mine >added");
    user.ok("verify w");
    user.ok("exec w app --user root -- rm /srv/site/many/7");
    user.run("verify w").exits(1).prints("/srv/site/many/7 is missing");
    user.write("work/a", "changed\n");
    user.write("work/b", "changed\n");
    fs::remove_dir_all(user.path("work/gone")).unwrap();
    user.run("apply compose.yaml").exits(1).tells("file /srv/site on app");
    user.ok("apply compose.yaml --yes").tells("app keeps its own changes to /srv/work/a,");
    user.ok("restart w app");
    assert_it_started_with_its_files(user);
    let contents = "cd /srv/work; test ! -e gone && cat a added b ../site/many/7";
    assert_eq!(sh(user, "app", contents), "mine\nmine\nchanged\n7");
}

mod containers {
    use super::*;

    #[test]
    fn a_bind_hides_the_images_files_until_it_is_removed() {
        let user = project(User::on_containers());
        copies_and_keeps_the_services_changes(&user);
        user.write("compose.yaml", FILE.replace("      - ./site:/srv/site:ro\n", ""));
        user.run("apply compose.yaml").exits(1).tells("replace app");
        user.ok("apply compose.yaml --yes");
        let script = "cd /srv; cat site/old/page work/a data/conf/new";
        assert_eq!(sh(&user, "app", script), "image\nchanged\nsource");
    }
}

mod guests {
    use super::*;

    #[test]
    fn a_bind_is_the_same_copy_in_a_virtual_machine() {
        copies_and_keeps_the_services_changes(&project(User::on_libvirt()));
    }

    #[test]
    fn a_service_gets_its_volume_back_after_a_failed_apply_and_runs_after_its_own_reboot() {
        let user = with_image(User::on_libvirt());
        let write = |mount: &str| {
            let script = "cat /data/mine >/tmp/seen; [ -e /data/mine ] && exec sleep 9999";
            let file = format!(
                "name: w\nvolumes: {{one: , two: }}\nservices:\n  db:\n    image: box\n    mem_limit: 128m\n    \
                 privileged: true\n    volumes: ['{mount}']\n    command: [sh, -c, '[ -e /once ] || touch /once /data/mine; {script}']"
            );
            user.write("compose.yaml", file);
        };
        write("one:/data");
        user.ok("apply");
        sh(&user, "db", "echo kept >/data/mine");
        for mount in ["two:/data", "one:/other"] {
            write(mount);
            user.run("apply --yes").exits(1).tells("has ended with status 1");
            eventually(mount, || user.shell("w db", "cat /tmp/seen").stdout == "kept\n");
        }
        sh(&user, "db", "rm /tmp/seen");
        user.shell("w db", "(sleep 1; reboot -f) >/dev/null 2>&1 &").exits(0);
        eventually("it runs again", || user.shell("w db", "cat /tmp/seen").stdout == "kept\n");
    }
}
