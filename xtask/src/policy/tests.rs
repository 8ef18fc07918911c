//! Each rule fails on a real workspace that breaks it, and on nothing else there.

use tempfile::TempDir;

use crate::repo::{self, Repo};
use crate::shell::Run;

const FLAKE: &str = include_str!("../../../flake.nix");
const LOCK: &str = include_str!("../../../flake.lock");
const ATTRIBUTES: &str = include_str!("../../../nix/attributes.json");

/// A workspace that keeps every rule until a test changes it. Crates under `outside/` are not members.
struct Workspace {
    folder: TempDir,
    members: Vec<String>,
}

impl Workspace {
    fn new() -> Self {
        let empty = Self { folder: TempDir::new().unwrap(), members: Vec::new() };
        let flake = empty.file("flake.nix", FLAKE).file("flake.lock", LOCK);
        flake
            .file("nix/attributes.json", ATTRIBUTES)
            .file("guest/agent.lock", "")
            .member("contracts", &[])
            .member("sdl", &["contracts"])
    }

    fn file(self, path: &str, text: &str) -> Self {
        repo::write(&self.folder.path().join(path), text).unwrap();
        self
    }

    fn append(self, path: &str, text: &str) -> Self {
        let before = repo::read(&self.folder.path().join(path)).unwrap();
        self.file(path, &(before + text))
    }

    /// A crate that uses the crates in the folders `uses`.
    fn package(self, folder: &str, licence: &str, uses: &[&str]) -> Self {
        let mut manifest = format!(
            "[package]\nname = '{}'\nedition = '2024'\n{licence}\n[dependencies]\n",
            name(folder)
        );
        let mut source = "//! A crate.\n".to_owned();
        for other in uses {
            manifest += &self.dependency(other);
            source += &format!("use {} as _;\n", name(other).replace('-', "_"));
        }
        self.file(&format!("{folder}/Cargo.toml"), &manifest)
            .file(&format!("{folder}/src/lib.rs"), &source)
    }

    fn dependency(&self, folder: &str) -> String {
        format!("{}.path = '{}'\n", name(folder), self.folder.path().join(folder).display())
    }

    /// Declares a dependency in one more section of a manifest, and does not use it.
    fn declare(self, folder: &str, section: &str, other: &str) -> Self {
        let line = self.dependency(other);
        self.append(&format!("{folder}/Cargo.toml"), &format!("{section}\n{line}"))
    }

    fn outsider(self, name: &str, uses: &[&str]) -> Self {
        self.package(&format!("outside/{name}"), "license = 'MIT'", uses)
    }

    fn member(mut self, folder: &str, uses: &[&str]) -> Self {
        self.members.push(folder.to_owned());
        self.package(folder, "license = 'MIT OR Apache-2.0'", uses)
    }

    fn breaches(self) -> Vec<String> {
        let manifest = format!(
            "[workspace]\nresolver = '3'\nexclude = ['outside']\nmembers = {:?}\n",
            self.members
        );
        let workspace = self.file("Cargo.toml", &manifest);
        let repo = Repo::at(workspace.folder.path()).unwrap();
        repo.cargo("generate-lockfile --offline").read().unwrap();
        super::breaches(&repo).unwrap()
    }

    #[track_caller]
    fn passes(self) {
        assert_eq!(self.breaches(), Vec::<String>::new());
    }

    #[track_caller]
    fn breaks(self, opening: &str) {
        let breaches = self.breaches();
        assert!(matches!(&breaches[..], [only] if only.starts_with(opening)), "{breaches:#?}");
    }
}

fn name(folder: &str) -> &str {
    folder.rsplit('/').next().unwrap()
}

#[test]
fn passes_a_clean_tree() {
    Workspace::new().passes();
}

#[test]
fn refuses_upward_and_sideways_edges() {
    let upward = Workspace::new().member("runtime", &[]).member("admission", &["runtime"]);
    upward.breaks("ladder: admission depends on runtime");
    Workspace::new().member("projection", &["sdl"]).breaks("ladder: projection depends on sdl");
}

#[test]
fn refuses_an_upward_build_dependency() {
    let tree =
        Workspace::new().member("runtime", &[]).declare("sdl", "[build-dependencies]", "runtime");
    tree.file("sdl/build.rs", "//! Builds.\nuse runtime as _;\n")
        .breaks("ladder: sdl depends on runtime");
}

#[test]
fn lets_tests_depend_on_anything() {
    let tree = Workspace::new().outsider("tokio", &[]).member("runtime", &["outside/tokio"]);
    let tree = tree.declare("sdl", "[dev-dependencies]", "runtime");
    tree.file("sdl/tests/it.rs", "//! Tests.\nuse runtime::Thing;\n").passes();
}

#[test]
fn refuses_a_crate_with_no_rung() {
    Workspace::new().member("extras", &[]).breaks("ladder: extras has no rung");
}

#[test]
fn holds_the_third_party_backend_to_the_runtime_and_below() {
    let tree = || Workspace::new().member("runtime", &[]).member("store", &[]);
    tree().member("examples/third-party-backend", &["runtime"]).passes();
    tree()
        .member("examples/third-party-backend", &["store"])
        .breaks("ladder: examples/third-party-backend depends on");
}

#[test]
fn refuses_heavy_crates_anywhere_beneath_a_low_rung() {
    for heavy in ["tokio", "sqlx-core", "hyper", "virt-sys"] {
        let tree = Workspace::new()
            .outsider(heavy, &[])
            .outsider("helper", &[&format!("outside/{heavy}")]);
        tree.member("admission", &["outside/helper"])
            .breaks(&format!("light-rungs: admission pulls in {heavy}"));
    }
}

#[test]
fn refuses_libvirt_in_xtask() {
    let tree = Workspace::new().outsider("virt", &[]).member("backend-libvirt", &["outside/virt"]);
    tree.member("xtask", &["backend-libvirt"]).breaks("light-rungs: xtask pulls in virt");
}

#[test]
fn caps_a_file_at_500_lines() {
    Workspace::new().file("sdl/src/long.rs", &"//! Line.\n".repeat(500)).passes();
    Workspace::new()
        .file("sdl/src/long.rs", &"//! Line.\n".repeat(501))
        .breaks("file-length: sdl/src/long.rs has 501");
    Workspace::new()
        .file("run.py", &"\"\"\"Line.\"\"\"\n".repeat(501))
        .breaks("file-length: run.py");
}

#[test]
fn refuses_a_file_with_no_module_doc() {
    for text in ["", "//!\n", "/// Only an item's.\nfn f() {}\n"] {
        Workspace::new().file("sdl/tests/bare.rs", text).breaks("module-doc: sdl/tests/bare.rs");
    }
    Workspace::new()
        .file("run.py", "#!/usr/bin/env python3\nimport os\n")
        .breaks("module-doc: run.py");
}

#[test]
fn confines_unsafe_code_to_declared_files_at_the_edges() {
    let declared = "//! Edge.\n#![allow(unsafe_code)]\nfn f() { unsafe {} }\n";
    let undeclared = "//! Edge.\n#[allow(unsafe_code)]\nfn f() { unsafe {} }\n";
    Workspace::new().file("fabric/src/edge.rs", declared).passes();
    Workspace::new()
        .file("fabric/src/edge.rs", undeclared)
        .breaks("unsafe: fabric/src/edge.rs has unsafe code, and");
    Workspace::new()
        .file("sdl/src/edge.rs", declared)
        .breaks("unsafe: sdl/src/edge.rs has or allows");
    Workspace::new()
        .file("sdl/src/words.rs", "//! Not unsafe.\nconst WORD: &str = \"unsafe\";\n")
        .passes();
}

#[test]
fn refuses_a_command_or_flag_in_a_librarys_strings() {
    let with = |path, code: &str| Workspace::new().file(path, &format!("//! Words.\n{code}\n"));
    with("sdl/src/words.rs", r#"const A: &str = "no `x`; run `plumbline image add x`";"#)
        .breaks("hints: sdl/src/words.rs names `plumbline image add x`");
    with("sdl/src/words.rs", r#"#[error("give `--var {0}=VALUE`")] struct E;"#)
        .breaks("hints: sdl/src/words.rs names `--var {0}=VALUE`");
    with("sdl/tests/it.rs", r#"const A: &str = "`plumbline apply`";"#).passes();
    let allowed = r#"/// As `plumbline apply` does.
        const A: &str = "`plumbline-agent`, `ip --json`, `---` and `x` --or plumbline itself";"#;
    with("sdl/src/words.rs", allowed).passes();
}

#[test]
fn refuses_an_agent_that_is_pinned_to_what_the_workspace_is_not() {
    let lock = "[[package]]\nname = \"nix\"\nchecksum = \"0123abcd\"\n";
    Workspace::new()
        .file("guest/agent.lock", lock)
        .breaks("agent-lock: guest/agent.lock pins \"nix\"");
}

#[test]
fn refuses_a_licence_that_is_not_permissive() {
    let with = |licence| {
        Workspace::new().package("outside/other", licence, &[]).member("cli", &["outside/other"])
    };
    with("license = 'GPL-3.0-only OR MIT'").passes();
    for licence in ["license = 'GPL-3.0-only AND MIT'", "license = 'LGPL-2.1'", ""] {
        with(licence).breaks("licences: other");
    }
}

#[test]
fn refuses_a_dependency_that_no_code_uses() {
    let tree =
        |section| Workspace::new().outsider("spare", &[]).declare("sdl", section, "outside/spare");
    let unused = "unused-dependencies: sdl does not use its";
    tree("")
        .append("sdl/src/lib.rs", "// spare::f()\nfn spare() { crate::spare::f() }\n")
        .breaks(unused);
    tree("").file("sdl/tests/it.rs", "//! Tests.\nuse spare::Thing;\n").breaks(unused);
    tree("[dev-dependencies]").breaks(unused);
    tree("")
        .append("sdl/Cargo.toml", "[package.metadata.xtask]\nonly-for-features = ['spare']\n")
        .passes();
}

#[test]
fn holds_the_flake_to_the_prerequisites_and_to_the_names_that_were_seen() {
    let with = |from, to| Workspace::new().file("flake.nix", &FLAKE.replace(from, to));
    with("pkgs.nftables", "# pkgs.nftables").breaks("flake: flake.nix lacks pkgs.nftables");
    with("pkgs.nftables", "pkgs.nftables pkgs.hello").breaks("flake: pkgs.hello is not in");
    with("lib.genAttrs", "lib.genAttributes").breaks("flake: lib.genAttributes is not in");
}

#[test]
fn refuses_a_lock_that_the_list_was_not_checked_for() {
    let moved = LOCK.replace(r#""rev": ""#, r#""rev": "0"#);
    Workspace::new().file("flake.lock", &moved).breaks("flake: flake.lock pins nixpkgs 0");
}

#[test]
fn refuses_a_listed_name_that_does_not_say_where_it_was_seen() {
    for places in ["{}", r#"{"after": ""}"#, r#"{"elsewhere": "default.nix"}"#] {
        let entry = format!(r#""attributes": {{ "pkgs.hello": {places},"#);
        Workspace::new()
            .file("nix/attributes.json", &ATTRIBUTES.replace(r#""attributes": {"#, &entry))
            .breaks("flake: nix/attributes.json must give pkgs.hello a file in");
    }
}
