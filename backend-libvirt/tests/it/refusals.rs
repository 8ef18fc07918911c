//! What is refused before any effect, and what is known without a guest.

use std::path::Path;

use plumbline_backend_libvirt::{Config, Libvirt, Mode};
use plumbline_contracts::Fix;
use plumbline_node::Health;
use plumbline_runtime::Backend;
use serde_json::{Value, json};

use crate::lab::{Lab, says, scenario};

#[track_caller]
fn refused(lab: &Lab, scenario: &Value, words: &str) {
    says(&lab.try_apply(scenario).unwrap_err(), words);
    assert!(!lab.state.join("libvirt").exists());
}

fn with(key: &str, value: Value) -> Value {
    let mut scenario = scenario(&["box"]);
    scenario["nodes"]["box"][key] = value;
    scenario
}

#[test]
fn a_missing_image_is_refused_by_its_name() {
    refused(&Lab::new(), &with("source", json!("absent")), "there is no image `absent`");
}

#[test]
fn a_range_larger_than_the_host_is_refused() {
    let huge = with("resources", json!({"ram": "60000 GiB", "cpu": 1}));
    refused(&Lab::new(), &huge, "(fix: Some(Overcommit))");
}

#[test]
fn the_appliance_does_not_pass_for_a_distribution() {
    refused(&Lab::new(), &with("os_distribution", json!("debian")), "cannot be debian");
}

#[test]
fn a_volume_that_is_written_to_cannot_be_shared() {
    let mut shared = scenario(&["a", "b"]);
    let consumer =
        |node| json!({"node": node, "mount_destination": "/v", "access_mode": "read_write"});
    let consumers = [consumer("a"), consumer("b")];
    shared["persistent_volumes"]["v"] =
        json!({"lifecycle": "retain", "access_mode": "read_write_many", "consumers": consumers});
    refused(&Lab::new(), &shared, "a writer cannot share");
}

#[test]
fn the_appliance_mode_takes_no_image_and_keeps_its_bounds() {
    let mut lab = Lab::new();
    lab.config().mode = Mode::TechvaultAppliance;
    lab.add_image("base", b"code");
    refused(&lab, &with("source", json!("base")), "image");
    refused(&lab, &with("resources", json!({"ram": "5 GiB", "cpu": 1})), "RAM");
    refused(&lab, &with("resources", json!({"ram": "1 GiB", "cpu": 5})), "CPU");
}

#[test]
fn a_missing_kernel_is_named_by_apply_and_by_the_doctor() {
    let mut lab = Lab::new();
    let missing = |lab: &Lab| -> Vec<_> {
        lab.backend().doctor().into_iter().filter(|it| it.health == Health::Missing).collect()
    };
    assert_eq!(missing(&lab), []);
    lab.config().kernel = Some(std::env::current_exe().unwrap());
    refused(&lab, &scenario(&["box"]), "is not an x86 vmlinuz");
    let [finding] = &missing(&lab)[..] else { panic!("{:?}", missing(&lab)) };
    assert_eq!(finding.fix, Some(Fix::SetKernel));
}

#[test]
fn an_appliance_with_less_ram_than_its_kernel_needs_is_refused() {
    let mut lab = Lab::new();
    let folder = tempfile::tempdir().unwrap();
    let mut header = vec![0; 0x400];
    header[0x202..0x206].copy_from_slice(b"HdrS");
    header[0x20f] = 1;
    header[0x260..0x264].copy_from_slice(&(100_u32 << 20).to_le_bytes());
    header[0x300..0x305].copy_from_slice(b"9.9.9");
    std::fs::write(folder.path().join("vmlinuz"), header).unwrap();
    std::fs::create_dir_all(folder.path().join("lib/modules/9.9.9/kernel")).unwrap();
    std::fs::write(folder.path().join("lib/modules/9.9.9/modules.builtin"), "").unwrap();
    lab.config().kernel = Some(folder.path().join("vmlinuz"));
    let small = with("resources", json!({"ram": "128 MiB", "cpu": 1}));
    refused(&lab, &small, "box has 128 MiB of RAM, and the appliance's kernel 9.9.9 needs");
}

#[test]
fn only_settings_that_change_what_is_claimed_change_the_envelope() {
    let identity = |settings: Value| {
        let config: Config = serde_json::from_value(settings).unwrap();
        Libvirt::new(Path::new("/nowhere"), config).unwrap().envelope().identity()
    };
    let plain = identity(json!({}));
    let host = json!({"kernel": "/k", "acceleration": "kvm", "connect": "qemu:///system"});
    assert_eq!(identity(host), plain);
    let row = json!({"family": "linux", "distribution": "debian", "versions": ["12", "14"]});
    for claims in [
        json!({"mode": "techvault-appliance"}),
        json!({"egress": true}),
        json!({"describe-only": ["image"]}),
        json!({"operating-systems": [row]}),
    ] {
        assert_ne!(identity(claims), plain);
    }
    assert!(serde_json::from_value::<Config>(json!({"kernal": "/k"})).is_err());
}

#[tokio::test]
async fn a_source_takes_its_own_version_before_an_unversioned_image() {
    let folder = tempfile::tempdir().unwrap();
    let store = plumbline_backend_libvirt::ImageStore::new(folder.path());
    let add = |name: &str| {
        let file = folder.path().join(name);
        std::fs::write(&file, crate::store::disk(name.as_bytes())).unwrap();
        store.add(name, file.to_str().unwrap(), &Default::default(), &|_| ()).unwrap().sha256
    };
    let backend = Libvirt::new(folder.path(), Config::default()).unwrap();
    let found =
        async |version| backend.image("os", version).await.unwrap().map(|it| it.hex().to_owned());
    let two = add("os@2");
    assert_eq!(found(Some("1")).await, None);
    let plain = add("os");
    assert_eq!((found(Some("1")).await, found(Some("2")).await), (Some(plain), Some(two)));
}
