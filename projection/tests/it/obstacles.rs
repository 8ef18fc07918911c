//! What would fail only inside a guest is found before any starts. Its blueprint can still be made.

use crate::{first, lan, office};

fn file(path: &str) -> String {
    format!("content: {{f: {{type: file, target: a, path: {path}, text: x}}}}\n")
}

fn volume(name: &str, path: &str, mode: &str) -> String {
    let shared = if mode == "read_only" { "read_only_many" } else { "read_write_once" };
    format!(
        "  {name}: {{lifecycle: ephemeral, access_mode: {shared}, \
         consumers: [{{node: a, mount_destination: {path}, access_mode: {mode}}}]}}\n"
    )
}

fn obstacles(rest: &str) -> Vec<String> {
    let blueprint = first(&(office(&[("a", ""), ("b", "")]) + rest));
    blueprint.obstacles().into_iter().map(|fault| fault.message).collect()
}

#[test]
fn a_name_that_would_not_resolve_to_its_machine_is_an_obstacle() {
    for name in ["'101'", "'0x7f'", "'007'", "7_", "ip6-localhost"] {
        let found = first(&office(&[(name, "")])).obstacles();
        assert!(matches!(&found[..], [fault] if fault.pointer == "/name"), "{name}: {found:?}");
    }
    for node in [("'1e3'", ""), ("0x", ""), ("1a", ""), ("'101'", "count: 2")] {
        assert_eq!(first(&office(&[node])).obstacles(), []);
    }
}

#[test]
fn a_path_that_a_guest_could_not_have_is_an_obstacle() {
    let account = "accounts: {u: {username: u, node: a}}\n";
    let mount = |path, mode| format!("persistent_volumes:\n{}", volume("v", path, mode));
    for (rest, words) in [
        (file("/etc"), "a folder in the guest"),
        (file("/etc/passwd/x"), "a file in every guest"),
        (file("/etc/passwd"), "no line for `root`"),
        (file("/etc/shadow") + account, "overwrite the node's accounts"),
        (file("/etc/resolv.conf"), "cannot resolve"),
        (file("/home/u") + account, "account.u needs a folder"),
        (file("/data") + &mount("/data", "read_write"), "needs a folder"),
        (file("/data") + &mount("/data/x", "read_write"), "needs a folder"),
        (file("/data/x") + &mount("/data", "read_only"), "read-only volume"),
        (mount("/var", "read_only"), "cannot be read-only"),
        (
            account.replace("node: a", &format!("node: a, home: {}", "/d".repeat(2040))),
            "4000 bytes",
        ),
        (mount("/home", "read_only") + account, "read-only volume"),
        (mount("/data", "read_only") + &volume("w", "/data/x", "read_write"), "read-only volume"),
    ] {
        let found = obstacles(&rest);
        assert!(matches!(&found[..], [one] if one.contains(words)), "{rest}: {found:?}");
    }
    for rest in [
        file("/etc/hosts"),
        file("/home/u/x") + account,
        file("/dat") + &mount("/data", "read_only"),
        file("/data/x") + &mount("/data", "read_write"),
        file("/etc/resolv.conf").replace("text: x", "text: nameserver 10.0.0.1"),
    ] {
        assert!(obstacles(&rest).is_empty(), "{rest}");
    }
}

#[test]
fn no_real_host_has_a_tiny_machine_or_a_crowded_switch() {
    let found = |count: u32, ram: u32| {
        let scenario = lan("10.0.0.0/16", "10.0.0.1", &[("a", &format!("count: {count}"))]);
        let sized = format!("type: compute, resources: {{ram: {ram} MiB, cpu: 1}}");
        first(&scenario.replace("type: compute", &sized)).beyond_real_hosts()
    };
    assert_eq!(found(1022, 32), []);
    assert!(found(1023, 32)[0].message.contains("1023 NICs"));
    assert!(found(1, 31)[0].message.contains("too little"));
}
