//! Two ranges from one scenario run at once, and see neither each other nor the host.

use std::process::Stdio;

use super::{SOLO, inside, namespaces, traces};
use crate::user::{Ran, User};

#[test]
fn two_copies_see_neither_each_other_nor_the_host() {
    let user = User::on_libvirt();
    user.write("s.yaml", SOLO);
    let start = |range| {
        user.command(&format!("apply s.yaml --all --range {range}"))
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
    };
    for apply in ["red", "blue"].map(start) {
        Ran::from(apply.unwrap().wait_with_output().unwrap()).exits(0).prints("10.0.0.2/24");
    }

    // Both have 10.0.0.2 and one MAC, so blue takes an address that red could only reach through a shared wire.
    let add = "ip address add 10.0.0.50/24 dev eth0 && wget -qO- http://10.0.0.50/";
    user.shell("blue web", add).exits(0).prints("first");
    user.shell("red web", "ping -c 1 -W 5 10.0.0.1").exits(0);
    user.shell("red web", "arping -c 2 -w 3 -I eth0 10.0.0.50").exits(1);

    // Nor is there a wire to the host: no link of either network has its other end elsewhere, and no route leads out.
    let namespaces = namespaces(&user);
    assert_eq!(namespaces.len(), 2);
    for namespace in namespaces {
        let links = inside(&namespace, "ip -details link").prints("bridge").stdout;
        assert!(!links.contains("link-netns"), "{links}");
        let routes = inside(&namespace, "ip route").stdout;
        assert!(routes.lines().all(|route| route.starts_with("10.0.0.0/24")), "{routes}");
    }

    user.ok("destroy blue --yes");
    user.ok("verify red");
    user.ok("destroy red --yes");
    assert_eq!(traces(&user), Vec::<String>::new());
}
