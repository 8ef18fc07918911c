//! A Debian cloud image, built from packages once and kept beside the build's other products.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use plumbline_backend_libvirt::{DebianRecipe, Firmware, Format, ImageOptions, ImageStore};
use serde_json::{Value, json};

use crate::lab::{Lab, says, scenario};

/// The image that every crate's tests share. Delete its folder to try a change of the recipe.
fn debian() -> PathBuf {
    let shared = Path::new(env!("CARGO_TARGET_TMPDIR")).join("debian");
    let turn = std::fs::File::create(shared.with_extension("lock")).unwrap();
    turn.lock().unwrap();
    let store = ImageStore::new(&shared);
    let recipe = DebianRecipe::default();
    let options = ImageOptions::default();
    let build = || store.build_debian("debian", &recipe, &options, &|_| ()).unwrap();
    let built = store.list().unwrap().into_iter().find(|image| image.name == "debian");
    store.path(&built.unwrap_or_else(build))
}

/// One node for each image, named after it.
fn on_debian(images: &[&str]) -> Value {
    let mut scenario = scenario(images);
    for image in images {
        scenario["nodes"][image] = json!({
            "type": "compute", "source": image, "resources": {"ram": "512 MiB", "cpu": 1},
            "os": "linux", "os_distribution": "debian", "os_version": "12",
            "services": [{"name": "ssh", "port": 22}],
        });
    }
    scenario
}

fn run(command: &mut Command) {
    let ran = command.output().unwrap();
    assert!(ran.status.success(), "{ran:?}");
}

#[test]
fn clones_of_a_used_raw_image_boot_by_bios_and_uefi_with_their_own_identity_and_a_larger_disk() {
    const USED_ID: &str = "0123456789abcdef0123456789abcdef";
    let lab = Lab::new();
    let folder = tempfile::tempdir().unwrap();
    let raw = folder.path().join("base.qcow2");
    run(Command::new("qemu-img").args(["convert", "-O", "raw"]).arg(debian()).arg(&raw));
    fs::write(folder.path().join("id"), format!("{USED_ID}\n")).unwrap();
    for edit in ["rm /etc/machine-id", "write id /etc/machine-id"] {
        let root_partition = format!("base.qcow2?offset={}", 9 << 20);
        run(Command::new("debugfs").args(["-w", "-R", edit, &root_partition]).current_dir(&folder));
    }
    let mut options = ImageOptions::default();
    options.disk_bytes = Some(8 << 30);
    let image = lab.images().add("bios", raw.to_str().unwrap(), &options, &|_| ()).unwrap();
    assert_eq!((image.format, image.firmware), (Format::Raw, Firmware::Bios));
    options.firmware = Some(Firmware::Uefi);
    lab.images().add("uefi", raw.to_str().unwrap(), &options, &|_| ()).unwrap();
    let written = || lab.images().path(&image).metadata().unwrap().modified().unwrap();
    let before = written();

    let mut clones = on_debian(&["bios", "uefi"]);
    clones["accounts"]["alice"] = json!({
        "username": "alice", "node": "bios", "auth_method": "password",
        "credential_bindings": [{
            "credential_id": "login", "purpose": "primary_authentication", "auth_method": "password",
            "material": {"classification": "secret_fixture", "value": "correct-horse"},
        }],
    });
    lab.apply(&clones);

    for file in
        ["/etc/machine-id", "/var/lib/cloud/data/instance-id", "/etc/ssh/ssh_host_ed25519_key.pub"]
    {
        let [one, two] = ["bios", "uefi"].map(|name| lab.sh(name, &format!("cat {file}")));
        assert!(one != two && one != USED_ID, "{file}: {one}");
    }
    lab.sh("uefi", "test -d /sys/firmware/efi");
    lab.sh("bios", "test ! -d /sys/firmware/efi && getent hosts localhost");
    let gib: u32 = lab.sh("bios", "df -BG --output=size / | tail -1 | tr -dc 0-9").parse().unwrap();
    assert_eq!(gib, 8);
    assert_eq!(written(), before);
    let seeds: Vec<_> =
        lab.files("libvirt").into_iter().filter(|it| it.ends_with("seed.img")).collect();
    assert_eq!(seeds.len(), 2);
    assert!(!fs::read(&seeds[0]).unwrap().windows(13).any(|bytes| bytes == b"correct-horse"));
    says(&lab.images().remove("bios").unwrap_err().to_string(), "in use by range lab");
    a_reset_brings_back_the_disk_and_the_firmwares_variables(&lab);

    let processes = lab.processes();
    lab.destroy();
    lab.assert_clean(&processes);
}

fn a_reset_brings_back_the_disk_and_the_firmwares_variables(lab: &Lab) {
    let path =
        |name| format!("/sys/firmware/efi/efivars/{name}-0c9b7a54-3f0e-4c56-9d0e-6a1f2b3c4d5e");
    // Its attributes come first: it is kept without power, and can be read at any time.
    let set = |name| lab.sh("uefi", &format!(r"printf '\007\0\0\0{name}-value' > {}", path(name)));
    let is_the_machines = |file: &PathBuf| {
        file.ends_with("uefi-variables.fd") && file.iter().any(|folder| folder == "nodes")
    };
    let on_host = |name: &str| {
        let file = lab.files("libvirt").into_iter().find(is_the_machines);
        String::from_utf8_lossy(&fs::read(file.unwrap()).unwrap())
            .contains(&format!("{name}-value"))
    };
    set("earlier");
    lab.checkpoint();
    set("later");
    lab.sh("bios", "touch /root/later && sync");
    // Its QEMU then lacks a device that the checkpoint has.
    let slot = r"$(readlink -f /sys/class/net/e*/device/.. | sed 's/.*://; s/\..*//')";
    lab.sh(
        "bios",
        &format!("echo 0 >/sys/bus/pci/slots/$((0x{slot}))/power && test ! -e /sys/class/net/e*"),
    );
    assert!(on_host("earlier") && on_host("later"));
    lab.reset();
    assert!(on_host("earlier") && !on_host("later"));
    lab.sh(
        "uefi",
        &format!("grep -q earlier-value {} && test ! -e {}", path("earlier"), path("later")),
    );
    lab.sh("bios", "echo 3 >/proc/sys/vm/drop_caches; test ! -e /root/later");
}

#[test]
fn a_disk_that_uefi_cannot_boot_fails_the_same_way_twice_and_leaves_no_variables() {
    let lab = Lab::new();
    assert_eq!(lab.add_image("empty", b"").firmware, Firmware::Uefi);
    for _ in 0..2 {
        says(&lab.try_apply(&on_debian(&["empty"])).unwrap_err(), "does not boot by UEFI");
        lab.assert_clean(&[]);
    }
}
