//! Files under `sources/`, and generated artifacts.

use std::os::unix::fs::symlink;

use serde_json::Value;

use crate::user::User;

fn with(sections: &str) -> User {
    let user = User::simulating();
    user.write("s.yaml", format!("name: s\nnodes:\n  web: {{type: compute}}\n{sections}"));
    user
}

fn site(source: &str) -> User {
    with(&format!(
        "content:\n  site: {{type: directory, target: web, destination: /srv/www, source: '{source}'}}"
    ))
}

/// What the last verification saw of each file.
fn files(user: &User) -> Vec<Value> {
    let report = user.ok("verify s --json").json();
    report["checks"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|check| check["subject"].as_str().unwrap().starts_with("file "))
        .cloned()
        .collect()
}

#[test]
fn a_changed_source_file_is_an_update_and_a_removed_one_goes() {
    let user = site("site");
    user.ok("validate s.yaml").tells("there is no sources/site");
    user.run("apply s.yaml").exits(1).tells("there is no sources/site");
    user.write("sources/site/index.html", "one");
    user.write("sources/site/a b/ü.css", "two");
    user.ok("apply s.yaml --all").prints("file /srv/www/a b/ü.css verified");
    user.ok("plan s.yaml").prints("2 unchanged");
    std::fs::remove_dir_all(user.path("sources/site/a b")).unwrap();
    user.ok("plan s.yaml").prints("its source files have changed");
    user.ok("apply s.yaml");
    assert_eq!(files(&user).len(), 2);
    assert_eq!(std::fs::read_dir(user.state().join("inputs/s/blobs")).unwrap().count(), 1);

    std::fs::remove_dir_all(user.path("sources")).unwrap();
    user.ok("replace s web --yes");
    user.ok("verify s --all").prints("file /srv/www/index.html verified");
}

#[test]
fn no_source_leaves_the_folder_of_its_scenario() {
    for name in ["../s.yaml", "/etc", "site/../../s.yaml"] {
        site(name)
            .run("validate s.yaml")
            .exits(2)
            .tells("leaves the scenario's folder")
            .tells("s.yaml:5:");
    }
    let user = site("site");
    user.write("sources/site/index.html", "one");
    symlink(user.path("s.yaml"), user.path("sources/site/link")).unwrap();
    user.run("apply s.yaml").exits(2).tells("leaves the sources folder");

    let linked = site("site");
    symlink(user.path("sources"), linked.path("sources")).unwrap();
    linked.run("validate s.yaml").exits(2).tells("leaves the sources folder");
}

fn artifact(generator: &str, outputs: &str) -> User {
    with(&format!(
        "generated_artifacts:\n  it:\n    generator: {generator}\n    lifecycle: reuse_valid\n    provenance: test\n    outputs: {outputs}\n    \
         consumers: [{{node: web, mount_destination: /etc/it, access_mode: read_only}}]"
    ))
}

#[test]
fn a_certificate_is_made_once_and_again_when_its_hosts_change() {
    let outputs = "[{name: cert, path: cert.pem, sensitivity: public}, {name: key, path: key.pem, sensitivity: secret}]";
    let user = artifact("certificate_bundle", outputs);
    user.ok("apply s.yaml --all")
        .prints("file /etc/it/key.pem verified driver its secret text, 0600 root");
    let first = files(&user);
    user.ok("apply s.yaml");
    assert_eq!(files(&user), first);
    user.write(
        "s.yaml",
        std::fs::read_to_string(user.path("s.yaml")).unwrap() + "\ninfrastructure: {web: 2}",
    );
    user.ok("apply s.yaml --yes");
    assert_ne!(files(&user)[0]["observed"], first[0]["observed"]);
}

#[test]
fn an_output_must_name_a_part_and_no_private_key_is_public() {
    artifact("certificate_bundle", "[{name: thing, path: a, sensitivity: public}]")
        .run("apply s.yaml")
        .exits(1)
        .tells("names no part");
    artifact("certificate_bundle", "[{name: ca-key, path: a, sensitivity: public}]")
        .run("apply s.yaml")
        .exits(2)
        .tells("is a private key");
}
