//! A Compose service's bind mounts, published ports and networks.

mod binds;
mod networks;
mod ports;
mod routers;

use std::path::PathBuf;
use std::time::{Duration, Instant};

use serde_json::json;

use crate::containers::archives::{ALL_PROGRAMS, add_changed};
use crate::user::{User, files_below};

/// Adds the image `box`: busybox and dnsmasq, with a user `app`, and files of its own in /srv.
fn with_image(user: User) -> User {
    let files = "mkdir -p srv/site/old srv/work/modules srv/data/conf
        for it in site/old/page work/stale work/modules/lib data/seed data/conf/old; do echo image >srv/$it; done
        cp $(PATH=$PATH:/usr/sbin; command -v dnsmasq) bin/dnsmasq
        cp --parents --dereference $(ldd bin/dnsmasq | grep -o '/[^ ]*') .";
    let settings = json!({"Cmd": ["httpd", "-f", "-p", "80", "-h", "/srv/site"]});
    add_changed(&user, "box", &format!("{ALL_PROGRAMS}; {files}"), settings);
    user
}

/// What a script prints in a machine of the range `w`, as the service's user.
#[track_caller]
fn sh(user: &User, instance: &str, script: &str) -> String {
    user.shell(&format!("w {instance}"), script).exits(0).stdout.trim().to_owned()
}

#[track_caller]
fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(120);
    while !holds() {
        assert!(Instant::now() < deadline, "never happened: {what}");
        std::thread::sleep(Duration::from_millis(100));
    }
}

/// The files with this name that the containers' ranges keep.
fn kept(user: &User, name: &str) -> Vec<PathBuf> {
    let ranges = std::fs::read_dir(user.state().join("oci/ranges")).unwrap().flatten();
    let files = ranges.flat_map(|range| files_below(&range.path().join("fabric")));
    files.filter(|file| file.ends_with(name)).collect()
}
