//! A Debian cloud image, built from packages once and kept beside the build's other products.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use plumbline_backend_libvirt::{DebianRecipe, Firmware, Format, ImageOptions, ImageStore};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::lab::{Lab, says, scenario};

/// The image of today's recipe. An older recipe's is removed.
fn debian() -> PathBuf {
    let recipe =
        [include_str!("../../src/images/debian.rs"), include_str!("../../src/images/debian.sh")];
    let name = hex::encode(Sha256::digest(recipe.concat()));
    let store = ImageStore::new(&Path::new(env!("CARGO_TARGET_TMPDIR")).join("debian"));
    for old in store.list().unwrap().iter().filter(|image| image.name != name) {
        store.remove(&old.name).unwrap();
    }
    let build =
        |_| store.build_debian(&name, &DebianRecipe::default(), &Default::default(), &|_| ());
    store.path(&store.get(&name).or_else(build).unwrap())
}

fn on_debian(count: u32) -> Value {
    let mut scenario = scenario(&["box"]);
    scenario["nodes"]["box"] = json!({
        "type": "compute", "source": "debian", "resources": {"ram": "512 MiB", "cpu": 1},
        "os": "linux", "os_distribution": "debian", "os_version": "12",
        "services": [{"name": "ssh", "port": 22}],
    });
    scenario["infrastructure"]["box"]["count"] = count.into();
    scenario
}

fn run(command: &mut Command) {
    let ran = command.output().unwrap();
    assert!(ran.status.success(), "{ran:?}");
}

#[test]
fn clones_of_a_used_raw_image_get_their_own_identity_and_a_larger_disk() {
    const USED_ID: &str = "0123456789abcdef0123456789abcdef";
    let (lab, folder) = (Lab::new(), tempfile::tempdir().unwrap());
    let raw = folder.path().join("base.qcow2");
    run(Command::new("qemu-img").args(["convert", "-O", "raw"]).arg(debian()).arg(&raw));
    fs::write(folder.path().join("id"), format!("{USED_ID}\n")).unwrap();
    for edit in ["rm /etc/machine-id", "write id /etc/machine-id"] {
        let root_partition = format!("base.qcow2?offset={}", 9 << 20);
        run(Command::new("debugfs").args(["-w", "-R", edit, &root_partition]).current_dir(&folder));
    }
    let mut options = ImageOptions::default();
    options.disk_bytes = Some(8 << 30);
    let image = lab.images().add("debian", raw.to_str().unwrap(), &options, &|_| ()).unwrap();
    assert_eq!((image.format, image.firmware), (Format::Raw, Firmware::Bios));
    let written = || lab.images().path(&image).metadata().unwrap().modified().unwrap();
    let before = written();

    let mut clones = on_debian(2);
    clones["accounts"]["alice"] = json!({
        "username": "alice", "node": "box", "auth_method": "password",
        "credential_bindings": [{
            "credential_id": "login", "purpose": "primary_authentication", "auth_method": "password",
            "material": {"classification": "secret_fixture", "value": "correct-horse"},
        }],
    });
    lab.apply(&clones);

    for file in
        ["/etc/machine-id", "/var/lib/cloud/data/instance-id", "/etc/ssh/ssh_host_ed25519_key.pub"]
    {
        let [one, two] = ["box-1", "box-2"].map(|name| lab.sh(name, &format!("cat {file}")));
        assert!(one != two && one != USED_ID, "{file}: {one}");
    }
    let gib: u32 = lab.sh("box-1", "df -BG --output=size / | tr -dc 0-9").parse().unwrap();
    assert_eq!(gib, 8);
    assert_eq!(written(), before);
    let seeds: Vec<_> =
        lab.files("libvirt").into_iter().filter(|it| it.ends_with("seed.img")).collect();
    assert_eq!(seeds.len(), 2);
    assert!(!fs::read(&seeds[0]).unwrap().windows(13).any(|bytes| bytes == b"correct-horse"));
    says(&lab.images().remove("debian").unwrap_err().to_string(), "in use by range lab");
}

#[test]
fn a_uefi_image_boots_restarts_and_leaves_no_variables_behind() {
    let lab = Lab::new();
    let mut options = ImageOptions::default();
    options.firmware = Some(Firmware::Uefi);
    lab.images().add("debian", debian().to_str().unwrap(), &options, &|_| ()).unwrap();
    lab.apply(&on_debian(1));
    lab.sh("box", "test -d /sys/firmware/efi && echo kept >/note");
    lab.renew("box", plumbline_projection::Impact::Restart);
    assert_eq!(lab.sh("box", "cat /note"), "kept");

    let processes = lab.processes();
    lab.destroy();
    lab.assert_clean(&processes);
    lab.apply(&on_debian(1));
    lab.sh("box", "test ! -e /note");
}
