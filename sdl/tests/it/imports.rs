//! Imports: namespaces, parameters, and staying inside the scenario's folder.

use std::fs;
use std::os::unix::fs::symlink;

use plumbline_contracts::Digest;
use plumbline_sdl::{Problems, Reader, Scenario};
use tempfile::TempDir;

use crate::{dependencies, errors, errors_of, only, payload};

const SITE: &str = r#"
name: site
module:
  id: example/site
  version: 1.2.0
  parameters: [cores]
  exports: {nodes: [host], infrastructure: [host]}
variables:
  cores: {type: integer, default: 1}
nodes:
  net: {type: switch}
  host: {type: vm, features: [app], resources: {ram: 1 GiB, cpu: "${cores}"}}
infrastructure:
  net: {properties: {cidr: 10.7.0.0/24, gateway: 10.7.0.1}}
  host: {links: [net], properties: [{net: 10.7.0.5}]}
features:
  app: {type: service}
clocks:
  win: {}
"#;

/// A scenario's folder, with `site.yaml` both in it and outside it.
struct Folder(TempDir);

impl Folder {
    fn new() -> Self {
        let folder = Self(tempfile::tempdir().unwrap());
        fs::create_dir_all(folder.0.path().join("lab/modules")).unwrap();
        folder.write("modules/site.yaml", SITE).write("../site.yaml", SITE);
        folder
    }

    fn write(&self, path: &str, text: &str) -> &Self {
        fs::write(self.0.path().join("lab").join(path), text).unwrap();
        self
    }

    fn read(&self, import: &str) -> Result<Scenario, Problems> {
        let text = format!(
            "name: lab\nimports:\n  - {{namespace: east, {import}}}\naccounts:\n  ops: {{username: ops, node: east.host}}\n"
        );
        self.write("lab.yaml", &text);
        Reader::new().read_file(self.0.path().join("lab/lab.yaml"))
    }
}

#[test]
fn names_and_references_move_under_the_namespace() {
    let import = format!(
        "source: 'local:modules/site.yaml', parameters: {{cores: 4}}, version: '>=1.1', digest: '{}'",
        Digest::of(SITE)
    );
    let scenario = Folder::new().read(&import).unwrap();
    let host = payload(&scenario, "node.east.host");
    assert_eq!(host["spec"]["node"]["resources"]["cpu"], 4);
    assert_eq!(host["spec"]["infrastructure"]["properties"][0]["east.__private.net"], "10.7.0.5");
    assert_eq!(dependencies(&scenario, "node.east.host"), ["network.east.__private.net"]);
    assert_eq!(dependencies(&scenario, "feature.east.host.east.__private.app"), ["node.east.host"]);
    assert_eq!(scenario.resources().constraints[0].governing_scope, "east#/nodes/east.host");
    assert_eq!(scenario.resources().not_executed, ["clocks"]);
}

#[test]
fn an_error_in_a_module_names_that_file() {
    let folder = Folder::new();
    folder.write("modules/site.yaml", &SITE.replace("links: [net]", "links: [nte]"));
    let problem = only(errors_of(folder.read("path: modules/site.yaml")), "`nte` is not declared");
    assert!(problem.file.ends_with("lab/modules/site.yaml") && problem.line == 15, "{problem}");
}

#[test]
fn a_private_name_says_how_to_export_it() {
    let folder = Folder::new();
    folder.write("modules/site.yaml", &SITE.replace("nodes: [host], infrastructure: [host]", ""));
    only(errors_of(folder.read("path: modules/site.yaml")), "`module.exports.nodes`");
}

#[test]
fn a_wrong_import_gives_one_error() {
    let folder = Folder::new();
    folder.write("plain.yaml", "name: plain\n");
    for (import, words) in [
        ("source: 'oci:example/site'", "only `local:` imports"),
        ("path: absent.yaml", "cannot read `absent.yaml`"),
        ("path: modules", "not a regular file"),
        ("path: plain.yaml", "no `module` section"),
        ("path: modules/site.yaml, version: '2'", "version is `1.2.0`"),
        ("path: modules/site.yaml, digest: abc", "does not have this digest"),
        ("path: modules/site.yaml, parameters: {cores: many}", "not an integer"),
    ] {
        only(errors_of(folder.read(import)), words);
    }
}

#[test]
fn no_import_leaves_the_folder() {
    let folder = Folder::new();
    let outside = folder.0.path().join("site.yaml");
    symlink(&outside, folder.0.path().join("lab/link.yaml")).unwrap();
    symlink(folder.0.path(), folder.0.path().join("lab/up")).unwrap();
    for path in
        ["../site.yaml", "../absent.yaml", "link.yaml", "up/site.yaml", outside.to_str().unwrap()]
    {
        only(errors_of(folder.read(&format!("path: '{path}'"))), "outside the scenario's folder");
    }
}

#[test]
fn a_text_cannot_import() {
    only(
        errors("name: a\nimports: [{path: Cargo.toml, namespace: n}]\n"),
        "not a file cannot import",
    );
}

#[test]
fn a_cycle_is_spelt_out() {
    let folder = Folder::new();
    folder.write(
        "modules/site.yaml",
        &format!("{SITE}imports: [{{path: ../lab.yaml, namespace: up}}]\n"),
    );
    only(
        errors_of(folder.read("path: modules/site.yaml")),
        "lab.yaml -> modules/site.yaml -> lab.yaml",
    );
}

#[test]
fn modules_that_multiply_meet_a_limit() {
    let folder = Folder::new();
    let module = |imports: String| {
        format!("name: m\nmodule: {{id: a/b, version: '1'}}\nimports: [{imports}]\n")
    };
    for level in 0..20 {
        let next = |namespace| format!("{{path: wide{}.yaml, namespace: {namespace}}}", level + 1);
        let imports =
            if level < 12 { format!("{}, {}", next("a"), next("b")) } else { String::new() };
        folder.write(&format!("wide{level}.yaml"), &module(imports));
        let next = format!("{{path: deep{}.yaml, namespace: a}}", level + 1);
        folder.write(&format!("deep{level}.yaml"), &module(next));
    }
    only(errors_of(folder.read("path: wide0.yaml")), "1,000 imports");
    only(errors_of(folder.read("path: deep0.yaml")), "16 levels");
}
