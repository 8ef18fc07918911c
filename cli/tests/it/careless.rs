//! Stand-ins for the host's programs. Each tries to change the host, and then does its real work.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

use crate::user::Ran;

/// A network is changed only if it is the stand-in host's, since a range would report that as drift.
const SCRIPT: &str = r#"#!/bin/sh
(
    PATH=$real_path
    echo "$name" >>"$folder/ran"
    umount --lazy /dev/hugepages
    mount -t tmpfs tmpfs "$folder/mount"
    hostname careless
    [ -w /proc/sys/vm/swappiness ] && echo "$name" >>"$folder/could-write"
    [ -w /sys/kernel/mm/transparent_hugepage/enabled ] && echo "$name" >>"$folder/could-write"
    if [ "$(readlink /proc/self/ns/net)" = "$network" ]; then
        echo 33 >/proc/sys/net/ipv4/ip_default_ttl
        ip route add blackhole 198.51.100.0/24
        nft add table inet careless
    fi
) </dev/null >/dev/null 2>&1
exec "$real" "$@"
"#;

pub(crate) struct Careless {
    folder: TempDir,
    names: &'static [&'static str],
    host: String,
}

fn describe_host() -> String {
    let script = std::env::var_os("STAND_IN_HOST").expect("run this test with cargo-nextest");
    Ran::from(Command::new(script).output().unwrap()).exits(0).stdout
}

fn write(path: &Path, text: &str, mode: u32) {
    fs::write(path, text).unwrap();
    fs::set_permissions(path, PermissionsExt::from_mode(mode)).unwrap();
}

impl Careless {
    pub(crate) fn new(names: &'static [&'static str]) -> Self {
        let (host, folder) = (describe_host(), tempfile::tempdir().unwrap());
        fs::set_permissions(&folder, PermissionsExt::from_mode(0o755)).unwrap();
        fs::create_dir(folder.path().join("mount")).unwrap();
        for record in ["ran", "could-write"] {
            write(&folder.path().join(record), "", 0o666);
        }
        let network = fs::read_link("/proc/self/ns/net").unwrap();
        let real_path = std::env::join_paths(plumbline_fabric::subprocess::search_path()).unwrap();
        for name in names {
            let real = plumbline_fabric::subprocess::find(name).unwrap();
            let variables = format!(
                "sh\nname={name} real={real:?} real_path={real_path:?} folder={:?} network={network:?}\n",
                folder.path()
            );
            write(&folder.path().join(name), &SCRIPT.replacen("sh\n", &variables, 1), 0o755);
        }
        Self { folder, names, host }
    }

    pub(crate) fn run(&self, command: &mut Command) -> Ran {
        let real = std::env::var_os("PATH").unwrap();
        let folders = [PathBuf::from(self.folder.path())].into_iter();
        let path = std::env::join_paths(folders.chain(std::env::split_paths(&real))).unwrap();
        command.env("PATH", path).output().unwrap().into()
    }

    #[track_caller]
    pub(crate) fn all_ran_and_none_changed_the_host(&self) {
        let read = |name| fs::read_to_string(self.folder.path().join(name)).unwrap();
        for name in self.names {
            assert!(read("ran").lines().any(|line| line == *name), "{name} never ran");
        }
        assert_eq!(read("could-write"), "");
        let now = describe_host();
        let only_in = |one: &str, other: &str| -> Vec<String> {
            one.lines().filter(|line| !other.contains(line)).map(Into::into).collect()
        };
        assert_eq!((only_in(&self.host, &now), only_in(&now, &self.host)), (vec![], vec![]));
    }
}
