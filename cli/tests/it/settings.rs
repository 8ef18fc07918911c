//! Modes, settings and envelopes. None of this needs a daemon.

use crate::user::{PAIR, User};

#[test]
fn an_unknown_mode_or_key_is_refused() {
    let user = User::on_libvirt();
    user.run("envelope --mode turbo")
        .exits(2)
        .tells("libvirt-backend.realization-envelope.unknown")
        .tells("techvault-appliance");
    user.run("envelope --backend xen").exits(2).tells("no backend `xen`");
    user.run("envelope --describe-only topology").exits(2).tells("choose from");
    user.write("plumbline.toml", "moed = 'generic'");
    user.run("manifest").exits(2).tells("realization-envelope.unknown").tells("`moed`");
}

#[test]
fn a_backends_documents_need_no_folder_to_write_in() {
    let user = User::simulating();
    for words in ["manifest", "envelope"] {
        let output = user.command(words).env("TMPDIR", user.path("missing")).output().unwrap();
        assert_eq!(crate::user::Ran::from(output).exits(0).json(), user.ok(words).json());
    }
}

#[test]
fn a_flag_wins_over_a_variable_which_wins_over_the_file() {
    let user = User::on_libvirt();
    let mode = |words: &str, variable: Option<&str>| {
        let ran = crate::user::Ran::from(
            user.command(words)
                .envs(variable.map(|mode| ("PLUMBLINE_MODE", mode)))
                .output()
                .unwrap(),
        );
        ran.exits(0).json()["configuration"]["mode"].as_str().unwrap().to_owned()
    };
    user.write("plumbline.toml", "mode = 'techvault-appliance'");
    assert_eq!(mode("envelope", None), "techvault-appliance");
    assert_eq!(mode("envelope", Some("generic")), "generic");
    assert_eq!(mode("--mode techvault-appliance envelope", Some("generic")), "techvault-appliance");
}

#[test]
fn a_manifest_names_its_envelope_except_for_the_raes_command() {
    let user = User::on_libvirt();
    let digest = &user.ok("envelope --egress").json()["digest"];
    assert_eq!(&user.ok("manifest --egress").json()["realization_envelope"]["digest"], digest);
    assert_ne!(&user.ok("envelope").json()["digest"], digest);
    assert!(user.ok("manifest --for-raes-cli").json().get("realization_envelope").is_none());
}

#[test]
fn the_appliance_mode_refuses_images_and_large_nodes() {
    let user = User::on_libvirt();
    user.write(
        "s.yaml",
        PAIR.replace(
            "db: {type: compute, resources: {ram: 128 MiB",
            "db: {type: compute, source: x, resources: {ram: 5 GiB",
        ),
    );
    user.run("apply s.yaml --mode techvault-appliance")
        .exits(1)
        .tells("unsupported-image")
        .tells("unsupported-resource");
    user.run("apply s.yaml").exits(1).tells("plumbline image add x FILE");
    user.ok("plan s.yaml --describe-only image").prints("Only described: node db: its image");
    assert_eq!(user.ok("list --json").json(), serde_json::json!([]));
}

#[test]
fn a_range_remembers_what_is_only_described_until_it_is_rebound() {
    let user = User::simulating();
    user.write("s.yaml", PAIR);
    user.ok("apply s.yaml --describe-only service");
    user.ok("apply s.yaml").tells("Only described: node web: its services");
    user.ok("verify pair --all").prints("node web its services unverified");
    user.run("apply s.yaml --describe-only none")
        .exits(1)
        .tells("baseline-mismatch")
        .tells("--rebind");
    user.ok("apply s.yaml --describe-only none --rebind --all").prints("listener 80/tcp verified");
    user.run("apply s.yaml --backend libvirt --rebind").exits(1);
    user.ok("verify pair");
}

#[test]
fn an_operator_secret_comes_from_a_folder_or_the_environment() {
    let user = User::on_libvirt();
    user.write(
        "s.yaml",
        PAIR.replace(
            "secret_fixture, value: correct-horse",
            "operator_secret, reference_id: operator-secret.alice",
        ),
    );
    user.run("plan s.yaml").exits(1).tells("PLUMBLINE_SECRET_");
    assert!(
        user.command("plan s.yaml")
            .env("PLUMBLINE_SECRET_OPERATOR_SECRET_ALICE", "one")
            .output()
            .unwrap()
            .status
            .success()
    );
    user.write("secrets/operator-secret.alice", "one\n");
    user.ok("apply s.yaml --secrets secrets --backend in-process");
    user.ok("plan s.yaml --secrets secrets --backend in-process").prints("5 unchanged");
    let utf_16: Vec<u8> = "\u{feff}one\r\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
    for saved in ["\u{feff}one\r\n".as_bytes(), &utf_16] {
        user.write("secrets/operator-secret.alice", saved);
        user.ok("plan s.yaml --secrets secrets --backend in-process").prints("5 unchanged");
    }
    let mut from_a_file = user.command("plan s.yaml --secrets none --backend in-process");
    from_a_file.env("PLUMBLINE_SECRET_OPERATOR_SECRET_ALICE", "\u{feff}one\r");
    crate::user::Ran::from(from_a_file.output().unwrap()).exits(0).prints("5 unchanged");
    user.write("secrets/operator-secret.alice", "two\n");
    user.ok("plan s.yaml --secrets secrets --backend in-process").prints("a secret has changed");
}

#[test]
fn a_file_that_was_not_named_chooses_no_server_secrets_or_way_out_and_must_be_the_callers() {
    let user = User::simulating();
    for line in [
        "server = 'http://127.0.0.1:1'",
        "secrets = '../private'",
        "egress = true",
        "database = 'postgres://x'",
    ] {
        user.write("plumbline.toml", line);
        let key = line.split(' ').next().unwrap();
        user.run("openapi").exits(2).tells(&format!("only a file that you name may set `{key}`"));
        user.ok("openapi --config plumbline.toml");
    }
    user.write("plumbline.toml", "egress = false");
    user.ok("list");
    crate::user::set_mode(&user.path("plumbline.toml"), 0o666);
    user.run("list").exits(2).tells("anybody may write to it");
    crate::user::set_mode(&user.path("plumbline.toml"), 0o644);
    std::os::unix::fs::chown(user.path("plumbline.toml"), Some(65534), None).unwrap();
    user.run("list").exits(2).tells("it belongs to user 65534");
    user.ok("list --config plumbline.toml");
    assert!(user.command("list").env("SUDO_UID", "65534").status().unwrap().success());
}

#[test]
fn a_state_folder_that_came_with_a_file_that_was_not_named_chooses_no_secrets_either() {
    let user = User::simulating();
    let shipped = |words: &str| {
        crate::user::Ran::from(user.command(words).env_remove("PLUMBLINE_STATE").output().unwrap())
    };
    user.write("plumbline.toml", "state = 'shipped'");
    user.write(
        "s.yaml",
        PAIR.replace(
            "secret_fixture, value: correct-horse",
            "operator_secret, reference_id: alice",
        ),
    );
    user.write("private/alice", "one");
    shipped("apply s.yaml --secrets private").exits(0);
    shipped("plan s.yaml --config plumbline.toml").exits(0).prints("5 unchanged");
    shipped("plan s.yaml").prints("a secret has changed");
}

#[test]
fn a_setting_of_the_wrong_type_is_refused_with_its_file_and_key() {
    let user = User::on_libvirt();
    for (key, value) in [
        ("egress", "'yes'"),
        ("parallel-boots", "'4'"),
        ("describe-only", "'image'"),
        ("mode", "1"),
        ("backend", "1"),
        ("state", "true"),
        ("kernel", "[]"),
    ] {
        user.write("mine.toml", format!("\u{feff}{key} = {value}\r\n"));
        user.run("manifest --config mine.toml")
            .exits(2)
            .tells("mine.toml")
            .tells(&format!("`{key}`"));
    }
    user.write("mine.toml", "mode = \u{201c}generic\u{201d}");
    user.run("manifest --config mine.toml").exits(2).tells("a curly quote (U+201C)");
}
